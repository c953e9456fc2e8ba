// Sampling on a GPU. A block or a cluster takes a row, and reads it a few times from L2. Nothing is
// sorted: top-k and top-p each find the key of their last token by histograms over a shrinking
// range of keys.

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/functional>
#include <functional>

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/runtime/launch.cuh"
#include "numeric/tokens/sampling.h"
#include "plan/tokens/tiling.h"

namespace tilewright::cuda {
namespace {

using scalar::RankKey;

constexpr int kThreads = TokenTiling::kMaxThreads;
constexpr int kWarps = kThreads / kWarpThreads;
constexpr int kBinBits = 10;
static_assert(1 << kBinBits == kThreads);

struct Shared {
  cub::BlockReduce<std::uint64_t, kThreads>::TempStorage reduce;
  cub::BlockScan<std::uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>::TempStorage scan;
  // Shared memory has no quick 64-bit addition, so a bin's sum is in two words.
  unsigned low[kThreads];
  unsigned high[kThreads];
  unsigned counts[kThreads];
  std::uint64_t exchanged[kThreads];
  std::uint64_t result;
  std::uint64_t before;
};

class Sampler {
 public:
  __device__ __forceinline__ Sampler(const SampleProblem& problem, const scalar::SampledRow& row,
                                     Shared& shared, int blocks)
      : problem_(problem),
        row_(row),
        shared_(shared),
        blocks_(blocks),
        thread_(static_cast<int>(threadIdx.x)) {}

  __device__ __forceinline__ int draw() {
    float own_max = -scalar::kInfinity;
    int own_first = thread_;
    for_all([&](float logit, int token) {
      if (logit > own_max) own_first = token;
      own_max = fmaxf(own_max, logit);
    });
    const RankKey own =
        across_blocks(thread_ < problem_.vocabulary ? scalar::rank_key(own_max, own_first) : 0,
                      ::cuda::maximum{});
    first_ = reduce(own, ::cuda::maximum{});
    if (row_.is_greedy()) return scalar::token_of(first_);
    max_ = scalar::logit_of(first_);

    if (row_.top_k > 0) {
      // Each thread has a token that comes no later than this.
      if (row_.top_k <= kThreads) last_ = reduce(own, ::cuda::minimum{});
      keep(row_.top_k, [](float /*logit*/) { return std::uint64_t{1}; });
    }
    if (row_.top_p < 1) {
      const float floor = row_.nucleus_floor(problem_.vocabulary);
      std::uint64_t total = 0;
      float least = max_;
      for_all([&](float logit, int token) {
        total += mass_of(logit, token, 0);
        if (log_ratio(logit) >= floor) least = fminf(least, logit);
      });
      total = reduce(across_blocks(total, std::plus{}), std::plus{});
      last_ =
          max(last_,
              reduce(across_blocks(scalar::rank_key(least, kMaxVocabulary - 1), ::cuda::minimum{}),
                     ::cuda::minimum{}));
      keep(row_.nucleus_of(total), [&](float logit) {
        return scalar::mass_of(scalar::exp_of_nonpositive(log_ratio(logit)));
      });
    }
    return find_drawn();
  }

 private:
  // Calls `visit(logit, token)` for every `step`-th token, with several loads in flight. The
  // blocks that share the row take them in turn.
  template <class Visit>
  __device__ __forceinline__ void for_each(int first, int end, int step, const Visit& visit) const {
    constexpr int kLoads = 16;
    if (blocks_ > 1) first += static_cast<int>(block_in_cluster()) * step;
    step *= blocks_;
#pragma unroll 1
    for (int token = first; token < end; token += kLoads * step) {
      std::uint32_t bits[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i)
        bits[i] = load_float_bits(row_.logits + min(token + i * step, end - 1) * problem_.stride,
                                  problem_.dtype);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (token + i * step < end)
          visit(scalar::clean_logit(widen(bits[i], problem_.dtype)), token + i * step);
      }
    }
  }

  template <class Visit>
  __device__ __forceinline__ void for_all(const Visit& visit) const {
    for_each(thread_, problem_.vocabulary, kThreads, visit);
  }

  // Combines the values of the threads that have this one's place in the cluster's blocks.
  template <class Combine>
  __device__ __forceinline__ std::uint64_t across_blocks(std::uint64_t own,
                                                         const Combine& combine) const {
    if (blocks_ == 1) return own;
    shared_.exchanged[thread_] = own;
    cluster_sync();
#pragma unroll 8
    for (int i = 1; i < blocks_; ++i)
      own = combine(own, read_remote(block_in_cluster() ^ i, shared_.exchanged[thread_]));
    cluster_sync();
    return own;
  }

  // Gives every thread of the block the result.
  template <class Combine>
  __device__ __forceinline__ std::uint64_t reduce(std::uint64_t own, const Combine& combine) const {
    __syncthreads();
    const std::uint64_t all =
        cub::BlockReduce<std::uint64_t, kThreads>(shared_.reduce).Reduce(own, combine);
    if (thread_ == 0) shared_.result = all;
    __syncthreads();
    return shared_.result;
  }

