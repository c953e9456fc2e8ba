"""Transposes and changes of layout. They take any dtype of 1, 2, 4, 8 or 16 bytes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tilewright import _core
from tilewright._arrays import Array, as_words
from tilewright._ops.declaration import operator
from tilewright._ops.results import Result, ceil_div, like

BlockShape: TypeAlias = Sequence[int]
"""A height and a width."""


def _transposed(x: Array, perm: Sequence[int] | None) -> Result:
    return like(x, x.shape[::-1] if perm is None else [x.shape[axis] for axis in perm])


def _spread(x: Array, block: BlockShape) -> Result:
    (images, height, width, channels), (rows, columns) = x.shape, block
    return like(x, (images // (rows * columns), height * rows, width * columns, channels))


def _batched(x: Array, block: BlockShape) -> Result:
    (images, height, width, channels), (rows, columns) = x.shape, block
    return like(x, (images * rows * columns, height // rows, width // columns, channels))


def _fractals(x: Array) -> Result:
    *batches, rows, columns = x.shape
    height, width = _core.FRACTAL_ROWS, _core.FRACTAL_ROW_BYTES // x.itemsize
    return like(x, (*batches, ceil_div(columns, width), ceil_div(rows, height), height, width))


def _move(operator: Callable[..., Any], x: Array, *arguments: Any, out: Any) -> Array:
    """Call an operator that only moves elements, on a dtype that it may not know."""
    words = as_words(x)
    if words is x:
        return operator(x, *arguments, out)

    def out_as_words(given: Any) -> Any:
        if isinstance(given, tuple | list):
            return tuple(map(out_as_words, given))
        if getattr(given, "dtype", x.dtype) != x.dtype:
            raise _core.ArgumentError(
                f"{operator.__name__}: out must be {x.dtype}, got {given.dtype}"
            )
        return as_words(given)

    if isinstance(out, _core.PlanRequest):
        return operator(words, *arguments, out.with_out(out_as_words(out.out)))
    if isinstance(out, _core.ReplayRequest):
        return operator(words, *arguments, out).view(x.dtype)
    result = operator(words, *arguments, out_as_words(out))
    given = out[0] if isinstance(out, tuple | list) else out
    return result.view(x.dtype) if given is None else given


@operator(_transposed)
def transpose(x: Array, perm: Sequence[int] | None = None, *, out: Array | None = None) -> Array:
    """Return a contiguous copy of `x` with its axes in another order.

    Args:
        x: The elements, whose bits are kept.
        perm: The axis of `x` that each axis of the result is. By default, they are reversed.
        out: Where to write the result.
    """
    return _move(_core.transpose, x, perm, out=out)


@operator(_spread)
def batch_to_space(x: Array, block: BlockShape, *, out: Array | None = None) -> Array:
    """Interleave the pixels of several images, in TensorFlow's order.

    Args:
        x: [bh * bw * N, H, W, C], which becomes [N, H * bh, W * bw, C].
        block: (bh, bw).
        out: Where to write the result.
    """
    return _move(_core.batch_to_space, x, block, out=out)


@operator(_batched)
def space_to_batch(x: Array, block: BlockShape, *, out: Array | None = None) -> Array:
    """Undo `batch_to_space`, whose arguments these are."""
    return _move(_core.space_to_batch, x, block, out=out)


@operator(_fractals)
def to_nz(x: Array, *, out: Array | None = None) -> Array:
    """Lay [..., M, K] out in Ascend's fractals, as [..., K / c0, M / 16, 16, c0].

    c0 elements are 32 bytes. M and K are padded with zeros.
    """
    return _move(_core.to_nz, x, out=out)


@operator(lambda x, shape: like(x, (*x.shape[:-4], *shape[-2:])))
def from_nz(x: Array, shape: Sequence[int], *, out: Array | None = None) -> Array:
    """Undo `to_nz`. `shape` is the result's, or only its (M, K)."""
    return _move(_core.from_nz, x, shape, out=out)
