"""Mixtures of experts."""

from typing import Any

import numpy as np

from tilewright._arrays import Array
from tilewright._reference import quant
from tilewright._reference import weights as packed
from tilewright._reference.floats import Float64, finite, wide
from tilewright._reference.tokens import ranked

_GATE = ("gate", "activation", "clamp", "alpha", "linear_bias")


@np.errstate(all="ignore")
def moe_route(
    logits: Array,
    top_k: int,
    *,
    scoring: str = "softmax",
    bias: Array | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_score: str | None = None,
    renormalize: bool = True,
    scale: float = 1.0,
) -> tuple[Float64, Array]:
    """Reference for `tilewright.moe_route`. It may differ where sums are within 1e-6 of a tie."""
    x = wide(logits)
    if scoring == "sigmoid":
        scores = 1 / (1 + np.exp(-x))
    else:
        peak = x.max(-1, keepdims=True)
        scores = np.exp(np.where(x == peak, 0, x - peak))
        scores /= scores.sum(-1, keepdims=True)
    adds_two = top_groups != groups and groups != x.shape[-1]
    adds_two &= (group_score or ("max" if bias is None else "top_two")) == "top_two"
    ranks = x if bias is None and not adds_two else scores + (0 if bias is None else wide(bias))
    ranks = np.where(np.isnan(ranks), -np.inf, ranks)
    order = ranked(ranks)
    if groups is not None:
        size = x.shape[-1] // groups
        best = np.sort(ranks.reshape(*x.shape[:-1], groups, size))[..., -1 - adds_two :].sum(-1)
        is_dropped = np.argsort(ranked(np.where(np.isnan(best), -np.inf, best))) >= (
            top_groups or 0
        )
        dropped = np.take_along_axis(is_dropped, order // size, -1)
        order = np.take_along_axis(order, np.argsort(dropped, kind="stable"), -1)
    chosen = np.take_along_axis(scores, order[..., :top_k], -1)
    chosen *= np.float32(scale) / (chosen.sum(-1, keepdims=True) + 1e-20 if renormalize else 1)
    has_nan = np.isnan(x).any(-1, keepdims=True)
    return np.where(has_nan, 0, chosen), np.where(has_nan, -1, order[..., :top_k]).astype(np.int32)


def moe_permute(x: Array, experts: Array, num_experts: int) -> tuple[Array, Array, Array]:
    """Reference for `tilewright.moe_permute`."""
    flat = experts.reshape(-1)
    is_kept = (flat >= 0) & (flat < num_experts)
    order = np.argsort(np.where(is_kept, flat, num_experts), kind="stable")
    tokens = x.reshape(int(np.prod(x.shape[:-1])), x.shape[-1])
    rows = np.zeros((len(flat), x.shape[-1]), x.dtype)
    rows[: is_kept.sum()] = tokens[order[: is_kept.sum()] // max(experts.shape[-1], 1)]
    places = np.where(is_kept, np.argsort(order), -1).reshape(experts.shape)
    counts = np.bincount(flat[is_kept], minlength=num_experts)
    return rows, places.astype(np.int32), counts.astype(np.int32)


@np.errstate(all="ignore")
def moe_combine(rows: Array, places: Array, weights: Array) -> Float64:
    """Reference for `tilewright.moe_combine`."""
    y = np.zeros((*places.shape[:-1], rows.shape[1]))
    for place, weight in zip(np.moveaxis(places, -1, 0), np.moveaxis(weights, -1, 0), strict=True):
        exists = (place >= 0) & (place < len(rows))
        y[exists] += wide(rows[place[exists]]) * wide(weight[exists])[..., None]
    return y


def _sorted_results(
    x: Array, gate_up: Any, down: Any, experts: Array, given: dict[str, Any]
) -> tuple[Float64, Float64, Array]:
    """Return each sorted row's results, the sums of their terms' magnitudes, and the places."""
    rows, places, counts = moe_permute(x, experts, gate_up.shape[0])
    scale, kept = given.get("x_scale"), given.get("activations", "auto")
    if isinstance(scale, np.ndarray):
        scale = scale[..., None] if scale.ndim < x.ndim else scale
        scale = moe_permute(scale, experts, len(counts))[0]
    first = packed.factors(rows, gate_up, x_scale=scale, activations=kept)
    gate = {name: given[name] for name in _GATE if name in given}
    inner = quant.swiglu(first.product(given.get("gate_up_bias"), counts), **gate)
    if (smooth := given.get("smooth_scale")) is not None:
        each = np.broadcast_to(wide(smooth), (len(counts), inner.shape[1]))
        inner[: counts.sum()] *= each.repeat(counts, 0)
    is_float = kept is None or getattr(down, "format", "float32").endswith(("16", "32"))
    floats = "bfloat16" if x.itemsize == 1 else x.dtype
    second = packed.factors(inner.astype(floats if is_float else "float32"), down, activations=kept)
    bias = given.get("down_bias")
    magnitudes = second.magnitudes().product(None if bias is None else abs(wide(bias)), counts)
    return second.product(bias, counts), magnitudes, places


def moe(
    x: Array, gate_up: Any, down: Any, weights: Array, experts: Array, **options: Any
) -> Float64:
    """Reference for `tilewright.moe`, with float biases."""
    results, _, places = _sorted_results(x, gate_up, down, experts, options)
    return moe_combine(results, places, weights)


def _moe_bound(
    x: Array, gate_up: Any, down: Any, weights: Array, experts: Array, **options: Any
) -> Float64:
    """Inner values and each expert's results are rounded, and may go either way near a tie.

    An inner value then moves by a unit of its dtype, and 2^-7 covers the few codes that do.
    """
    _, magnitudes, places = _sorted_results(x, gate_up, down, experts, options)
    dtypes = {
        x.dtype.name,
        getattr(down, "format", "float32"),
        options.get("out_dtype") or "float32",
    }
    unit = max({"float32": 2**-18, "float16": 2**-10}.get(str(one), 2**-7) for one in dtypes)
    unit = max(unit, 2**-8 if options.get("precision") == "fast" else 0)  # TF32, twice over.
    return finite(unit * moe_combine(magnitudes, places, abs(wide(weights))))


def _combine_bound(rows: Array, places: Array, weights: Array) -> Float64:
    """Each product and each addition rounds once."""
    magnitudes = moe_combine(abs(wide(rows)), places, abs(wide(weights)))
    return finite(places.shape[-1] * 2**-23 * magnitudes)


BOUNDS = {"moe": _moe_bound, "moe_combine": _combine_bound}
