"""Matrix products. Integer sums are exact in float64, as they stay below 2^31."""

import math
from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference import quant
from tilewright._reference.activations import quantize_in_float32, rotate_in_float32
from tilewright._reference.floats import Float64, wide

_WIDENED_ELEMENTS = 1 << 22


@np.errstate(all="ignore")
def matmul(
    a: Array, b: Array, *, bias: Array | None = None, add: Array | None = None, **_options: Any
) -> Float64:
    """Reference for `tilewright.matmul`."""
    result = wide(wide(a) @ wide(b))
    for term in (bias, add):
        result = result if term is None else result + wide(term)
    return result


def by_row(scale: Array | None, a: Array) -> Float64:
    """Return `a_scale` so that it broadcasts to the result."""
    values = wide(1 if scale is None else scale)
    rows = math.prod(a.shape[:-1])
    if values.shape in (a.shape[:-1], (rows,), (rows, 1)):
        return values.reshape(*a.shape[:-1], 1)
    return values[..., None] if values.ndim < 2 else values


def by_column(scale: Array | None) -> Float64:
    """Return `b_scale` so that it broadcasts to the result."""
    values = wide(1 if scale is None else scale)
    return values.mT if values.ndim > 1 and values.shape[-1] == 1 else values


def _integer_sums(a: Array, b: Array) -> Array:
    """A layer's weights would take gigabytes as float64, so a few columns are widened at a time."""
    if b.ndim == 1 or b.size <= _WIDENED_ELEMENTS:
        return matmul(a, b).astype(np.int32)
    left, parts = wide(a), np.array_split(b, -(-b.size // _WIDENED_ELEMENTS), axis=-1)
    return np.concatenate([(left @ wide(part)).astype(np.int32) for part in parts], axis=-1)


@np.errstate(all="ignore")
def quant_matmul(
    a: Array,
    b: Array,
    a_scale: Array | None = None,
    b_scale: Array | None = None,
    *,
    bias: Array | None = None,
    out_dtype: str | None = None,
    out_scale: Array | None = None,
    out_offset: Array | None = None,
    **_options: Any,
) -> Array:
    """Reference for `tilewright.quant_matmul`."""
    sums = _integer_sums(a, b) if a.dtype == np.int8 else matmul(a, b)
    if bias is not None and bias.dtype == np.int32:
        sums, bias = sums + bias, None
    if out_dtype == "int32":
        return sums
    values = sums * by_column(b_scale) * by_row(a_scale, a)[..., 0 if b.ndim == 1 else slice(None)]
    values = values if bias is None else values + wide(bias)
    if out_dtype in ("int8", quant.UNROUNDED):
        return quant.quantize(values, out_scale, out_offset, dtype=out_dtype)
    return values


def for_each_group(
    product: Any, a: Array, b: Array, group_sizes: Array, a_scale: Array | None, **options: Any
) -> Float64:
    """Apply `product` to each group's rows and parameters. Later rows give zeros."""
    result = np.zeros((len(a), b.shape[-1]))
    scales = np.broadcast_to(by_row(a_scale, a), (len(a), 1))
    for group, end in enumerate(np.cumsum(group_sizes)):
        rows = slice(end - group_sizes[group], end)
        own = {
            name: value[group % len(value)] if np.ndim(value) > 1 else value
            for name, value in options.items()
        }
        if rows.start < rows.stop:
            result[rows] = product(a[rows], b[group], a_scale=scales[rows], **own)
    return result


def grouped_matmul(
    a: Array, b: Array, group_sizes: Array, *, a_scale: Array | None = None, **options: Any
) -> Array:
    """Reference for `tilewright.grouped_matmul`."""
    product = quant_matmul if a.itemsize == 1 else matmul
    result = for_each_group(product, a, b, group_sizes, a_scale, **options)
    return result.astype(np.int32) if options.get("out_dtype") == "int32" else result


def scaled_product(
    codes: Array,
    scale: Array,
    weight: Array,
    weight_scale: Array | None,
    bias: Array | None,
    group_sizes: Array | None,
) -> Float64:
    """A product with a weight of [N, K], or [G, N, K] with groups."""
    terms = {"a_scale": scale, "b_scale": weight_scale, "bias": bias}
    if group_sizes is None:
        return wide(quant_matmul(codes, weight.mT, **terms))
    return for_each_group(quant_matmul, codes, weight.mT, group_sizes, **terms)


@np.errstate(all="ignore")
def inner_values(
    x: Array,
    gate_up: Array,
    gate_up_scale: Array,
    *,
    x_scale: Array | None = None,
    gate_up_bias: Array | None = None,
    smooth_scale: Array | None = None,
    group_sizes: Array | None = None,
    activations: str = "auto",  # noqa: ARG001 (they can only be int8)
    precision: str = "strict",  # noqa: ARG001 (int8 sums are exact)
    rotate: bool = False,
    **gate_options: Any,
) -> Float64:
    """What the feed-forward block quantizes between its products."""
    if x_scale is None:
        x, x_scale = quantize_in_float32(rotate_in_float32(x) if rotate else x, "int8", x.shape[-1])
    values = scaled_product(x, x_scale, gate_up, gate_up_scale, gate_up_bias, group_sizes)
    values = quant.swiglu(values, **gate_options)
    if smooth_scale is not None:
        values = values * wide(quant.per_column(smooth_scale, values.shape, group_sizes))
    return quant.rotated(values) if rotate else values


def quant_mlp(
    x: Array,
    gate_up: Array,
    gate_up_scale: Array,
    down: Array,
    down_scale: Array,
    *,
    down_bias: Array | None = None,
    out_dtype: str | None = None,  # noqa: ARG001 (the result stays float64)
    **options: Any,
) -> Float64:
    """Reference for `tilewright.quant_mlp`, on tensors of int8."""
    codes, scale = quant.dynamic_quant(inner_values(x, gate_up, gate_up_scale, **options))
    groups = options.get("group_sizes")
    return scaled_product(codes.astype(np.int8), scale, down, down_scale, down_bias, groups)
