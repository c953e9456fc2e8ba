"""What reductions and norms share: tiles of fibers, and their summaries.

A fiber is the elements that share one result. Fibers lie in bands of neighbours, and their
elements in runs of RUN. A tile has FIBERS fibers, and a step takes one SEGMENT of a run of each.
AXIS is the tile's axis along which a fiber lies: 1 for rows, and 0 for columns. PITCH is from one
of a tile's lines to the next.

A summary is two vectors, with an element for each fiber:

    KIND            First        Second
    "sum"           the sum
    "squares"       their sum
    "moments"       the mean     the sum of squared deviations
    "exponentials"  the maximum  the sum of exp(x - maximum)
    "max", "min"    the largest of x or -x, and its first position
"""

import triton
import triton.language as tl
from triton.language.extra.ascend import libdevice

from tilewright._triton.kernels.arithmetic import exponential, larger, smaller
from tilewright._triton.kernels.tiles import offset_of


@triton.jit
def fibers_of(tile: tl.tensor, band_size: tl.tensor, FIBERS: tl.constexpr) -> tl.tensor:
    """Return a tile's band, and its fibers' places in that."""
    tiles = (band_size + FIBERS - 1) // FIBERS
    return tile // tiles, tile % tiles * FIBERS + tl.arange(0, FIBERS)


@triton.jit
def position_of(step: tl.tensor, RUN: tl.constexpr, SEGMENT: tl.constexpr) -> tl.tensor:
    """Return how many of a fiber's elements come before a step."""
    STEPS: tl.constexpr = (RUN + SEGMENT - 1) // SEGMENT
    return step // STEPS * RUN + step % STEPS * SEGMENT


