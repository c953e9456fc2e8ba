"""The changes of layout, and `take`, which keep their dtype."""

from collections.abc import Sequence

import numpy as np

from tilewright._arrays import Array


def transpose(x: Array, perm: Sequence[int] | None = None) -> Array:
    """Return a view with the axes permuted."""
    return np.transpose(x, perm)


def batch_to_space(x: Array, block: Sequence[int]) -> Array:
    """Give each pixel of the block its own slice of the batch."""
    (down, across), (batch, height, width, channels) = block, x.shape
    y = np.empty((batch // (down * across), height * down, width * across, channels), x.dtype)
    for pixel, images in enumerate(np.split(x, down * across)):
        y[:, pixel // across :: down, pixel % across :: across] = images
    return y


def space_to_batch(x: Array, block: Sequence[int]) -> Array:
    """Stack the images that each pixel of the block has."""
    down, across = block
    return np.concatenate([x[:, row::down, column::across] for row, column in np.ndindex(*block)])


def to_nz(x: Array, width: int | None = None) -> Array:
    """Pad with zeros, and cut into fractals of 16 rows by 32 bytes, or by `width` elements."""
    *batch, m, k = x.shape
    width = width or 32 // x.itemsize
    down, across = -(-m // 16), -(-k // width)
    padded = np.zeros((*batch, down * 16, across * width), x.dtype)
    padded[..., :m, :k] = x
    return np.moveaxis(padded.reshape(*batch, down, 16, across, width), -2, -4)


def from_nz(x: Array, shape: Sequence[int]) -> Array:
    """Join the fractals, and drop the padding."""
    *batch, across, down, rows, width = x.shape
    joined = np.moveaxis(x, -4, -2).reshape(*batch, down * rows, across * width)
    return joined[..., : shape[-2], : shape[-1]]


def take(table: Array, index: Array, fill: float = -1) -> Array:
    """Look up the indices that are in the table."""
    found = (index >= 0) & (index < len(table))
    y = np.full(index.shape, np.array(fill).astype(table.dtype))
    y[found] = table[index[found]]
    return y
