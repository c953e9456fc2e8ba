// Hopper's GEMM: a persistent, warp-specialized kernel. Each block works through tiles of
// C = A B, and its warps have one role each:
//
//   scheduler warp --jobs--> producer of A --TMA--+                  +--> consumer 0 --> epilogue
//                     |                           +--> stages, in ---+
//                     +----> producer of B --TMA--+   shared memory  +--> consumer 1 --> epilogue
//
// A consumer is a warpgroup. It takes 64 of the tile's columns, and all of its rows.
//
// The kernel computes the transpose, C' = B' A'. wgmma's first operand always has 64 lines, and its
// second has from 8 to 256. A weight has columns to spare, but a batch may have only a few rows. So
// our B is wgmma's first operand and our A its second, and few rows take a narrow instruction.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include <cstdint>
#include <stdexcept>

#include "cuda/arch/wgmma.cuh"
#include "cuda/matmul/sm90/epilogue.cuh"
#include "cuda/matmul/sm90/producer.cuh"

namespace tilewright::cuda {

template <DType kDType, bool kTransposed, int kMaxRows>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const MappedLaunch& launch, const Block& block, int index)
      : launch_(launch),
        block_(block),
        stages_(block.stages<kAddressUnit>(index * kOwnBytes)),
        index_(index) {}

  __device__ __forceinline__ void run() {
    Epilogue<kDType == DType::kInt8, kAccumulators> epilogue(launch_, block_, index_);
    Accumulator accumulators[kAccumulators]{};
    pdl_wait();
    // A kernel that starts while the wide form fills most multiprocessors has all its blocks
    // crowded into the few others, so that form admits it only near its end.
    if (kMaxRows == wgmma::kMaxSmallRows) pdl_launch_dependents();
    for (PipelineState queue = block_.jobs();; queue.advance()) {
      queue.wait_full();
      const Job& job = block_.job(queue);
      if (job.rows == 0) break;
      if (job.steps == 0) {
        epilogue.write_zeros(job);
      } else {
        epilogue.prepare(job);
        mainloop<kMaxRows>(uniform(job.rows), uniform(job.steps), accumulators);
        if (job.ends_block) pdl_launch_dependents();
        epilogue.write(job, accumulators);
      }
      mbarrier_arrive(queue.empty());
      __syncwarp();
    }
    epilogue.finish();
  }

 private:
  using Accumulator = AccumulatorOf<kDType == DType::kInt8>;
  static constexpr int kOwnBytes = wgmma::kWarpgroupColumns * kGpuStepBytes;
  static constexpr int kAccumulators = kMaxRows / 2;
  static constexpr int kNarrowest =
      kMaxRows == wgmma::kMaxSmallRows ? wgmma::kMinRows : wgmma::kRowGranule;

  // Tells the compiler that all lanes have the same value.
  static __device__ __forceinline__ int uniform(int value) {
    return __shfl_sync(kAllLanes, value, 0);
  }

  // Every block that loaded into the stage is told that this warp has read it.
  __device__ __forceinline__ void release(std::uint32_t empty) const {
    const int lane = static_cast<int>(threadIdx.x % kWarpThreads);
    if (lane < launch_.tiling.cluster) mbarrier_arrive_remote(lane, empty);
  }

  // Uses the narrowest instruction that covers `rows`.
  template <int kWidth>
  __device__ __forceinline__ void mainloop(int rows, int steps,
                                           Accumulator (&accumulators)[kAccumulators]) {
    if constexpr (kWidth > kNarrowest) {
      constexpr int kNext = std::max(kWidth - wgmma::kRowGranule, kNarrowest);
      if (rows <= kNext) {
        mainloop<kNext>(rows, steps, accumulators);
        return;
      }
    }
    // A stage has B's lines and then A's. Addresses are in kAddressUnit.
    // An instruction takes 32 bytes of each line, or 16 lines of a transposed B.
    constexpr int kStepOfA = 32 / kAddressUnit;
    constexpr int kStepOfB = kTransposed ? 16 * kGpuStepBytes / kAddressUnit : kStepOfA;
    const unsigned b_to_a =
        static_cast<unsigned>(uniform(block_.b_bytes() - index_ * kOwnBytes)) / kAddressUnit;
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
      if (step > 0) release(previous);
      previous = stages_.empty();
      stages_.advance();
      start(2);
      is_full = stages_.is_full();
      start(3);
      cute::warpgroup_commit_batch();
    }
    wgmma_wait_all(accumulators);
    release(previous);
  }

  const MappedLaunch& launch_;
  const Block& block_;
  PipelineState stages_;
  int index_;
};

