// A consumer warpgroup's epilogue, from the accumulators as wgmma.cuh says that threads hold them.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "cuda/arch/threads.cuh"
#include "cuda/arch/tma.cuh"
#include "cuda/arch/wgmma.cuh"
#include "cuda/common/gate.cuh"
#include "cuda/common/transfer.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/matmul/sm90/pipeline.cuh"

namespace tilewright::cuda {

template <bool kInteger>
using AccumulatorOf = std::conditional_t<kInteger, std::uint32_t, float>;

/// The rows of a chunk that a thread holds.
struct FragmentRows {
  static constexpr int kCount = wgmma::kRowGranule / 4;
  static constexpr int offset(int i) { return i / 2 * 8 + i % 2; }
};

/// Where the plan allows, 16-bit results are transposed into shared memory and stored a box at a
/// time. All others are stored straight from registers, a chunk of rows at a time.
template <Accumulation kAccumulation, int kAccumulators>
class Epilogue {
 public:
  static constexpr bool kInteger = kAccumulation == Accumulation::kInteger;
  static constexpr bool kScales = kAccumulation != Accumulation::kFloat;
  using Accumulator = AccumulatorOf<kInteger>;

  __device__ __forceinline__ Epilogue(const MappedLaunch& launch, const Block& block, int consumer)
      : launch_(launch), problem_(launch.problem), block_(block), consumer_(consumer) {}

  /// A model's scales have left L2 by their next turn, and would queue behind the first weights.
  __device__ __forceinline__ void prefetch_scales(const Job& job) const {
    const Matrix& scales = problem_[GemmOperand::kColumnScale];
    if (!kScales || job.rows == 0 || !scales.present) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      prefetch_line(job.origins[GemmOperand::kColumnScale] +
                    min(source_column(job, half), problem_.n - 1) * scales.column_stride);
    }
  }

