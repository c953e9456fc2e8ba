"""Operators for quantized LLM inference, with the same bits on CPU and GPU.

Arguments are NumPy arrays or PyTorch tensors. Results are of the first argument's kind, on its
device, and every operator takes ``out=``.
"""

from tilewright._compare import compare
from tilewright._core import (
    ArgumentError,
    Comparison,
    DeviceError,
    Plan,
    Spec,
    __version__,
    cuda_device_count,
    get_num_threads,
    set_num_threads,
)
from tilewright._matmul import grouped_matmul, matmul, quant_matmul, quant_mlp
from tilewright._norm import (
    add_rms_norm,
    add_rms_norm_quant,
    batch_norm,
    layer_norm,
    log_softmax,
    rms_norm,
    softmax,
)
from tilewright._plan import plan
from tilewright._quant import dequant_swiglu_quant, dequantize, dynamic_quant, quantize, swiglu
from tilewright._reduce import (
    argmax,
    argmin,
    max,
    max_with_index,
    mean,
    min,
    min_with_index,
    sum,
    var,
    var_mean,
)

__all__ = [
    "ArgumentError",
    "Comparison",
    "DeviceError",
    "Plan",
    "Spec",
    "__version__",
    "add_rms_norm",
    "add_rms_norm_quant",
    "argmax",
    "argmin",
    "batch_norm",
    "compare",
    "cuda_device_count",
    "dequant_swiglu_quant",
    "dequantize",
    "dynamic_quant",
    "get_num_threads",
    "grouped_matmul",
    "layer_norm",
    "log_softmax",
    "matmul",
    "max",
    "max_with_index",
    "mean",
    "min",
    "min_with_index",
    "plan",
    "quant_matmul",
    "quant_mlp",
    "quantize",
    "rms_norm",
    "set_num_threads",
    "softmax",
    "sum",
    "swiglu",
    "var",
    "var_mean",
]
