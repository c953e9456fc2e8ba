"""A tensor in a file, read and written a box at a time.

A memory map would keep the pages that it touched resident, and would crash on a full disk.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeAlias

import numpy as np

from tilewright._arrays import Array

Box: TypeAlias = tuple[slice, ...]
"""A start and a stop for each axis."""

# Reading through a gap of this many bytes is quicker than seeking over it.
_GAP = 8192
_WINDOW_BYTES = 1 << 22


def box_shape(box: Box) -> tuple[int, ...]:
    """Return the shape of what a box holds."""
    return tuple(one.stop - one.start for one in box)


def last_cut_axis(shape: Sequence[int], sizes: Sequence[int]) -> int:
    """Return the axis from which on a box of these sizes is contiguous."""
    return max((axis for axis, size in enumerate(sizes) if size < shape[axis]), default=0)


@dataclasses.dataclass(frozen=True)
class Region:
    """Stands in for an array of C order. The file must already be long enough."""

    file: IO[bytes]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def reshape(self, shape: tuple[int, ...]) -> "Region":
        return dataclasses.replace(self, shape=shape)

    def __getitem__(self, box: Box) -> Array:
        values = np.empty(box_shape(box), self.dtype)
        for start, shape, inner, part in self._windows(box, values):
            part[...] = self._read(start, shape)[inner]
        return values

    def __setitem__(self, box: Box, values: Array) -> None:
        for start, shape, inner, part in self._windows(box, np.asarray(values, self.dtype, "C")):
            window = part
            if part.shape != shape:
                window = self._read(start, shape).copy()
                window[inner] = part
            self.file.seek(start)
            self.file.write(window.tobytes())

    def _read(self, start: int, shape: tuple[int, ...]) -> Array:
        self.file.seek(start)
        return np.ndarray(shape, self.dtype, self.file.read(math.prod(shape) * self.dtype.itemsize))

    def _windows(
        self, box: Box, values: Array
    ) -> Iterator[tuple[int, tuple[int, ...], Box, Array]]:
        """Yield contiguous stretches: the offset, the shape, the box within it, and its values."""
        if not values.size:
            return
        shape, box = self.shape or (1,), box or (slice(0, 1),)
        sizes = box_shape(box)
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        axis = min(last_cut_axis(shape, sizes), sum(stride > _GAP for stride in strides))
        starts = np.array(self.offset + box[axis].start * strides[axis])
        for one, stride in zip(box[:axis], strides, strict=False):
            starts = np.add.outer(starts, np.arange(one.start, one.stop) * stride)
        step, inner = max(_WINDOW_BYTES // strides[axis], 1), (slice(None), *box[axis + 1 :])
        for start, run in zip(starts.flat, values.reshape(-1, *sizes[axis:]), strict=True):
            for at in range(0, len(run), step):
                part = run[at : at + step]
                yield start + at * strides[axis], (len(part), *shape[axis + 1 :]), inner, part
