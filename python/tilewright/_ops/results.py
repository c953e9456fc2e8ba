"""What shape rules are made of.

A rule gives an operator's results for sizes that may be symbols, as they are under `torch.compile`.
The core computes the same for numbers while it checks a call, and the tests hold the two together.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright._arrays import Array, DTypeLike, dtype_name


class Result(NamedTuple):
    """The shape and dtype of one result."""

    shape: tuple[int, ...]
    dtype: str


Rule: TypeAlias = Callable[..., Result | list[Result]]


def like(x: Array, shape: Sequence[int] | None = None, dtype: DTypeLike | None = None) -> Result:
    """Return the shape and dtype of `x`, but for what is given."""
    return Result(tuple(x.shape if shape is None else shape), dtype_name(dtype or x.dtype))


def like_x(x: Array, dtype: DTypeLike | None = None, **_: Any) -> Result:
    """The rule of an operator whose result has the shape of `x`, and its dtype or `dtype`."""
    return like(x, dtype=dtype)


def for_each_row(x: Array, count: int = 1) -> Result:
    """Return `count` float32 values for each row of `x`."""
    return Result((*x.shape[:-1], count), "float32")


def is_float(x: Array) -> bool:
    """Return whether a tensor has any of the float dtypes."""
    return "float" in dtype_name(x.dtype)


def ceil_div(size: int, step: int) -> int:
    """Return the steps that it takes to cover `size`."""
    return (size + step - 1) // step


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Broadcast as PyTorch does, which knows what it may assume of its symbols."""
    return tuple(sys.modules["torch"].broadcast_shapes(*shapes))


def broadcast(arguments: dict[str, Any], dtype: str | None) -> Result:
    """The rule of the elementwise functions. Floats of different dtypes give float32."""
    tensors = [value for value in arguments.values() if hasattr(value, "shape")]
    floats = {one.dtype for one in tensors if is_float(one)}
    shape = broadcast_shapes(*(one.shape for one in tensors))
    return like(tensors[0], shape, dtype or ("float32" if len(floats) > 1 else None))
