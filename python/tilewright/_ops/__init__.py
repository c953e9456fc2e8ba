"""The operators, declared in a module for each family."""

from tilewright._ops import elementwise, functions, layout, matmul, norm, quant, reduce
from tilewright._ops.declaration import OPERATORS, RULES, family_of

__all__ = [
    "OPERATORS",
    "RULES",
    "elementwise",
    "family_of",
    "functions",
    "layout",
    "matmul",
    "norm",
    "quant",
    "reduce",
]
