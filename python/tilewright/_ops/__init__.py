"""The operators, declared in a module for each family."""

from tilewright._ops import (
    attention,
    elementwise,
    experts,
    functions,
    layout,
    matmul,
    norm,
    quant,
    reduce,
    tokens,
)
from tilewright._ops.declaration import CACHE_OPERATORS, OPERATORS, RULES, WRITES, family_of

__all__ = [
    "CACHE_OPERATORS",
    "OPERATORS",
    "RULES",
    "WRITES",
    "attention",
    "elementwise",
    "experts",
    "family_of",
    "functions",
    "layout",
    "matmul",
    "norm",
    "quant",
    "reduce",
    "tokens",
]
