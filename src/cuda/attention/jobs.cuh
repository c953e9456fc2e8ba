// How attention's kernels find their work. The lengths are on the device, so one warp of each block
// walks through the sequences, and queues jobs for the others.
#pragma once

#include <cstdint>

#include "core/problems/attention.h"
#include "cuda/arch/threads.cuh"
#include "cuda/common/pipeline_state.cuh"

namespace tilewright::cuda {

/// Lays sequences end to end, each as long as `weigh(sequence)`, and finds the one that a place is
/// in. Places must be asked for in order. A whole warp calls it, and reads 32 sequences at a time.
template <class Weigh>
class SequenceCursor {
 public:
  __device__ __forceinline__ SequenceCursor(const AttentionProblem& problem, Weigh weigh)
      : problem_(problem), weigh_(weigh) {}

  /// False past the last. Otherwise `start` is the sequence's first place.
  __device__ __forceinline__ bool find(std::int64_t place, Sequence& found, std::int64_t& start) {
    while (place >= total_) {
      if (next_ >= problem_.sequences) return false;
      advance();
    }
    const int lane = __popc(__ballot_sync(kAllLanes, start_ <= place)) - 1;
    const auto take = [&](auto value) { return __shfl_sync(kAllLanes, value, lane); };
    found = {.index = next_ - kWarpThreads + lane,
             .first_token = take(own_.first_token),
             .tokens = take(own_.tokens),
             .queries = take(own_.queries),
             .keys = take(own_.keys),
             .start = take(own_.start)};
    start = take(start_);
    return true;
  }

  struct Totals {
    std::int64_t places;
    int tokens;
  };

  /// Before the first `find`.
  __device__ __forceinline__ Totals count() {
    while (next_ < problem_.sequences) advance();
    const Totals totals{.places = total_, .tokens = tokens_};
    if (next_ > kWarpThreads) total_ = next_ = tokens_ = 0;
    return totals;
  }

 private:
  template <class Value, class Add>
  static __device__ __forceinline__ Value scan(Value own, Value& total, const Add& add) {
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2) {
      const Value earlier = __shfl_up_sync(kAllLanes, own, distance);
      if (lane_in_warp() >= distance) own = add(own, earlier);
    }
    const Value earlier = __shfl_up_sync(kAllLanes, own, 1);
    const Value before = lane_in_warp() > 0 ? add(total, earlier) : total;
    total = add(total, __shfl_sync(kAllLanes, own, kWarpThreads - 1));
    return before;
  }

  __device__ __forceinline__ void advance() {
    const int index = next_ + lane_in_warp();
    own_ = index < problem_.sequences ? problem_.sequence(index) : Sequence{};
    if (problem_.is_paged())
      problem_.place(own_, scan(own_.tokens, tokens_,
                                [&](int a, int b) { return min(a + b, problem_.tokens); }));
    start_ = scan<std::int64_t>(weigh_(own_), total_,
                                [](std::int64_t a, std::int64_t b) { return a + b; });
    next_ += kWarpThreads;
  }

  const AttentionProblem& problem_;
  Weigh weigh_;
  Sequence own_;
  std::int64_t start_ = 0;
  std::int64_t total_ = 0;
  int tokens_ = 0;
  int next_ = 0;
};

/// Some of a tile's blocks of keys. A job of no rows is the last.
struct AttentionJob {
  QueryTile tile;
  int first_block = 0;
  int end_block = 0;
  /// Each kernel has its own use for this.
  int part = 0;
  /// Whether a value that a query sees wasn't finite, and has been set to 0 in shared memory.
  int scrubbed = 0;

  [[nodiscard]] __device__ __forceinline__ KeyRange part_of(KeyRange keys) const {
    return {.first = max(keys.first, first_block * kBlockKeys),
            .end = min(keys.end, end_block * kBlockKeys)};
  }
};

struct JobQueue {
  static constexpr int kJobs = 4;
  SlotBarriers barriers[kJobs];
  AttentionJob jobs[kJobs];

  /// The whole block calls this. Every thread of the `readers` arrives for itself.
  __device__ __forceinline__ void set_up(int readers) {
    const unsigned warp = threadIdx.x / kWarpThreads;
    if (lane_in_warp() > 0 || warp >= kJobs) return;
    mbarrier_init(shared_address(&barriers[warp].full), 1);
    mbarrier_init(shared_address(&barriers[warp].empty), readers);
  }

  /// The whole warp calls it for its `count`-th job. The job's queries start towards L2.
  __device__ __forceinline__ void push(unsigned count, const AttentionProblem& problem,
                                       const AttentionJob& job) {
    mbarrier_wait(shared_address(&barriers[count % kJobs].empty), (count / kJobs & 1) ^ 1);
    if (lane_in_warp() == 0) {
      jobs[count % kJobs] = job;
      mbarrier_arrive(shared_address(&barriers[count % kJobs].full));
    }
    constexpr int kLineChannels = 64;
    for (int row = lane_in_warp(); row < job.tile.rows; row += kWarpThreads) {
      const std::byte* query = problem.address(problem.q, job.tile, row);
#pragma unroll 1
      for (int channel = 0; channel < problem.head_dim; channel += kLineChannels)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(query + channel * problem.q.channel_stride));
    }
    __syncwarp();
  }

  __device__ __forceinline__ AttentionJob& wait(unsigned count) {
    mbarrier_wait(shared_address(&barriers[count % kJobs].full), count / kJobs & 1);
    return jobs[count % kJobs];
  }

  __device__ __forceinline__ void release(unsigned count) {
    mbarrier_arrive(shared_address(&barriers[count % kJobs].empty));
    __syncwarp();
  }

  template <class Work>
  __device__ __forceinline__ void drain(const Work& work) {
    for (unsigned count = 0;; ++count) {
      AttentionJob& job = wait(count);
      if (uniform(job.tile.rows) == 0) return;
      work(job);
      release(count);
    }
  }
};

}  // namespace tilewright::cuda
