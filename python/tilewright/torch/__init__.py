"""Tilewright in a PyTorch model. Importing this lets `torch.compile` trace the operators."""

from tilewright.torch._convert import ConversionReport, quantize_model
from tilewright.torch._library import register_operators
from tilewright.torch._modules import QuantLinear, QuantMLP, RMSNorm

__all__ = ["ConversionReport", "QuantLinear", "QuantMLP", "RMSNorm", "quantize_model"]

register_operators()
