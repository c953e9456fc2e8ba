"""Elementwise functions that approximate.

Those that take `precision` are strict, and within 4 ULP. The others come from a math library, and
their last bits depend on the device.
"""

from typing import Literal

from tilewright import _core
from tilewright._arrays import Array, Operand, Precision


def exp(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return e to the power of x."""
    return _core.exp(x, precision, out)


def log(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the natural logarithm."""
    return _core.log(x, precision, out)


def sigmoid(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return 1 / (1 + exp(-x))."""
    return _core.sigmoid(x, precision, out)


def silu(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return x * sigmoid(x)."""
    return _core.silu(x, precision, out)


def tanh(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the hyperbolic tangent."""
    return _core.tanh(x, precision, out)


def erf(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the error function."""
    return _core.erf(x, precision, out)


def gelu(
    x: Array,
    *,
    approximate: Literal["none", "tanh"] = "none",
    precision: Precision = "strict",
    out: Array | None = None,
) -> Array:
    """Return x times the normal distribution's probability below x, or the tanh form of that."""
    return _core.gelu(x, approximate, precision, out)


def rsqrt(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return 1 / sqrt(x)."""
    return _core.rsqrt(x, precision, out)


def pow(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a to the power of b."""
    return _core.pow(a, b, out)


def sin(x: Array, *, out: Array | None = None) -> Array:
    """Return the sine of an angle in radians."""
    return _core.sin(x, out)


def cos(x: Array, *, out: Array | None = None) -> Array:
    """Return the cosine of an angle in radians."""
    return _core.cos(x, out)


def tan(x: Array, *, out: Array | None = None) -> Array:
    """Return the tangent of an angle in radians."""
    return _core.tan(x, out)


def asin(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse sine."""
    return _core.asin(x, out)


def acos(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse cosine."""
    return _core.acos(x, out)


def atan(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse tangent."""
    return _core.atan(x, out)


def atan2(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the angle of the point (b, a), from -pi to pi."""
    return _core.atan2(a, b, out)


def sinh(x: Array, *, out: Array | None = None) -> Array:
    """Return the hyperbolic sine."""
    return _core.sinh(x, out)


def cosh(x: Array, *, out: Array | None = None) -> Array:
    """Return the hyperbolic cosine."""
    return _core.cosh(x, out)


def asinh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic sine."""
    return _core.asinh(x, out)


def acosh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic cosine."""
    return _core.acosh(x, out)


def atanh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic tangent."""
    return _core.atanh(x, out)


def expm1(x: Array, *, out: Array | None = None) -> Array:
    """Return exp(x) - 1, which stays accurate near 0."""
    return _core.expm1(x, out)


def log1p(x: Array, *, out: Array | None = None) -> Array:
    """Return log(1 + x), which stays accurate near 0."""
    return _core.log1p(x, out)


def log10(x: Array, *, out: Array | None = None) -> Array:
    """Return the logarithm to base 10."""
    return _core.log10(x, out)


def hypot(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return sqrt(a * a + b * b), with no overflow on the way."""
    return _core.hypot(a, b, out)


def erfinv(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse of `erf`."""
    return _core.erfinv(x, out)


def gamma(x: Array, *, out: Array | None = None) -> Array:
    """Return the gamma function."""
    return _core.gamma(x, out)


def lgamma(x: Array, *, out: Array | None = None) -> Array:
    """Return the logarithm of the gamma function's magnitude."""
    return _core.lgamma(x, out)


def i0(x: Array, *, out: Array | None = None) -> Array:
    """Return the modified Bessel function of the first kind and order 0."""
    return _core.i0(x, out)
