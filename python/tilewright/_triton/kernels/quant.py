"""The quantizers: dequantize, gate, smooth, and quantize or store, on tiles of rows.

GATE is "first", "second", "even" or None. SINK is "dynamic", "static", "rescale" or "float". A
parameter's STRIDES are from group to group and from column to column, or None for a number.
"""

import triton
import triton.language as tl

from tilewright._triton.kernels.arithmetic import (
    dynamic_codes,
    dynamic_scale,
    larger,
    peak_of,
    reciprocal,
    smaller,
    software_sigmoid,
    to_int8,
)
from tilewright._triton.kernels.tiles import group_end, own_lines, own_tiles


@triton.jit
def load_pair(
    rows: tl.tensor,
    exist: tl.tensor,
    start: tl.tensor,
    COLUMNS: tl.constexpr,
    SEGMENT: tl.constexpr,
    GATE: tl.constexpr,
) -> tl.tensor:
    """Return a segment's gates and linear terms, for a column of pointers to rows."""
    column = start + tl.arange(0, SEGMENT)[None, :]
    if GATE is None:
        gate = tl.load(rows + column, mask=(column < COLUMNS) & exist, other=0)
        linear = gate
    elif GATE == "even":
        # One long burst is split on chip. A stride of 2 would move single elements.
        column = 2 * start + tl.arange(0, 2 * SEGMENT)[None, :]
        both = tl.load(rows + column, mask=(column < 2 * COLUMNS) & exist, other=0)
        gate, linear = tl.split(tl.reshape(both, (both.shape[0], SEGMENT, 2)))
    else:
        mask = (column < COLUMNS) & exist
        gate = tl.load(rows + (GATE == "second") * COLUMNS + column, mask=mask, other=0)
        linear = tl.load(rows + (GATE == "first") * COLUMNS + column, mask=mask, other=0)
    return gate, linear


@triton.jit
def load_parameter(
    values: tl.tensor,
    group: tl.tensor,
    start: tl.tensor,
    STRIDES: tl.constexpr,
    DEFAULT: tl.constexpr,
    COLUMNS: tl.constexpr,
    SEGMENT: tl.constexpr,
    GATE: tl.constexpr,
) -> tl.tensor:
    """Return it for a segment's gates and linear terms, as float32 or int32."""
    if values is None:
        gate = DEFAULT
        linear = DEFAULT
    elif STRIDES is None:
        gate = values
        linear = values
    else:
        STEP: tl.constexpr = tl.constexpr(STRIDES).value[1]
        own = values + group * tl.constexpr(STRIDES).value[0]
        if STEP == 0:
            gate = tl.load(own)
            linear = gate
        else:
            gate, linear = load_pair(own, True, start, COLUMNS, SEGMENT, GATE)
        if gate.dtype != tl.int32:
            gate, linear = gate.to(tl.float32), linear.to(tl.float32)
    return gate, linear


@triton.jit
def dequantized(
    x: tl.tensor, weight: tl.tensor, activation: tl.tensor, bias: tl.tensor, BIAS: tl.constexpr
) -> tl.tensor:
    """BIAS is the bias's strides, or None if there is none."""
    if BIAS is None:
        values = x.to(tl.float32) * weight * activation
    elif bias.dtype == tl.int32:
        values = (x + bias).to(tl.float32) * weight * activation
    else:
        values = x.to(tl.float32) * weight * activation + bias
    return values


@triton.jit
def swiglu(
    gate: tl.tensor,
    linear: tl.tensor,
    CLAMP: tl.constexpr,
    ALPHA: tl.constexpr,
    LINEAR_BIAS: tl.constexpr,
) -> tl.tensor:
    """Multiply a gate's SiLU by its linear term."""
    if CLAMP is not None:
        gate = smaller(gate, CLAMP)
        linear = smaller(larger(linear, -CLAMP), CLAMP)
    if LINEAR_BIAS != 0:
        linear += LINEAR_BIAS
    return gate * software_sigmoid(gate * ALPHA) * linear


