"""Products with packed weights."""

from typing import Any, NamedTuple

import numpy as np

from tilewright._arrays import Array
from tilewright._reference import matmul
from tilewright._reference.activations import LIMITS, quantize_in_float32, rotate_in_float32
from tilewright._reference.floats import Float64, wide
from tilewright._weight import Weight


def block_of(weight: Weight) -> tuple[int, int]:
    """Return the rows and columns that share a scale."""
    block = weight.block or max(weight.shape[-1], 1)
    return block if isinstance(block, tuple) else (1, block)


def _spread(table: Array, shape: tuple[int, ...], block: tuple[int, int]) -> Float64:
    down, across = (np.arange(size) // side for size, side in zip(shape[-2:], block, strict=True))
    return wide(table[..., down, :][..., across])


def stored_values(weight: Weight) -> Float64:
    """Return ``(codes - zero) * scale``, which may be rotated."""
    codes, scale, zero = weight.unpack()
    values = wide(codes)
    if zero is not None:
        values = values - _spread(zero, weight.shape, block_of(weight))
    return values if scale is None else values * _spread(scale, weight.shape, block_of(weight))


class Factors(NamedTuple):
    """What `linear` multiplies."""

    x: Float64
    row_scale: Float64
    weight: Float64
    dtype: str
    """Of the activations."""

    def magnitudes(self) -> "Factors":
        return Factors(abs(self.x), abs(self.row_scale), abs(self.weight), self.dtype)

    def product(self, bias: Array | None, group_sizes: Array | None) -> Float64:
        return matmul.scaled_product(self.x, self.row_scale, self.weight, None, bias, group_sizes)


@np.errstate(all="ignore")
def factors(
    x: Array, weight: Any, *, x_scale: Any = None, activations: str | None = "auto", **_options: Any
) -> Factors:
    """Make the activations ready as `linear` does, and multiply out the scales of blocks."""
    k = x.shape[-1]
    is_packed = isinstance(weight, Weight)
    format_name = weight.format if is_packed else weight.dtype.name
    rotated = is_packed and weight.rotated
    block = min(block_of(weight)[1], k) if is_packed else k
    if x_scale is None:
        values = rotate_in_float32(x) if rotated else x
        if activations is None or format_name in ("float32", "float16", "bfloat16"):
            x = values.astype(x.dtype)
        else:
            by_block = format_name in LIMITS and not rotated
            dtype = format_name if format_name in LIMITS else "int8"
            x, x_scale = quantize_in_float32(values, dtype, block if by_block else k)
    values = wide(x)
    if block < k and np.shape(x_scale) == (*x.shape[:-1], -(-k // block)):
        values, x_scale = values * x_scale[..., np.arange(k) // block], None
    stored = stored_values(weight) if is_packed else wide(weight)
    return Factors(values, matmul.by_row(x_scale, x), stored, x.dtype.name)


def linear(x: Array, weight: Any, bias: Array | None = None, **options: Any) -> Float64:
    """Reference for `tilewright.linear`, with a float bias."""
    return factors(x, weight, **options).product(bias, options.get("group_sizes"))
