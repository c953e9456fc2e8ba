// The mainloop for products in runs. wgmma sums each run into a second set of accumulators, which
// the ordinary cores then promote into the totals. float8 by float8 is read from shared memory, and
// all other codes are decoded into registers.
//
// In the wide form the consumers take turns at the tensor cores. Left alone, they would start
// together, end together, and leave them idle while both promote.
//
//   consumer 0   | wgmma |promote| wgmma |promote|
//   consumer 1           | wgmma |promote| wgmma |
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "cuda/arch/threads.cuh"
#include "cuda/matmul/sm90/fragments.cuh"
#include "cuda/matmul/sm90/gemm.cuh"
#include "cuda/matmul/sm90/records.cuh"

namespace tilewright::cuda {

/// kDType is the activations'.
template <DType kDType, int kRunLength, bool kWide>
class RunMainloop {
 public:
  static constexpr bool kDecodes = kDType != DType::kFloat8E4M3;
  static constexpr Accumulation kAccumulation = Accumulation::kScaled;
  static constexpr bool kIsWide = kWide;
  static constexpr bool kTransposesB = false;
  static constexpr int kMaxWideRows = kDecodes ? wgmma::kMaxRunRows : wgmma::kMaxRows;
  static constexpr int kMaxRows = kWide ? kMaxWideRows : wgmma::kMaxSmallRunRows;
  static constexpr int kLinesOfB = wgmma::lines_in_step(kDecodes, !kWide);
  static constexpr int kLinesOfA = kLinesOfB * size_of(kDType);
  static constexpr int kStepElements = kLinesOfB * kLongRun;
  static constexpr int kRun = kRunLength;
  static constexpr int kDecodingRegisters = kDType == DType::kInt8 ? 128 : 144;
  static constexpr int kSmallRegisters = kDecodes ? kDecodingRegisters : 96;
  using Accumulator = float;

  __device__ __forceinline__ RunMainloop(const MappedLaunch& launch, const Block& block, int index)
      : problem_(launch.problem),
        block_(block),
        stages_(block.stages(0)),
        index_(index),
        bytes_of_line_(static_cast<int>(launch.tiling.tile_rows) * kGpuStepBytes),
        takes_turns_(kWide && block.consumers() > 1) {
    if (index == 1) pass_turn();
  }

  /// Uses the narrowest instructions that cover `rows`.
  template <int kRows = kMaxRows>
  __device__ __forceinline__ void multiply(int rows, int steps, float (&totals)[kMaxRows / 2]) {
    if constexpr (kRows > kNarrowest) {
      constexpr int kNext =
          std::max(kRows - (kRows > wgmma::kMaxRunRows ? 2 : 1) * wgmma::kRowGranule, kNarrowest);
      if (rows <= kNext) return multiply<kNext>(rows, steps, totals);
    }
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) totals[i] = 0;
    // Each has a loop of its own, as a branch would cost a narrow step a tenth of its time.
    if constexpr (kDecodes) {
      if (problem_.codes == Codes::kInt4) {
        if constexpr (kDType == DType::kInt8) {
          if (!problem_.runs.has_zeros) return loop<kRows, Decoding::kInt4>(steps, totals);
        }
        return loop<kRows, Decoding::kInt4WithZeros>(steps, totals);
      }
      if constexpr (kRun == kMxfp4Block) {
        if (problem_.codes == Codes::kMxfp4) return loop<kRows, Decoding::kMxfp4>(steps, totals);
      }
      if (kDType == DType::kInt8 || problem_[GemmOperand::kB].dtype == DType::kInt8)
        return loop<kRows, Decoding::kInt8>(steps, totals);
    }
    if constexpr (kDType != DType::kInt8) loop<kRows, Decoding::kFloat8>(steps, totals);
  }

 private:
  using Sum = AccumulatorOf<kDType == DType::kInt8>;
  static constexpr int kChunksInRun = kRun * size_of(kDType) / 32;
  static constexpr int kRunsInStep = kStepElements / kRun;
  static constexpr int kNarrowest = kWide ? wgmma::kMaxSmallRows : wgmma::kMinRows;
  // The named barriers after the epilogue's.
  static constexpr int kFirstTurn = 1 + wgmma::kConsumers;

  [[nodiscard]] __device__ __forceinline__ int warp_column() const {
    return index_ * wgmma::kWarpgroupColumns +
           static_cast<int>(threadIdx.x % wgmma::kWarpgroupThreads) / kWarpThreads * 16;
  }