@triton.jit
def load_row_scales(activation_scale: tl.tensor, row: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Return them as a column."""
    if activation_scale is None:
        scales = 1.0
    else:
        scales = tl.load(activation_scale + row, mask=row < end, other=0).to(tl.float32)[:, None]
    return scales


@triton.jit
def quantize_rows(
    x: tl.tensor,
    weight_scale: tl.tensor,
    activation_scale: tl.tensor,
    bias: tl.tensor,
    smooth_scale: tl.tensor,
    static_scale: tl.tensor,
    static_offset: tl.tensor,
    group_sizes: tl.tensor,
    y: tl.tensor,
    scale: tl.tensor,
    peaks: tl.tensor,
    rows: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    ROWS: tl.constexpr,
    SEGMENT: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUPS: tl.constexpr,
    GATE: tl.constexpr,
    CLAMP: tl.constexpr,
    ALPHA: tl.constexpr,
    LINEAR_BIAS: tl.constexpr,
    SINK: tl.constexpr,
    WEIGHT_SCALE: tl.constexpr,
    BIAS: tl.constexpr,
    SMOOTH_SCALE: tl.constexpr,
    STATIC_SCALE: tl.constexpr,
    STATIC_OFFSET: tl.constexpr,
) -> None:
    """A core's tiles go down the rows, so a segment's parameters are loaded once for each group.

    A dynamic scale over several segments takes two launches. The first has no `y`, and leaves each
    segment's largest magnitude in `peaks`.
    """
    SEGMENTS: tl.constexpr = (COLUMNS + SEGMENT - 1) // SEGMENT
    PITCH: tl.constexpr = COLUMNS if GATE is None else 2 * COLUMNS
    first, end = own_tiles(full_cores, tiles_per_core)
    for strip in range(first // tl.cdiv(rows, ROWS), tl.cdiv(end, tl.cdiv(rows, ROWS))):
        low, high = own_lines(first, end, strip, rows, ROWS)
        start = strip * SEGMENT if SEGMENTS > 1 else 0
        column = start + tl.arange(0, SEGMENT)[None, :]
        group_start = 0
        for group in range(GROUPS):
            top = tl.maximum(low, group_start)
            group_start = group_end(group_sizes, group, group_start, rows)
            bottom = tl.minimum(high, group_start)
            if top < bottom:
                gate_weight, linear_weight = load_parameter(
                    weight_scale, group, start, WEIGHT_SCALE, 1.0, COLUMNS, SEGMENT, GATE
                )
                gate_bias, linear_bias = load_parameter(
                    bias, group, start, BIAS, 0.0, COLUMNS, SEGMENT, GATE
                )
                smooth, _ = load_parameter(
                    smooth_scale, group, start, SMOOTH_SCALE, 1.0, COLUMNS, SEGMENT, None
                )
                factor, _ = load_parameter(
                    static_scale, group, start, STATIC_SCALE, 1.0, COLUMNS, SEGMENT, None
                )
                offset, _ = load_parameter(
                    static_offset, group, start, STATIC_OFFSET, 0.0, COLUMNS, SEGMENT, None
                )
                if SINK == "static":
                    factor = reciprocal(factor)
                for tile_top in range(top, bottom, ROWS):
                    row = tile_top + tl.arange(0, ROWS)
                    exist = row[:, None] < bottom
                    row_scales = load_row_scales(activation_scale, row, bottom)
                    gate, linear = load_pair(
                        x + row[:, None] * PITCH, exist, start, COLUMNS, SEGMENT, GATE
                    )
                    values = dequantized(gate, gate_weight, row_scales, gate_bias, BIAS)
                    if GATE is not None:
                        linear = dequantized(linear, linear_weight, row_scales, linear_bias, BIAS)
                        values = swiglu(values, linear, CLAMP, ALPHA, LINEAR_BIAS)
                    values *= smooth
                    if y is None:
                        tl.store(peaks + row * SEGMENTS + strip, peak_of(values), mask=row < bottom)
                    else:
                        if SINK == "dynamic":
                            if peaks is None:
                                found = dynamic_scale(peak_of(values))
                            else:
                                each = row[:, None] * SEGMENTS + tl.arange(0, SEGMENTS)[None, :]
                                found = dynamic_scale(peak_of(tl.load(peaks + each, mask=exist)))
                            if start == 0:
                                tl.store(scale + row, found, mask=row < bottom)
                            results = dynamic_codes(values, found)
                        elif SINK == "static":
                            results = to_int8(values * factor + offset)
                        else:
                            results = ((values - offset) * factor).to(y.dtype.element_ty)
                        mask = (column < COLUMNS) & exist
                        tl.store(y + row[:, None] * COLUMNS + column, results, mask=mask)


@triton.jit
def quantize_held_rows(
    x: tl.tensor,
    weight_scale: tl.tensor,
    activation_scale: tl.tensor,
    bias: tl.tensor,
    smooth_scale: tl.tensor,
    group_sizes: tl.tensor,
    y: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    SEGMENT: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUPS: tl.constexpr,
    GATE: tl.constexpr,
    CLAMP: tl.constexpr,
    ALPHA: tl.constexpr,
    LINEAR_BIAS: tl.constexpr,
    WEIGHT_SCALE: tl.constexpr,
    BIAS: tl.constexpr,
    SMOOTH_SCALE: tl.constexpr,
) -> None:
    """Quantize rows whose float32 values fit in UB, though their inputs don't, reading x once."""
    SEGMENTS: tl.constexpr = (COLUMNS + SEGMENT - 1) // SEGMENT
    PITCH: tl.constexpr = COLUMNS if GATE is None else 2 * COLUMNS
    low, high = own_tiles(full_cores, tiles_per_core)
    group_start = 0
    for group in range(GROUPS):
        top = tl.maximum(low, group_start)
        group_start = group_end(group_sizes, group, group_start, rows)
        for only in range(top, tl.minimum(high, group_start)):
            row = only + tl.arange(0, 1)
            row_scales = load_row_scales(activation_scale, row, rows)
            held = tl.zeros((SEGMENTS, SEGMENT), tl.float32)
            peak = tl.zeros((1,), tl.float32)
            for segment in range(SEGMENTS):
                start = segment * SEGMENT
                gate, linear = load_pair(x + only * PITCH, True, start, COLUMNS, SEGMENT, GATE)
                gate_weight, linear_weight = load_parameter(
                    weight_scale, group, start, WEIGHT_SCALE, 1.0, COLUMNS, SEGMENT, GATE
                )
                gate_bias, linear_bias = load_parameter(
                    bias, group, start, BIAS, 0.0, COLUMNS, SEGMENT, GATE
                )
                smooth, _ = load_parameter(
                    smooth_scale, group, start, SMOOTH_SCALE, 1.0, COLUMNS, SEGMENT, None
                )
                values = dequantized(gate, gate_weight, row_scales, gate_bias, BIAS)
                if GATE is not None:
                    linear = dequantized(linear, linear_weight, row_scales, linear_bias, BIAS)
                    values = swiglu(values, linear, CLAMP, ALPHA, LINEAR_BIAS)
                values *= smooth
                peak = larger(peak, peak_of(values))
                held = tl.insert_slice(held, values, [segment, 0], [1, SEGMENT], [1, 1])
            found = dynamic_scale(peak)
            tl.store(scale + row, found)
            for segment in range(SEGMENTS):
                column = segment * SEGMENT + tl.arange(0, SEGMENT)[None, :]
                part = tl.extract_slice(held, [segment, 0], [1, SEGMENT], [1, 1])
                codes = dynamic_codes(part, found)
                tl.store(y + only * COLUMNS + column, codes, mask=column < COLUMNS)
