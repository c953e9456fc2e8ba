"""Sequences for the tests of attention, and ways to run them densely or from a cache."""

from dataclasses import dataclass, replace

import numpy as np
from support import Runner, normal, to_numpy

import tilewright as tw

KV_DTYPES = ["int8", "bfloat16", "float16"]
# Around the edges of a strip, of blocks and of segments.
EDGES = [edge + step for edge in (16, 128, 256, 384, 512, 640, 1024, 1536) for step in (-1, 0, 1)]


@dataclass(frozen=True)
class Sequence:
    """[tokens, heads, channels] each. The queries are those of the last keys."""

    q: np.ndarray
    k: np.ndarray
    v: np.ndarray

    @classmethod
    def draw(cls, random, queries, keys, heads=4, kv_heads=2, channels=64, dtype="bfloat16"):
        k, v = (normal(random, (keys, kv_heads, channels), dtype, 1.5) for _ in range(2))
        return cls(normal(random, (queries, heads, channels), dtype, 1.5), k, v)

    def chunk(self, first, end):
        """Some of its queries, with only the keys that they may see."""
        keys = max(len(self.k) - len(self.q) + end, 0)
        return replace(self, q=self.q[first:end], k=self.k[:keys], v=self.v[:keys])


def dense(device, sequence, **options):
    return Runner(device)(tw.attention, *(one[None] for one in vars(sequence).values()), **options)[
        0
    ]


def padded(device, sequences, starts, **options):
    """As one batch, with NaN in all the padding."""
    queries, keys = ([len(getattr(one, name)) for one in sequences] for name in "qk")

    def stacked(name, firsts, length):
        example = getattr(sequences[0], name)
        batch = np.full((len(sequences), length, *example.shape[1:]), np.nan, example.dtype)
        for row, sequence, first in zip(batch, sequences, firsts, strict=True):
            row[first:][: len(getattr(sequence, name))] = getattr(sequence, name)
        return batch

    k, v = (stacked(name, starts, max(np.add(starts, keys)) + 3) for name in "kv")
    lengths = {"kv_starts": starts, "kv_lengths": keys, "q_lengths": queries}
    lengths = {name: np.array(each, np.int64) for name, each in lengths.items()}
    q = stacked("q", [0] * len(sequences), max(queries) + 2)
    y = Runner(device)(tw.attention, q, k, v, **lengths, **options)
    assert not any(
        row[count:].astype("float32").any() for row, count in zip(y, queries, strict=True)
    )
    return [row[:count] for row, count in zip(y, queries, strict=True)]


class Paged:
    """Sequences in shuffled pages. All other bytes are 0xFF, which floats read as NaN."""

    def __init__(self, device, sequences, kv_dtype, page_size=16, seed=0, spare_entries=1):
        self.run, self.sequences = Runner(device), sequences
        counts = [-(-len(one.k) // page_size) for one in sequences]
        pages = iter(np.random.default_rng(seed).permutation(sum(counts) + 2))
        self.table = np.full((len(sequences), max(counts) + spare_entries), -1, np.int32)
        self.cache = tw.KVCache(
            sum(counts) + 2,
            *sequences[0].k.shape[1:],
            dtype=kv_dtype,
            page_size=page_size,
            device=device,
        )
        self.cache.storage[...] = 0xFF
        for row, sequence, count in zip(self.table, sequences, counts, strict=True):
            row[:count] = [next(pages) for _ in range(count)]
            slots = (row[:, None] * page_size + np.arange(page_size)).ravel()[: len(sequence.k)]
            # The first part fills whole strips, and the rest starts in the middle of one.
            for part in (slice(len(slots) // 2), slice(len(slots) // 2, None)):
                arguments = (one[part] for one in (sequence.k, sequence.v, slots))
                tw.append_kv(self.cache, *map(self.run.place, arguments))

    def arguments(self, spare_tokens=0):
        q = np.concatenate([one.q for one in self.sequences])
        spare = np.full((spare_tokens, *q.shape[1:]), np.nan, q.dtype)
        return {
            "q": np.concatenate([q, spare]),
            "cache": self.cache,
            "page_table": self.table,
            "q_lengths": np.array([len(one.q) for one in self.sequences], np.int32),
            "kv_lengths": np.array([len(one.k) for one in self.sequences], np.int32),
        }

    def attend(self, spare_tokens=0, **options):
        arguments = self.arguments(spare_tokens)
        y = to_numpy(self.run(tw.paged_attention, **arguments, **options))
        *results, spare = np.split(y, np.cumsum(arguments["q_lengths"]))
        assert not spare.astype("float32").any()
        return results
