"""Fortran order, as `np.save` writes a transposed array, turned to C order in bounded memory."""

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tilewright._golden.region import Region
from tilewright._writing import writing

# A tile is read and written in runs of about this many elements, so it has at most the square.
_RUN = 1024


def _leading(shape: Sequence[int]) -> list[int]:
    """Return the box of about `_RUN` elements that is contiguous in Fortran order."""
    box, room = [], _RUN
    for size in shape:
        box.append(max(min(size, room), 1))
        room //= box[-1]
    return box


@contextlib.contextmanager
def in_c_order(stream: IO[bytes], shape: tuple[int, ...], itemsize: int) -> Iterator[IO[bytes]]:
    """Yield a temporary file with the rest of `stream` transposed."""
    tile = list(map(max, _leading(shape), _leading(shape[::-1])[::-1]))
    words = np.dtype(f"u{itemsize}")
    with tempfile.TemporaryFile() as file:
        with writing(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)  # A compressed stream can't seek.
            source, target = Region(copy, 0, shape[::-1], words), Region(file, 0, shape, words)
            file.truncate(target.nbytes)
            for corner in itertools.product(*map(range, [0] * len(shape), shape, tile)):
                ends = np.minimum(np.add(corner, tile), shape).tolist()
                box = tuple(map(slice, corner, ends))
                target[box] = source[box[::-1]].T
        file.seek(0)
        yield file
