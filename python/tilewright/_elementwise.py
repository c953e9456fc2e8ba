"""Casts, lookups, arithmetic, and the functions that IEEE 754 defines exactly.

Operands broadcast by NumPy's rule, and `out` may be one of them.
"""

import math

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, Operand


def cast(x: Array, dtype: DTypeLike, *, out: Array | None = None) -> Array:
    """Convert to another dtype.

    Floats round half to even, and float8 saturates. To an integer they go towards zero and
    saturate, with NaN as 0. Integers wrap.
    """
    return _core.cast(x, dtype, out)


def take(table: Array, index: Array, *, fill: float = -1, out: Array | None = None) -> Array:
    """Return table[index].

    Args:
        table: One axis, such as a map of experts. The result has its dtype.
        index: Integers, in the result's shape.
        fill: The result for an index outside the table, which a negative one is.
        out: Where to write the result.
    """
    return _core.take(table, index, fill, out)


def add(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a + b. Integers wrap."""
    return _core.add(a, b, out)


def subtract(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a - b. Integers wrap."""
    return _core.subtract(a, b, out)


def multiply(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a * b. Integers wrap."""
    return _core.multiply(a, b, out)


def divide(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return a / b, for floats."""
    return _core.divide(a, b, out)


def maximum(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the larger of a and b, or NaN if either is. +0 is larger than -0."""
    return _core.maximum(a, b, out)


def minimum(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the smaller of a and b, or NaN if either is. -0 is smaller than +0."""
    return _core.minimum(a, b, out)


def clip(
    x: Array, lo: Operand | None = None, hi: Operand | None = None, *, out: Array | None = None
) -> Array:
    """Return minimum(maximum(x, lo), hi). A bound that is None doesn't apply."""
    return _core.clip(x, -math.inf if lo is None else lo, math.inf if hi is None else hi, out)


def relu(x: Array, *, out: Array | None = None) -> Array:
    """Return maximum(x, 0)."""
    return _core.relu(x, out)


def abs(x: Array, *, out: Array | None = None) -> Array:
    """Return the magnitude. The lowest signed integer stays as it is."""
    return _core.abs(x, out)


def negative(x: Array, *, out: Array | None = None) -> Array:
    """Return -x. Integers wrap."""
    return _core.negative(x, out)


def copysign(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the magnitude of a with the sign of b."""
    return _core.copysign(a, b, out)


def nextafter(a: Operand, b: Operand, *, out: Array | None = None) -> Array:
    """Return the value of the result's dtype that follows a in the direction of b."""
    return _core.nextafter(a, b, out)


def round(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, with halves going to the even one."""
    return _core.round(x, out)


def round_away(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, with halves going away from zero."""
    return _core.round_away(x, out)


def trunc(x: Array, *, out: Array | None = None) -> Array:
    """Round to a whole number, towards zero."""
    return _core.trunc(x, out)


def floor(x: Array, *, out: Array | None = None) -> Array:
    """Round down to a whole number."""
    return _core.floor(x, out)


def ceil(x: Array, *, out: Array | None = None) -> Array:
    """Round up to a whole number."""
    return _core.ceil(x, out)


def sqrt(x: Array, *, out: Array | None = None) -> Array:
    """Return the square root, correctly rounded."""
    return _core.sqrt(x, out)


def reciprocal(x: Array, *, out: Array | None = None) -> Array:
    """Return 1 / x, correctly rounded."""
    return _core.reciprocal(x, out)


def ldexp(x: Array, exponent: Array | int, *, out: Array | None = None) -> Array:
    """Return x times 2 to the power of an integer, rounded once."""
    return _core.ldexp(x, exponent, out)


def ilogb(x: Array, *, out: Array | None = None) -> Array:
    """Return floor(log2 |x|) as int32: the lowest for 0 and NaN, the highest for infinity."""
    return _core.ilogb(x, out)


def isnan(x: Array, *, out: Array | None = None) -> Array:
    """Return whether x is NaN."""
    return _core.isnan(x, out)


def isinf(x: Array, *, out: Array | None = None) -> Array:
    """Return whether x is infinite."""
    return _core.isinf(x, out)


def signbit(x: Array, *, out: Array | None = None) -> Array:
    """Return whether the sign bit is set, as it is in -0."""
    return _core.signbit(x, out)
