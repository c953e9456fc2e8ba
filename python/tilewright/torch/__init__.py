"""Tilewright in a PyTorch model.

Importing this lets `torch.compile` trace the operators, and transformers load converted models.
"""

from tilewright.torch import _library
from tilewright.torch._convert import ConversionReport, make_reproducible, quantize_model
from tilewright.torch._linear import QuantLinear
from tilewright.torch._modules import QuantMLP, RMSNorm
from tilewright.torch._packed import PackedLinear

__all__ = [
    "ConversionReport",
    "PackedLinear",
    "QuantLinear",
    "QuantMLP",
    "RMSNorm",
    "make_reproducible",
    "quantize_model",
]

_library.register_operators()
