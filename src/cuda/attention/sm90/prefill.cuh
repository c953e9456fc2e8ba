// Hopper's attention for sequences of many rows: a persistent, warp-specialized kernel.
//
//   scheduler, and loader of keys --TMA--> stages ------------------+--> consumer 0: rows 0 to 63
//         | jobs                                                    +--> consumer 1: rows 64 to 127
//         +------> loader of values --TMA--> stages --> scrubbers --+--> perhaps a third
//
// A consumer is a warpgroup. While one computes its weights, the others' products run.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "cuda/attention/sm90/prefill_consumer.cuh"
#include "cuda/attention/sm90/prefill_producer.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

template <class Form>
__global__ __launch_bounds__(Form::kThreads,
                             1) void prefill_sm90(const __grid_constant__ MappedAttention launch) {
  constexpr int kGroupWarps = kWarpgroupThreads / kWarpThreads;
  constexpr int kConsumerWarps = Form::kConsumers * kGroupWarps;
  Form::queue().set_up((kConsumerWarps + 1) * kWarpThreads +
                       (Form::kIsInt8 ? 0 : kScrubberThreads));
  if (threadIdx.x < Form::kStages) {
    mbarrier_init(Form::barrier(Form::kKeysFull, threadIdx.x), 1);
    mbarrier_init(Form::barrier(Form::kValuesFull, threadIdx.x), 1);
    mbarrier_init(Form::barrier(Form::kKeysEmpty, threadIdx.x),
                  kConsumerWarps * Form::arrivals(Form::kKeysEmpty));
    mbarrier_init(Form::barrier(Form::kValuesEmpty, threadIdx.x), kConsumerWarps);
    mbarrier_init(Form::barrier(Form::kValuesClean, threadIdx.x), kScrubberThreads / kWarpThreads);
    fence_proxy_async();
  }
  __syncthreads();
  pdl_wait();
  const int warp = uniform(static_cast<int>(threadIdx.x) / kWarpThreads);
  if (warp < kGroupWarps) {
    cutlass::arch::warpgroup_reg_dealloc<Form::kConsumers == 2 ? 56 : 32>();
    produce<Form>(launch, warp);
  } else {
    cutlass::arch::warpgroup_reg_alloc<Form::kConsumers == 2 ? 224 : 160>();
    PrefillConsumer<Form>(launch, warp - kGroupWarps).run();
  }
}

template <DType kDType>
void launch_prefill(const AttentionLaunch& arguments, const Queue& queue) {
  const PrefillTiling& tiling = arguments.tiling.prefill;
  const auto start = [&]<class Form>(Form /*form*/) {
    launch<prefill_sm90<Form>>({.grid = static_cast<unsigned>(tiling.blocks),
                                .block = Form::kThreads,
                                .shared_bytes = Form::kBytes},
                               queue, MappedAttention(arguments));
  };
  const bool caps = arguments.problem.cap != 0;
  if (tiling.takes_shares) {
    start(PrefillForm<kDType, PrefillTiling::kMaxWidth, false, true>{});
  } else if (tiling.depth == 64) {
    start(PrefillForm<kDType, 64, false>{});
  } else if (tiling.depth == 128) {
    caps ? start(PrefillForm<kDType, 128, true>{}) : start(PrefillForm<kDType, 128, false>{});
  } else {
    caps ? start(PrefillForm<kDType, kMaxHeadDim, true>{})
         : start(PrefillForm<kDType, kMaxHeadDim, false>{});
  }
}

}  // namespace tilewright::cuda
