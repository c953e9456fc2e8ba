"""Attention and RoPE, and their error bounds, which docs/precision.md derives."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright._arrays import Array, DTypeLike, dtype_name
from tilewright._reference.floats import ROUNDING, Float64, finite, wide
from tilewright._reference.quant import rotated

_BLOCK = 128
# The scores that are held at once.
_SCORES = 1 << 20


def _pairs(x: Array, table: Array, positions: Array, interleaved: bool) -> Iterator[Any]:
    """Yield the pairs' first and second channels, and their cosines and sines."""
    half = table.shape[1] // 2
    yield slice(0, 2 * half, 2) if interleaved else slice(half)
    yield slice(1, 2 * half, 2) if interleaved else slice(half, 2 * half)
    yield from np.split(wide(table[np.broadcast_to(positions, x.shape[:-2])])[..., None, :], 2, -1)


@np.errstate(all="ignore")
def rope(x: Array, table: Array, positions: Array, *, interleaved: bool = False) -> Float64:
    """Reference for `tilewright.rope`."""
    first, second, cosine, sine = _pairs(x, table, positions, interleaved)
    y = wide(x)
    a, b = y[..., first], y[..., second]
    y[..., first], y[..., second] = a * cosine - b * sine, b * cosine + a * sine
    return y


@np.errstate(all="ignore")
def rope_bound(x: Array, table: Array, positions: Array, *, interleaved: bool = False) -> Float64:
    """The product with the sine is rounded before the sum is."""
    first, second, _, sine = _pairs(x, table, positions, interleaved)
    bound = np.zeros(x.shape)
    bound[..., first], bound[..., second] = wide(x)[..., second] * sine, wide(x)[..., first] * sine
    return finite(2 * ROUNDING * abs(bound))


@dataclass(frozen=True)
class _Rows:
    """Some queries of one head of one sequence, with its keys and values."""

    q: Float64
    k: Float64
    v: Float64
    scale: float
    visible: Array
    probabilities: Float64


@np.errstate(all="ignore")
def _for_all_rows(
    result: Callable[[_Rows], Float64],
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    kv_starts: Array | None = None,
    kv_lengths: Array | None = None,
    q_lengths: Array | None = None,
    kv_dtype: DTypeLike | None = None,
    **_precision: Any,
) -> Float64:
    if kv_dtype is not None and dtype_name(kv_dtype) == "int8":  # A head has one scale.
        q, k, v = (np.where(np.isfinite(x).all(-1, keepdims=True), x, np.nan) for x in (q, k, v))
    y = np.zeros(q.shape)
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    for batch, head in np.ndindex(q.shape[0], q.shape[2]) if y.size else ():
        start = 0 if kv_starts is None else int(kv_starts[batch])
        own = slice(start, None if kv_lengths is None else start + int(kv_lengths[batch]))
        keys, values = (wide(one[batch, own, head * k.shape[2] // q.shape[2]]) for one in (k, v))
        count = q.shape[1] if q_lengths is None else int(q_lengths[batch])
        step = max(_SCORES // max(len(keys), 1), 1)
        for first in range(0, count, step):
            queries = np.arange(first, min(first + step, count))
            behind = queries[:, None] + len(keys) - count - np.arange(len(keys))
            visible = (abs(behind) < (window or math.inf)) & ((behind >= 0) | (not causal))
            rows = wide(q[batch, queries, head])
            scores = rows @ keys.T * scale
            scores = np.tanh(scores / softcap) * softcap if softcap else scores
            scores = np.where(visible, scores, -np.inf)
            sink = -np.inf if sinks is None else float(sinks[head])
            top = np.maximum(scores.max(1, keepdims=True, initial=-1e300), sink)
            weights = np.exp(scores - top)
            total = np.maximum(weights.sum(1, keepdims=True) + np.exp(sink - top), 1)
            found = result(_Rows(rows, keys, values, scale, visible, weights / total))
            y[batch, queries, head] = np.where(visible.any(1, keepdims=True), found, 0)
    return y


def attention(q: Array, k: Array, v: Array, **options: Any) -> Float64:
    """Reference for `tilewright.attention`, of any `kv_dtype` and precision."""

    def weighted(rows: _Rows) -> Float64:
        is_finite = np.isfinite(rows.v)
        sums = rows.probabilities @ np.where(is_finite, rows.v, 0)
        return sums if is_finite.all() else np.where(rows.visible @ ~is_finite, np.nan, sums)

    return _for_all_rows(weighted, q, k, v, **options)


def _lengths(x: Float64) -> Float64:
    return wide(np.linalg.norm(x, axis=1, keepdims=True))


def _steps(x: Float64) -> Float64:
    return wide(abs(x).max(1, keepdims=True) / 127)


def attention_bound(
    q: Array, k: Array, v: Array, *, kv_dtype: DTypeLike | None = None, **options: Any
) -> Float64:
    """Each rounding is taken at its worst, so usual errors are far smaller."""
    stored = dtype_name(kv_dtype or ("float16" if k.dtype == np.float32 else k.dtype))

    def moved(x: Float64) -> Float64:
        """How far each query or key is from what is multiplied."""
        if stored == "int8":
            return _steps(rotated(x)) / 2 * math.sqrt(x.shape[1])
        return _lengths(x - wide(x.astype(stored)))

    def bound(rows: _Rows) -> Float64:
        p, magnitudes = rows.probabilities, finite(abs(rows.v))
        of_q, of_k = _lengths(rows.q), _lengths(rows.k).T
        products = (of_q + moved(rows.q)) * (of_k + moved(rows.k).T)
        errors = (products * (1 + (2 * q.shape[3] + 16) * ROUNDING) - of_q * of_k) * rows.scale
        worst = np.where(rows.visible, finite(errors), 0).max(1, keepdims=True, initial=0)
        growth = np.exp(2 * (worst + (2e-3 if stored == "int8" else 1.2e-4)))
        if stored == "int8":
            steps = _steps(magnitudes).T
            rounding = p @ steps.T / 2
            for first in range(0, p.shape[1], _BLOCK):
                block = slice(first, first + _BLOCK)
                step = (p[:, block] * steps[:, block]).max(1, keepdims=True) / 255
                codes = finite(magnitudes[block] / steps.T[block]) + 0.5
                rounding = rounding + step / 2 * (rows.visible[:, block] @ codes)
        else:
            tiny = 2.0**-31 * (rows.visible @ magnitudes) + 2.0**-25
            rounding = 2.0 ** (-7 if stored == "bfloat16" else -10) * p @ magnitudes + tiny
        additions = 2 * (512 + len(rows.k) / 512) * ROUNDING
        return finite((growth - 1 + additions) * (p @ magnitudes) + growth * rounding)

    return _for_all_rows(bound, q, k, v, kv_dtype=kv_dtype, **options)


BOUNDS: dict[str, Callable[..., Float64]] = {"rope": rope_bound, "attention": attention_bound}