/// The wide form has a whole third warpgroup, which hands registers to the consumers.
template <int kMaxRows>
struct HopperForm {
  static constexpr bool kIsWide = kMaxRows == wgmma::kMaxRows;
  static constexpr int kThreads = wgmma::kConsumers * wgmma::kWarpgroupThreads +
                                  (kIsWide ? wgmma::kWarpgroupThreads : 3 * kWarpThreads);
  static constexpr int kRegisters = kIsWide ? 168 : 104;
  static constexpr int kConsumerRegisters = 224;
  static constexpr int kProducerRegisters = 56;
};

template <DType kDType, bool kTransposed, int kMaxRows>
__global__ __maxnreg__(HopperForm<kMaxRows>::kRegisters) void gemm_sm90(
    const __grid_constant__ MappedLaunch launch) {
  using Form = HopperForm<kMaxRows>;
  constexpr int kStepElements = kGpuStepBytes / size_of(kDType);
  constexpr int kGroupWarps = wgmma::kWarpgroupThreads / kWarpThreads;
  extern __shared__ __align__(1024) std::byte swizzled[];
  const Block block(launch.tiling, swizzled);

  const int thread = static_cast<int>(threadIdx.x);
  const auto set_up = [](const SlotBarriers& barriers, int writers, int readers) {
    mbarrier_init(shared_address(&barriers.full), writers);
    mbarrier_init(shared_address(&barriers.empty), readers);
  };
  constexpr int kProducers = 2;
  const int consumer_warps = block.consumers() * kGroupWarps;
  Control& control = block.control();
  if (thread < wgmma::kConsumers) mbarrier_init(shared_address(&control.add_barriers[thread]), 1);
  if (thread == 0) {
    set_up(control.handover_barriers, 1, 1);
    mbarrier_init(shared_address(&control.pace_barrier), 1);
  }
  // Every thread that touches a job arrives for itself, or racecheck can't see the order.
  if (thread < kQueuedJobs)
    set_up(control.job_barriers[thread], kWarpThreads, consumer_warps * kWarpThreads + kProducers);
  if (thread < launch.tiling.stages) {
    set_up(control.stage_barriers[thread], kProducers, consumer_warps * launch.tiling.cluster);
  }
  cluster_arrive();

  const int warp = __shfl_sync(kAllLanes, thread / kWarpThreads, 0);
  if (warp >= wgmma::kConsumers * kGroupWarps) {
    if constexpr (Form::kIsWide) {
      cutlass::arch::warpgroup_reg_dealloc<Form::kProducerRegisters>();
    }
    const int role = warp % kGroupWarps;
    if (role == 0) {
      queue_jobs<kStepElements>(launch, block);
      return;
    }
    cluster_wait();
    if (role == 1) {
      if (elect_one()) produce_a<kStepElements>(launch, block);
    } else if (role == 2) {
      if (elect_one()) produce_b<kStepElements, kTransposed>(launch, block);
    }
  } else {
    if constexpr (Form::kIsWide) {
      cutlass::arch::warpgroup_reg_alloc<Form::kConsumerRegisters>();
    }
    cluster_wait();
    if (warp < consumer_warps) {
      Consumer<kDType, kTransposed, kMaxRows>(launch, block, warp / kGroupWarps).run();
    }
  }
}

template <int kMaxRows, DType kDType, bool kTransposed = false>
void launch_hopper_with(const MappedLaunch& arguments, const Queue& queue) {
  const MatmulTiling& tiling = arguments.tiling;
  launch<gemm_sm90<kDType, kTransposed, kMaxRows>>({.grid = static_cast<unsigned>(tiling.cores),
                                                    .block = HopperForm<kMaxRows>::kThreads,
                                                    .cluster = tiling.cluster,
                                                    .shared_bytes = tiling.gpu.shared_bytes},
                                                   queue, arguments);
}

template <int kMaxRows>
auto hopper_launcher_for(const MatmulProblem& problem) {
  const bool transposed = !problem[GemmOperand::kB].has_contiguous_rows();
  switch (problem.dtype()) {
    case DType::kInt8:
      return launch_hopper_with<kMaxRows, DType::kInt8>;
    case DType::kFloat16:
      return transposed ? launch_hopper_with<kMaxRows, DType::kFloat16, true>
                        : launch_hopper_with<kMaxRows, DType::kFloat16>;
    case DType::kBFloat16:
      return transposed ? launch_hopper_with<kMaxRows, DType::kBFloat16, true>
                        : launch_hopper_with<kMaxRows, DType::kBFloat16>;
    case DType::kFloat32:
      return launch_hopper_with<kMaxRows, DType::kFloat32>;
    default:
      throw std::logic_error("there is no wgmma kernel for this dtype");
  }
}

}  // namespace tilewright::cuda
