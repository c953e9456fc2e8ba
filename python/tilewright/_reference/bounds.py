"""Absolute error bounds, for the operators whose results can cancel.

Each takes the arguments of the operator of the same name, and bounds the float32 result before it
is rounded to the output's dtype. docs/precision.md derives them.
"""

import math
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._ops.reduce import Axes
from tilewright._reference import norm, reduce
from tilewright._reference.floats import ROUNDING, Float64, finite, wide

_CHUNK = 256


def _levels(count: float) -> int:
    return math.ceil(math.log2(max(count, 1)))


def of_sum(count: int, magnitude: Array) -> Float64:
    """Each level of the tree rounds once, and one more rounding covers the second order."""
    return finite((_levels(count) + 1) * ROUNDING * magnitude)


def of_mean(count: int, mean_magnitude: Array) -> Float64:
    """The count and the division round too."""
    return finite((_levels(count) + 3) * ROUNDING * mean_magnitude)


@np.errstate(all="ignore")
def of_var(count: int, peak: Array, variance: Array, correction: float) -> Float64:
    """Every mean in the tree is within `drift`, which is all that a large mean costs."""
    merges = _levels(count / _CHUNK)
    drift = (_levels(count) + 3) * ROUNDING * peak
    rounded = (_levels(count) + 5 * merges + 6) * ROUNDING * variance
    bound = 2 * drift * np.sqrt(merges * variance) + (merges + 1) * drift**2 + rounded
    return finite(bound * count / max(count - correction, 0))


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Float64:
    """Integers add exactly."""
    if x.dtype.kind in "biu":
        return wide(0)
    return of_sum(reduce.count(x, axis), reduce.sum(wide(abs(x)), axis, keepdims=keepdims))


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False) -> Float64:
    """See `of_mean`."""
    return of_mean(reduce.count(x, axis), reduce.mean(wide(abs(x)), axis, keepdims=keepdims))


def var(x: Array, axis: Axes = None, *, correction: float = 0, keepdims: bool = False) -> Float64:
    """See `of_var`."""
    magnitudes: Array = abs(wide(x))
    peak = magnitudes.max(axis, keepdims=keepdims, initial=0)
    return of_var(reduce.count(x, axis), peak, reduce.var(x, axis, keepdims=keepdims), correction)


def var_mean(
    x: Array, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> tuple[Float64, Float64]:
    """The bounds of `var` and `mean`."""
    return var(x, axis, correction=correction, keepdims=keepdims), mean(x, axis, keepdims=keepdims)


def log_softmax(x: Array, axis: int = -1, **_options: Any) -> Float64:
    """The sum's relative error becomes the logarithm's absolute one."""
    return wide((4 * _levels(x.shape[axis]) + 8) * ROUNDING)


@np.errstate(all="ignore")
def _centred(x: Array, axes: Axes, weight: Array | None, eps: float) -> Float64:
    variance, centre = reduce.var_mean(x, axes, keepdims=True)
    scale_error = var(x, axes, keepdims=True) / (2 * (variance + eps)) + 6 * ROUNDING
    error = mean(x, axes, keepdims=True) + abs(wide(x) - centre) * scale_error
    return finite(error / np.sqrt(variance + eps) * (1 if weight is None else abs(wide(weight))))


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Float64:
    """The mean's error shifts a result, and the variance's scales it."""
    return _centred(x, norm.layer_axes(weight, bias), weight, eps)


def batch_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,  # noqa: ARG001 (adding it rounds the result itself)
    *,
    eps: float = 1e-5,
    **given: Array | None,
) -> Float64:
    """As for `layer_norm`. With given statistics, only the steps before the bias round."""
    if given.get("mean") is None:
        return _centred(x, norm.batch_axes(x), norm.by_channel(x, weight), eps)
    return finite(6 * ROUNDING * abs(norm.batch_norm(x, weight, eps=eps, **given)))
