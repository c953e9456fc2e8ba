"""Transposes, elementwise functions and lookups.

The planner has merged the axes. A tile has LINES lines of WIDTH elements along two of them, and
the others are OUTER. A strip is all the tiles that differ only in their lines.
"""

import triton
import triton.language as tl

from tilewright._triton.kernels.tiles import offset_of, own_lines, own_tiles


@triton.jit
def copy_tiles(
    x: tl.tensor,
    y: tl.tensor,
    lines: tl.tensor,
    columns: tl.tensor,
    x_pitch: tl.tensor,
    y_pitch: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    LINES: tl.constexpr,
    WIDTH: tl.constexpr,
    OUTER: tl.constexpr,
    TRANSPOSES: tl.constexpr,
) -> None:
    """Lines are runs of x. They are runs of y too, or else the tile is transposed on chip."""
    first, end = own_tiles(full_cores, tiles_per_core)
    line_tiles = tl.cdiv(lines, LINES)
    strips = tl.cdiv(columns, WIDTH)
    for tile in range(first, end):
        outer = tile // line_tiles // strips
        line = tile % line_tiles * LINES + tl.arange(0, LINES)
        column = tile // line_tiles % strips * WIDTH + tl.arange(0, WIDTH)
        mask = (line[:, None] < lines) & (column[None, :] < columns)
        source = x + offset_of(outer, OUTER, 1) + line[:, None] * x_pitch + column[None, :]
        values = tl.load(source, mask=mask, care_padding=False)
        target = y + offset_of(outer, OUTER, 0)
        if TRANSPOSES:
            mask = (column[:, None] < columns) & (line[None, :] < lines)
            tl.store(
                target + column[:, None] * y_pitch + line[None, :], tl.trans(values), mask=mask
            )
        else:
            tl.store(target + line[:, None] * y_pitch + column[None, :], values, mask=mask)


@triton.jit
def load_operand(
    values: tl.tensor,
    outer: tl.tensor,
    line: tl.tensor,
    bottom: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    OUTER: tl.constexpr,
    OPERAND: tl.constexpr,
    STRIDES: tl.constexpr,
    COMPUTED: tl.constexpr,
) -> tl.tensor:
    """STRIDES are from line to line and from column to column, or None for a number."""
    if values is None:
        operand = 0
    elif STRIDES is None:
        operand = values
    else:
        PITCH: tl.constexpr = tl.constexpr(STRIDES).value[0]
        STEP: tl.constexpr = tl.constexpr(STRIDES).value[1]
        own = values + offset_of(outer, OUTER, OPERAND)
        if PITCH == 0 and STEP == 0:
            operand = tl.load(own)
        elif PITCH == 0:
            operand = tl.load(own + column, mask=column < columns)[None, :]
        elif STEP == 0:
            operand = tl.load(own + line * PITCH, mask=line < bottom)[:, None]
        else:
            mask = (line[:, None] < bottom) & (column[None, :] < columns)
            operand = tl.load(own + line[:, None] * PITCH + column[None, :], mask=mask)
        operand = operand.to(COMPUTED)
    return operand


@triton.jit
def map_tiles(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    y: tl.tensor,
    lines: tl.tensor,
    columns: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    LINES: tl.constexpr,
    WIDTH: tl.constexpr,
    OUTER: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    C: tl.constexpr,
    HOISTS_A: tl.constexpr,
    HOISTS_B: tl.constexpr,
    HOISTS_C: tl.constexpr,
    INTEGERS: tl.constexpr,
    FUNCTION: tl.constexpr,
) -> None:
    """Apply a function of up to three operands. One that is hoisted is loaded once for a strip."""
    COMPUTED: tl.constexpr = tl.int32 if INTEGERS else tl.float32
    first, end = own_tiles(full_cores, tiles_per_core)
    strips = tl.cdiv(columns, WIDTH)
    for strip in range(first // tl.cdiv(lines, LINES), tl.cdiv(end, tl.cdiv(lines, LINES))):
        low, high = own_lines(first, end, strip, lines, LINES)
        outer = strip // strips
        column = strip % strips * WIDTH + tl.arange(0, WIDTH)
        if HOISTS_A:
            u = load_operand(a, outer, 0, high, column, columns, OUTER, 1, A, COMPUTED)
        if HOISTS_B:
            v = load_operand(b, outer, 0, high, column, columns, OUTER, 2, B, COMPUTED)
        if HOISTS_C:
            w = load_operand(c, outer, 0, high, column, columns, OUTER, 3, C, COMPUTED)
        for top in range(low, high, LINES):
            line = top + tl.arange(0, LINES)
            if not HOISTS_A:
                u = load_operand(a, outer, line, high, column, columns, OUTER, 1, A, COMPUTED)
            if not HOISTS_B:
                v = load_operand(b, outer, line, high, column, columns, OUTER, 2, B, COMPUTED)
            if not HOISTS_C:
                w = load_operand(c, outer, line, high, column, columns, OUTER, 3, C, COMPUTED)
            if b is None:
                results = FUNCTION(u)
            elif c is None:
                results = FUNCTION(u, v)
            else:
                results = FUNCTION(u, v, w)
            if y.dtype.element_ty == tl.int8:
                results = tl.cast(results, tl.int8, overflow_mode="saturate")
            target = y + offset_of(outer, OUTER, 0) + line[:, None] * columns + column[None, :]
            tl.store(target, results, mask=(line[:, None] < high) & (column[None, :] < columns))


@triton.jit
def look_up(
    table: tl.tensor,
    index: tl.tensor,
    y: tl.tensor,
    fill: tl.tensor,
    columns: tl.tensor,
    full_cores: tl.tensor,
    tiles_per_core: tl.tensor,
    WIDTH: tl.constexpr,
    ENTRIES: tl.constexpr,
) -> None:
    """The table is loaded once, with `fill` after it, and then gathered from on chip."""
    entry = tl.arange(0, ENTRIES + 1)
    entries = tl.load(table + entry, mask=entry < ENTRIES, other=fill)
    if entries.dtype == tl.int32:  # Only floats can be gathered.
        entries = entries.to(tl.float32, bitcast=True)
    first, end = own_tiles(full_cores, tiles_per_core)
    for tile in range(first, end):
        column = tile * WIDTH + tl.arange(0, WIDTH)
        # As floats, places in the table are exact, and any others stay outside it.
        place = tl.load(index + column, mask=column < columns).to(tl.float32)
        place = tl.where((place >= 0) & (place < ENTRIES), place, ENTRIES).to(tl.int32)
        found = tl.gather(entries, place, 0).to(y.dtype.element_ty, bitcast=True)
        tl.store(y + column, found, mask=column < columns)
