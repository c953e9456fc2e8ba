"""The quantization family.

Each takes the arguments of the operator of the same name. Codes come back as float64: int8 ones
rounded, and float8 ones only saturated, since `compare` rounds those itself.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright._arrays import Array
from tilewright._reference.floats import Float64, wide

UNROUNDED = "unrounded int8"
"""As a dtype, it asks for int8 codes before they are rounded."""

_RANGES = {"int8": (-128.0, 127.0), UNROUNDED: (-128.0, 127.0), "float8_e4m3fn": (-448.0, 448.0)}
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Float64) -> Float64:
    return np.exp(-np.logaddexp(0.0, -x))


def _group_of_each_row(shape: tuple[int, ...], group_sizes: Array) -> NDArray[np.intp]:
    """Rows past the last group get the number of groups."""
    rows = np.arange(math.prod(shape[:-1])).reshape(shape[:-1])
    return np.asarray(np.searchsorted(np.cumsum(group_sizes), rows, side="right"))


def _spread(value: Array, shape: tuple[int, ...], group_sizes: Array | None) -> Array:
    """Broadcast a parameter to `shape`, each row taking its own group's entry on the first axis."""
    value = np.asarray(value)
    if group_sizes is None or value.ndim == 0:
        return np.broadcast_to(value, shape)
    spread = np.ones(shape, value.dtype)
    groups = _group_of_each_row(shape, group_sizes)[..., None]
    for group in range(len(group_sizes)):
        spread = np.where(groups == group, value[group % len(value)], spread)
    return spread


def per_column(value: Array, shape: tuple[int, ...], group_sizes: Array | None) -> Array:
    """Return a parameter of [H] or [G, H] so that it broadcasts to `shape`."""
    if value.ndim == 1 or len(value) == 1:
        return value.reshape(-1)
    return _spread(value, shape, group_sizes)


def _per_block(
    value: Array, shape: tuple[int, ...], group_sizes: Array | None, block: int | None
) -> Float64:
    if block is None:
        return wide(_spread(value, shape, group_sizes))
    blocks = _spread(value, (*shape[:-1], -(-shape[-1] // block)), group_sizes)
    return wide(blocks[..., np.arange(shape[-1]) // block])


def _zero_after_groups(values: Float64, group_sizes: Array | None) -> Float64:
    if group_sizes is None:
        return values
    inside = _group_of_each_row(values.shape, group_sizes) < len(group_sizes)
    return np.where(inside[..., None], values, 0.0)


def _codes(values: Float64, dtype: str) -> Float64:
    saturated = np.clip(values, *_RANGES[dtype])
    if dtype == "float8_e4m3fn":
        return np.asarray(saturated)
    codes = np.nan_to_num(saturated)
    return np.asarray(codes if dtype == UNROUNDED else np.rint(codes))


@np.errstate(all="ignore")
def swiglu(
    x: Array,
    *,
    gate: str = "first",
    activation: str = "silu",
    clamp: float | None = None,
    alpha: float = 1.0,
    linear_bias: float = 0.0,
) -> Float64:
    """Reference for `tilewright.swiglu`."""
    x = wide(x)
    first, second = np.split(x, 2, axis=-1)
    g, linear = {
        "first": (first, second),
        "second": (second, first),
        "even": (x[..., ::2], x[..., 1::2]),
    }[gate]
    if clamp is not None:
        g, linear = np.minimum(g, clamp), np.clip(linear, -clamp, clamp)
    if activation == "gelu":
        share = _erfc(-g / math.sqrt(2)) / 2
    elif activation == "gelu_tanh":  # (1 + tanh(u)) / 2 is sigmoid(2u), which doesn't cancel.
        share = _sigmoid(2 * math.sqrt(2 / math.pi) * (g + 0.044715 * g**3))
    else:
        share = _sigmoid(alpha * g)
    return wide(g * share * (linear + linear_bias))


def rotated(values: Float64) -> Float64:
    """Multiply the last axis by the block-diagonal Hadamard matrix."""
    size = math.gcd(values.shape[-1], 64)
    index = np.arange(size)
    matrix = (-1.0) ** np.bitwise_count(index[:, None] & index) / math.sqrt(size)
    return (values.reshape(-1, size) @ matrix).reshape(values.shape)


@np.errstate(all="ignore")
def dynamic_quant(
    x: Array,
    *,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    block: int | None = None,
    dtype: str = "int8",
    rotate: bool = False,
) -> tuple[Float64, Float64]:
    """Reference for `tilewright.dynamic_quant`."""
    values = wide(x)
    if smooth_scale is not None:
        values = values * wide(per_column(smooth_scale, x.shape, group_sizes))
    values = _zero_after_groups(rotated(values) if rotate else values, group_sizes)
    if block is None:
        peak = np.abs(values).max(axis=-1, keepdims=True, initial=0)
    else:
        peak = np.maximum.reduceat(np.abs(values), np.arange(0, x.shape[-1], block), axis=-1)
    scale = np.where(peak < 2.0**-100, 0.0, peak / _RANGES[dtype][1])
    scale = np.where(np.isfinite(peak), scale, np.nan)
    divisor = _per_block(scale, x.shape, None, block)
    return _codes(np.where(divisor > 0, values / divisor, 0.0), dtype), scale


@np.errstate(all="ignore")
def quantize(
    x: Array,
    scale: Array,
    offset: Array | None = None,
    *,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    block: int | None = None,
    dtype: str = "int8",
) -> Float64:
    """Reference for `tilewright.quantize`."""
    values = wide(x) / _per_block(scale, x.shape, group_sizes, block)
    if smooth_scale is not None:
        values = values * wide(per_column(smooth_scale, x.shape, group_sizes))
    if offset is not None:
        values = values + _per_block(offset, x.shape, group_sizes, block)
    return _codes(_zero_after_groups(values, group_sizes), dtype)


@np.errstate(all="ignore")
def dequantize(
    q: Array,
    scale: Array,
    offset: Array | None = None,
    *,
    block: int | None = None,
    dtype: str = "float32",  # noqa: ARG001 (the result stays float64)
) -> Float64:
    """Reference for `tilewright.dequantize`."""
    zero = 0.0 if offset is None else _per_block(offset, q.shape, None, block)
    return wide((wide(q) - zero) * _per_block(scale, q.shape, None, block))


@np.errstate(all="ignore")
def dequant_swiglu_quant(
    x: Array,
    *,
    weight_scale: Array | None = None,
    activation_scale: Array | None = None,
    bias: Array | None = None,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    scale: Array | None = None,
    offset: Array | None = None,
    dtype: str = "int8",
    precision: str = "strict",  # noqa: ARG001 (both are judged against this)
    rotate: bool = False,
    **gate_options: Any,
) -> tuple[Float64, Array]:
    """Reference for `tilewright.dequant_swiglu_quant`."""
    if bias is not None and bias.dtype == np.int32:
        x, bias = x + per_column(bias, x.shape, group_sizes), None
    values = wide(x)
    if weight_scale is not None:
        values = values * wide(per_column(weight_scale, x.shape, group_sizes))
    if activation_scale is not None:
        values = values * wide(activation_scale).reshape(*x.shape[:-1], 1)
    if bias is not None:
        values = values + wide(per_column(bias, x.shape, group_sizes))
    values = swiglu(values, **gate_options)
    if smooth_scale is not None:
        values = values * wide(per_column(smooth_scale, values.shape, group_sizes))
    if scale is None:
        return dynamic_quant(values, group_sizes=group_sizes, dtype=dtype, rotate=rotate)
    return quantize(values, scale, offset, group_sizes=group_sizes, dtype=dtype), scale