  /// Starts the loads that `write` needs, which then have the whole product's time to arrive.
  __device__ __forceinline__ void prepare(const Job& job) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const std::int64_t column = min(source_column(job, half), problem_.n - 1);
      biases_[half] = load(job, GemmOperand::kBias, 0, column);
      if constexpr (kScales) {
        const int row = job.first_row + min(thread() + half * kThreads, job.rows - 1);
        column_scales_[half] = load(job, GemmOperand::kColumnScale, 0, column);
        if (half < kScalesEach) row_scales_[half] = load(job, GemmOperand::kRowScale, row, 0);
      }
    }
    if (has_add()) prefetch_add(job);
  }

  __device__ __forceinline__ void write(const Job& job,
                                        const Accumulator (&accumulators)[kAccumulators]) {
    const EpilogueColumn operands[2] = {epilogue_column(problem_, column_scales_[0], biases_[0]),
                                        epilogue_column(problem_, column_scales_[1], biases_[1])};
    if constexpr (kScales) {
      synchronize();
#pragma unroll
      for (int half = 0; half < kScalesEach; ++half) {
        block_.control().row_scales[consumer_][thread() + half * kThreads] =
            value_of(problem_[GemmOperand::kRowScale], row_scales_[half]);
      }
      synchronize();
    }
    if (kAccumulators > kBoxAccumulators && launch_.tiling.gpu.stores_by_tma) {
      write_boxes(job, accumulators, operands);
      return;
    }
    const int rows = job.rows;
#pragma unroll 1
    for (int row = 0; row < rows; row += kChunkRows) {
      std::uint32_t chunk[kChunkAccumulators];
      take_chunk(accumulators, row, chunk);
      write_chunk(job, row, chunk, operands);
    }
  }

  __device__ __forceinline__ void write_zeros(const Job& job) const {
    if (problem_.gated) return;  // The quantizer that follows doesn't read these rows.
    cuda::write_zeros(
        problem_, {.first_row = job.first_row, .rows = job.rows, .first_column = first_column(job)},
        own_columns(), thread(), kThreads);
  }

  /// Shared memory must outlive the stores that read it.
  __device__ __forceinline__ void finish() const {
    if (thread() == 0) cute::tma_store_wait<0>();
  }

 private:
  static constexpr int kThreads = wgmma::kWarpgroupThreads;
  static constexpr int kColumns = wgmma::kWarpgroupColumns;
  static constexpr int kBoxRows = 64;
  static constexpr int kBoxAccumulators = kBoxRows / 2;
  static constexpr int kChunkRows = wgmma::kRowGranule;
  static constexpr int kChunkAccumulators = kChunkRows / 2;
  static constexpr int kScalesEach = static_cast<int>(ceil_div(2 * kAccumulators, kThreads));

  static __device__ __forceinline__ int thread() {
    return static_cast<int>(threadIdx.x % kThreads);
  }
  static __device__ __forceinline__ int warp() { return thread() / kWarpThreads; }

  __device__ __forceinline__ void synchronize() const {
    named_barrier_sync(consumer_ + 1, kThreads);
  }

  [[nodiscard]] __device__ __forceinline__ bool has_add() const {
    return !kScales && problem_[GemmOperand::kAdd].present;
  }
  [[nodiscard]] __device__ __forceinline__ int first_column(const Job& job) const {
    return job.first_column + consumer_ * kColumns;
  }
  [[nodiscard]] __device__ __forceinline__ int own_columns() const {
    return min(block_.columns() - consumer_ * kColumns, kColumns);
  }
  [[nodiscard]] __device__ __forceinline__ int gated_column(const Job& job) const {
    return first_column(job) / 2 + 8 * warp() + lane_in_warp() / 4;
  }

  // The column of B behind one of the thread's two columns of accumulators.
  [[nodiscard]] __device__ __forceinline__ std::int64_t source_column(const Job& job,
                                                                      int half) const {
    if (!kInteger || !problem_.gated)
      return first_column(job) + 16 * warp() + 8 * half + lane_in_warp() / 4;
    return problem_.gate == Gate::kEven ? 2 * gated_column(job) + half
                                        : gated_column(job) + half * (problem_.n / 2);
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t load(const Job& job, GemmOperand operand,
                                                              int row, std::int64_t column) const {
    return load_element(problem_[operand], job.origins[operand], row, column);
  }

  __device__ __forceinline__ void prefetch_add(const Job& job) const {
    const Matrix& add = problem_[GemmOperand::kAdd];
    for (int i = thread(); i < 2 * job.rows; i += kThreads) {
      const std::int64_t column = first_column(job) + i % 2 * (kColumns / 2);
      if (column >= problem_.n) continue;
      prefetch_line(job.origins[GemmOperand::kAdd] + (job.first_row + i / 2) * add.row_stride +
                    column * add.column_stride);
    }
  }

  // The scales of the thread's two rows among the eight from `row`.
  [[nodiscard]] __device__ __forceinline__ float2 row_scales(int row) const {
    if constexpr (!kScales) return {};
    return *reinterpret_cast<const float2*>(
        &block_.control().row_scales[consumer_][row + 2 * (lane_in_warp() % 4)]);
  }

  // Waits until a slot is free and, if there is a tensor to add, holds its box.
  __device__ __forceinline__ void claim(std::uint32_t slot, const Job& job, int row) {
    if (thread() == 0) cute::tma_store_wait<wgmma::kResultSlots - 1>();
    if (!has_add()) {
      synchronize();
      return;
    }
    const std::uint32_t barrier = shared_address(&block_.control().add_barriers[consumer_]);
    if (thread() == 0) {
      mbarrier_arrive_expect_tx(barrier, wgmma::kResultSlotBytes);
      tma_load({slot, barrier}, launch_.maps[static_cast<int>(GemmOperand::kAdd)],
               {first_column(job), job.first_row + row, job.layer(GemmOperand::kAdd)},
               cache_policy(true));
    }
    mbarrier_wait(barrier, boxes_ % 2);
  }

  // The TMA can't stop at a group's last row or a narrow tile's last column, so the threads store a
  // box that isn't whole.
  __device__ __forceinline__ void store_rows(std::uint32_t slot, const Job& job, int first) const {
    constexpr int kPackets = kGpuStepBytes / kCopyAlignment;
    const int packet = thread() % kPackets;
    const int column = first_column(job) + packet * (kColumns / kPackets);
    const bool is_inside = column < problem_.n && column < first_column(job) + own_columns();
    const int rows = is_inside ? min(job.rows - first, kBoxRows) : 0;
    const std::int64_t stride = problem_[GemmOperand::kC].row_stride;
    std::byte* target =
        job.origins[GemmOperand::kC] + (job.first_row + first) * stride + 2 * std::int64_t{column};
#pragma unroll 1
    for (int row = thread() / kPackets; row < rows; row += kThreads / kPackets) {
      const std::uint32_t source =
          slot + row * kGpuStepBytes + (packet ^ (row % 8)) * kCopyAlignment;
      write_element(target + row * stride,
                    *static_cast<const uint4*>(__cvta_shared_to_generic(source)));
    }
  }

  __device__ __forceinline__ void write_boxes(const Job& job,
                                              const Accumulator (&accumulators)[kAccumulators],
                                              const EpilogueColumn (&operands)[2]) {
    constexpr int kWords = kBoxAccumulators / 2;
    const DType dtype = problem_[GemmOperand::kC].dtype;
    const int rows = job.rows;
    // Each lane names one 16-byte row of the four 8 x 8 matrices that a warp moves at a time.
    const int packet = (2 * warp() + lane_in_warp() / 8 % 2) ^ (lane_in_warp() % 8);
    const int in_slot =
        (lane_in_warp() / 16 * 8 + lane_in_warp() % 8) * kGpuStepBytes + packet * 16;
#pragma unroll
    for (int row = 0; row < 2 * kAccumulators; row += kBoxRows, ++boxes_) {
      if (row >= rows) break;
      const std::uint32_t slot =
          block_.results(consumer_) + boxes_ % wgmma::kResultSlots * wgmma::kResultSlotBytes;
      float values[kBoxAccumulators];
#pragma unroll
      for (int i = 0; i < kBoxAccumulators; ++i) {
        const float2 scales = row_scales(row + i / 4 * 8);
        values[i] = epilogue<kAccumulation>(std::bit_cast<std::uint32_t>(accumulators[row / 2 + i]),
                                            operands[i / 2 % 2], i % 2 == 0 ? scales.x : scales.y);
      }
      claim(slot, job, row);
      std::uint32_t words[kWords];
      if (has_add()) {
        float added[kBoxAccumulators];
#pragma unroll
        for (int i = 0; i < kWords; i += 4)
          ldmatrix_trans(slot + in_slot + 4 * i * kGpuStepBytes, words + i);
        unpack<2>(words, dtype, added);
#pragma unroll
        for (int i = 0; i < kBoxAccumulators; ++i) values[i] += added[i];
      }
      pack<2>(values, dtype, words);
#pragma unroll
      for (int i = 0; i < kWords; i += 4)
        stmatrix_trans(slot + in_slot + 4 * i * kGpuStepBytes, words + i);
      fence_proxy_async();
      synchronize();
      if (row + kBoxRows > rows || own_columns() < kColumns) {
        store_rows(slot, job, row);
      } else if (thread() == 0) {
        tma_store(slot, launch_.maps[static_cast<int>(GemmOperand::kC)],
                  {first_column(job), job.first_row + row, job.layer(GemmOperand::kC)});
      }
      if (thread() == 0) cute::tma_store_arrive();
    }
  }

  // Registers can't be indexed, so this picks a chunk by branches, row by row. It lets one copy of
  // a long epilogue serve all of a tile's rows.
  template <int kFirst = 0>
  static __device__ __forceinline__ void take_chunk(
      const Accumulator (&accumulators)[kAccumulators], int row,
      std::uint32_t (&chunk)[kChunkAccumulators]) {
    if constexpr (kFirst + kChunkAccumulators < kAccumulators) {
      if (row > 2 * kFirst) {
        take_chunk<kFirst + kChunkAccumulators>(accumulators, row, chunk);
        return;
      }
    }
#pragma unroll
    for (int i = 0; i < kChunkAccumulators; ++i) {
      // The comment keeps the compiler from merging the branches into an indexed load. A float is
      // read as one, or the mainloop keeps it in an integer register and moves it for each wgmma.
      const Accumulator accumulator = accumulators[kFirst + i / 4 * 4 + i % 2 * 2 + i / 2 % 2];
      if constexpr (kInteger) {  // NOLINT(bugprone-branch-clone): it doesn't read PTX.
        asm volatile("mov.b32 %0, %1; // %2" : "=r"(chunk[i]) : "r"(accumulator), "n"(kFirst));
      } else {
        asm volatile("mov.b32 %0, %1; // %2" : "=r"(chunk[i]) : "f"(accumulator), "n"(kFirst));
      }
    }
  }

  __device__ __forceinline__ void write_chunk(const Job& job, int row,
                                              std::uint32_t (&chunk)[kChunkAccumulators],
                                              const EpilogueColumn (&operands)[2]) const {
    if (!kScales && launch_.tiling.split == SplitK::kInOrder) {
      auto* total = reinterpret_cast<uint4*>(
          launch_.running_accumulators + blockIdx.x * running_accumulators_bytes(launch_.tiling));
      carry_total(chunk, total + row * wgmma::kMaxColumns / 4 + threadIdx.x,
                  wgmma::kConsumers * kThreads, job.is_first_slice, job.is_last_slice);
      if (!job.is_last_slice) return;
    }
    float scales[FragmentRows::kCount];
#pragma unroll
    for (int i = 0; i < FragmentRows::kCount; ++i) {
      const float2 pair = row_scales(row + i / 2 * 8);
      scales[i] = i % 2 == 0 ? pair.x : pair.y;
    }
    const int own_row = row + 2 * (lane_in_warp() % 4);
    const int column = 16 * warp() + lane_in_warp() / 4;
    const int columns =
        min(own_columns(), static_cast<int>(problem_.n) - first_column(job)) - column;
    if (kInteger && problem_.gated) {
      float values[FragmentRows::kCount];
      apply_gates(chunk, operands, scales, values);
      Patch<kAccumulation, FragmentRows, 1>(problem_, job.origins, job.first_row + own_row,
                                            gated_column(job), job.rows - own_row, columns)
          .store([&](int i) { return values[i]; });
    } else {
      Patch<kAccumulation, FragmentRows, 2>(problem_, job.origins, job.first_row + own_row,
                                            first_column(job) + column, job.rows - own_row, columns)
          .write(chunk, operands, scales, launch_.tiling.split == SplitK::kAtomic);
    }
  }

  // B arrives so that a thread's two columns are a gate and its linear term.
  template <int kRows>
  __device__ __forceinline__ void apply_gates(const std::uint32_t (&chunk)[2 * kRows],
                                              const EpilogueColumn (&operands)[2],
                                              const float (&scales)[kRows],
                                              float (&values)[kRows]) const {
    const bool second = problem_.gate == Gate::kSecond;
    float linear[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float low = scalar::scaled_epilogue<true>(chunk[2 * i], operands[0], scales[i]);
      const float high = scalar::scaled_epilogue<true>(chunk[2 * i + 1], operands[1], scales[i]);
      values[i] = second ? high : low;
      linear[i] = second ? low : high;
    }
    gate_values<false>(problem_.formula, values, linear);
  }

  const MappedLaunch& launch_;
  const MatmulProblem& problem_;
  const Block& block_;
  int consumer_;
  unsigned boxes_ = 0;
  std::uint32_t biases_[2]{};
  std::uint32_t column_scales_[2]{};
  std::uint32_t row_scales_[2]{};
};

}  // namespace tilewright::cuda
