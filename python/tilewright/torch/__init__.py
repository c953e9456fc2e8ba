"""Tilewright in a PyTorch model. Importing this lets `torch.compile` trace the operators."""

from tilewright.torch import _library
from tilewright.torch._convert import ConversionReport, quantize_model
from tilewright.torch._linear import QuantLinear
from tilewright.torch._modules import QuantMLP, RMSNorm

__all__ = ["ConversionReport", "QuantLinear", "QuantMLP", "RMSNorm", "quantize_model"]

_library.register_operators()
