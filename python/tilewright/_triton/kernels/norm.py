"""Softmax and the norms. fibers.py has the terms."""

import triton
import triton.language as tl

from tilewright._triton.kernels.arithmetic import (
    dynamic_codes,
    dynamic_scale,
    exponential,
    larger,
    peak_of,
)
from tilewright._triton.kernels.fibers import (
    fibers_of,
    load_tile,
    merge_groups,
    place_of,
    summarize,
)
from tilewright._triton.kernels.tiles import own_tiles


@triton.jit
def load_vector(
    values: tl.tensor, place: tl.tensor, end: tl.tensor, DEFAULT: tl.constexpr, AXIS: tl.constexpr
) -> tl.tensor:
    """Return a parameter as float32, to be repeated along a tile's AXIS."""
    if values is None:
        vector = DEFAULT
    else:
        vector = tl.load(values + place, mask=place < end, other=0.0).to(tl.float32)
        vector = tl.expand_dims(vector, AXIS)
    return vector


@triton.jit
def factor_of(
    first: tl.tensor,
    second: tl.tensor,
    KIND: tl.constexpr,
    LOGARITHM: tl.constexpr,
    DIVISOR: tl.constexpr,
    EPSILON: tl.constexpr,
) -> tl.tensor:
    """Return what a fiber's values are multiplied by or, for LOGARITHM, what is taken from them."""
    if LOGARITHM:
        factor = tl.log(second)
    elif KIND == "exponentials":
        factor = tl.div_rn(1.0, second)
    else:
        variance = tl.div_rn(first if KIND == "squares" else second, DIVISOR)
        factor = tl.div_rn(1.0, tl.sqrt_rn(variance + EPSILON))
    return factor


@triton.jit
def normalize_fibers(
    x: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    smooth_scale: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    y: tl.tensor,
    total: tl.tensor,
    scale: tl.tensor,
    rstd: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    peaks: tl.tensor,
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
    BY_FIBER: tl.constexpr,
    LOGARITHM: tl.constexpr,
    DIVISOR: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """Fibers of one step are read once. For longer ones, `reduce_fibers` has left summaries.

    Quantizing those takes two launches. The first has no `y`, and leaves each group's largest
    magnitudes in `peaks`.
    """
    GROUPS: tl.constexpr = (STEPS + GROUP_STEPS - 1) // GROUP_STEPS
    along = tl.arange(0, SEGMENT)
    if STEPS == 1 and not BY_FIBER:
        weights = load_vector(weight, along, RUN, 1.0, 0)
        biases = load_vector(bias, along, RUN, 0.0, 0)
        smooth = load_vector(smooth_scale, along, RUN, 1.0, 0)
    low, high = own_tiles(full_cores, tiles_per_core)
    for tile in range(low, high):
        band, fiber = fibers_of(tile // GROUPS, band_size, FIBERS)
        exist = fiber < band_size
        if BY_FIBER:
            weights = load_vector(weight, fiber, band_size, 1.0, AXIS)
            biases = load_vector(bias, fiber, band_size, 0.0, AXIS)
            smooth = 1.0
        if var is not None:
            first = tl.load(mean + fiber, mask=exist, other=0.0).to(tl.float32)
            second = tl.load(var + fiber, mask=exist, other=1.0).to(tl.float32)
        elif firsts is not None:
            first, second = merge_groups(
                firsts, seconds, tile // GROUPS, RUN, FIBERS, SEGMENT, STEPS, GROUP_STEPS, KIND
            )
        peak = tl.zeros((FIBERS,), tl.float32)
        if peaks is not None and y is not None:
            for group in range(GROUPS):
                slot = (tile - tile % GROUPS + group) * FIBERS + tl.arange(0, FIBERS)
                peak = larger(peak, tl.load(peaks + slot))
        start = tile % GROUPS * GROUP_STEPS
        for step in range(start, tl.minimum(start + GROUP_STEPS, STEPS)):
            offsets, mask, count = place_of(
                band, fiber, step, BANDS, band_size, RUNS, RUN, SEGMENT, PITCH, AXIS
            )
            if STEPS > 1 and not BY_FIBER:
                weights = load_vector(weight, step * SEGMENT + along, RUN, 1.0, 0)
                biases = load_vector(bias, step * SEGMENT + along, RUN, 0.0, 0)
                smooth = load_vector(smooth_scale, step * SEGMENT + along, RUN, 1.0, 0)
            loaded = load_tile(x, residual, offsets, mask, KIND)
            values = loaded.to(tl.float32)
            if var is None and firsts is None:
                first, second = summarize(values, count, 0, KIND, AXIS)
            factor = factor_of(first, second, KIND, LOGARITHM, DIVISOR, EPSILON)
            if KIND != "squares":
                values -= tl.expand_dims(first, AXIS)
            if LOGARITHM:
                values -= tl.expand_dims(factor, AXIS)
            elif KIND == "exponentials":
                values = exponential(values) * tl.expand_dims(factor, AXIS)
            else:
                values = values * tl.expand_dims(factor, AXIS) * weights
            if bias is not None:
                values += biases
            values *= smooth
            if y is None:
                peak = larger(peak, peak_of(values))
            else:
                if total is not None:
                    tl.store(total + offsets, loaded, mask=mask)
                if scale is None:
                    results = values.to(y.dtype.element_ty)
                else:
                    found = dynamic_scale(peak_of(values) if peaks is None else peak)
                    results = dynamic_codes(values, found)
                tl.store(y + offsets, results, mask=mask)
                if step == 0:
                    if scale is not None:
                        tl.store(scale + fiber, found, mask=exist)
                    if rstd is not None:
                        tl.store(rstd + fiber, factor, mask=exist)
        if y is None:
            tl.store(peaks + tile * FIBERS + tl.arange(0, FIBERS), peak)
