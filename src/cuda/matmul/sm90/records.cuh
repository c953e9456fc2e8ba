// The scales and zero points of a stage's runs, on their way into shared memory and out of it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/cp_async.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/common/transfer.cuh"
#include "cuda/matmul/sm90/producer.cuh"

namespace tilewright::cuda {

/// A whole warp fills the records of the runs. Runs past the last block, whose sums are 0, repeat
/// its entries. Columns past the tables' end, and rows past the tile's, are left as they are.
template <int kStepElements, int kRun, int kMaxRows>
__device__ __forceinline__ void produce_records(const MappedLaunch& launch, const Block& block) {
  constexpr int kRows = std::min(kMaxRows, wgmma::kMaxScaledRows);
  const MatmulProblem& problem = launch.problem;
  const Runs& runs = problem.runs;
  const StageLayout& layout = block.layout();
  const Matrix& of_a = problem[GemmOperand::kBlockScale];
  const int lane = lane_in_warp();
  const int size = size_of(runs.scale_dtype);
  const int runs_in_block = static_cast<int>(runs.block / kRun);
  PipelineState stages = block.stages(layout.records);
  // Where this lane's packet of a job's first block is in a table, or null.
  const auto packet = [&](const Job& job, const std::byte* table, int entry_bytes) {
    const int own = lane * kCopyAlignment / entry_bytes;
    const int column = job.first_column + own;
    return table != nullptr && own < block.columns() && column < problem.n
               ? table + problem.table_index(job.layer(GemmOperand::kB), column, 0) * entry_bytes
               : nullptr;
  };

  block.jobs().wait_full();
  const Job& first = block.control().jobs[0];
  if (const std::byte* scales = first.rows == 0 ? nullptr : packet(first, runs.scales, size)) {
    for (int ahead = 0;
         ahead < launch.tiling.stages * (kStepElements / kRun) && ahead < runs.blocks; ++ahead)
      prefetch_line(scales + ahead * kWeightPanel * size);
  }

  follow_jobs(block, [&](const Job& job) {
    const std::byte* scales = packet(job, runs.scales, size);
    const std::byte* zeros = packet(job, runs.zeros, 1);
    const std::byte* a_scales =
        job.origins[GemmOperand::kBlockScale] + (job.first_row + lane) * of_a.row_stride;
    const int rows = of_a.present ? job.rows : 0;
    int index = 0;
    int left = runs_in_block;
#pragma unroll 1
    for (int step = job.steps; step > 0; --step, stages.advance()) {
      stages.wait_empty();
#pragma unroll
      for (int run = 0; run < kStepElements / kRun; ++run) {
        const std::uint32_t record = stages.slot() + run * layout.record_bytes;
        const std::int64_t entry = std::int64_t{index} * kWeightPanel;
        cp_async<kCopyAlignment>(record + lane * kCopyAlignment, scales + entry * size,
                                 scales != nullptr);
        cp_async<kCopyAlignment>(record + layout.zeros + lane * kCopyAlignment, zeros + entry,
                                 zeros != nullptr);
        // In a loop each copy would wait for the one before, and together for longer than a step.
        const auto copy_rows = [&](std::int64_t stride) {
          const std::byte* source = a_scales + index * of_a.column_stride;
#pragma unroll
          for (int row = 0; row < kRows; row += kWarpThreads) {
            cp_async<4>(record + layout.a_scales + 4 * (row + lane), source + row * stride,
                        row + lane < rows);
          }
        };
        if (rows > 0) of_a.row_stride == 4 ? copy_rows(4) : copy_rows(of_a.row_stride);
        if (--left == 0 && index + 1 < runs.blocks) {
          left = runs_in_block;
          ++index;
        }
      }
      cp_async_arrive(stages.full());
    }
  });
  cp_async_wait_all();
}

/// Reads the entries of a thread's two columns, 8 apart, without a branch.
class RecordReader {
 public:
  __device__ __forceinline__ RecordReader(const MatmulProblem& problem, const StageLayout& layout,
                                          int column)
      : runs_(problem.runs), layout_(layout), column_(column) {
    const int size = size_of(runs_.scale_dtype);
    word_ = column * size & ~3;
    to_other_ = 8 * size;
    const unsigned widens_half = column % 2 == 0 ? 0x1044 : 0x3244;
    selector_ = size == 4 ? 0x3210 : widens_half;
  }

  [[nodiscard]] __device__ __forceinline__ float2 scales(std::uint32_t stage, int run) const {
    const auto read = [&](std::uint32_t address) {
      std::uint32_t bits = __float_as_uint(1.0F);
      if (runs_.has_scales) bits = __byte_perm(*in_shared<std::uint32_t>(address), 0, selector_);
      return is_float16_ ? widen_float16(bits >> 16) : __uint_as_float(bits);
    };
    const std::uint32_t first = record(stage, run) + word_;
    return {read(first), read(first + to_other_)};
  }

  [[nodiscard]] __device__ __forceinline__ int2 zeros(std::uint32_t stage, int run) const {
    const std::int8_t* first = in_shared<std::int8_t>(record(stage, run) + layout_.zeros + column_);
    return {runs_.has_zeros ? first[0] : 0, runs_.has_zeros ? first[8] : 0};
  }

  /// Of an even row and the next.
  [[nodiscard]] __device__ __forceinline__ float2 a_scales(std::uint32_t stage, int run,
                                                           int row) const {
    return *in_shared<float2>(record(stage, run) + layout_.a_scales + 4 * row);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::uint32_t record(std::uint32_t stage,
                                                                int run) const {
    return stage + layout_.records + run * layout_.record_bytes;
  }

  const Runs& runs_;
  const StageLayout& layout_;
  int column_;
  bool is_float16_ = runs_.has_scales && runs_.scale_dtype == DType::kFloat16;
  int word_;
  int to_other_;
  // Brings a scale to the top of its word.
  unsigned selector_;
};

}  // namespace tilewright::cuda
