"""Which rows of a model's weights each rank holds."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from tilewright._core import ArgumentError
from tilewright._model.config import Config, Member

# A part that begins at a multiple of this lets a product store whole vectors.
_ALIGNMENT = 16


def _edges(total: int, parts: int, subject: str, unit: int = 1) -> list[int]:
    """Return where each of some nearly equal parts begins, and then the total."""
    if total < parts:
        raise ArgumentError(
            f"load_model: {parts} ranks are more than the model's {total} {subject}"
        )
    unit = unit if total // unit >= parts else 1
    return [total // unit * part // parts * unit for part in range(parts)] + [total]


def _head_edges(heads: int, kv_heads: int, ranks: int) -> list[int]:
    """A rank has whole key heads with all their queries, or else some of one's queries."""
    group = heads // kv_heads
    _edges(heads, ranks, "heads")
    if kv_heads >= ranks:
        return [edge * group for edge in _edges(kv_heads, ranks, "key heads")]
    holders = itertools.pairwise(_edges(ranks, kv_heads, "ranks"))
    return [
        head * group + edge
        for head, (first, end) in enumerate(holders)
        for edge in _edges(group, end - first, "heads")[:-1]
    ] + [heads]


class Share:
    """One rank's part of a model. The edges are those of `Ranks` in include/tilewright/model.h."""

    def __init__(self, config: Config, rank: int = 0, count: int = 1) -> None:
        self._config, self._rank, self.count = config, rank, count
        self.heads = _head_edges(config.heads, config.kv_heads, count)
        self.hidden = _edges(config.hidden, count, "channels", _ALIGNMENT)
        self.vocabulary = _edges(config.vocabulary, count, "tokens", _ALIGNMENT)
        is_dense = len(config.mixed_layers) < config.layers
        self.inner = _edges(config.inner, count, "channels", _ALIGNMENT) if is_dense else []
        self.experts = _edges(config.experts, count, "experts") if config.mixed_layers else []

    def own(self, edges: list[int], unit: int = 1, start: int = 0) -> range:
        """Return this rank's part, where each item has `unit` rows from `start` on."""
        return range(start + edges[self._rank] * unit, start + edges[self._rank + 1] * unit)

    @property
    def kv_heads(self) -> range:
        """Those that its queries read."""
        group, heads = self._config.heads // self._config.kv_heads, self.own(self.heads)
        return range(heads[0] // group, heads[-1] // group + 1)

    def _spans(self, role: str, members: list[Member]) -> list[range]:
        """These count through all the members' rows."""
        config, rows = self._config, sum(one.rows for one in members)
        if self.count == 1 or role == "router":
            return [range(rows)]
        if members[0].experts:
            return [self.own(self.experts, rows // config.experts)]
        if role == "gate_up":
            return [self.own(self.inner, start=start) for start in (0, config.inner)]
        if role != "qkv":
            return [self.own(self.vocabulary if role == "head" else self.hidden)]
        size, own = config.head_dim, self.kv_heads
        return [self.own(self.heads, size)] + [
            range((start + own.start) * size, (start + own.stop) * size)
            for start in (config.heads, config.heads + config.kv_heads)
        ]

    def parts(self, role: str, members: list[Member]) -> Iterator[tuple[str, list[Member]]]:
        """Yield the name of each member of a product that this rank has rows of, and those runs."""
        spans, start = self._spans(role, members), 0
        for member in members:
            within = (
                range(max(one.start - start, 0), min(one.stop - start, member.rows))
                for one in spans
            )
            if found := [replace(member, span=span) for span in within if span]:
                yield member.name, found
            start += member.rows
