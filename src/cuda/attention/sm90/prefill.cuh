// Hopper's attention for sequences of many rows: a persistent, warp-specialized kernel.
//
//   scheduler, and loader of keys --TMA--> stages ------------------+--> consumer 0: rows 0 to 63
//         | jobs                                                    |
//         +------> loader of values --TMA--> stages --> scrubbers --+--> consumer 1: rows 64 to 127
//
// A consumer is a warpgroup. It starts one block's product with the values and the next block's with
// the keys together, and computes weights while they run. The consumers take turns to start theirs.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include <cstdint>

#include "cuda/arch/wgmma.cuh"
#include "cuda/attention/sm90/prefill_producer.cuh"
#include "cuda/attention/sm90/prefill_rows.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/tensor_map.h"

#define TW_TURNS (problem_.tune & 1)

namespace tilewright::cuda {

template <class Form>
class PrefillConsumer {
 public:
  __device__ __forceinline__ PrefillConsumer(const AttentionProblem& problem, int index) : problem_(problem), index_(index) {
    if (index == 1) pass_turn();
  }

  __device__ __forceinline__ void attend(const AttentionJob& job) {
    all_[0] = all_[1] = softmax_.seen[0] = softmax_.seen[1] = {};
    const int first = uniform(job.first_block);
    const int end = uniform(job.end_block);
    if (first < end) {
      Rows::load_queries(problem_, job.tile, softmax_.factors);
      fence_proxy_async();
      named_barrier_sync(kQueryBarrier + index_, kWarpgroupThreads);
      if constexpr (Form::kIsInt8) {
        run_codes(job, first, end);
      } else {
        run_floats(job, first, end);
      }
    }
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) factors[half] = scalar::final_factor(problem_, job.tile, row_in_tile(half), all_[half]);
    Rows::write(problem_, job, factors);
  }

  /// Takes the turn that is left over.
  __device__ __forceinline__ void finish() const {
    if (index_ == 0) await_turn();
  }

 private:
  using Rows = WarpRows<Form>;
  using Sums = Rows::Sums;
  static constexpr int kStepKeys = 32 / size_of(Form::kDType);
  using Weights = std::uint32_t[4 * kBlockKeys / kStepKeys];
  static constexpr int kQueryBarrier = 1;
  static constexpr int kTurnBarrier = 3;

  __device__ __forceinline__ void await_turn() const {
    if (TW_TURNS) named_barrier_sync(kTurnBarrier + index_, kConsumerThreads);
  }
  __device__ __forceinline__ void pass_turn() const {
    if (TW_TURNS) named_barrier_arrive(kTurnBarrier + 1 - index_, kConsumerThreads);
  }

