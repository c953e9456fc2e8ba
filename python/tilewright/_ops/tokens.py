"""From tokens to rows of floats, and back."""

from typing import Any

from tilewright import _core
from tilewright._arrays import Array
from tilewright._ops.declaration import operator
from tilewright._ops.results import Result, like


def _selected(x: Array, index: Array, axis: int) -> Result:
    shape = list(x.shape)
    shape[axis] = index.shape[0]
    return like(x, shape)


def _for_each_row(logits: Array, **_: Any) -> Result:
    return Result(tuple(logits.shape[:-1]), "int64")


@operator(_selected)
def index_select(x: Array, index: Array, axis: int = 0, *, out: Array | None = None) -> Array:
    """Return the slices of `x` that `index` names, such as the embeddings of some tokens.

    Args:
        x: Of any dtype.
        index: int32 or int64, with one axis. One that is negative or too large gives zeros.
        axis: The axis of `x` that is indexed.
        out: Where to write the result.
    """
    return _core.index_select(x, index, axis, out)


def _largest(x: Array, k: int, axis: int) -> list[Result]:
    shape = list(x.shape)
    shape[axis] = k
    return [like(x, shape), like(x, shape, "int64")]


@operator(_largest)
def topk(
    x: Array, k: int, axis: int = -1, *, out: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """Return the `k` largest values along an axis, largest first, and their int64 indices.

    Args:
        x: Of a float dtype. NaN is the largest, and among equals the lower index comes first.
        k: From 0 to the length of the axis.
        axis: It may have up to 2^24 values.
        out: Where to write the results.
    """
    return _core.topk(x, k, axis, out)


@operator(_for_each_row)
def sample(
    logits: Array,
    *,
    temperature: Array | float = 1.0,
    top_k: Array | int | None = None,
    top_p: Array | float | None = None,
    min_p: Array | float | None = None,
    seeds: Array | int = 0,
    positions: Array | int = 0,
    out: Array | None = None,
) -> Array:
    """Draw an int64 token from each row. Each option is a number, or has a value for each row.

    Args:
        logits: [..., vocabulary]. NaN counts as -inf, and among equals the lower index comes first.
        temperature: Divides the logits. 0 takes the largest.
        top_k: Keeps this many tokens. 0 keeps all.
        top_p: Then keeps the fewest that have this share of what probability is left.
        min_p: Then keeps those that are at least this share as likely as the first.
        seeds: With `positions`, all that a row's random number depends on.
        positions: Such as the place of the new token in its sequence.
        out: Where to write the result.
    """
    return _core.sample(logits, temperature, top_k, top_p, min_p, seeds, positions, out)
