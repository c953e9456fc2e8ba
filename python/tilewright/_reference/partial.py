"""The reductions of a tensor that comes in blocks, with their bounds."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilewright._arrays import Array
from tilewright._ops.reduce import Axes
from tilewright._reference import bounds, reduce
from tilewright._reference.floats import wide

Block: TypeAlias = tuple[tuple[int, ...], Array]
"""The index of its first element, and its elements."""


class _Moments(NamedTuple):
    terms: int
    total: Array
    squares: Array
    """Of the deviations from the mean."""
    magnitude: Array
    peak: Array

    @classmethod
    def of(cls, x: Array, axes: tuple[int, ...], needs_squares: bool) -> "_Moments":
        terms, sizes = reduce.count(x, axes), abs(wide(x))
        squares = reduce.var(x, axes) * terms if needs_squares else 0
        return cls(terms, reduce.sum(x, axes), squares, sizes.sum(axes), sizes.max(axes))

    def merge(self, other: "_Moments") -> "_Moments":
        """By Chan's formula."""
        terms = self.terms + other.terms
        gap = other.total / other.terms - self.total / self.terms
        return _Moments(
            terms,
            self.total + other.total,
            self.squares + other.squares + gap**2 * (self.terms * other.terms / terms),
            self.magnitude + other.magnitude,
            np.maximum(self.peak, other.peak),
        )


def _extreme(
    name: str, shape: tuple[int, ...], blocks: Iterable[Block], axes: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the values, and their places in the C order of the reduced axes."""
    find = getattr(reduce, f"arg{name}")

    def best(block: Block) -> tuple[Array, Array]:
        corner, x = block
        moved = np.moveaxis(x, axes, range(len(axes)))
        rows = moved.reshape(-1, *moved.shape[len(axes) :])
        within = np.unravel_index(find(rows, 0), moved.shape[: len(axes)])
        index = [corner[axis] + one for axis, one in zip(axes, within, strict=True)]
        return getattr(reduce, name)(rows, 0), np.ravel_multi_index(index, [shape[a] for a in axes])

    def better(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        is_first = a[1] < b[1]  # The earlier wins a tie.
        in_order = np.stack([np.where(is_first, a[0], b[0]), np.where(is_first, b[0], a[0])])
        wins = (find(in_order, 0) == 0) == is_first
        return np.where(wins, a[0], b[0]), np.where(wins, a[1], b[1])

    return functools.reduce(better, map(best, blocks))


@np.errstate(all="ignore")
def reduce_blocks(
    op: str,
    shape: tuple[int, ...],
    blocks: Iterable[Block],
    axis: Axes = None,
    correction: float = 0,
    **_options: Any,
) -> list[tuple[Array, Array | None]]:
    """Return each result with its bound, and without the reduced axes.

    The blocks lie in a tensor of `shape`. They share their other axes, and cover the reduced ones.
    """
    axes = tuple(
        sorted(normalize_axis_tuple(range(len(shape)) if axis is None else axis, len(shape)))
    )
    if "max" in op or "min" in op:
        values, indices = _extreme("max" if "max" in op else "min", shape, blocks, axes)
        both: list[tuple[Array, Array | None]] = [(values, None), (indices, None)]
        return both if "with_index" in op else [both["arg" in op]]
    terms, total, squares, magnitude, peak = functools.reduce(
        _Moments.merge, (_Moments.of(x, axes, "var" in op) for _, x in blocks)
    )
    results = {
        "sum": (total, bounds.of_sum(terms, magnitude)),
        "mean": (total / terms, bounds.of_mean(terms, magnitude / terms)),
        "var": (
            wide(squares) / max(terms - correction, 0),
            bounds.of_var(terms, peak, squares / terms, correction),
        ),
    }
    return [results[name] for name in op.split("_")]
