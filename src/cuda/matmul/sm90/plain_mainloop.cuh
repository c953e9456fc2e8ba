// The mainloop for factors of one dtype, which wgmma reads from shared memory and sums along all of
// K.
#pragma once

#include <cstdint>
#include <stdexcept>

#include "cuda/arch/wgmma.cuh"
#include "cuda/matmul/sm90/gemm.cuh"

namespace tilewright::cuda {

template <DType kDType, bool kTransposed, bool kWide>
class PlainMainloop {
 public:
  static constexpr Accumulation kAccumulation =
      kDType == DType::kInt8 ? Accumulation::kInteger : Accumulation::kFloat;
  static constexpr bool kIsWide = kWide;
  static constexpr bool kTransposesB = kTransposed;
  static constexpr int kMaxRows = kWide ? wgmma::kMaxRows : wgmma::kMaxSmallRows;
  static constexpr int kStepElements = kGpuStepBytes / size_of(kDType);
  static constexpr int kLinesOfA = 1;
  static constexpr int kLinesOfB = 1;
  static constexpr int kRun = 0;
  static constexpr int kSmallRegisters = 104;
  using Accumulator = AccumulatorOf<kDType == DType::kInt8>;

  __device__ __forceinline__ PlainMainloop(const MappedLaunch& /*launch*/, const Block& block,
                                           int index)
      : block_(block), stages_(block.stages<kAddressUnit>(index * kOwnBytes)), index_(index) {}

  /// Uses the narrowest instruction that covers `rows`.
  template <int kWidth = kMaxRows>
  __device__ __forceinline__ void multiply(int rows, int steps,
                                           Accumulator (&accumulators)[kMaxRows / 2]) {
    if constexpr (kWidth > kNarrowest) {
      constexpr int kGranule =
          kWidth > wgmma::kMaxSmallRows ? wgmma::kFineRowGranule : wgmma::kRowGranule;
      constexpr int kNext = std::max(kWidth - kGranule, kNarrowest);
      if (rows <= kNext) {
        multiply<kNext>(rows, steps, accumulators);
        return;
      }
    }
    // A stage has B's lines and then A's. Addresses are in kAddressUnit.
    // An instruction takes 32 bytes of each line, or 16 lines of a transposed B.
    constexpr int kStepOfA = 32 / kAddressUnit;
    constexpr int kStepOfB = kTransposed ? 16 * kGpuStepBytes / kAddressUnit : kStepOfA;
    const unsigned b_to_a =
        static_cast<unsigned>(uniform(block_.layout().a - index_ * kOwnBytes)) / kAddressUnit;
    std::uint32_t previous = 0;
    bool is_full = false;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const std::uint32_t b = stages_.slot();
      const auto start = [&](int i) {
        wgmma_async<kDType, kTransposed, kWidth>(accumulators, smem_descriptor(b + i * kStepOfB),
                                                 smem_descriptor(b + b_to_a + i * kStepOfA),
                                                 i > 0 || step > 0);
      };
      // Starting an instruction waits for the one before, so the bookkeeping is spread among them.
      if (!is_full) stages_.wait_full();
      cute::warpgroup_arrive();
      start(0);
      start(1);
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (step > 0) block_.release(previous);
      previous = stages_.empty();
      stages_.advance();
      start(2);
      is_full = stages_.is_full();
      start(3);
      cute::warpgroup_commit_batch();
    }
    wgmma_wait_all(accumulators);
    block_.release(previous);
  }

 private:
  static constexpr int kOwnBytes = wgmma::kWarpgroupColumns * kGpuStepBytes;
  static constexpr int kNarrowest = kWide ? wgmma::kRowGranule : wgmma::kMinRows;

  const Block& block_;
  PipelineState stages_;
  int index_;
};

template <bool kWide>
auto plain_launcher_for(const MatmulProblem& problem) {
  const bool transposed = !problem[GemmOperand::kB].has_contiguous_rows();
  switch (problem.dtype()) {
    case DType::kInt8:
      return launch_hopper<PlainMainloop<DType::kInt8, false, kWide>>;
    case DType::kFloat16:
      return transposed ? launch_hopper<PlainMainloop<DType::kFloat16, true, kWide>>
                        : launch_hopper<PlainMainloop<DType::kFloat16, false, kWide>>;
    case DType::kBFloat16:
      return transposed ? launch_hopper<PlainMainloop<DType::kBFloat16, true, kWide>>
                        : launch_hopper<PlainMainloop<DType::kBFloat16, false, kWide>>;
    case DType::kFloat32:
      return launch_hopper<PlainMainloop<DType::kFloat32, false, kWide>>;
    default:
      throw std::logic_error("there is no wgmma kernel for this dtype");
  }
}

}  // namespace tilewright::cuda
