"""Reductions and index tracking."""

from tilewright import _core
from tilewright._arrays import Array

type Axes = int | tuple[int, ...] | None


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Add up the elements along some axes, in an order that depends on their count alone.

    Args:
        x: Floats, which are added in float32 and keep their dtype, or integers or booleans, whose
            sum is int64 and wraps.
        axis: The axis or axes to reduce. By default, all.
        keepdims: Leaves the reduced axes in the result, with size 1.
        out: Where to write the result.
    """
    return _core.sum(x, axis, keepdims, out)


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Divide the float32 `sum` of floats by their count. The arguments are those of `sum`."""
    return _core.mean(x, axis, keepdims, out)


def max(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Return the first NaN, or else the largest element. The arguments are those of `sum`."""
    return _core.max(x, axis, keepdims, out)


def min(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Return the first NaN, or else the smallest element. The arguments are those of `sum`."""
    return _core.min(x, axis, keepdims, out)


def var(
    x: Array,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    out: Array | None = None,
) -> Array:
    """Compute the variance, which stays accurate when the mean dwarfs the spread.

    Args:
        x: float32, float16 or bfloat16. The result has its dtype.
        axis: As for `sum`, like `keepdims` and `out`.
        correction: The squared deviations are divided by their count less this.
    """
    return _core.var(x, axis, correction, keepdims, out)


def var_mean(
    x: Array,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Return the results of `var` and `mean`, from one reading of `x`."""
    result: tuple[Array, Array] = _core.var_mean(x, axis, correction, keepdims, out)
    return result


def argmax(
    x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Return the int64 index of the first NaN, or else of the first largest element.

    Args:
        x: Floats, integers or booleans.
        axis: The axis to search. By default, the index counts through all axes in C order.
        keepdims: As for `sum`, like `out`.
    """
    return _core.argmax(x, axis, keepdims, out)


def argmin(
    x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Like `argmax`, for the first NaN or else the first smallest element."""
    return _core.argmin(x, axis, keepdims, out)


def max_with_index(
    x: Array, axis: int | None, *, keepdims: bool = False, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the results of `max` and `argmax`, from one reading of `x`."""
    result: tuple[Array, Array] = _core.max_with_index(x, axis, keepdims, out)
    return result


def min_with_index(
    x: Array, axis: int | None, *, keepdims: bool = False, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the results of `min` and `argmin`, from one reading of `x`."""
    result: tuple[Array, Array] = _core.min_with_index(x, axis, keepdims, out)
    return result
