// topk on a GPU. A block takes a row. Values that beat the k-th so far wait in shared memory, and
// are sorted in when that fills, which soon becomes rare. In a cluster each block takes a part of
// the row, and the first then takes what the others have kept.

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/convert.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/tokens/shape.h"
#include "numeric/tokens/sampling.h"

namespace tilewright::cuda {
namespace {

using scalar::RankKey;

// The keys that have asked for a slot. It lies after the slots.
__device__ __forceinline__ int& count_of(void* keys, int room) {
  return *reinterpret_cast<int*>(static_cast<RankKey*>(keys) + room);
}

// Leaves the `kept` greatest keys first and in order, by a bitonic sort, and returns their last.
__device__ __noinline__ RankKey keep_greatest(RankKey* keys, int room, int kept) {
  const int filled = min(count_of(keys, room), room);
  const int size = 1 << (32 - __clz(filled - 1));
  for (int i = filled + static_cast<int>(threadIdx.x); i < size; i += static_cast<int>(blockDim.x))
    keys[i] = 0;
  __syncthreads();
  if (threadIdx.x == 0) count_of(keys, room) = kept;
  for (int run = 2; run <= size; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int i = static_cast<int>(threadIdx.x); i < size / 2; i += static_cast<int>(blockDim.x)) {
        const int low = 2 * i - (i & (distance - 1));
        const RankKey first = keys[low];
        const RankKey second = keys[low + distance];
        if ((first < second) == ((low & run) == 0)) {
          keys[low] = second;
          keys[low + distance] = first;
        }
      }
      __syncthreads();
    }
  }
  return keys[kept - 1];
}

constexpr int kLoads = 8;

// A block's greatest keys so far, of those below a ceiling.
class Selection {
 public:
  __device__ __forceinline__ Selection(RankKey* keys, int room, int kept, RankKey ceiling)
      : keys_(keys), room_(room), kept_(kept), ceiling_(ceiling) {
    if (threadIdx.x == 0) count_of(keys, room) = 0;
    __syncthreads();
  }

  /// Takes in `key_of(load(index), index)` from `first` to `end`, and returns the last kept key.
  template <class Load, class KeyOf>
  __device__ __forceinline__ RankKey add(int first, int end, const Load& load,
                                         const KeyOf& key_of) {
    const auto threads = static_cast<int>(blockDim.x);
    const auto thread = static_cast<int>(threadIdx.x);
    for (; first < end; first += kLoads * threads) {
      decltype(load(0)) loaded[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) loaded[i] = load(min(first + i * threads + thread, end - 1));
      for (unsigned waiting = (1U << kLoads) - 1;; floor_ = keep_greatest(keys_, room_, kept_)) {
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const int index = first + i * threads + thread;
          const RankKey key = key_of(loaded[i], index);
          if ((waiting >> i & 1) != 0 && index < end && key > floor_ && key < ceiling_) {
            const int slot = atomicAdd(&count_of(keys_, room_), 1);
            if (slot >= room_) continue;
            keys_[slot] = key;
          }
          waiting &= ~(1U << i);
        }
        if (__syncthreads_or(static_cast<int>(waiting)) == 0) break;
      }
    }
    return floor_ = keep_greatest(keys_, room_, kept_);
  }

 private:
  RankKey* keys_;
  int room_;
  int kept_;
  RankKey ceiling_;
  RankKey floor_ = 0;
};

__global__ __launch_bounds__(TokenTiling::kMaxThreads) void topk_rows(
    const __grid_constant__ TopkProblem problem, const int room, const int cluster) {
  extern __shared__ __align__(16) RankKey topk_keys[];
  const auto block = static_cast<int>(block_in_cluster());
  const int part = (problem.length - 1) / cluster + 1;
  pdl_wait_and_launch_dependents();
  for (std::int64_t token = blockIdx.x / cluster; token < problem.tokens;
       token += gridDim.x / cluster) {
    const auto [row, values, indices] = problem.rows_of(token);
    const TokenRow x = row;  // clang-tidy misreads a binding that a lambda captures.
    RankKey ceiling = ~RankKey{0};
    for (int done = 0; done < problem.k; done += TokenTiling::kTopkRound) {
      const int kept = min(problem.k - done, int{TokenTiling::kTopkRound});
      Selection selection(topk_keys, room, kept, ceiling);
      ceiling = selection.add(
          block * part, block * part + min(part, problem.length - block * part),
          [&](int index) { return load_float_bits(x.at(index), x.dtype); },
          [&](std::uint32_t bits, int index) {
            return scalar::rank_key(scalar::canonical(widen(bits, x.dtype)), index);
          });
      if (cluster > 1) {
        cluster_sync();
        if (block == 0)
          selection.add(
              kept, cluster * kept,
              [&](int index) { return read_remote(index / kept, topk_keys[index % kept]); },
              [](RankKey key, int /*index*/) { return key; });
        cluster_sync();
      }
      for (auto i = static_cast<int>(threadIdx.x); block == 0 && i < kept;
           i += static_cast<int>(blockDim.x)) {
        const int index = scalar::token_of(topk_keys[i]);
        scalar::write_float(values.at(done + i), x.dtype, scalar::read_float(x.at(index), x.dtype));
        write_element<std::int64_t>(indices.at(done + i), index);
      }
    }
  }
}

}  // namespace

void run(const TopkProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  launch<topk_rows>(shape_of(tiling), queue, problem,
                    tiling.shared_bytes / int{sizeof(RankKey)} - 1, tiling.cluster);
}

}  // namespace tilewright::cuda
