"""Cuts tensors that belong together into pieces that fit in memory.

As in einsum, axes have labels, and those with the same label are cut at the same places.
"""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from tilewright._golden.region import Box, box_shape, last_cut_axis

Label: TypeAlias = int | str | None
"""None marks an axis that is never cut."""

Piece: TypeAlias = dict[Label, range]

PIECE_BYTES = 1 << 27
# A reference holds about two float64 copies of each of its inputs and results.
_BYTES_PER_ELEMENT = 16
# Seeking to a run of elements takes about as long as computing with this many.
_SEEK_ELEMENTS = 256
# Partial sums round otherwise than a whole one, so a sum is cut only where that saves much time.
_MERGE_PENALTY = 4


@dataclasses.dataclass(frozen=True)
class Axes:
    """A tensor's shape as it is cut, which may split its own axes, and their labels."""

    shape: tuple[int, ...]
    labels: Sequence[Label] = ()
    """Of the last axes. As in broadcasting, an axis of size 1 is the same in every piece."""
    units: dict[Label, int] = dataclasses.field(default_factory=dict)
    """How many elements make one step of a label, if not one."""
    bytes_per_element: int = _BYTES_PER_ELEMENT

    @functools.cached_property
    def cuts(self) -> list[tuple[Label, int, int]]:
        """Each axis's label, unit and size."""
        labels = [*[None] * len(self.shape), *self.labels][len(self.labels) :]
        return [
            (None if size == 1 else label, self.units.get(label, 1), size)
            for label, size in zip(labels, self.shape, strict=True)
        ]

    def box(self, piece: Piece) -> Box:
        """Return the part of the tensor that belongs to a piece."""
        return tuple(
            slice(piece[label].start * unit, min(piece[label].stop * unit, size))
            if label in piece
            else slice(0, size)
            for label, unit, size in self.cuts
        )

    def memory(self, piece: Piece) -> int:
        return math.prod(box_shape(self.box(piece))) * self.bytes_per_element

    def work(self, piece: Piece) -> int:
        """Estimate the time that its part takes, in elements."""
        sizes = box_shape(self.box(piece))
        runs = math.prod(sizes[: last_cut_axis(self.shape, sizes)])
        return math.prod(sizes) + _SEEK_ELEMENTS * runs


@dataclasses.dataclass(frozen=True)
class Cutting:
    """How a call falls into smaller calls of the same operator."""

    inputs: dict[str, Axes]
    outputs: Sequence[Axes]
    """In the order of the operator's results."""
    temporaries: Sequence[Axes] = ()
    """What else takes memory while a piece is computed."""
    adapt: Callable[[dict[str, Any], Piece], dict[str, Any]] = lambda _arguments, _piece: {}
    """Returns those of a piece's arguments that differ in more than being cut."""
    narrow: Callable[[Piece], Piece | None] = lambda piece: piece
    """Returns what a piece really computes, if anything. Results that no piece has are zero."""
    shapes: Sequence[tuple[int, ...]] = ()
    """Of the results, if they are cut in other shapes than their own."""

    @property
    def _tensors(self) -> list[Axes]:
        return [*self.inputs.values(), *self.outputs, *self.temporaries]

    @functools.cached_property
    def _extents(self) -> dict[Label, int]:
        cuts = (cut for one in (*self.outputs, *self._tensors) for cut in one.cuts)
        return {label: -(-size // unit) for label, unit, size in cuts if label is not None}

    @functools.cached_property
    def _first(self) -> Piece:
        """Halve the label that adds the least time, for as long as that frees much memory."""
        piece = {label: range(extent) for label, extent in self._extents.items()}
        while (memory := self._memory(piece)) > PIECE_BYTES:
            halves = [piece | {label: range(-(-len(one) // 2))} for label, one in piece.items()]
            halves = [half for half in halves if self._memory(half) <= 0.875 * memory]
            if not halves:
                break
            piece = min(halves, key=self._time)
        return piece

    def _memory(self, piece: Piece) -> int:
        return sum(one.memory(piece) for one in self._tensors)

    def _time(self, piece: Piece) -> float:
        count = math.prod(self._extents[label] / len(one) for label, one in piece.items() if one)
        penalty = _MERGE_PENALTY if self._reduced(piece) else 1
        return penalty * count * sum(one.work(piece) for one in self._tensors)

    def _reduced(self, piece: Piece) -> list[Label]:
        """Return the labels that are cut although no result has them."""
        kept = {label for one in (*self.outputs, *self.temporaries) for label, _, _ in one.cuts}
        return [one for one in piece if one not in kept and len(piece[one]) < self._extents[one]]

    def _steps(self, piece: Piece, labels: list[Label]) -> Iterator[Piece]:
        steps = [max(len(self._first[label]), 1) for label in labels]
        wholes = [range(self._extents[label]) for label in labels]
        starts = [whole[::step] or [0] for whole, step in zip(wholes, steps, strict=True)]
        for corner in itertools.product(*starts):
            cuts = zip(labels, wholes, corner, steps, strict=True)
            yield piece | {label: whole[at : at + step] for label, whole, at, step in cuts}

    def smallest(self) -> Piece:
        """Return a piece that is quick to compute."""
        return {label: one[:1] for label, one in self._first.items()}

    def check_memory(self) -> None:
        """Raise if a piece can't fit. The system would rather kill a process than refuse it."""
        needed = self._memory(self._first)
        present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > present:
            raise MemoryError(
                f"a part of the call that can't be cut, such as one row, needs about "
                f"{needed / 1e9:,.1f} GB, and this machine has {present / 1e9:,.1f} GB"
            )

    def pieces(self) -> Iterator[list[Piece]]:
        """Yield each box of the results as one piece or, if reduced axes are cut, as several."""
        reduced = self._reduced(self._first)
        for piece in self._steps({}, [label for label in self._first if label not in reduced]):
            if (narrowed := self.narrow(piece)) is not None:
                yield list(self._steps(narrowed, reduced))
