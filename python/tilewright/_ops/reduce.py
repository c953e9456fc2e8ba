"""Reductions and index tracking."""

from typing import Any, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, Double
from tilewright._ops.declaration import operator
from tilewright._ops.results import Result, is_float, like

Axes: TypeAlias = int | tuple[int, ...] | None


def _reduced(x: Array, dtype: str | None = None, *, axis: Axes, keepdims: bool, **_: Any) -> Result:
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    gone = {each % x.ndim for each in axes}
    shape = [
        1 if i in gone else size for i, size in enumerate(x.shape) if keepdims or i not in gone
    ]
    return like(x, shape, dtype)


def _index(**arguments: Any) -> Result:
    return _reduced(dtype="int64", **arguments)


def _value_and_index(**arguments: Any) -> list[Result]:
    return [_reduced(**arguments), _index(**arguments)]


@operator(lambda x, **options: _reduced(x, None if is_float(x) else "int64", **options))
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


@operator(_reduced)
def mean(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Divide the float32 `sum` of floats by their count. The arguments are those of `sum`."""
    return _core.mean(x, axis, keepdims, out)


@operator(_reduced)
def max(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Return the first NaN, or else the largest element. The arguments are those of `sum`."""
    return _core.max(x, axis, keepdims, out)


@operator(_reduced)
def min(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Array:
    """Return the first NaN, or else the smallest element. The arguments are those of `sum`."""
    return _core.min(x, axis, keepdims, out)


@operator(_reduced)
def var(
    x: Array,
    axis: Axes = None,
    *,
    correction: Double = 0,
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


@operator(lambda **arguments: [_reduced(**arguments)] * 2)
def var_mean(
    x: Array,
    axis: Axes = None,
    *,
    correction: Double = 0,
    keepdims: bool = False,
    out: tuple[Array, Array] | None = None,
) -> tuple[Array, Array]:
    """Return the results of `var` and `mean`, from one reading of `x`."""
    return _core.var_mean(x, axis, correction, keepdims, out)


@operator(_index)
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


@operator(_index)
def argmin(
    x: Array, axis: int | None = None, *, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Like `argmax`, for the first NaN or else the first smallest element."""
    return _core.argmin(x, axis, keepdims, out)


@operator(_value_and_index, inputs="x")
def max_with_index(
    x: Array, axis: int | None, *, keepdims: bool = False, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the results of `max` and `argmax`, from one reading of `x`."""
    return _core.max_with_index(x, axis, keepdims, out)


@operator(_value_and_index, inputs="x")
def min_with_index(
    x: Array, axis: int | None, *, keepdims: bool = False, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the results of `min` and `argmin`, from one reading of `x`."""
    return _core.min_with_index(x, axis, keepdims, out)
