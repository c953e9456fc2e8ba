"""Attention, RoPE and the operators of a paged cache. docs/attention.md is their guide."""

from typing import Any

from tilewright import _core
from tilewright._arrays import Array, DTypeLike
from tilewright._cache import KVCache
from tilewright._ops.declaration import operator
from tilewright._ops.matmul import ProductPrecision
from tilewright._ops.results import Result, like, like_x


def _like_q(q: Array, **_: Any) -> Result:
    return like(q)


def _queries(qkv: Array, cache: KVCache, **_: Any) -> Result:
    heads = qkv.shape[1] // cache.head_dim - 2 * cache.kv_heads
    return like(qkv, (qkv.shape[0], heads, cache.head_dim))


@operator(like_x)
def rope(
    x: Array,
    table: Array,
    positions: Array,
    *,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """Turn each head's pairs of channels by the angles of its token's position.

    Args:
        x: [..., T, H, D], with D at most 256. The result has its shape and dtype.
        table: float32 [length, rotary_dim], from `rope_table`. Later channels pass through.
        positions: int32 or int64 that broadcast to [..., T].
        interleaved: Whether a pair is two neighbours. By default it has a channel from each half.
        out: Where to write the result. It may be `x`.
    """
    return _core.rope(x, table, positions, interleaved, out)


@operator(_like_q)
def attention(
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
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Compute ``softmax(scale * q @ k.T) @ v`` for each head. A query that sees no key gives zeros.

    Args:
        q: [B, T, H, D], with D at most 256. The result has its shape and dtype.
        k: [B, S, Hkv, D], where Hkv divides H.
        v: Has the shape and dtype of `k`.
        causal: Whether a query sees no key after its own. The last query's own key is the last.
        scale: By default, ``1 / sqrt(D)``.
        window: A query sees only keys that are fewer than this many places from its own.
        softcap: Scores become ``softcap * tanh(score / softcap)``.
        sinks: [H]: the score of one more key for each head, whose value is zero.
        kv_starts: [B]: the keys of left padding, which are skipped.
        kv_lengths: [B]: the keys that follow those. By default, all that are left.
        q_lengths: [B]: the queries before the right padding, which gives zeros.
        kv_dtype: "int8", which gives the same bits on every device, "bfloat16" or "float16". By
            default it is the dtype of `k`, or "float16" for float32.
        precision: "hopper" gives the 16-bit forms an H100's bits on every device.
        out: Where to write the result.
    """
    return _core.attention(
        q,
        k,
        v,
        causal,
        scale,
        window,
        softcap,
        sinks,
        kv_starts,
        kv_lengths,
        q_lengths,
        kv_dtype,
        precision,
        out,
    )


@operator(_like_q)
def paged_attention(
    q: Array,
    cache: KVCache,
    page_table: Array,
    q_lengths: Array,
    kv_lengths: Array,
    *,
    causal: bool = False,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    precision: ProductPrecision = "strict",
    out: Array | None = None,
) -> Array:
    """Compute `attention`, with its bits, for B sequences in a cache. The options are the same.

    Args:
        q: [tokens, H, D]: each sequence's queries in turn. Any rows that are left give zeros.
        cache: Has each sequence's keys and values, with those of its queries.
        page_table: [B, most pages]: each sequence's pages, in order.
        q_lengths: [B]: each sequence's queries, which may be none.
        kv_lengths: [B]: each sequence's keys.
    """
    return _core.paged_attention(
        q,
        cache,
        page_table,
        q_lengths,
        kv_lengths,
        causal,
        scale,
        window,
        softcap,
        sinks,
        precision,
        out,
    )


@operator(lambda **_: [], writes="cache")
def append_kv(cache: KVCache, k: Array, v: Array, slots: Array, *, out: None = None) -> None:
    """Store keys and values in a cache.

    Args:
        cache: Where they go, rounded to its dtype.
        k: [tokens, Hkv, D], after RoPE.
        v: The same shape.
        slots: [tokens]: ``page * page_size`` plus the token's place in that page, or -1 to leave it
            out. No two tokens may have the same slot.
        out: Stays None, as there is no result.
    """
    return _core.append_kv(cache, k, v, slots, out)


@operator(_queries, writes="cache")
def rope_append_kv(
    qkv: Array,
    cache: KVCache,
    slots: Array,
    table: Array,
    positions: Array,
    *,
    q_weight: Array | None = None,
    k_weight: Array | None = None,
    eps: float = 1e-6,
    interleaved: bool = False,
    out: Array | None = None,
) -> Array:
    """Take a QKV product's result to the cache in one pass, and return the queries [tokens, H, D].

    It gives the bits of `rms_norm` and `rope` on queries and keys, and then of `append_kv`.

    Args:
        qkv: [tokens, (H + 2 * Hkv) * D]: each token's queries, keys and values.
        cache: As for `append_kv`.
        slots: As for `append_kv`.
        table: As for `rope`.
        positions: [tokens].
        q_weight: [D]: the weight of an `rms_norm` for each head of the queries. By default none.
        k_weight: The same for the keys.
        eps: Of those norms.
        interleaved: As for `rope`.
        out: Where to write the queries.
    """
    return _core.rope_append_kv(
        qkv, cache, slots, table, positions, q_weight, k_weight, eps, interleaved, out
    )
