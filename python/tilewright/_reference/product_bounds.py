"""Absolute error bounds of the matrix products, as in `bounds`."""

from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference import matmul as reference
from tilewright._reference import quant, weights
from tilewright._reference.floats import ROUNDING, Float64, finite, wide

# Hopper cuts 32 products, the accumulator and the sum to 13 bits, four times in each run.
_FLOAT8_RUN = 4 * 34 * 2.0**-13


def _longest_chain(n: int, k: int, precision: str) -> int:
    """The additions that a term can pass through: those of its slice, then one for each slice."""
    slices = min(k // max(2048, 8 * n), 64)
    return k if precision == "fast" or slices < 2 else k // slices + 128 + slices


def matmul(
    a: Array,
    b: Array,
    *,
    bias: Array | None = None,
    add: Array | None = None,
    precision: str = "strict",
    columns: int | None = None,
    **_options: Any,
) -> Float64:
    """Each addition rounds once, or on tensor cores truncates. TF32 rounds both factors.

    If `b` is only part of a product's, `columns` is the whole N, which the order depends on.
    """
    chain = _longest_chain(columns or (b.shape[-1] if b.ndim > 1 else 1), a.shape[-1], precision)
    is_tf32 = precision == "fast" and a.dtype == np.float32
    terms = {
        name: abs(wide(one)) for name, one in (("bias", bias), ("add", add)) if one is not None
    }
    magnitudes = reference.matmul(abs(wide(a)), abs(wide(b)), **terms)
    return finite((2 * (chain + 2) * ROUNDING + is_tf32 * 2.0**-10) * magnitudes)


def quant_matmul(
    a: Array,
    b: Array,
    a_scale: Array | None = None,
    b_scale: Array | None = None,
    *,
    bias: Array | None = None,
    out_dtype: str | None = None,
    **_options: Any,
) -> Float64:
    """In int8, only a float bias can cancel. Converting and scaling round twice before it."""
    if a.dtype != np.int8:
        scales = (None if scale is None else abs(wide(scale)) for scale in (a_scale, b_scale))
        magnitudes = reference.quant_matmul(abs(wide(a)), abs(wide(b)), *scales)
        return finite((_FLOAT8_RUN + a.shape[-1] * ROUNDING) * magnitudes)
    if bias is None or bias.dtype == np.int32 or out_dtype == "int8":
        return wide(0)
    return finite(3 * ROUNDING * abs(reference.quant_matmul(a, b, a_scale, b_scale)))


def grouped_matmul(
    a: Array, b: Array, group_sizes: Array, *, a_scale: Array | None = None, **options: Any
) -> Float64:
    """That of each group's product."""
    bound = quant_matmul if a.itemsize == 1 else matmul
    return reference.for_each_group(bound, a, b, group_sizes, a_scale, **options)


@np.errstate(all="ignore")
def linear(x: Array, weight: Any, bias: Array | None = None, **options: Any) -> Float64:
    """A run of integers is exact, and adding it rounds once. Floats are as in `matmul`."""
    factors = weights.factors(x, weight, **options)
    k, dtype = x.shape[-1], factors.dtype
    share = (k / 32 + 4) * ROUNDING if dtype == "int8" else 2 * (k + 4) * ROUNDING
    share += _FLOAT8_RUN if dtype == "float8_e4m3fn" else 0
    if dtype == "float32" and options.get("precision") == "fast":
        share += 2.0**-10
    terms = None if bias is None else abs(wide(bias))
    return finite(share * factors.magnitudes().product(terms, options.get("group_sizes")))


@np.errstate(all="ignore")
def quant_mlp(
    x: Array,
    gate_up: Array,
    gate_up_scale: Array,
    down: Array,
    down_scale: Array,
    *,
    down_bias: Array | None = None,  # noqa: ARG001 (adding it rounds the result itself)
    out_dtype: str | None = None,  # noqa: ARG001
    **options: Any,
) -> Float64:
    """An inner value is within 64 roundings of its row's peak, so a near tie may go either way."""
    drift = 64 * ROUNDING
    values = reference.inner_values(x, gate_up, gate_up_scale, **options)
    codes, scale = quant.dynamic_quant(values)
    near_tie = (abs(values / scale - codes) > 0.5 - 127 * drift).astype(np.int8)
    groups = options.get("group_sizes")
    # The magnitude of -128 doesn't fit in int8, but its negative does.
    lowered = np.where(down > 0, -down, down)
    moved = reference.scaled_product(near_tie, scale, lowered, down_scale, None, groups)
    product = reference.scaled_product(codes.astype(np.int8), scale, down, down_scale, None, groups)
    # A moved code uses up its whole share. Rounding the result adds at most as much again, or else
    # the error is within one ULP.
    return finite(2 * abs(moved) + drift * abs(product))
