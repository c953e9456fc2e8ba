"""Where a tensor's elements lie in Ascend's NZ layout."""

import numpy as np

from tilewright._arrays import Array
from tilewright._core import FRACTAL_ROW_BYTES, FRACTAL_ROWS


def width(dtype: str) -> int:
    """Return c0, the columns of a fractal."""
    return FRACTAL_ROW_BYTES // np.dtype(dtype).itemsize


def stored_shape(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    """Return [..., K / c0, M / 16, 16, c0] for [..., M, K]."""
    *batch, m, k = shape
    return (*batch, -(-k // width(dtype)), -(-m // FRACTAL_ROWS), FRACTAL_ROWS, width(dtype))


def positions(offsets: Array, shape: tuple[int, ...], stored: tuple[int, ...]) -> Array:
    """Return the place in C order of the elements at these offsets, or -1 for padding."""
    (m, k), (across, down, rows, columns) = shape[-2:], stored[-4:]
    rest, column = np.divmod(offsets, columns)
    rest, row = np.divmod(rest, down * rows)
    batch, panel = np.divmod(rest, across)
    column += panel * columns
    return np.where((row < m) & (column < k), (batch * m + row) * k + column, -1)
