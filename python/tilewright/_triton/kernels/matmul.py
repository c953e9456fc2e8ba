"""Matrix products of floats and int8: plain, batched, grouped, and with K split among the cores.

A and B are each a leading dimension and whether the matrix is stored transposed. BIAS and the like
are strides from row to row and from column to column, or None for a number. BATCHES has each
operand's strides from matrix to matrix, in the order of the kernel's parameters.
"""

import triton
import triton.language as tl

from tilewright._triton.kernels.arithmetic import reciprocal, to_int8
from tilewright._triton.kernels.mapping import load_operand
from tilewright._triton.kernels.tiles import group_end, offset_of


@triton.jit
def least_common_multiple(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """By Euclid's algorithm."""
    divisor, rest = a, b
    while rest != 0:
        divisor, rest = rest, divisor % rest
    return a // divisor * b


@triton.jit
def tile_at(
    index: tl.tensor,
    breadth: tl.tensor,
    length: tl.tensor,
    ACROSS: tl.constexpr,
    ALONG: tl.constexpr,
    SERPENTINE: tl.constexpr,
    STAGGER: tl.constexpr,
) -> tl.tensor:
    """Return a tile's place across the bands of L2 tiles, and along them."""
    band = index // (ACROSS * length)
    across = tl.minimum(ACROSS, breadth - band * ACROSS)
    index -= band * ACROSS * length
    position = index // across
    side = band * ACROSS + index % across
    if STAGGER:
        # Diagonals close after the sides' least common multiple, so each then moves on by one.
        first = position // ALONG * ALONG
        along = tl.minimum(ALONG, length - first)
        inside = index - first * across
        position = first + (inside + inside // least_common_multiple(across, along)) % along
    if SERPENTINE:
        position += band % 2 * (length - 1 - 2 * position)
    return side, position


@triton.jit
def load_block(
    matrix: tl.tensor,
    row: tl.tensor,
    rows: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    LAYOUT: tl.constexpr,
) -> tl.tensor:
    """Load along memory. The cube transposes for nothing."""
    LEADING: tl.constexpr = tl.constexpr(LAYOUT).value[0]
    IS_TRANSPOSED: tl.constexpr = tl.constexpr(LAYOUT).value[1]
    if IS_TRANSPOSED:
        mask = (column[:, None] < columns) & (row[None, :] < rows)
        block = tl.trans(tl.load(matrix + column[:, None] * LEADING + row[None, :], mask, other=0))
    else:
        mask = (row[:, None] < rows) & (column[None, :] < columns)
        block = tl.load(matrix + row[:, None] * LEADING + column[None, :], mask, other=0)
    return block


@triton.jit
def write_tile(
    sums: tl.tensor,
    bias: tl.tensor,
    add: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out_scale: tl.tensor,
    out_offset: tl.tensor,
    y: tl.tensor,
    batch: tl.tensor,
    row: tl.tensor,
    bottom: tl.tensor,
    column: tl.tensor,
    N: tl.constexpr,
    BATCHES: tl.constexpr,
    BIAS: tl.constexpr,
    ADD: tl.constexpr,
    A_SCALE: tl.constexpr,
    B_SCALE: tl.constexpr,
    OUT_SCALE: tl.constexpr,
    OUT_OFFSET: tl.constexpr,
    Y_PITCH: tl.constexpr,
) -> None:
    """The epilogue."""
    BIAS_DTYPE: tl.constexpr = tl.void if bias is None else bias.dtype.element_ty
    if tl.int32 == BIAS_DTYPE:
        sums += load_operand(bias, batch, row, bottom, column, N, BATCHES, 2, BIAS, tl.int32)
    if y.dtype.element_ty != tl.int32:
        sums = sums.to(tl.float32)
    if b_scale is not None:
        sums *= load_operand(
            b_scale, batch, row, bottom, column, N, BATCHES, 5, B_SCALE, tl.float32
        )
    if a_scale is not None:
        sums *= load_operand(
            a_scale, batch, row, bottom, column, N, BATCHES, 4, A_SCALE, tl.float32
        )
    if bias is not None and tl.int32 != BIAS_DTYPE:
        sums += load_operand(bias, batch, row, bottom, column, N, BATCHES, 2, BIAS, tl.float32)
    if add is not None:
        sums += load_operand(add, batch, row, bottom, column, N, BATCHES, 3, ADD, tl.float32)
    if out_scale is not None:
        sums *= reciprocal(
            load_operand(
                out_scale, batch, row, bottom, column, N, BATCHES, 6, OUT_SCALE, tl.float32
            ),
        )
    if out_offset is not None:
        sums += load_operand(
            out_offset, batch, row, bottom, column, N, BATCHES, 7, OUT_OFFSET, tl.float32
        )
    results = to_int8(sums) if y.dtype.element_ty == tl.int8 else sums.to(y.dtype.element_ty)
    target = y + offset_of(batch, BATCHES, 8) + row[:, None] * Y_PITCH + column[None, :]
    tl.store(target, results, mask=(row[:, None] < bottom) & (column[None, :] < N))


@triton.jit
def multiply_tiles(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    add: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out_scale: tl.tensor,
    out_offset: tl.tensor,
    y: tl.tensor,
    group_sizes: tl.tensor,
    partials: tl.tensor,
    m: tl.tensor,
    BASE_M: tl.constexpr,
    BASE_N: tl.constexpr,
    BASE_K: tl.constexpr,
    SLICE: tl.constexpr,
    ACROSS: tl.constexpr,
    ALONG: tl.constexpr,
    COLUMNS_FIRST: tl.constexpr,
    SERPENTINE: tl.constexpr,
    STAGGER: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    MATRICES: tl.constexpr,
    GROUPS: tl.constexpr,
    BATCHES: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    BIAS: tl.constexpr,
    ADD: tl.constexpr,
    A_SCALE: tl.constexpr,
    B_SCALE: tl.constexpr,
    OUT_SCALE: tl.constexpr,
    OUT_OFFSET: tl.constexpr,
    Y_PITCH: tl.constexpr,
) -> None:
    """Cores take tiles in turn, through all groups. Slices of K leave their sums in `partials`."""
    SLICES: tl.constexpr = (K + SLICE - 1) // SLICE
    COLUMN_TILES: tl.constexpr = (N + BASE_N - 1) // BASE_N
    SUMS: tl.constexpr = tl.int32 if a.dtype.element_ty == tl.int8 else tl.float32
    cores = tl.num_programs(0)
    turn = tl.program_id(0)
    top = 0
    for group in range(GROUPS):
        bottom = group_end(group_sizes, group, top, m)
        row_tiles = tl.cdiv(bottom - top, BASE_M)
        each = row_tiles * COLUMN_TILES
        tiles = each * (MATRICES * SLICES)
        for tile in range(turn, tiles, cores):
            if COLUMNS_FIRST:
                j, i = tile_at(
                    tile % each, COLUMN_TILES, row_tiles, ACROSS, ALONG, SERPENTINE, STAGGER
                )
            else:
                i, j = tile_at(
                    tile % each, row_tiles, COLUMN_TILES, ACROSS, ALONG, SERPENTINE, STAGGER
                )
            row = top + i * BASE_M + tl.arange(0, BASE_M)
            column = j * BASE_N + tl.arange(0, BASE_N)
            batch = group + tile // each // SLICES
            own_a = a + offset_of(batch, BATCHES, 0)
            own_b = b + offset_of(batch, BATCHES, 1)
            start = tile // each % SLICES * SLICE
            end = tl.minimum(start + SLICE, K)
            sums = tl.zeros((BASE_M, BASE_N), SUMS)
            for step in range(start, end, BASE_K):
                k = step + tl.arange(0, BASE_K)
                left = load_block(own_a, row, bottom, k, end, A)
                right = load_block(own_b, k, end, column, N, B)
                sums = tl.dot(left, right, sums, out_dtype=SUMS)
            if partials is None:
                write_tile(
                    sums,
                    bias,
                    add,
                    a_scale,
                    b_scale,
                    out_scale,
                    out_offset,
                    y,
                    batch,
                    row,
                    bottom,
                    column,
                    N,
                    BATCHES,
                    BIAS,
                    ADD,
                    A_SCALE,
                    B_SCALE,
                    OUT_SCALE,
                    OUT_OFFSET,
                    Y_PITCH,
                )
            else:
                target = partials + (tile // each * m + row[:, None]) * N + column[None, :]
                tl.store(target, sums, mask=(row[:, None] < m) & (column[None, :] < N))
        turn = (turn + cores - tiles % cores) % cores
        top = bottom


@triton.jit
def add_slices(
    partials: tl.tensor,
    bias: tl.tensor,
    add: tl.tensor,
    a_scale: tl.tensor,
    b_scale: tl.tensor,
    out_scale: tl.tensor,
    out_offset: tl.tensor,
    y: tl.tensor,
    m: tl.tensor,
    ROWS: tl.constexpr,
    BASE_N: tl.constexpr,
    N: tl.constexpr,
    MATRICES: tl.constexpr,
    SLICES: tl.constexpr,
    BATCHES: tl.constexpr,
    BIAS: tl.constexpr,
    ADD: tl.constexpr,
    A_SCALE: tl.constexpr,
    B_SCALE: tl.constexpr,
    OUT_SCALE: tl.constexpr,
    OUT_OFFSET: tl.constexpr,
    Y_PITCH: tl.constexpr,
) -> None:
    """Add the sums of K's slices in order, on the vector cores."""
    COLUMN_TILES: tl.constexpr = (N + BASE_N - 1) // BASE_N
    each = (m + ROWS - 1) // ROWS * COLUMN_TILES
    for tile in range(tl.program_id(0), each * MATRICES, tl.num_programs(0)):
        batch = tile // each
        row = tile % each // COLUMN_TILES * ROWS + tl.arange(0, ROWS)
        column = tile % COLUMN_TILES * BASE_N + tl.arange(0, BASE_N)
        mask = (row[:, None] < m) & (column[None, :] < N)
        sums = tl.zeros((ROWS, BASE_N), partials.dtype.element_ty)
        for layer in range(batch * SLICES, (batch + 1) * SLICES):
            sums += tl.load(partials + (layer * m + row[:, None]) * N + column[None, :], mask=mask)
        write_tile(
            sums,
            bias,
            add,
            a_scale,
            b_scale,
            out_scale,
            out_offset,
            y,
            batch,
            row,
            m,
            column,
            N,
            BATCHES,
            BIAS,
            ADD,
            A_SCALE,
            B_SCALE,
            OUT_SCALE,
            OUT_OFFSET,
            Y_PITCH,
        )
