"""Reductions along rows and columns. fibers.py has the terms."""

import triton
import triton.language as tl

from tilewright._triton.kernels.fibers import (
    fibers_of,
    load_tile,
    merge,
    merge_groups,
    no_summary,
    place_of,
    position_of,
    summarize,
)
from tilewright._triton.kernels.tiles import own_tiles


@triton.jit
def write_results(
    y: tl.tensor,
    other: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    tile: tl.tensor,
    band_size: tl.tensor,
    DIVISOR: tl.constexpr,
    KIND: tl.constexpr,
) -> None:
    """`y` gets sums, variances or extremes, and `other` means or indices."""
    band, fiber = fibers_of(tile, band_size, first.shape[0])
    if KIND == "moments":
        first, second = second, first
    if KIND == "min":
        first *= -1.0
    if DIVISOR != 1:
        first = tl.div_rn(first, DIVISOR)
    if y is not None:
        tl.store(y + band * band_size + fiber, first.to(y.dtype.element_ty), mask=fiber < band_size)
    if other is not None:
        tl.store(
            other + band * band_size + fiber,
            second.to(other.dtype.element_ty),
            mask=fiber < band_size,
        )


@triton.jit
def reduce_fibers(
    x: tl.tensor,
    residual: tl.tensor,
    y: tl.tensor,
    other: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    band_size: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    FIBERS: tl.constexpr,
    SEGMENT: tl.constexpr,
    STEPS: tl.constexpr,
    GROUP_STEPS: tl.constexpr,
    BANDS: tl.constexpr,
    RUNS: tl.constexpr,
    RUN: tl.constexpr,
    PITCH: tl.constexpr,
    AXIS: tl.constexpr,
    KIND: tl.constexpr,
    DIVISOR: tl.constexpr,
) -> None:
    """A tile is one group of steps. With a workspace, its summary is left there."""
    GROUPS: tl.constexpr = (STEPS + GROUP_STEPS - 1) // GROUP_STEPS
    low, high = own_tiles(full_cores, tiles_per_core)
    for tile in range(low, high):
        band, fiber = fibers_of(tile // GROUPS, band_size, FIBERS)
        start = tile % GROUPS * GROUP_STEPS
        first, second = no_summary(FIBERS, KIND)
        for step in range(start, tl.minimum(start + GROUP_STEPS, STEPS)):
            offsets, mask, count = place_of(
                band, fiber, step, BANDS, band_size, RUNS, RUN, SEGMENT, PITCH, AXIS
            )
            values = load_tile(x, residual, offsets, mask, KIND).to(tl.float32)
            position = position_of(step, RUN, SEGMENT)
            next_first, next_second = summarize(values, count, position, KIND, AXIS)
            before = position - position_of(start, RUN, SEGMENT)
            first, second = merge(first, second, before, next_first, next_second, count, KIND)
        if firsts is None:
            write_results(y, other, first, second, tile, band_size, DIVISOR, KIND)
        else:
            slot = tile * FIBERS + tl.arange(0, FIBERS)
            tl.store(firsts + slot, first)
            if seconds is not None:
                tl.store(seconds + slot, second)


@triton.jit
def reduce_groups(
    firsts: tl.tensor,
    seconds: tl.tensor,
    y: tl.tensor,
    other: tl.tensor,
    band_size: tl.tensor,
    fiber_tiles: tl.tensor,
    FIBERS: tl.constexpr,
    SEGMENT: tl.constexpr,
    STEPS: tl.constexpr,
    GROUP_STEPS: tl.constexpr,
    RUN: tl.constexpr,
    KIND: tl.constexpr,
    DIVISOR: tl.constexpr,
) -> None:
    """Finish fibers that several cores shared."""
    for tile in range(tl.program_id(0), fiber_tiles, tl.num_programs(0)):
        first, second = merge_groups(
            firsts, seconds, tile, RUN, FIBERS, SEGMENT, STEPS, GROUP_STEPS, KIND
        )
        write_results(y, other, first, second, tile, band_size, DIVISOR, KIND)
