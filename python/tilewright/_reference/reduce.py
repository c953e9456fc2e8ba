"""The reductions. Each takes the arguments of the operator of the same name."""

import builtins

import numpy as np

from tilewright._arrays import Array
from tilewright._ops.reduce import Axes
from tilewright._reference.floats import Float64, wide


def _ordered(x: Array) -> Array:
    """Integers stay as they are, since float64 can't tell all of them apart."""
    return x if x.dtype.kind in "biu" else wide(x)


def count(x: Array, axis: Axes) -> int:
    """Return the number of elements that each result comes from."""
    return x.size if axis is None else int(np.prod(np.take(x.shape, np.array(axis, int))))


@np.errstate(all="ignore")
def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Reference for `tilewright.sum`."""
    terms: Array = x.astype(np.int64) if x.dtype.kind in "biu" else wide(x)
    return np.asarray(terms.sum(axis, keepdims=keepdims))


@np.errstate(all="ignore")
def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Float64:
    """Reference for `tilewright.mean`."""
    return wide(sum(x, axis, keepdims=keepdims) / count(x, axis))


@np.errstate(all="ignore")
def var(x: Array, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Float64:
    """Reference for `tilewright.var`."""
    squares = sum(wide((wide(x) - mean(x, axis, keepdims=True)) ** 2), axis, keepdims=keepdims)
    return wide(squares / builtins.max(count(x, axis) - correction, 0))


def var_mean(
    x: Array, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> tuple[Float64, Float64]:
    """Reference for `tilewright.var_mean`."""
    return var(x, axis, correction=correction, keepdims=keepdims), mean(x, axis, keepdims=keepdims)


def max(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Reference for `tilewright.max`."""
    return np.asarray(_ordered(x).max(axis, keepdims=keepdims))


def min(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Reference for `tilewright.min`."""
    return np.asarray(_ordered(x).min(axis, keepdims=keepdims))


def argmax(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Reference for `tilewright.argmax`."""
    return np.asarray(_ordered(x).argmax(axis, keepdims=keepdims))


def argmin(x: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Reference for `tilewright.argmin`."""
    return np.asarray(_ordered(x).argmin(axis, keepdims=keepdims))


def max_with_index(x: Array, axis: int | None, *, keepdims: bool = False) -> tuple[Array, Array]:
    """Reference for `tilewright.max_with_index`."""
    return max(x, axis, keepdims=keepdims), argmax(x, axis, keepdims=keepdims)


def min_with_index(x: Array, axis: int | None, *, keepdims: bool = False) -> tuple[Array, Array]:
    """Reference for `tilewright.min_with_index`."""
    return min(x, axis, keepdims=keepdims), argmin(x, axis, keepdims=keepdims)
