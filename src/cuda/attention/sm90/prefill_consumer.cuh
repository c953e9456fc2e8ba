// A warpgroup's way through the blocks of keys, for its 64 rows of a tile.
#pragma once

#include <cstdint>

#include "cuda/arch/wgmma.cuh"
#include "cuda/attention/sm90/prefill_rows.cuh"
#include "cuda/attention/sm90/prefill_softmax.cuh"

namespace tilewright::cuda {

template <class Form>
class PrefillConsumer {
 public:
  /// `warp` is its place among the consumers' warps.
  __device__ __forceinline__ PrefillConsumer(const AttentionProblem& problem, int warp) : problem_(problem), rows_(warp), index_(warp / 4) {}

  __device__ __forceinline__ void attend(const AttentionJob& job) {
    const QueryTile& tile = job.tile;
    const int first_row = index_ * kConsumerRows;
    const bool has_rows = uniform(tile.rows) > first_row;
    const QueryTile own = problem_.tile(tile.sequence, 0, tile.first_row + first_row, kConsumerRows);
    const int job_end = uniform(job.end_block);
    const bool sees_keys = has_rows && uniform(own.any.end - own.any.first) > 0;
    first_ = sees_keys ? uniform(own.any.first_block()) : job_end;
    end_ = sees_keys ? uniform(own.any.end_block()) : job_end;
    first_whole_ = uniform((own.all.first + kBlockKeys - 1) / kBlockKeys);
    end_whole_ = uniform(own.all.end / kBlockKeys);
    skip(first_ - uniform(job.first_block));
    rows_.start(problem_, tile);
    if (sees_keys) {
      softmax_.seen[0] = softmax_.seen[1] = {};
      rows_.load_queries(problem_, tile, softmax_.factors);
      fence_proxy_async();
      named_barrier_sync(1 + index_, kWarpgroupThreads);
      if constexpr (Form::kIsInt8) {
        run_codes(Form::kDepth > Form::kWidth ? uniform(job.part) : 0);
      } else {
        run_floats();
      }
    }
    skip(job_end - end_);
    if (has_rows) rows_.write(problem_, job);
  }

 private:
  using Sums = WarpRows<Form>::Sums;
  static constexpr int kStepKeys = 32 / size_of(Form::kDType);
  using Weights = std::uint32_t[4 * kBlockKeys / kStepKeys];

  // Keeps the compiler from moving work on these across a wgmma's start or end.
  template <class Value, int kCount>
  static __device__ __forceinline__ void pin(Value (&registers)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) cute::warpgroup_fence_operand(registers[i]);  // NOLINT(*-loop-convert): that isn't unrolled.
  }

  // Blocks that only the other consumers' rows see.
  __device__ __forceinline__ void skip(int blocks) {
#pragma unroll 1
    for (int i = 0; i < blocks; ++i, ++count_) {
      Form::wait(Form::kKeysFull, count_);
      Form::arrive(Form::kKeysEmpty, count_);
      Form::wait(Form::kValuesReady, count_);
      Form::arrive(Form::kValuesEmpty, count_);
    }
  }

  // The bytes in which an int8 key is stored.
  [[nodiscard]] __device__ __forceinline__ int width() const { return static_cast<int>(problem_.pages.keys.token_stride); }

  static __device__ __forceinline__ std::uint64_t advanced(std::uint64_t descriptor, int bytes) {
    return (descriptor & ~std::uint64_t{0xFFFFFFFF}) | (static_cast<std::uint32_t>(descriptor) + static_cast<unsigned>(bytes) / kAddressUnit);
  }

  template <class Accumulator>
  __device__ __forceinline__ void start_scores(unsigned count, Accumulator (&scores)[2 * kRowScores]) const {
    const std::uint64_t queries = smem_descriptor(Form::queries(index_) / kAddressUnit);
    const std::uint64_t keys = Form::kIsInt8 ? plain_descriptor(Form::keys(count), 128, 8 * width()) : smem_descriptor(Form::keys(count) / kAddressUnit);
    cute::warpgroup_arrive();
#pragma unroll
    for (int byte = 0; byte < Form::kLineBytes; byte += 32) {
      wgmma_async<Form::kDType, false, kBlockKeys>(scores, advanced(queries, in_slabs<kConsumerRows>(0, byte)),
                                                   advanced(keys, Form::kIsInt8 ? 8 * byte : in_slabs(0, byte)), byte > 0);
    }
    cute::warpgroup_commit_batch();
  }

