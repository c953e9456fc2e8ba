"""A call's expected results, computed a piece at a time from arrays or from files."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from tilewright._arrays import Array
from tilewright._golden.calls import Call
from tilewright._golden.cuts import cutting_of
from tilewright._golden.cutting import Piece
from tilewright._golden.expectation import Expectation, expect, packed
from tilewright._golden.region import box_shape
from tilewright._reference import partial

# These tensors count tokens or experts, so 1 may be out of range.
_PLACES = ("experts", "positions", "kv_starts", "kv_lengths", "q_lengths")


class Pieces:
    """A valid call, of whose tensors only `group_sizes` need have data yet."""

    def __init__(self, call: Call) -> None:
        self.call, self.cutting = call, cutting_of(call)
        self.cutting.check_memory()
        self.axes = dict(zip(call.output_names, self.cutting.outputs, strict=True))
        shapes = self.cutting.shapes or [one.shape for one in self.cutting.outputs]
        self.shapes = dict(zip(call.output_names, shapes, strict=True))
        stand_ins = {
            name: np.broadcast_to(np.array(name not in _PLACES, one.dtype), one.shape)
            for name, one in call.tensors.items()
        }
        samples = expect(self._cut(stand_ins, self.cutting.smallest()))
        self.samples = {
            name: one.mapped(lambda part: np.empty(0, part.dtype)) for name, one in samples.items()
        }
        """Empty results, which tell the dtypes and parts of the real ones."""

    def _cut(self, tensors: Mapping[str, Array], piece: Piece) -> Call:
        arguments = self.call.arguments | {
            name: np.asarray(tensors[name].reshape(axes.shape)[axes.box(piece)], order="C")
            for name, axes in self.cutting.inputs.items()
        }
        return Call(self.call.op, arguments | self.cutting.adapt(arguments, piece))

    def _merged(self, tensors: Mapping[str, Array], parts: list[Piece]) -> dict[str, Expectation]:
        x = self.cutting.inputs["x"]
        boxes = (x.box(part) for part in parts)
        blocks = ((tuple(one.start for one in box), tensors["x"][box]) for box in boxes)
        results = partial.reduce_blocks(self.call.op, x.shape, blocks, **self.call.options)
        return {
            name: packed(sample.dtype, values, bound)
            for (name, sample), (values, bound) in zip(self.samples.items(), results, strict=True)
        }

    def compute(
        self, tensors: Mapping[str, Array]
    ) -> Iterator[tuple[Piece, Call | None, dict[str, Expectation]]]:
        """Yield each piece with its call, unless it is merged from several, and its results."""
        for parts in self.cutting.pieces():
            if len(parts) > 1:
                yield parts[0], None, self._merged(tensors, parts)
            else:
                call = self._cut(tensors, parts[0])
                yield parts[0], call, expect(call, whole=self.call)

    def place(self, name: str, piece: Piece, values: Array, target: Array) -> None:
        """Put a piece's part of a result in an array or a `Region` that has all of it."""
        axes = self.axes[name]
        box = axes.box(piece)
        target.reshape(axes.shape)[box] = values.reshape(box_shape(box))


def expect_in_pieces(call: Call) -> dict[str, Expectation]:
    """As `expect`, without its temporaries of the whole call's size."""
    pieces = Pieces(call)
    wholes = {
        name: sample.mapped(functools.partial(np.zeros_like, shape=pieces.shapes[name], order="C"))
        for name, sample in pieces.samples.items()
    }
    for piece, _, results in pieces.compute(call.tensors):
        for name, result in results.items():
            for part, values in result.parts.items():
                pieces.place(name, piece, values, wholes[name].parts[part])
    return wholes