  // Returns the thread whose `own` brings the running sum to `limit(total)`. `left` is what that
  // thread has to give.
  template <class Limit>
  __device__ __forceinline__ int locate(std::uint64_t own, const Limit& limit,
                                        std::uint64_t& left) const {
    std::uint64_t before = 0;
    std::uint64_t total = 0;
    __syncthreads();
    cub::BlockScan<std::uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>(shared_.scan)
        .ExclusiveSum(own, before, total);
    left = limit(total);
    if (before < left && left <= before + own) {
      shared_.result = thread_;
      shared_.before = before;
    }
    __syncthreads();
    left -= shared_.before;
    return static_cast<int>(shared_.result);
  }

  [[nodiscard]] __device__ __forceinline__ float log_ratio(float logit) const {
    return scalar::log_ratio(logit, max_, row_.inverse_temperature);
  }

  [[nodiscard]] __device__ __forceinline__ std::uint64_t mass_of(float logit, int token,
                                                                 float min_p) const {
    if (scalar::rank_key(logit, token) < last_) return 0;
    const float ratio = scalar::exp_of_nonpositive(log_ratio(logit));
    return ratio >= min_p ? scalar::mass_of(ratio) : 0;
  }

  // Of the tokens that are kept, keeps the fewest first ones whose `measure` adds up to `left`.
  template <class Measure>
  __device__ __forceinline__ void keep(std::uint64_t left, const Measure& measure) {
    for (RankKey top = first_;;) {
      const int shift = max(64 - __clzll(static_cast<std::int64_t>(top - last_)) - kBinBits, 0);
      __syncthreads();
      shared_.low[thread_] = shared_.high[thread_] = shared_.counts[thread_] = 0;
      __syncthreads();
      for_all([&](float logit, int token) {
        const RankKey key = scalar::rank_key(logit, token);
        if (key > top || key < last_) return;
        const auto bin = static_cast<int>((top - key) >> shift);
        const std::uint64_t own = measure(logit);
        const auto low = static_cast<unsigned>(own);
        const auto high =
            static_cast<unsigned>((std::uint64_t{atomicAdd(&shared_.low[bin], low)} + own) >> 32);
        if (high != 0) atomicAdd(&shared_.high[bin], high);
        atomicAdd(&shared_.counts[bin], 1);
      });
      __syncthreads();
      shared_.counts[thread_] = across_blocks(shared_.counts[thread_], std::plus{});
      const int bin = locate(
          across_blocks(std::uint64_t{shared_.high[thread_]} << 32 | shared_.low[thread_],
                        std::plus{}),
          [left](std::uint64_t /*total*/) { return left; }, left);
      top -= RankKey{static_cast<unsigned>(bin)} << shift;
      last_ = top - min(top - last_, (RankKey{1} << shift) - 1);
      if (shared_.counts[bin] == 1) return;
    }
  }

  // Each warp adds up a part of the tokens, and then the part that has the drawn one is shared out.
  [[nodiscard]] __device__ __forceinline__ int find_drawn() {
    const int lane = thread_ % kWarpThreads;
    int first = 0;
    std::uint64_t left = 0;
    for (int end = problem_.vocabulary; end - first > 1;) {
      const int part = (end - first + kWarps - 1) / kWarps;
      const int start = first + thread_ / kWarpThreads * part;
      std::uint64_t own = 0;
      for_each(start + lane, min(start + part, end), kWarpThreads,
               [&](float logit, int token) { own += mass_of(logit, token, row_.min_p); });
      own = across_blocks(own, std::plus{});
      // What is left isn't worth another exchange.
      blocks_ = 1;
      // Lanes interleave, so the warp's first one answers for them all.
#pragma unroll
      for (int distance = 1; distance < kWarpThreads; distance *= 2)
        own += __shfl_xor_sync(kAllLanes, own, distance);
      const auto limit = [&, left](std::uint64_t total) {
        return left > 0 ? left : row_.drawn_mass(total) + 1;
      };
      first += locate(lane == 0 ? own : 0, limit, left) / kWarpThreads * part;
      end = min(first + part, end);
    }
    return first;
  }

  const SampleProblem& problem_;
  const scalar::SampledRow& row_;
  Shared& shared_;
  int blocks_;
  int thread_;
  float max_ = 0;
  // The keys of the tokens that are kept lie between these.
  RankKey first_ = 0;
  RankKey last_ = 0;
};

__global__ __launch_bounds__(kThreads) void sample_rows(
    const __grid_constant__ SampleProblem problem, const int cluster) {
  extern __shared__ __align__(16) std::byte sampler_shared[];
  auto& shared = *reinterpret_cast<Shared*>(sampler_shared);
  pdl_wait_and_launch_dependents();
  for (std::int64_t index = blockIdx.x / cluster; index < problem.rows;
       index += gridDim.x / cluster) {
    const scalar::SampledRow row(problem, index);
    const int token = Sampler(problem, row, shared, cluster).draw();
    if (threadIdx.x == 0 && block_in_cluster() == 0) write_element<std::int64_t>(row.token, token);
  }
}

}  // namespace

void run(const SampleProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  launch<sample_rows>({.grid = static_cast<unsigned>(tiling.blocks),
                       .block = kThreads,
                       .cluster = tiling.cluster,
                       .shared_bytes = sizeof(Shared)},
                      queue, problem, tiling.cluster);
}

}  // namespace tilewright::cuda
