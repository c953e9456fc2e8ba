"""Calls that reach every operator's kernels, for `tilewright try-kernels`."""

import inspect

from tilewright._ops import OPERATORS, family_of
from tilewright._triton.calls import served

# In the command line's words. R is a count of rows, and L the length of a long axis.
_CALLS = """
dequant_swiglu_quant int32:{R}x4096 weight_scale=float32:4096 activation_scale=float32:{R}
dequant_swiglu_quant int32:{R}x10240 weight_scale=float32:10240 activation_scale=float32:{R}
dequant_swiglu_quant bfloat16:{R}x5760 gate=even clamp=7.0 alpha=1.702 linear_bias=1.0
dequant_swiglu_quant float16:{R}x4096 smooth_scale=float32:8x2048 group_sizes=int64:8
dequant_swiglu_quant float16:{R}x28672 scale=float32:14336 offset=1.0
dynamic_quant bfloat16:{R}x7168
dynamic_quant float32:4x{L}
quantize bfloat16:{R}x7168 scale=float32:7168
dequantize int8:{R}x7168 scale=float32:7168
swiglu bfloat16:{R}x8192
sum float32:{R}x4096 axis=1
sum float32:{R}x4096 axis=0
sum float32:{R}x60001 axis=1
sum float32:{R}x8x512 axis=1
mean float32:{L}x6 axis=0
var float32:16x64x{R} axis=0,2
var_mean float32:{L}
max float16:{R}x100 axis=1
min float16:{R}x100 axis=0
argmax float32:4x{L} axis=1
argmin float32:16x150x{R} axis=1
max_with_index bfloat16:{R}x4096 axis=1
min_with_index bfloat16:{R}x4096 axis=1
softmax bfloat16:{R}x4096
softmax float32:4x{L}
log_softmax float32:8x100x{R} axis=1
layer_norm float16:{R}x768 weight=float16:768 bias=float16:768
batch_norm float32:8x16x{R}
rms_norm bfloat16:{R}x4096 weight=bfloat16:4096
rms_norm_with_rstd bfloat16:{R}x128 weight=bfloat16:128
add_rms_norm bfloat16:{R}x4096 bfloat16:{R}x4096 bfloat16:4096
add_rms_norm_with_rstd bfloat16:{R}x4096 bfloat16:{R}x4096 bfloat16:4096
add_rms_norm_quant bfloat16:{R}x4096 bfloat16:{R}x4096 bfloat16:4096
transpose float16:{R}x4099
transpose bfloat16:{R}x32x128 perm=1,0,2
batch_to_space float16:4x{R}x8x48 block=2,2
space_to_batch float16:{R}x8x8x48 block=2,2
matmul bfloat16:{R}x1024 bfloat16:2048x1024.T
matmul float16:8x{R}x128 float16:8x128x256 bias=float32:256
matmul float16:1x4096 float16:4096x256
matmul float16:16x{L} float16:{L}x16
quant_matmul int8:{R}x1024 int8:2048x1024.T float32:{R} float32:2048
grouped_matmul bfloat16:{R}x512 bfloat16:8x512x768 int64:8
cast float32:{R}x4096 dtype=bfloat16
clip float16:{R}x4096 lo=-1.0 hi=float16:4096
take float32:256 int32:{R}x4096
"""


def example_calls(*, are_small: bool) -> list[list[str]]:
    """Return each as an operator and its arguments. Small ones suit the interpreter."""
    rows, length = (9, 60_001) if are_small else (2048, 1_000_003)
    calls = [line.split() for line in _CALLS.format(R=rows, L=length).strip().splitlines()]
    listed = {op for op, *_ in calls}
    for op in served():
        if family_of(op) == "elementwise" and op not in listed:
            is_binary = "b" in inspect.signature(OPERATORS[op]).parameters
            calls.append([op, f"float16:{rows}x4096", *["float16:4096"] * is_binary])
    return calls