  template <class Accumulator, int kCount>
  __device__ __forceinline__ void start_sums(int first_channel, const Weights& weights, Accumulator (&sums)[kCount], bool adds) const {
    // The lines of 16-bit values run across the keys, and each slab has 64 channels.
    const std::uint64_t values = Form::kIsInt8 ? plain_descriptor(Form::values(count_) + first_channel * kStripKeys, kStripKeys * width(), 128)
                                               : smem_descriptor(Form::values(count_) / kAddressUnit | kSlabBytes / kAddressUnit << 16);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kBlockKeys / kStepKeys; ++step) {
      wgmma_async<Form::kDType, 2 * kCount, !Form::kIsInt8, Form::kIsInt8>(
          sums, {weights[4 * step], weights[4 * step + 1], weights[4 * step + 2], weights[4 * step + 3]},
          advanced(values, step * kStepKeys * (Form::kIsInt8 ? width() : kSlabLine)), adds || step > 0);
    }
    cute::warpgroup_commit_batch();
  }

  // Each case has its own copy of the whole, or their scores would meet in other registers.
  template <class Accumulator, class Then>
  __device__ __forceinline__ void weigh(int block, const Accumulator (&sums)[2 * kRowScores], Scores& x, const Then& then) {
    const auto with = [&](auto masks) {
#pragma unroll
      for (int i = 0; i < 2 * kRowScores; ++i) x[i] = Form::kIsInt8 ? scalar::to_float(sums[i]) : sums[i];
      softmax_.template weigh<masks.value>(problem_, rows_, block, Form::keys(count_) + Form::kCodeBytes, x);
      then();
    };
    if (block >= first_whole_ && block < end_whole_) {
      with(std::false_type{});
    } else {
      with(std::true_type{});
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has_new_max() const {
    return __any_sync(kAllLanes, softmax_.kept[0] != 1 || softmax_.kept[1] != 1);
  }

  __device__ __forceinline__ void rescale(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Form::kWidth / 2; ++i) sums[i] *= softmax_.kept[i / 2 % 2];
  }

  [[nodiscard]] __device__ __forceinline__ bool is_in_first_segment(int block) const {
    return static_cast<unsigned>(block ^ first_) < kSegmentBlocks;
  }

  // 16-bit sums stay on the tensor cores through a segment. One block's product with the values and the
  // next block's with the keys start together, and the weights are computed while the former runs.
  __device__ __forceinline__ void run_floats() {
    Scores scores;
    Sums sums{};
    Weights weights{};
    Form::wait(Form::kKeysFull, count_);
    start_scores(count_, scores);
    cute::warpgroup_wait<0>();
    bool adds = false;
    for (int block = first_;; ++count_) {
      pin(scores);
      Form::arrive(Form::kKeysEmpty, count_);
      const bool opens = static_cast<unsigned>(block) % kSegmentBlocks == 0;
      const scalar::Seen closed[] = {softmax_.seen[0], softmax_.seen[1]};
      if (opens) softmax_.seen[0] = softmax_.seen[1] = {};
      const bool is_ready = Form::test(Form::kValuesReady, count_) & Form::test(Form::kKeysFull, count_ + 1);
      weigh(block, scores, scores, [] {});
      const bool rescales = has_new_max();
      pin(scores);
      // Without a branch here, the assembler would wait for the sums before it starts on the weights.
      if (Form::kStages > 1 && !is_ready) Form::wait(Form::kValuesReady, count_);
      cute::warpgroup_wait<0>();
      pin(sums);
      pin(weights);
      pin(scores);
      adds = block > first_ && !opens;
      if (block > first_) {
        Form::arrive(Form::kValuesEmpty, count_ - 1);
        if (opens) {
          rows_.join(closed, sums, is_in_first_segment(block - 1));
        } else if (rescales) {
          rescale(sums);
        }
      }
      softmax_.encode(scores, weights);
      pin(weights);
      pin(sums);
      if (++block == end_) break;
      if (!is_ready) Form::wait(Form::kKeysFull, count_ + 1);
      start_scores(count_ + 1, scores);
      if constexpr (Form::kStages == 1) Form::wait(Form::kValuesReady, count_);
      start_sums(0, weights, sums, adds);
      cute::warpgroup_wait<1>();
    }
    if constexpr (Form::kStages == 1) Form::wait(Form::kValuesReady, count_);
    start_sums(0, weights, sums, adds);
    cute::warpgroup_wait<0>();
    pin(sums);
    pin(weights);
    Form::arrive(Form::kValuesEmpty, count_++);
    rows_.join(softmax_.seen, sums, is_in_first_segment(end_ - 1));
  }

  // Each block's integer sums have a scale of their own, so they are added on the ordinary cores. Those
  // are the limit, and the other consumers keep them busy while this one waits for its products.
  __device__ __forceinline__ void run_codes(int first_channel) {
    for (int block = first_; block < end_;) {
      const int first = block;
      Sums sums{};
      softmax_.seen[0] = softmax_.seen[1] = {};
      do {
        std::uint32_t products[2 * kRowScores];
        Form::wait(Form::kKeysFull, count_);
        start_scores(count_, products);
        Form::wait(Form::kValuesReady, count_);
        cute::warpgroup_wait<0>();
        pin(products);
        Scores scores;
        Weights weights;
        weigh(block, products, scores, [&] { softmax_.encode(scores, weights); });
        pin(weights);
        std::uint32_t exact[Form::kWidth / 2];
        start_sums(first_channel, weights, exact, false);
        Form::arrive(Form::kKeysEmpty, count_);
        if (block > first && has_new_max()) rescale(sums);
        cute::warpgroup_wait<0>();
        pin(exact);
        pin(weights);
        Form::arrive(Form::kValuesEmpty, count_++);
#pragma unroll
        for (int i = 0; i < Form::kWidth / 2; ++i) sums[i] = scalar::mul_add(scalar::to_float(exact[i]), softmax_.steps[i / 2 % 2], sums[i]);
      } while (++block < end_ && static_cast<unsigned>(block) % kSegmentBlocks != 0);
      rows_.join(softmax_.seen, sums, first == first_);
    }
  }

  const AttentionProblem& problem_;
  WarpRows<Form> rows_;
  int index_;
  unsigned count_ = 0;
  // The blocks that any of its rows sees, and those that all of them see the whole of.
  int first_ = 0;
  int end_ = 0;
  int first_whole_ = 0;
  int end_whole_ = 0;
  RowSoftmax<Form> softmax_{};
};

}  // namespace tilewright::cuda
