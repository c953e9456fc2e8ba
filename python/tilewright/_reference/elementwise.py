"""The elementwise functions of floats, from NumPy and the standard library."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference.floats import Float64, wide

_INT32 = np.iinfo(np.int32)
_erf = np.vectorize(math.erf, otypes=[float])
_erfc = np.vectorize(math.erfc, otypes=[float])


def _sigmoid(x: Float64) -> Array:
    return 1 / (1 + np.exp(-x))


def _gated(x: Float64, share: Float64) -> Array:
    return np.where(x == -np.inf, -0.0, x * share)


def _gelu(x: Float64, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return _gated(x, _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    return _gated(x, _erfc(-x / math.sqrt(2)) / 2)


def _maximum(a: Float64, b: Float64) -> Array:
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def _minimum(a: Float64, b: Float64) -> Array:
    return -_maximum(-a, -b)


def _ilogb(x: Float64) -> Array:
    finite = np.where(np.isinf(x), _INT32.max, np.frexp(x)[1] - 1)
    return np.where(np.abs(x) > 0, finite, _INT32.min)


def _erfinv(x: float) -> float:
    if not abs(x) < 1:
        return math.inf * x if abs(x) == 1 else math.nan
    if abs(x) < 1e-4:
        return math.sqrt(math.pi) / 2 * (x + math.pi / 12 * x**3)
    return math.copysign(NormalDist().inv_cdf((1 - abs(x)) / 2) / math.sqrt(2), x)


def _gamma(x: float) -> float:
    if x == 0 or x > 171:
        return math.copysign(math.inf, x)
    return math.nan if x < 0 and x == np.floor(x) else math.gamma(x)


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x == np.floor(x) else math.lgamma(x)


_FROM_NUMPY = """add subtract multiply divide abs negative copysign trunc floor ceil sqrt reciprocal
    isnan isinf signbit exp log tanh pow sin cos tan asin acos atan atan2 sinh cosh asinh acosh
    atanh expm1 log1p log10 hypot"""

FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": lambda x, lo, hi: _minimum(_maximum(x, lo), hi),
    "relu": lambda x: _maximum(x, wide(0)),
    "round": np.rint,
    "round_away": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "ldexp": lambda x, exponent: x * 2.0 ** np.clip(exponent, -500, 500),
    "ilogb": _ilogb,
    "sigmoid": _sigmoid,
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "erf": _erf,
    "gelu": _gelu,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erfinv": np.vectorize(_erfinv, otypes=[float]),
    "gamma": np.vectorize(_gamma, otypes=[float]),
    "lgamma": np.vectorize(_lgamma, otypes=[float]),
    "i0": lambda x: np.where(np.abs(x) > 700, np.inf, np.i0(x)),
}
"""Those that don't depend on the dtype, which leaves out `cast` and `nextafter`."""

DOMAINS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["log", "log10", "log1p", "sqrt", "rsqrt", "pow", "gamma", "lgamma"], (0.1, 8)),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv"], (-0.99, 0.99)),
    "acosh": (1, 8),
}
"""Where to draw the argument of a function that has no real value for much of -4 to 4."""


def apply(op: str, *operands: Array, **options: Any) -> Array:
    """Return a function's float64 result."""
    options.pop("precision", None)
    with np.errstate(all="ignore"):
        return np.asarray(FUNCTIONS[op](*map(wide, operands), **options))
