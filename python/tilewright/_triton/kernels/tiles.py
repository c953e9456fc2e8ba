"""Finding a core's tiles, and a tile's place in memory."""

import triton
import triton.language as tl


@triton.jit
def own_tiles(full_cores: tl.tensor, tiles_per_core: tl.tensor) -> tl.tensor:
    """Return this core's first tile and its end. Cores after the full ones take one fewer."""
    core = tl.program_id(0)
    first = core * tiles_per_core - tl.maximum(core - full_cores, 0)
    return first, (core + 1) * tiles_per_core - tl.maximum(core + 1 - full_cores, 0)


@triton.jit
def own_lines(
    first: tl.tensor, end: tl.tensor, strip: tl.tensor, lines: tl.tensor, LINES: tl.constexpr
) -> tl.tensor:
    """Return the lines of a strip that a run of tiles has. Tiles go down each strip in turn."""
    tiles = tl.cdiv(lines, LINES)
    low = tl.maximum(first - strip * tiles, 0) * LINES
    return low, tl.minimum(tl.minimum(end - strip * tiles, tiles) * LINES, lines)


@triton.jit
def offset_of(index: tl.tensor, AXES: tl.constexpr, OPERAND: tl.constexpr) -> tl.tensor:
    """Each of AXES is a size, and then a stride for each operand. The innermost comes first."""
    offset = 0
    for axis in tl.static_range(len(AXES)):
        offset += (
            index % tl.constexpr(AXES).value[axis][0] * tl.constexpr(AXES).value[axis][1 + OPERAND]
        )
        index = index // tl.constexpr(AXES).value[axis][0]
    return offset


@triton.jit
def group_end(
    group_sizes: tl.tensor, group: tl.tensor, start: tl.tensor, rows: tl.tensor
) -> tl.tensor:
    """Return the row after a group. Sizes that are negative or too large are cut to fit."""
    if group_sizes is None:
        end = start + rows
    else:
        end = start + tl.minimum(tl.maximum(tl.load(group_sizes + group), 0), rows - start).to(
            tl.int32
        )
    return end


@triton.jit
def clear_ungrouped_rows(
    y: tl.tensor,
    group_sizes: tl.tensor,
    rows: tl.tensor,
    COLUMNS: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Write zeros to the rows that come after the last group."""
    used = 0
    for group in range(GROUPS):
        used = group_end(group_sizes, group, used, rows)
    first = used * COLUMNS + tl.program_id(0) * WIDTH
    for start in range(first, rows * COLUMNS, tl.num_programs(0) * WIDTH):
        place = start + tl.arange(0, WIDTH)
        tl.store(y + place, tl.zeros((WIDTH,), y.dtype.element_ty), mask=place < rows * COLUMNS)