@triton.jit
def place_of(
    band: tl.tensor,
    fiber: tl.tensor,
    step: tl.tensor,
    BANDS: tl.constexpr,
    band_size: tl.tensor,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
    SEGMENT: tl.constexpr,
    PITCH: tl.constexpr,
    AXIS: tl.constexpr,
) -> tl.tensor:
    """Return the offsets of a step's elements, which of them exist, and how many a fiber has."""
    STEPS: tl.constexpr = (RUN + SEGMENT - 1) // SEGMENT
    start = step % STEPS * SEGMENT
    along = tl.expand_dims(start + tl.arange(0, SEGMENT), 1 - AXIS)
    across = tl.expand_dims(fiber, AXIS)
    inside = across * PITCH + along if AXIS == 1 else along * PITCH + across
    origin = offset_of(band, BANDS, 0) + offset_of(step // STEPS, RUNS, 0)
    return origin + inside, (across < band_size) & (along < RUN), tl.minimum(RUN - start, SEGMENT)


@triton.jit
def load_tile(
    x: tl.tensor, residual: tl.tensor, offsets: tl.tensor, mask: tl.tensor, KIND: tl.constexpr
) -> tl.tensor:
    """Return x, or x + residual in x's dtype. Elements that don't exist change no summary."""
    if KIND == "max" or KIND == "exponentials":
        values = tl.load(x + offsets, mask=mask, other=float("-inf"))
    elif KIND == "min":
        values = tl.load(x + offsets, mask=mask, other=float("inf"))
    else:
        values = tl.load(x + offsets, mask=mask, other=0.0)
    if residual is not None:
        others = tl.load(residual + offsets, mask=mask, other=0.0)
        values = (values.to(tl.float32) + others.to(tl.float32)).to(x.dtype.element_ty)
    return values


@triton.jit
def no_summary(FIBERS: tl.constexpr, KIND: tl.constexpr) -> tl.tensor:
    """Return the summary of no elements."""
    if KIND == "max" or KIND == "min":
        first = tl.full((FIBERS,), float("-inf"), tl.float32)
        second = tl.zeros((FIBERS,), tl.int32)
    else:
        first = tl.full((FIBERS,), -3.4028234e38 if KIND == "exponentials" else 0.0, tl.float32)
        second = tl.zeros((FIBERS,), tl.float32)
    return first, second


@triton.jit
def summarize(
    values: tl.tensor, count: tl.tensor, position: tl.tensor, KIND: tl.constexpr, AXIS: tl.constexpr
) -> tl.tensor:
    """Return the summary of a tile's float32 values: `count` for each fiber, from `position` on."""
    # Places are floats, since the 910B compares integers on its scalar unit.
    places = tl.expand_dims(tl.arange(0, values.shape[AXIS]).to(tl.float32), 1 - AXIS)
    if KIND == "sum" or KIND == "squares":
        first = tl.sum(values if KIND == "sum" else values * values, AXIS)
        second = tl.zeros_like(first)
    elif KIND == "moments":
        first = tl.div_rn(tl.sum(values, AXIS), count.to(tl.float32))
        exists = smaller(larger(count.to(tl.float32) - places, 0.0), 1.0)
        deviations = (values - tl.expand_dims(first, AXIS)) * exists
        second = tl.sum(deviations * deviations, AXIS)
    elif KIND == "exponentials":
        first = larger(tl.max(values, AXIS, propagate_nan=True), -3.4028234e38)
        second = tl.sum(exponential(values - tl.expand_dims(first, AXIS)), AXIS)
    else:
        # tl.argmax doesn't lower for the 950, and isn't sure to find the first NaN.
        signed = values if KIND == "max" else values * -1.0
        first = tl.max(signed, AXIS, propagate_nan=True)
        wins = (signed == tl.expand_dims(first, AXIS)) | libdevice.isnan(signed)
        latest = tl.max(tl.where(wins, places * -1.0, -1e9), AXIS, propagate_nan=True)
        second = position - latest.to(tl.int32)
    return first, second


@triton.jit
def merge(
    first: tl.tensor,
    second: tl.tensor,
    count: tl.tensor,
    next_first: tl.tensor,
    next_second: tl.tensor,
    next_count: tl.tensor,
    KIND: tl.constexpr,
) -> tl.tensor:
    """Return the summary of `count` elements and the `next_count` that follow them."""
    if KIND == "sum" or KIND == "squares":
        first += next_first
    elif KIND == "moments":
        step = next_first - first
        shift = tl.div_rn(step * next_count, (count + next_count).to(tl.float32))
        first += shift
        second += next_second + shift * count * step
    elif KIND == "exponentials":
        top = larger(first, next_first)
        second = second * exponential(first - top) + next_second * exponential(next_first - top)
        first = top
    else:
        wins = (next_first > first) | (libdevice.isnan(next_first) & (first == first))
        first = tl.where(wins, next_first, first)
        second = tl.where(wins, next_second, second)
    return first, second


@triton.jit
def merge_groups(
    firsts: tl.tensor,
    seconds: tl.tensor,
    tile: tl.tensor,
    RUN: tl.constexpr,
    FIBERS: tl.constexpr,
    SEGMENT: tl.constexpr,
    STEPS: tl.constexpr,
    GROUP_STEPS: tl.constexpr,
    KIND: tl.constexpr,
) -> tl.tensor:
    """Merge, in order, the summaries that a tile's groups of steps left in the workspace."""
    GROUPS: tl.constexpr = (STEPS + GROUP_STEPS - 1) // GROUP_STEPS
    first, second = no_summary(FIBERS, KIND)
    for group in range(GROUPS):
        slot = (tile * GROUPS + group) * FIBERS + tl.arange(0, FIBERS)
        before = position_of(group * GROUP_STEPS, RUN, SEGMENT)
        count = position_of(tl.minimum((group + 1) * GROUP_STEPS, STEPS), RUN, SEGMENT) - before
        next_first = tl.load(firsts + slot)
        next_second = second if seconds is None else tl.load(seconds + slot)
        first, second = merge(first, second, before, next_first, next_second, count, KIND)
    return first, second