  __device__ __forceinline__ void await_turn() const {
    if (takes_turns_)
      asm volatile("bar.sync %0, %1;" ::"r"(kFirstTurn + index_),
                   "n"(2 * wgmma::kWarpgroupThreads));
  }
  __device__ __forceinline__ void pass_turn() const {
    if (takes_turns_)
      asm volatile("bar.arrive %0, %1;" ::"r"(kFirstTurn + 1 - index_),
                   "n"(2 * wgmma::kWarpgroupThreads));
  }

  // A pass is what the second accumulators hold at once: some runs of one part of the rows. All
  // that doesn't need its sums is done while the tensor cores work on them.
  template <int kRows, Decoding kDecoding>
  __device__ __forceinline__ void loop(int steps, float (&totals)[kMaxRows / 2]) {
    constexpr int kParts = kRows > wgmma::kMaxRunRows ? 2 : 1;
    constexpr int kWidth = kRows / kParts;
    constexpr int kRuns = std::min((kWide ? wgmma::kMaxRunRows : 64) / kWidth, kRunsInStep);
    constexpr int kPasses = kParts * kRunsInStep / kRuns;
    using Decoder = FragmentDecoder<kDType, kDecoding>;
    const Decoder decoder(warp_column());
    const RecordReader records(problem_, block_.layout(), warp_column() + lane_in_warp() / 4);
    // Left undefined, the runs' would share registers, and ptxas would serialize the instructions.
    Sum sums[kRuns][kWidth / 2]{};
    typename Decoder::Codes codes[kLinesOfB];
    const auto load_codes = [&] {
#pragma unroll
      for (int line = 0; line < kLinesOfB && kDecodes; ++line)
        decoder.load(stages_.slot() + line * block_.layout().a / kLinesOfB, codes[line]);
    };
    // Only 4-bit codes by int8 leave registers for the next step's. int8 codes must not be loaded
    // ahead at all: they are their own fragments, and ptxas would let the load overwrite them while
    // wgmma still reads them.
    constexpr bool kLoadsAhead = kDType == DType::kInt8 && Decoder::kHasPairs;
    bool is_full = false;
#pragma unroll 1
    for (; steps > 0; --steps) {
      const std::uint32_t stage = stages_.slot();
      const std::uint32_t empty = stages_.empty();
      if (!is_full) stages_.wait_full();
      if (!is_full || !kLoadsAhead) load_codes();
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int first_run = pass / kParts * kRuns;
        const int first_row = pass % kParts * kWidth;
        int2 zeros[kRuns]{};
#pragma unroll
        for (int run = 0; run < kRuns && Decoder::kMayHaveZeros; ++run)
          zeros[run] = records.zeros(stage, first_run + run);
        std::uint32_t fragments[kRuns * kChunksInRun][4];
        start_runs<Decoder>(stage, codes, zeros, first_run, first_row, fragments, sums);
        float2 of_columns[kRuns];
#pragma unroll
        for (int run = 0; run < kRuns; ++run)
          of_columns[run] = records.scales(stage, first_run + run);
        if (pass + 1 == kPasses) {
          stages_.advance();
          is_full = steps > 1 && __all_sync(kAllLanes, stages_.is_full());
          if (kLoadsAhead && is_full) load_codes();
        }
        const auto finish = [&](bool has_a_scales, bool has_tall_blocks) {
          float scales[kRuns][kWidth / 2];
#pragma unroll
          for (int i = 0; i < kRuns * kWidth / 8; ++i) {
            const int run = i / (kWidth / 8);
            const int row = i % (kWidth / 8) * 8;
            const float2 of_rows =
                has_a_scales ? records.a_scales(stage, first_run + run,
                                                first_row + row + 2 * (lane_in_warp() % 4))
                             : float2{1, 1};
#pragma unroll
            for (int j = 0; j < 4; ++j)
              scales[run][row / 2 + j] =
                  (j < 2 || has_tall_blocks ? of_columns[run].x : of_columns[run].y) *
                  (j % 2 == 0 ? of_rows.x : of_rows.y);
          }
#pragma unroll
          for (int run = 0; run < kRuns; ++run) wgmma_wait_all(sums[run]);
          if constexpr (kLoadsAhead) keep(fragments);
          if (pass + 1 == kPasses) {
            __syncwarp();  // One lane speaks for the reads of all.
            block_.release(empty);
          }
#pragma unroll
          for (int run = 0; run < kRuns; ++run)
            promote(scales[run], sums[run], totals + first_row / 2);
        };
        if (!may_scale_a(kRows, kDecoding) || !problem_[GemmOperand::kBlockScale].present) {
          finish(false, false);
        } else if (!kDecodes && kWide && kRun == kLongRun && problem_.runs.has_tall_blocks) {
          finish(true, true);
        } else {
          finish(true, false);
        }
      }
    }
  }

  // Only codes have scales, which on Hopper includes int8 that was widened to bfloat16.
  static constexpr bool may_scale_a(int rows, Decoding decoding) {
    return rows <= wgmma::kMaxScaledRows &&
           (size_of(kDType) == 1 || (kDType == DType::kBFloat16 && decoding == Decoding::kInt8));
  }

  // The compiler may neither compute these later than here, nor reuse their registers earlier.
  template <int kCount>
  static __device__ __forceinline__ void keep(std::uint32_t (&fragments)[kCount][4], int first = 0,
                                              int end = kCount) {
#pragma unroll
    for (int i = 4 * first; i < 4 * end; ++i)
      cute::warpgroup_fence_operand(fragments[i / 4][i % 4]);
  }

  // Decodes a few chunks at a time, while the tensor cores work on those before.
  template <class Decoder, int kChunks, int kRuns, int kCount>
  __device__ __forceinline__ void start_runs(std::uint32_t stage,
                                             const Decoder::Codes (&codes)[kLinesOfB],
                                             const int2 (&zeros)[kRuns], int first_run,
                                             int first_row, std::uint32_t (&fragments)[kChunks][4],
                                             Sum (&sums)[kRuns][kCount]) const {
    constexpr int kAtATime = std::min(size_of(kDType) == 1 ? 4 : 2, kChunks);
    constexpr int kChunksInLineOfA = kGpuStepBytes / 32;
    // An address also holds the block's rank in its cluster, which wgmma has no room for.
    const std::uint32_t origin = (stage & 0x3FFFF) / kAddressUnit;
    const std::uint32_t a =
        origin +
        static_cast<unsigned>(block_.layout().a + first_row * kGpuStepBytes) / kAddressUnit;
    const std::uint32_t b =
        origin + index_ * (wgmma::kWarpgroupColumns * kGpuStepBytes / kAddressUnit);
#pragma unroll
    for (int first = 0; first < kChunks; first += kAtATime) {
      if constexpr (kDecodes) {
#pragma unroll
        for (int i = first; i < first + kAtATime; ++i) {
          const int chunk = first_run * kChunksInRun + i;
          Decoder::decode(codes[chunk / Decoder::kChunksInLine], chunk % Decoder::kChunksInLine,
                          zeros[i / kChunksInRun], fragments[i]);
        }
        keep(fragments, first, first + kAtATime);
      }
      if (first == 0) await_turn();
      cute::warpgroup_arrive();
#pragma unroll
      for (int i = first; i < first + kAtATime; ++i) {
        const int chunk = first_run * kChunksInRun + i;
        const int along = chunk % kChunksInLineOfA * 32 / kAddressUnit;
        const std::uint64_t of_a =
            smem_descriptor(a + chunk / kChunksInLineOfA * (bytes_of_line_ / kAddressUnit) + along);
        if constexpr (kDecodes) {
          wgmma_async<kDType, 2 * kCount>(sums[i / kChunksInRun], fragments[i], of_a,
                                          i % kChunksInRun > 0);
        } else {
          wgmma_async<kDType, false, 2 * kCount>(sums[i / kChunksInRun], smem_descriptor(b + along),
                                                 of_a, i % kChunksInRun > 0);
        }
      }
    }
    cute::warpgroup_commit_batch();
    pass_turn();
  }

  template <int kCount>
  static __device__ __forceinline__ void promote(const float (&scales)[kCount],
                                                 const Sum (&sums)[kCount], float* totals) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      totals[i] = scalar::promote(
          totals[i],
          kDType == DType::kInt8 ? scalar::to_float(sums[i]) : static_cast<float>(sums[i]),
          scales[i], 1.0F);
  }

  const MatmulProblem& problem_;
  const Block& block_;
  PipelineState stages_;
  int index_;
  unsigned bytes_of_line_;
  bool takes_turns_;
};

template <DType kDType, bool kWide>
auto run_launcher_for(int length) {
  return length == kLongRun ? launch_hopper<RunMainloop<kDType, kLongRun, kWide>>
                            : launch_hopper<RunMainloop<kDType, kShortRun, kWide>>;
}

template <bool kWide>
auto run_launcher_for(const MatmulProblem& problem) {
  switch (problem.dtype()) {
    case DType::kInt8:
      return run_launcher_for<DType::kInt8, kWide>(problem.runs.length);
    case DType::kFloat8E4M3:
      return run_launcher_for<DType::kFloat8E4M3, kWide>(problem.runs.length);
    case DType::kFloat16:
      return run_launcher_for<DType::kFloat16, kWide>(problem.runs.length);
    case DType::kBFloat16:
      return run_launcher_for<DType::kBFloat16, kWide>(problem.runs.length);
    default:
      throw std::logic_error("there is no wgmma kernel for runs of this dtype");
  }
}

}  // namespace tilewright::cuda
