// Hopper's GEMM: a persistent, warp-specialized kernel. Each block works through tiles of
// C = A B, and its warps have one role each:
//
//   scheduler warp --jobs--> producer of A --TMA--+                  +--> consumer 0 --> epilogue
//                     |                           +--> stages, in ---+
//                     +----> producer of B --TMA--+   shared memory  +--> consumer 1 --> epilogue
//
// A consumer is a warpgroup. It takes 64 of the tile's columns, and all of its rows. What it does
// with a stage is a policy, the mainloop: plain_mainloop.cuh, or run_mainloop.cuh, for which a
// fourth warp loads the scales.
//
// The kernel computes the transpose, C' = B' A'. wgmma's first operand always has 64 lines, and its
// second has from 8 to 256. A weight has columns to spare, but a batch may have only a few rows. So
// our B is wgmma's first operand and our A its second, and few rows take a narrow instruction.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include <cstdint>

#include "cuda/arch/wgmma.cuh"
#include "cuda/matmul/sm90/epilogue.cuh"
#include "cuda/matmul/sm90/producer.cuh"
#include "cuda/matmul/sm90/records.cuh"

namespace tilewright::cuda {

template <class Mainloop>
__device__ __forceinline__ void consume(const MappedLaunch& launch, const Block& block, int index) {
  constexpr int kAccumulators = Mainloop::kMaxRows / 2;
  Mainloop mainloop(launch, block, index);
  Epilogue<Mainloop::kAccumulation, kAccumulators> epilogue(launch, block, index);
  typename Mainloop::Accumulator accumulators[kAccumulators]{};
  block.jobs().wait_full();
  epilogue.prefetch_scales(block.control().jobs[0]);
  pdl_wait();
  // A kernel that starts while the wide form fills most multiprocessors has all its blocks
  // crowded into the few others, so that form admits it only near its end.
  if (!Mainloop::kIsWide) pdl_launch_dependents();
  for (PipelineState queue = block.jobs();; queue.advance()) {
    queue.wait_full();
    const Job& job = block.job(queue);
    if (job.rows == 0) break;
    if (job.steps == 0) {
      epilogue.write_zeros(job);
    } else {
      epilogue.prepare(job);
      mainloop.multiply(uniform(job.rows), uniform(job.steps), accumulators);
      if (job.ends_block) pdl_launch_dependents();
      epilogue.write(job, accumulators);
    }
    mbarrier_arrive(queue.empty());
    __syncwarp();
  }
  epilogue.finish();
}

/// Where the other warps make a whole third warpgroup, it hands registers to the consumers.
template <class Mainloop>
struct HopperForm {
  static constexpr bool kIsWide = Mainloop::kIsWide;
  static constexpr bool kHandsOver = kIsWide || Mainloop::kRun > 0;
  static constexpr int kThreads = wgmma::kConsumers * wgmma::kWarpgroupThreads +
                                  (kHandsOver ? wgmma::kWarpgroupThreads : 3 * kWarpThreads);
  static constexpr int kRegisters = kIsWide ? 168 : Mainloop::kSmallRegisters;
  // Totals for the most rows, with a run's sums beside them, take 192.
  static constexpr int kWideRegisters =
      Mainloop::kRun > 0 && Mainloop::kMaxRows == wgmma::kMaxRows ? 232 : 224;
  static constexpr int kConsumerRegisters = kIsWide ? kWideRegisters : (3 * kRegisters - 64) / 2;
  static constexpr int kProducerRegisters = 3 * kRegisters - wgmma::kConsumers * kConsumerRegisters;
};

template <class Mainloop>
__global__ __maxnreg__(HopperForm<Mainloop>::kRegisters) void gemm_sm90(
    const __grid_constant__ MappedLaunch launch) {
  using Form = HopperForm<Mainloop>;
  constexpr int kStepElements = Mainloop::kStepElements;
  constexpr int kGroupWarps = wgmma::kWarpgroupThreads / kWarpThreads;
  extern __shared__ __align__(1024) std::byte swizzled[];
  const Block block(launch.tiling, swizzled);

  const int thread = static_cast<int>(threadIdx.x);
  if (thread % kWarpThreads == 0 &&
      thread / kWarpThreads < (launch.tiling.gpu.stores_by_tma ? 3 : 2))
    cute::prefetch_tma_descriptor(&launch.maps[thread / kWarpThreads]);
  const auto set_up = [](const SlotBarriers& barriers, int writers, int readers) {
    mbarrier_init(shared_address(&barriers.full), writers);
    mbarrier_init(shared_address(&barriers.empty), readers);
  };
  const bool has_records = Mainloop::kRun > 0 && block.layout().record_bytes > 0;
  const int producers = 2 + (has_records ? kWarpThreads : 0);
  const int consumer_warps = block.consumers() * kGroupWarps;
  Control& control = block.control();
  if (thread < wgmma::kConsumers) mbarrier_init(shared_address(&control.add_barriers[thread]), 1);
  if (thread == 0) {
    set_up(control.handover_barriers, 1, 1);
    mbarrier_init(shared_address(&control.pace_barrier), 1);
  }
  // Every thread that touches a job arrives for itself, or racecheck can't see the order.
  if (thread < kQueuedJobs)
    set_up(control.job_barriers[thread], kWarpThreads, consumer_warps * kWarpThreads + producers);
  if (thread < launch.tiling.stages) {
    set_up(control.stage_barriers[thread], producers, consumer_warps * launch.tiling.cluster);
  }
  cluster_arrive();

  const int warp = __shfl_sync(kAllLanes, thread / kWarpThreads, 0);
  if (warp >= wgmma::kConsumers * kGroupWarps) {
    if constexpr (Form::kHandsOver) {
      cutlass::arch::warpgroup_reg_dealloc<Form::kProducerRegisters>();
    }
    const int role = warp % kGroupWarps;
    if (role == 0) {
      queue_jobs<kStepElements>(launch, block);
      return;
    }
    cluster_wait();
    if (role == 1) {
      if (elect_one()) produce_a<kStepElements, Mainloop::kLinesOfA>(launch, block);
    } else if (role == 2) {
      if (elect_one())
        produce_b<kStepElements, Mainloop::kLinesOfB, Mainloop::kTransposesB,
                  Mainloop::kAccumulation == Accumulation::kInteger>(launch, block);
    } else if constexpr (Mainloop::kRun > 0) {
      if (has_records)
        produce_records<kStepElements, Mainloop::kRun, Mainloop::kMaxRows>(launch, block);
    }
  } else {
    if constexpr (Form::kHandsOver) {
      cutlass::arch::warpgroup_reg_alloc<Form::kConsumerRegisters>();
    }
    cluster_wait();
    if (warp < consumer_warps) {
      consume<Mainloop>(launch, block, warp / kGroupWarps);
    }
  }
}

template <class Mainloop>
void launch_hopper(const MatmulLaunch& arguments, const Queue& queue) {
  const MatmulTiling& tiling = arguments.tiling;
  launch<gemm_sm90<Mainloop>>({.grid = static_cast<unsigned>(tiling.cores),
                               .block = HopperForm<Mainloop>::kThreads,
                               .cluster = tiling.cluster,
                               .shared_bytes = tiling.gpu.shared_bytes},
                              queue, map_operands(arguments));
}

}  // namespace tilewright::cuda
