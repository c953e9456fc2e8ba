"""Softmax and the norms. Each takes the arguments of the operator of the same name."""

from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference import quant, reduce
from tilewright._reference.floats import Float64, wide


@np.errstate(all="ignore")
def log_softmax(x: Array, axis: int = -1, *, precision: str = "strict") -> Float64:  # noqa: ARG001
    """Reference for `tilewright.log_softmax`, of either precision."""
    shifted = wide(x) - wide(x).max(axis, keepdims=True, initial=-np.inf)
    return wide(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def softmax(x: Array, axis: int = -1, **options: Any) -> Float64:
    """Reference for `tilewright.softmax`."""
    return np.exp(log_softmax(x, axis, **options))


@np.errstate(all="ignore")
def rms_norm(x: Array, weight: Array | None = None, *, eps: float = 1e-6) -> Float64:
    """Reference for `tilewright.rms_norm`."""
    y = wide(x) / np.sqrt(reduce.mean(wide(x) ** 2, -1, keepdims=True) + eps)
    return y if weight is None else y * wide(weight)


@np.errstate(all="ignore")
def rms_norm_with_rstd(
    x: Array, weight: Array | None = None, *, eps: float = 1e-6
) -> tuple[Float64, Float64]:
    """Reference for `tilewright.rms_norm_with_rstd`."""
    rstd = 1 / np.sqrt(reduce.mean(wide(x) ** 2, -1, keepdims=True) + eps)
    return rms_norm(x, weight, eps=eps), wide(rstd)


def layer_axes(weight: Array | None, bias: Array | None) -> tuple[int, ...]:
    """Return the axes that `layer_norm` reduces."""
    return tuple(range(-next((len(one.shape) for one in (weight, bias) if one is not None), 1), 0))


def batch_axes(x: Array) -> tuple[int, ...]:
    """Return the axes that `batch_norm` reduces."""
    return (0, *range(2, x.ndim))


def by_channel(x: Array, parameter: Array | None) -> Array | None:
    """Return a parameter of `batch_norm` in a shape that broadcasts to `x`."""
    return None if parameter is None else parameter.reshape(len(parameter), *[1] * (x.ndim - 2))


@np.errstate(all="ignore")
def _centred(
    x: Array, moments: tuple[Array, Array], weight: Array | None, bias: Array | None, eps: float
) -> Float64:
    var, mean = map(wide, moments)
    y = (wide(x) - mean) / np.sqrt(var + eps)
    return y * (1 if weight is None else wide(weight)) + (0 if bias is None else wide(bias))


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, eps: float = 1e-5
) -> Float64:
    """Reference for `tilewright.layer_norm`."""
    moments = reduce.var_mean(x, layer_axes(weight, bias), keepdims=True)
    return _centred(x, moments, weight, bias, eps)


def batch_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    mean: Array | None = None,
    var: Array | None = None,
    eps: float = 1e-5,
) -> Float64:
    """Reference for `tilewright.batch_norm`."""
    if mean is None:
        var, mean = reduce.var_mean(x, batch_axes(x))
    moments = by_channel(x, var), by_channel(x, mean)
    return _centred(x, moments, by_channel(x, weight), by_channel(x, bias), eps)


@np.errstate(all="ignore")
def add_rms_norm(
    x: Array, residual: Array, weight: Array, *, eps: float = 1e-6
) -> tuple[Float64, Float64]:
    """Reference for `tilewright.add_rms_norm`."""
    total = wide((wide(x) + wide(residual)).astype(x.dtype))
    return rms_norm(total, weight, eps=eps), total


def add_rms_norm_with_rstd(
    x: Array, residual: Array, weight: Array, *, eps: float = 1e-6
) -> tuple[Float64, Float64, Float64]:
    """Reference for `tilewright.add_rms_norm_with_rstd`."""
    y, total = add_rms_norm(x, residual, weight, eps=eps)
    return y, total, rms_norm_with_rstd(total, eps=eps)[1]


def add_rms_norm_quant(
    x: Array,
    residual: Array,
    weight: Array,
    *,
    eps: float = 1e-6,
    bias: Array | None = None,
    **options: Any,
) -> tuple[Float64, Float64, Float64]:
    """Reference for `tilewright.add_rms_norm_quant`."""
    y, total = add_rms_norm(x, residual, weight, eps=eps)
    if bias is not None:
        y = y + wide(bias)
    return *quant.dynamic_quant(y, **options), total
