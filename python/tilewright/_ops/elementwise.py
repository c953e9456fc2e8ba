"""Casts and lookups."""

from tilewright import _core
from tilewright._arrays import Array, DTypeLike, Number
from tilewright._ops.declaration import operator
from tilewright._ops.results import like, like_x


@operator(like_x)
def cast(x: Array, dtype: DTypeLike, *, out: Array | None = None) -> Array:
    """Convert to another dtype.

    Floats round half to even, and float8 saturates. To an integer they go towards zero and
    saturate, with NaN as 0. Integers wrap.
    """
    return _core.cast(x, dtype, out)


@operator(lambda table, index, **_: like(table, index.shape))
def take(table: Array, index: Array, *, fill: Number = -1, out: Array | None = None) -> Array:
    """Return table[index].

    Args:
        table: One axis, such as a map of experts. The result has its dtype.
        index: Integers, in the result's shape.
        fill: The result for an index outside the table, which a negative one is.
        out: Where to write the result.
    """
    return _core.take(table, index, fill, out)
