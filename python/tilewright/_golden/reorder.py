"""Fortran order, as `np.save` writes a transposed array, turned to C order in bounded memory."""

import contextlib
import itertools
import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

# A tile is read and written in runs of about this many elements, so it has at most the square.
_RUN = 1024


def _leading(shape: Sequence[int]) -> list[int]:
    """Return the box of about `_RUN` elements that is contiguous in Fortran order."""
    box, room = [], _RUN
    for size in shape:
        box.append(max(min(size, room), 1))
        room //= box[-1]
    return box


def _runs(shape: Sequence[int], corner: Sequence[int], box: Sequence[int]) -> list[int]:
    """Return where the equally long pieces of a box start in a tensor of C order."""
    cut = max((axis for axis in range(len(shape)) if box[axis] < shape[axis]), default=0)
    ranges = [
        np.arange(start, start + (size if axis < cut else 1))
        for axis, (start, size) in enumerate(zip(corner, box, strict=True))
    ]
    return list(np.ravel_multi_index(np.ix_(*ranges), shape).reshape(-1))


@contextlib.contextmanager
def in_c_order(stream: IO[bytes], shape: Sequence[int], itemsize: int) -> Iterator[IO[bytes]]:
    """Yield a temporary file with the rest of `stream` transposed."""
    tile = list(map(max, _leading(shape), _leading(shape[::-1])[::-1]))
    with tempfile.TemporaryFile() as target:
        with tempfile.TemporaryFile() as source:
            shutil.copyfileobj(stream, source)  # A compressed stream can't seek.
            for corner in itertools.product(*map(range, [0] * len(shape), shape, tile)):
                box = [min(t, n - c) for t, n, c in zip(tile, shape, corner, strict=True)]
                starts = _runs(shape[::-1], corner[::-1], box[::-1])
                pieces = []
                for start in starts:
                    source.seek(start * itemsize)
                    pieces.append(source.read(math.prod(box) // len(starts) * itemsize))
                values = np.frombuffer(b"".join(pieces), f"u{itemsize}").reshape(box, order="F")
                starts = _runs(shape, corner, box)
                for start, run in zip(starts, values.reshape(len(starts), -1), strict=True):
                    target.seek(start * itemsize)
                    target.write(run.tobytes())
        target.seek(0)
        yield target
