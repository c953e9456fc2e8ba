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
  __device__ __forceinline__ PrefillConsumer(const AttentionLaunch& launch, int warp)
      : launch_(launch), problem_(launch.problem), rows_(warp), index_(warp / 4) {}

  /// A job's results are written while the next one's queries arrive.
  __device__ __forceinline__ void run() {
    JobQueue& queue = Form::queue();
    for (unsigned count = 0;; ++count) {
      const AttentionJob& job = queue.wait(count);
      if (has_rows(job)) rows_.request_queries(problem_, job.tile);
      if (count > 0) {
        const AttentionJob& last = queue.jobs[(count - 1) % JobQueue::kJobs];
        if (has_rows(last)) write(last);
        queue.release(count - 1);
      }
      if (uniform(job.tile.rows) == 0) return;
      attend(job);
    }
  }

 private:
  using Sums = WarpRows<Form>::Sums;
  static constexpr int kStepKeys = 32 / size_of(Form::kDType);
  using Weights = std::uint32_t[4 * kBlockKeys / kStepKeys];

  [[nodiscard]] __device__ __forceinline__ bool has_rows(const AttentionJob& job) const {
    return uniform(job.tile.rows) > index_ * kConsumerRows;
  }

  __device__ __forceinline__ void write(const AttentionJob& job) const {
    if (Form::kShares && job.part != kWholeTile) {
      rows_.write_partial(launch_, job);
    } else {
      rows_.write(problem_, job);
    }
  }

  __device__ __forceinline__ void attend(const AttentionJob& job) {
    const QueryTile& tile = job.tile;
    const QueryTile own =
        problem_.tile(tile.sequence, 0, tile.first_row + index_ * kConsumerRows, kConsumerRows);
    const int job_end = uniform(job.end_block);
    const KeyRange seen = Form::kShares ? job.part_of(own.any) : own.any;
    const bool sees_keys = has_rows(job) && uniform(seen.end - seen.first) > 0;
    const int first = sees_keys ? uniform(seen.first_block()) : job_end;
    const int end = sees_keys ? uniform(seen.end_block()) : job_end;
    first_whole_ = uniform((own.all.first + kBlockKeys - 1) / kBlockKeys);
    end_whole_ = uniform(own.all.end / kBlockKeys);
    skip(first - uniform(job.first_block));
    rows_.start(problem_, tile);
    if (has_rows(job)) {
      rows_.encode_queries(problem_, tile, softmax_.factors);
      fence_proxy_async();
      named_barrier_sync(1 + index_, kWarpgroupThreads);
    }
    for (int block = first; block < end;) {
      const int next = min((block | (kSegmentBlocks - 1)) + 1, end);
      Sums sums{};
      softmax_.seen[0] = softmax_.seen[1] = {};
      if constexpr (Form::kIsInt8) {
        add_codes(block, next, Form::kDepth > Form::kWidth ? uniform(job.part) : 0, sums);
      } else {
        add_floats(block, next, sums);
      }
      rows_.join(softmax_.seen, sums, block == first);
      block = next;
    }
    skip(uniform(job.end_block) - end);
  }

  // Keeps the compiler from moving work on these across a wgmma's start or end.
  template <class Value, int kCount>
  static __device__ __forceinline__ void pin(Value (&registers)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      cute::warpgroup_fence_operand(registers[i]);  // NOLINT(*-loop-convert): that isn't unrolled.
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
  [[nodiscard]] __device__ __forceinline__ int width() const {
    return static_cast<int>(problem_.pages.keys.token_stride);
  }

  static __device__ __forceinline__ std::uint64_t advanced(std::uint64_t descriptor, int bytes) {
    return (descriptor & ~std::uint64_t{0xFFFFFFFF}) |
           (static_cast<std::uint32_t>(descriptor) + static_cast<unsigned>(bytes) / kAddressUnit);
  }

  template <class Accumulator>
  __device__ __forceinline__ void start_scores(unsigned count,
                                               Accumulator (&scores)[2 * kRowScores]) const {
    const std::uint64_t queries = smem_descriptor(Form::queries(index_) / kAddressUnit);
    const std::uint64_t keys = Form::kIsInt8 ? plain_descriptor(Form::keys(count), 128, 8 * width())
                                             : smem_descriptor(Form::keys(count) / kAddressUnit);
    cute::warpgroup_arrive();
#pragma unroll
    for (int byte = 0; byte < Form::kLineBytes; byte += 32) {
      wgmma_async<Form::kDType, false, kBlockKeys>(
          scores, advanced(queries, in_slabs<kConsumerRows>(0, byte)),
          advanced(keys, Form::kIsInt8 ? 8 * byte : in_slabs(0, byte)), byte > 0);
    }
    cute::warpgroup_commit_batch();
  }

  template <class Accumulator, int kCount>
  __device__ __forceinline__ void start_sums(int first_channel, const Weights& weights,
                                             Accumulator (&sums)[kCount], bool adds) const {
    // The lines of 16-bit values run across the keys, and each slab has 64 channels.
    const std::uint64_t values =
        Form::kIsInt8 ? plain_descriptor(Form::values(count_) + first_channel * kStripKeys,
                                         kStripKeys * width(), 128)
                      : smem_descriptor(Form::values(count_) / kAddressUnit |
                                        kSlabBytes / kAddressUnit << 16);
    cute::warpgroup_arrive();
#pragma unroll
    for (int step = 0; step < kBlockKeys / kStepKeys; ++step) {
      wgmma_async<Form::kDType, 2 * kCount, !Form::kIsInt8, Form::kIsInt8>(
          sums,
          {weights[4 * step], weights[4 * step + 1], weights[4 * step + 2], weights[4 * step + 3]},
          advanced(values, step * kStepKeys * (Form::kIsInt8 ? width() : kSlabLine)),
          adds || step > 0);
    }
    cute::warpgroup_commit_batch();
  }

  // From the block's keys to its weights. It also waits for any earlier product.
  template <class Then>
  __device__ __forceinline__ void weigh(int block, Weights& weights, const Then& when_multiplied) {
    std::conditional_t<Form::kIsInt8, std::uint32_t, float> products[2 * kRowScores];
    Form::wait(Form::kKeysFull, count_);
    start_scores(count_, products);
    cute::warpgroup_wait<0>();
    pin(products);
    when_multiplied();
    // Each case has its own copy of the whole, or their scores would meet in other registers.
    const auto with = [&](auto masks) {
      Scores scores;
#pragma unroll
      for (int i = 0; i < 2 * kRowScores; ++i)
        scores[i] = Form::kIsInt8 ? scalar::to_float(products[i]) : products[i];
      softmax_.template weigh<masks.value>(problem_, rows_, block,
                                           Form::keys(count_) + Form::kCodeBytes, scores);
      softmax_.encode(scores, weights);
    };
    if (block >= first_whole_ && block < end_whole_) {
      with(std::false_type{});
    } else {
      with(std::true_type{});
    }
    pin(weights);
    Form::wait(Form::kValuesReady, count_);
  }

  __device__ __forceinline__ void rescale(Sums& sums) const {
    if (!__any_sync(kAllLanes, softmax_.kept[0] != 1 || softmax_.kept[1] != 1)) return;
#pragma unroll
    for (int i = 0; i < Form::kWidth / 2; ++i) sums[i] *= softmax_.kept[i / 2 % 2];
  }

  // 16-bit sums stay on the tensor cores through a segment. One block's product with the values
  // runs on into the next block's with the keys.
  __device__ __forceinline__ void add_floats(int first, int end, Sums& sums) {
    Weights weights{};
    const auto release_values = [&] {
      pin(sums);
      pin(weights);
      Form::arrive(Form::kValuesEmpty, count_ - 1);
    };
    int block = first;
    do {
      weigh(block, weights, [&] {
        Form::arrive(Form::kKeysEmpty, count_);
        if (block > first) release_values();
      });
      if (block > first) rescale(sums);
      pin(sums);
      start_sums(0, weights, sums, block > first);
      ++count_;
    } while (++block < end);
    cute::warpgroup_wait<0>();
    release_values();
  }

  // Each block's integer sums have a scale of their own, so they are added on the ordinary cores.
  __device__ __forceinline__ void add_codes(int first, int end, int first_channel, Sums& sums) {
    int block = first;
    do {
      Weights weights;
      weigh(block, weights, [] {});
      std::uint32_t exact[Form::kWidth / 2];
      start_sums(first_channel, weights, exact, false);
      Form::arrive(Form::kKeysEmpty, count_);
      if (block > first) rescale(sums);
      cute::warpgroup_wait<0>();
      pin(exact);
      pin(weights);
      Form::arrive(Form::kValuesEmpty, count_++);
#pragma unroll
      for (int i = 0; i < Form::kWidth / 2; ++i)
        sums[i] = scalar::mul_add(scalar::to_float(exact[i]), softmax_.steps[i / 2 % 2], sums[i]);
    } while (++block < end);
  }

  const AttentionLaunch& launch_;
  const AttentionProblem& problem_;
  WarpRows<Form> rows_;
  int index_;
  unsigned count_ = 0;
  // The blocks that all its rows see the whole of.
  int first_whole_ = 0;
  int end_whole_ = 0;
  RowSoftmax<Form> softmax_{};
};

}  // namespace tilewright::cuda
