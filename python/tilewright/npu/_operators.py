"""The operators that the adapters call. On an NPU's tensors, they run the Triton-Ascend kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

import tilewright as tw

Function = TypeVar("Function", bound=Callable[..., Any])


def chip_of(tensor: Tensor) -> str | None:
    """Return the name of the NPU that a tensor is on, if it is on one."""
    if tensor.device.type != "npu":
        return None
    from tilewright._triton.toolchain import npu_name

    return npu_name(tensor.device.index)


def _routed(function: Function) -> Function:
    op = function.__name__

    def call(*args: Any, **options: Any) -> Any:
        if (chip := chip_of(args[0])) is None:
            return function(*args, **options)
        from tilewright._triton.running import run_on_npu

        return run_on_npu(op, chip, *args, **options)

    return call  # type: ignore[return-value]


abs = _routed(tw.abs)  # noqa: A001
add = _routed(tw.add)
add_rms_norm_quant = _routed(tw.add_rms_norm_quant)
add_rms_norm_with_rstd = _routed(tw.add_rms_norm_with_rstd)
cast = _routed(tw.cast)
dequant_swiglu_quant = _routed(tw.dequant_swiglu_quant)
dequantize = _routed(tw.dequantize)
divide = _routed(tw.divide)
dynamic_quant = _routed(tw.dynamic_quant)
from_nz = _routed(tw.from_nz)
grouped_matmul = _routed(tw.grouped_matmul)
index_select = _routed(tw.index_select)
matmul = _routed(tw.matmul)
max = _routed(tw.max)  # noqa: A001
moe_combine = _routed(tw.moe_combine)
moe_permute = _routed(tw.moe_permute)
moe_route = _routed(tw.moe_route)
multiply = _routed(tw.multiply)
quant_matmul = _routed(tw.quant_matmul)
quantize = _routed(tw.quantize)
reciprocal = _routed(tw.reciprocal)
rms_norm = _routed(tw.rms_norm)
rms_norm_with_rstd = _routed(tw.rms_norm_with_rstd)
round = _routed(tw.round)  # noqa: A001
sigmoid = _routed(tw.sigmoid)
softmax = _routed(tw.softmax)
swiglu = _routed(tw.swiglu)
transpose = _routed(tw.transpose)
