// Which columns and rows a quantizer's thread works on. plan/quant/tiling.h describes the grid.
#pragma once

#include <cstdint>

#include "core/rows.h"
#include "cuda/arch/threads.cuh"
#include "plan/quant/tiling.h"

namespace tilewright::cuda {

/// The part of a tiling that kernels read, with its divisions done on the host.
struct Schedule {
  Schedule(const RowShape& shape, const RowTiling& tiling)
      : splits(tiling.splits),
        rows_per_block(shape.rows / tiling.gpu.row_blocks),
        longer_blocks(static_cast<int>(shape.rows % tiling.gpu.row_blocks)),
        segment(static_cast<int>(tiling.segment)),
        thread_bytes(tiling.gpu.thread_bytes),
        cluster(tiling.gpu.cluster) {}

  std::int64_t splits;
  /// A block takes this many consecutive rows, and the first `longer_blocks` one more.
  std::int64_t rows_per_block;
  int longer_blocks;
  int segment;
  int thread_bytes;
  int cluster;
};

/// A thread's columns, which are the same in every row. Each warp of a team has a stretch of the
/// segment, drawn to its lanes in packets of neighbouring columns so that requests coalesce.
struct Columns {
  std::int64_t span = 0;
  /// The first column, counted from the start of the span.
  std::int64_t first = 0;
  /// The lanes that share the stretch: fewer than a warp's if the team is smaller.
  int lanes = 0;
  /// How many of the thread's values lie inside the row. They are its first ones.
  int count = 0;
  /// The same for the whole stretch.
  int stretch = 0;
  /// Whether this thread writes its span's one result.
  bool leads = false;
};

template <int kPacket, int kValues>
__device__ __forceinline__ Columns find_columns(const RowShape& shape, const Schedule& schedule,
                                                int lanes) {
  const std::int64_t segment = std::int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
  Columns columns{.lanes = lanes};
  if (shape.spans > 1) columns.span = segment / schedule.splits;
  const std::int64_t split = segment - columns.span * schedule.splits;
  const std::int64_t start = split * schedule.segment;
  const std::int64_t span = min(shape.span, shape.columns - columns.span * shape.span);
  const int length = static_cast<int>(max(min(span - start, std::int64_t{schedule.segment}), 0L));
  const int offset = static_cast<int>(threadIdx.x / kWarpThreads * kWarpThreads * kValues +
                                      threadIdx.x % kWarpThreads * kPacket);
  columns.first = start + offset;
  const int before = static_cast<int>(threadIdx.x / kWarpThreads * kWarpThreads * kValues);
  columns.stretch = min(max(length - before, 0), lanes * kValues);
#pragma unroll
  for (int value = 0; value < kValues; value += kPacket) {
    columns.count += min(max(length - offset - value * lanes, 0), kPacket);
  }
  columns.leads = threadIdx.x == 0 && split == 0 && columns.span < shape.spans;
  return columns;
}

/// A thread's rows. A block has consecutive rows, and in each step its teams take the next
/// blockDim.z of them.
struct Rows {
  std::int64_t first;
  /// The block's steps, and those in which this thread has a row.
  int steps;
  int count;

  [[nodiscard]] __device__ __forceinline__ std::int64_t at(int step) const {
    return first + std::int64_t{step} * blockDim.z;
  }
};

/// Steps that it takes to cover `rows`. blockDim.z is a power of two.
__device__ __forceinline__ std::int64_t steps_in(std::int64_t rows) {
  return (rows + blockDim.z - 1) >> (31 - __clz(static_cast<int>(blockDim.z)));
}

__device__ __forceinline__ Rows find_rows(const Schedule& schedule) {
  const int block = static_cast<int>(blockIdx.y);
  const std::int64_t rows = schedule.rows_per_block + (block < schedule.longer_blocks ? 1 : 0);
  return {
      .first = block * schedule.rows_per_block + min(block, schedule.longer_blocks) + threadIdx.z,
      .steps = static_cast<int>(steps_in(rows)),
      .count = static_cast<int>(steps_in(rows - threadIdx.z))};
}

/// RowProblem::row_offset, with its divisions kept out of line.
template <int kOperands>
__device__ __noinline__ std::int64_t outer_row_offset(const RowProblem<kOperands>& problem,
                                                      int operand, std::int64_t row) {
  return problem.row_offset(operand, row);
}

/// An operand's address in each of a thread's rows. With kPlain the rows must have one stride, and
/// a step's must fit an int, which leaves one instruction.
template <bool kPlain, int kOperands>
class RowPointer {
 public:
  /// `origin` is the thread's address in row 0.
  __device__ __forceinline__ RowPointer(const RowProblem<kOperands>& problem, int operand,
                                        const Rows& rows, std::byte* origin)
      : problem_(problem),
        rows_(rows),
        operand_(operand),
        base_(kPlain ? origin + rows.first * problem.operands[operand].row_stride : origin) {}

  [[nodiscard]] __device__ __forceinline__ std::byte* at(int step) const {
    const std::int64_t stride = problem_.operands[operand_].row_stride;
    if constexpr (kPlain) {
      return base_ + std::int64_t{step} * static_cast<int>(stride * blockDim.z);
    } else {
      const std::int64_t row = rows_.at(step);
      return base_ +
             (problem_.outer_rank == 0 ? row * stride : outer_row_offset(problem_, operand_, row));
    }
  }

 private:
  const RowProblem<kOperands>& problem_;
  Rows rows_;
  int operand_;
  std::byte* base_;
};

}  // namespace tilewright::cuda
