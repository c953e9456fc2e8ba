"""The elementwise functions. Operands broadcast by NumPy's rule, and `out` may be one of them.

Those from a library have last bits that depend on the device. The others are strict: exact, or
within 4 ULP if they take `precision`.

Their order here is that of `Function` in C++, so a new one goes at the end.
"""

import math
from typing import Literal, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, Operand, Precision
from tilewright._ops.declaration import elementwise

Approximation: TypeAlias = Literal["none", "tanh"]


@elementwise(integers=True)
def add(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a + b. Integers wrap."""
    return _core.add(a, b, out)


@elementwise(integers=True)
def subtract(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a - b. Integers wrap."""
    return _core.subtract(a, b, out)


@elementwise(integers=True)
def multiply(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a * b. Integers wrap."""
    return _core.multiply(a, b, out)


@elementwise()
def divide(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a / b, for floats."""
    return _core.divide(a, b, out)


@elementwise(integers=True)
def maximum(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the larger of a and b, or NaN if either is. +0 is larger than -0."""
    return _core.maximum(a, b, out)


@elementwise(integers=True)
def minimum(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the smaller of a and b, or NaN if either is. -0 is smaller than +0."""
    return _core.minimum(a, b, out)


@elementwise(integers=True)
def clip(
    x: Array, lo: Operand | None = None, hi: Operand | None = None, *, out: Array | None = None
) -> Array:
    """Return minimum(maximum(x, lo), hi).

    A bound that is None doesn't apply.
    """
    return _core.clip(x, -math.inf if lo is None else lo, math.inf if hi is None else hi, out)


@elementwise(integers=True)
def relu(x: Array, *, out: Array | None = None) -> Array:
    """Return maximum(x, 0)."""
    return _core.relu(x, out)


@elementwise("float_bits", integers=True)
def abs(x: Array, *, out: Array | None = None) -> Array:
    """Return the magnitude. The lowest signed integer stays as it is."""
    return _core.abs(x, out)


@elementwise("float_bits", integers=True)
def negative(x: Array, *, out: Array | None = None) -> Array:
    """Return -x. Integers wrap."""
    return _core.negative(x, out)


@elementwise("float_bits")
def copysign(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the magnitude of a with the sign of b."""
    return _core.copysign(a, b, out)


@elementwise("float_bits")
def nextafter(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the value of the result's dtype that follows a in the direction of b."""
    return _core.nextafter(a, b, out)


@elementwise()
def round(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, with halves going to the even one."""
    return _core.round(x, out)


@elementwise()
def round_away(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, with halves going away from zero."""
    return _core.round_away(x, out)


@elementwise()
def trunc(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, towards zero."""
    return _core.trunc(x, out)


@elementwise()
def floor(x: Array, *, out: Array | None = None) -> Array:
    """Round down to a whole number."""
    return _core.floor(x, out)


@elementwise()
def ceil(x: Array, *, out: Array | None = None) -> Array:
    """Round up to a whole number."""
    return _core.ceil(x, out)


@elementwise()
def sqrt(x: Array, *, out: Array | None = None) -> Array:
    """Return the square root, correctly rounded."""
    return _core.sqrt(x, out)


@elementwise()
def reciprocal(x: Array, *, out: Array | None = None) -> Array:
    """Return 1 / x, correctly rounded."""
    return _core.reciprocal(x, out)


@elementwise()
def ldexp(x: Array, exponent: Array | int, *, out: Array | None = None) -> Array:
    """Return x times 2 to the power of an integer, rounded once."""
    return _core.ldexp(x, exponent, out)


@elementwise(dtype="int32")
def ilogb(x: Array, *, out: Array | None = None) -> Array:
    """Return floor(log2 |x|) as int32: the lowest for 0 and NaN, the highest for infinity."""
    return _core.ilogb(x, out)


@elementwise(dtype="bool")
def isnan(x: Array, *, out: Array | None = None) -> Array:
    """Return whether x is NaN."""
    return _core.isnan(x, out)


@elementwise(dtype="bool")
def isinf(x: Array, *, out: Array | None = None) -> Array:
    """Return whether x is infinite."""
    return _core.isinf(x, out)


@elementwise(dtype="bool")
def signbit(x: Array, *, out: Array | None = None) -> Array:
    """Return whether the sign bit is set, as it is in -0."""
    return _core.signbit(x, out)


@elementwise()
def exp(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return e to the power of x."""
    return _core.exp(x, precision, out)


@elementwise()
def log(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the natural logarithm."""
    return _core.log(x, precision, out)


@elementwise(fast=True)
def sigmoid(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return 1 / (1 + exp(-x))."""
    return _core.sigmoid(x, precision, out)


@elementwise(fast=True)
def silu(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return x * sigmoid(x)."""
    return _core.silu(x, precision, out)


@elementwise()
def tanh(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the hyperbolic tangent."""
    return _core.tanh(x, precision, out)


@elementwise()
def erf(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return the error function."""
    return _core.erf(x, precision, out)


@elementwise(fast=True, forms=("gelu", "gelu_tanh"))
def gelu(
    x: Array,
    *,
    approximate: Approximation = "none",
    precision: Precision = "strict",
    out: Array | None = None,
) -> Array:
    """Return x times the normal distribution's probability below x, or the tanh form of that."""
    return _core.gelu(x, approximate, precision, out)


@elementwise()
def rsqrt(x: Array, *, precision: Precision = "strict", out: Array | None = None) -> Array:
    """Return 1 / sqrt(x)."""
    return _core.rsqrt(x, precision, out)


@elementwise("library")
def pow(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a to the power of b."""
    return _core.pow(a, b, out)


@elementwise("library")
def sin(x: Array, *, out: Array | None = None) -> Array:
    """Return the sine of an angle in radians."""
    return _core.sin(x, out)


@elementwise("library")
def cos(x: Array, *, out: Array | None = None) -> Array:
    """Return the cosine of an angle in radians."""
    return _core.cos(x, out)


@elementwise("library")
def tan(x: Array, *, out: Array | None = None) -> Array:
    """Return the tangent of an angle in radians."""
    return _core.tan(x, out)


@elementwise("library")
def asin(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse sine."""
    return _core.asin(x, out)


@elementwise("library")
def acos(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse cosine."""
    return _core.acos(x, out)


@elementwise("library")
def atan(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse tangent."""
    return _core.atan(x, out)


@elementwise("library")
def atan2(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the angle of the point (b, a), from -pi to pi."""
    return _core.atan2(a, b, out)


@elementwise("library")
def sinh(x: Array, *, out: Array | None = None) -> Array:
    """Return the hyperbolic sine."""
    return _core.sinh(x, out)


@elementwise("library")
def cosh(x: Array, *, out: Array | None = None) -> Array:
    """Return the hyperbolic cosine."""
    return _core.cosh(x, out)


@elementwise("library")
def asinh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic sine."""
    return _core.asinh(x, out)


@elementwise("library")
def acosh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic cosine."""
    return _core.acosh(x, out)


@elementwise("library")
def atanh(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse hyperbolic tangent."""
    return _core.atanh(x, out)


@elementwise("library")
def expm1(x: Array, *, out: Array | None = None) -> Array:
    """Return exp(x) - 1, which stays accurate near 0."""
    return _core.expm1(x, out)


@elementwise("library")
def log1p(x: Array, *, out: Array | None = None) -> Array:
    """Return log(1 + x), which stays accurate near 0."""
    return _core.log1p(x, out)


@elementwise("library")
def log10(x: Array, *, out: Array | None = None) -> Array:
    """Return the logarithm to base 10."""
    return _core.log10(x, out)


@elementwise("library")
def hypot(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return sqrt(a * a + b * b), with no overflow on the way."""
    return _core.hypot(a, b, out)


@elementwise("library")
def erfinv(x: Array, *, out: Array | None = None) -> Array:
    """Return the inverse of `erf`."""
    return _core.erfinv(x, out)


@elementwise("library")
def gamma(x: Array, *, out: Array | None = None) -> Array:
    """Return the gamma function."""
    return _core.gamma(x, out)


@elementwise("library")
def lgamma(x: Array, *, out: Array | None = None) -> Array:
    """Return the logarithm of the gamma function's magnitude."""
    return _core.lgamma(x, out)


@elementwise("library")
def i0(x: Array, *, out: Array | None = None) -> Array:
    """Return the modified Bessel function of the first kind and order 0."""
    return _core.i0(x, out)
