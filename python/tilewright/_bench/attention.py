"""The workloads of causal attention, dense or over a paged cache."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import tilewright as tw
from tilewright import _reference
from tilewright._arrays import Array
from tilewright._bench import products
from tilewright._bench.devices import Device

OPS = ("attention", "paged_attention")
_SIZES = ("batch", "queries", "keys", "heads", "kv_heads", "head_dim")
# float64 is slow, so this many queries are checked, in the first and the last sequence.
_CHECKED_QUERIES = 4
# Drawing every element would take longer than all the rest. The odd count keeps heads different.
_DRAWN = 3_000_017


@dataclass(frozen=True)
class Attention:
    """Every sequence has the same lengths. A cache is filled beforehand, in shuffled pages."""

    id: str
    op: str
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    head_dim: int
    dtype: str
    kv_dtype: str | None = None
    page_size: int = 64
    options: dict[str, Any] = field(default_factory=lambda: {"causal": True})

    groups = 0
    streamed = frozenset({"q", "k", "v", "cache"})

    @property
    def operations(self) -> int:
        """Multiplications and additions, for the keys that aren't masked."""
        seen = min(self.queries, self.keys)
        pairs = seen * self.keys - seen * (seen - 1) // 2
        return 4 * self.batch * self.heads * pairs * self.head_dim

    @property
    def operator(self) -> Callable[..., Any]:
        if self.op == "paged_attention":
            return tw.paged_attention
        return lambda **arguments: tw.attention(**arguments, kv_dtype=self.kv_dtype)

    def tensors(self) -> dict[str, Array]:
        """Return random q, k and v, as dense attention takes them."""
        random = np.random.default_rng(0)

        def draw(tokens: int, heads: int) -> Array:
            values = random.standard_normal(_DRAWN, np.float32).astype(self.dtype)
            return np.resize(values, (self.batch, tokens, heads, self.head_dim))

        k, v = (draw(self.keys, self.kv_heads) for _ in range(2))
        return {"q": draw(self.queries, self.heads), "k": k, "v": v}

    def place(self, tensors: dict[str, Array], device: Device) -> dict[str, Array]:
        """Return the operator's arguments on a device."""
        if self.op == "attention":
            return {name: device.put(array) for name, array in tensors.items()}
        each = -(-self.keys // self.page_size)
        table = np.random.default_rng(0).permutation(self.batch * each).reshape(self.batch, each)
        slots = (table[..., None] * self.page_size + np.arange(self.page_size)).reshape(
            self.batch, -1
        )
        sizes = table.size, self.kv_heads, self.head_dim
        form: dict[str, Any] = {"dtype": self.kv_dtype or self.dtype, "page_size": self.page_size}
        shape = tw.KVCache(1, *sizes[1:], **form).storage.shape[1:]
        cache = tw.KVCache(*sizes, **form, storage=device.empty((table.size, *shape)))
        q, k, v = (
            device.put(tensors[name].reshape(-1, *tensors[name].shape[2:])) for name in "qkv"
        )
        tw.append_kv(cache, k, v, device.put(slots[:, : self.keys].reshape(-1)))
        return {
            "q": q,
            "cache": cache,
            "page_table": device.put(table.astype(np.int32)),
            "q_lengths": device.put(np.full(self.batch, self.queries, np.int32)),
            "kv_lengths": device.put(np.full(self.batch, self.keys, np.int32)),
        }

    def check(self, tensors: dict[str, Array], results: list[Array]) -> list[tw.Comparison]:
        y, ends = results[0].reshape(tensors["q"].shape), sorted({0, self.batch - 1})
        verdicts = []
        for query in products.spread(self.queries, _CHECKED_QUERIES):
            keys = max(self.keys - self.queries + query + 1, 0)
            q, k, v = tensors["q"][ends, query, None], *(tensors[one][ends, :keys] for one in "kv")
            verdicts += _reference.judge(
                "attention", y[ends, query, None], q, k, v, kv_dtype=self.kv_dtype
            )
        return verdicts


def parse(entry: dict[str, Any]) -> Attention:
    """Return the workload that an entry of a list describes."""
    products.check_entry(entry, _SIZES, ("kv_dtype", "page_size"))
    options = entry.get("options", {})
    if not (isinstance(options, dict) and options.keys() <= {"precision"}):
        raise tw.ArgumentError(f'"options" may give a precision, got {options!r}')
    workload = replace(Attention(**entry), options=options | {"causal": True})
    q = tw.Spec(
        (workload.batch, workload.queries, workload.heads, workload.head_dim), workload.dtype
    )
    k = tw.Spec(
        (workload.batch, workload.keys, workload.kv_heads, workload.head_dim), workload.dtype
    )
    tw.plan(
        tw.attention, q, k, k, kv_dtype=workload.kv_dtype, target="cpu", **options
    )  # Validates.
    if workload.op == "paged_attention":
        tw.KVCache(1, 1, 1, dtype=workload.kv_dtype or workload.dtype, page_size=workload.page_size)
    return workload