  template <class Value, int kCount>
  static __device__ __forceinline__ void pin(Value (&registers)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) cute::warpgroup_fence_operand(registers[i]);  // NOLINT(*-loop-convert): that isn't unrolled.
  }

  // The bytes in which an int8 key is stored.
  [[nodiscard]] __device__ __forceinline__ int width() const { return static_cast<int>(problem_.pages.keys.token_stride); }

  template <class Accumulator>
  __device__ __forceinline__ void start_scores(unsigned count, Accumulator (&scores)[2 * kRowScores]) const {
    constexpr int kConsumerRows = PrefillTiling::kTileRows / 2;
    const std::uint32_t queries = (Form::start() + Form::kQueries + index_ * kConsumerRows * kSlabLine) / kAddressUnit;
    const std::uint64_t keys = Form::kIsInt8 ? plain_descriptor(Form::keys(count), 128, 8 * width()) : smem_descriptor(Form::keys(count) / kAddressUnit);
    cute::warpgroup_arrive();
#pragma unroll
    for (int byte = 0; byte < Form::kLineBytes; byte += 32) {
      const int in_slabs = (byte / kSlabLine * kSlabBytes + byte % kSlabLine) / kAddressUnit;
      wgmma_async<Form::kDType, false, kBlockKeys>(scores, smem_descriptor(queries + in_slabs),
                                                   advanced(keys, Form::kIsInt8 ? 8 * byte / kAddressUnit : in_slabs), byte > 0);
    }
    cute::warpgroup_commit_batch();
  }

  template <class Accumulator>
  __device__ __forceinline__ void start_sums(unsigned count, int first_channel, const Weights& weights,
                                             Accumulator (&sums)[Form::kWidth / 2], bool adds) const {
    // The lines of 16-bit values run across the keys, and each slab has 64 channels.
    const std::uint64_t values = Form::kIsInt8 ? plain_descriptor(Form::values(count) + first_channel * kStripKeys, kStripKeys * width(), 128)
                                               : smem_descriptor(Form::values(count) / kAddressUnit | kSlabBytes / kAddressUnit << 16);
    const int step_units = kStepKeys * (Form::kIsInt8 ? width() : kSlabLine) / kAddressUnit;
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kBlockKeys / kStepKeys; ++step) {
      wgmma_async<Form::kDType, Form::kWidth, !Form::kIsInt8, Form::kIsInt8>(
          sums, {weights[4 * step], weights[4 * step + 1], weights[4 * step + 2], weights[4 * step + 3]},
          advanced(values, step * step_units), adds || step > 0);
    }
    cute::warpgroup_commit_batch();
  }

  static __device__ __forceinline__ std::uint64_t advanced(std::uint64_t descriptor, int units) {
    return (descriptor & ~std::uint64_t{0xFFFFFFFF}) | (static_cast<std::uint32_t>(descriptor) + units);
  }

  __device__ __forceinline__ void close_segment(scalar::Joining (&joining)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      joining[half] = scalar::join(all_[half], softmax_.seen[half]);
      softmax_.seen[half] = {};
    }
  }

  __device__ __forceinline__ void rescale(Sums& sums) const {
    if (!__any_sync(kAllLanes, softmax_.kept[0] != 1 || softmax_.kept[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < Form::kWidth / 2; ++i) sums[i] *= softmax_.kept[i / 2 % 2];
  }

  static __device__ __forceinline__ bool is_in_first_segment(int block, int first) {
    return static_cast<unsigned>(block ^ first) < kSegmentBlocks;
  }

  // 16-bit sums stay on the tensor cores through a segment, a block behind the weights.
  __device__ __forceinline__ void run_floats(const AttentionJob& job, int first, int end) {
    Scores scores;
    Sums sums{};
    Weights weights{};
    scalar::Joining joining[2]{};
    Form::wait(Form::kKeysFull, count_);
    await_turn();
    start_scores(count_, scores);
    pass_turn();
    cute::warpgroup_wait<0>();
    bool adds = false;
    for (int block = first;; ++count_) {
      pin(scores);
      Form::arrive(Form::kKeysEmpty, count_);
      const bool closes = block > first && block % kSegmentBlocks == 0;
      if (closes) close_segment(joining);
      softmax_.weigh(problem_, job.tile, block, 0, scores);
      pin(scores);
      // Without a loop between them, the assembler waits for the sums before it starts on the weights.
      if constexpr (Form::kStages > 1) Form::wait(Form::kValuesClean, count_);
      wgmma_wait_all(sums);
      pin(weights);
      if (block > first) Form::arrive(Form::kValuesEmpty, count_ - 1);
      softmax_.encode(scores, weights);
      adds = block > first && !closes;
      if (closes) Rows::join(sums, joining, is_in_first_segment(block - 1, first));
      if (adds) rescale(sums);
      pin(weights);
      pin(sums);
      if (++block == end) break;
      Form::wait(Form::kKeysFull, count_ + 1);
      await_turn();
      start_scores(count_ + 1, scores);
      if constexpr (Form::kStages == 1) Form::wait(Form::kValuesClean, count_);
      start_sums(count_, 0, weights, sums, adds);
      pass_turn();
      cute::warpgroup_wait<1>();
    }
    Form::wait(Form::kValuesClean, count_);
    start_sums(count_, 0, weights, sums, adds);
    close_segment(joining);
    wgmma_wait_all(sums);
    pin(weights);
    Form::arrive(Form::kValuesEmpty, count_++);
    Rows::join(sums, joining, is_in_first_segment(end - 1, first));
  }

  // Each block's integer sums have a scale of their own, so they are added on the ordinary cores.
  __device__ __forceinline__ void run_codes(const AttentionJob& job, int first, int end) {
    std::uint32_t products[2 * kRowScores];
    std::uint32_t exact[Form::kWidth / 2];
    Sums sums{};
    Weights weights;
    const int first_channel = Form::kDepth > Form::kWidth ? uniform(job.part) : 0;
    const auto add_block = [&](int block, bool closes) {
      pin(exact);
      pin(weights);
      Form::arrive(Form::kValuesEmpty, count_++);
#pragma unroll
      for (int i = 0; i < Form::kWidth / 2; ++i) sums[i] = scalar::mul_add(scalar::to_float(exact[i]), softmax_.steps[i / 2 % 2], sums[i]);
      if (!closes) return;
      scalar::Joining joining[2];
      close_segment(joining);
      Rows::join(sums, joining, is_in_first_segment(block, first));
#pragma unroll
      for (float& sum : sums) sum = 0;
    };
    Form::wait(Form::kKeysFull, count_);
    await_turn();
    start_scores(count_, products);
    pass_turn();
    for (int block = first;; ++block) {
      wgmma_wait_all(products);
      Scores scores;
#pragma unroll
      for (int i = 0; i < 2 * kRowScores; ++i) scores[i] = scalar::to_float(products[i]);
      softmax_.weigh(problem_, job.tile, block, Form::keys(count_) + Form::kCodeBytes, scores);
      Form::arrive(Form::kKeysEmpty, count_);
      softmax_.encode(scores, weights);
      if (block > first && block % kSegmentBlocks != 0) rescale(sums);
      pin(weights);
      Form::wait(Form::kValuesFull, count_);
      if (block + 1 == end) break;
      await_turn();
      start_sums(count_, first_channel, weights, exact, false);
      Form::wait(Form::kKeysFull, count_ + 1);
      start_scores(count_ + 1, products);
      pass_turn();
      cute::warpgroup_wait<1>();
      add_block(block, (block + 1) % kSegmentBlocks == 0);
    }
    start_sums(count_, first_channel, weights, exact, false);
    cute::warpgroup_wait<0>();
    add_block(end - 1, true);
  }

  const AttentionProblem& problem_;
  int index_;
  unsigned count_ = 0;
  RowSoftmax<Form> softmax_{};
  scalar::Seen all_[2];
};

inline constexpr int kPrefillThreads = kWarpgroupThreads + kConsumerThreads;

template <class Form>
__global__ __launch_bounds__(kPrefillThreads, 1) void prefill_sm90(const __grid_constant__ PrefillLaunch launch) {
  constexpr int kConsumerWarps = kConsumerThreads / kWarpThreads;
  Form::queue().set_up(kConsumerThreads + kWarpThreads + (Form::kIsInt8 ? 0 : kScrubberThreads));
  if (threadIdx.x < Form::kStages) {
    mbarrier_init(Form::barrier(Form::kKeysFull, threadIdx.x), 1);
    mbarrier_init(Form::barrier(Form::kValuesFull, threadIdx.x), 1);
    mbarrier_init(Form::barrier(Form::kKeysEmpty, threadIdx.x), kConsumerWarps);
    mbarrier_init(Form::barrier(Form::kValuesEmpty, threadIdx.x), kConsumerWarps);
    mbarrier_init(Form::barrier(Form::kValuesClean, threadIdx.x), kScrubberThreads / kWarpThreads);
    fence_proxy_async();
  }
  __syncthreads();
  pdl_wait();
  const int warp = uniform(static_cast<int>(threadIdx.x) / kWarpThreads);
  constexpr int kGroupWarps = kWarpgroupThreads / kWarpThreads;
  if (warp < kGroupWarps) {
    cutlass::arch::warpgroup_reg_dealloc<40>();
    produce<Form>(launch, warp);
  } else {
    cutlass::arch::warpgroup_reg_alloc<232>();
    PrefillConsumer<Form> consumer(launch.problem, warp / kGroupWarps - 1);
    Form::queue().drain([&](const AttentionJob& job) { consumer.attend(job); });
    consumer.finish();
  }
}

template <DType kDType>
void launch_prefill(const AttentionLaunch& arguments, const Queue& queue) {
  const AttentionProblem& problem = arguments.problem;
  const PrefillTiling& tiling = arguments.tiling.prefill;
  PrefillLaunch mapped{arguments, {}};
  for (int i = 0; i < 2 && kDType != DType::kInt8; ++i) {
    const Heads& heads = i == 0 ? problem.pages.keys : problem.pages.values;
    mapped.maps[i] = encode_tensor_map(heads.data, kDType,
        {{.size = problem.head_dim, .stride = 0, .box = kSlabLine / 2},
         {.size = problem.pages.size, .stride = heads.token_stride, .box = tiling.piece_keys},
         {.size = problem.kv_heads, .stride = heads.head_stride, .box = 1},
         {.size = problem.pages.count, .stride = heads.batch_stride, .box = 1}});
  }
  const auto start = [&]<class Form>(Form /*form*/) {
    launch<prefill_sm90<Form>>({.grid = static_cast<unsigned>(tiling.blocks), .block = kPrefillThreads, .shared_bytes = Form::kBytes}, queue, mapped);
  };
  if (tiling.depth == 64) {
    start(PrefillForm<kDType, 64>{});
  } else if (tiling.depth == 128) {
    start(PrefillForm<kDType, 128>{});
  } else {
    start(PrefillForm<kDType, kMaxHeadDim>{});
  }
}

}  // namespace tilewright::cuda
