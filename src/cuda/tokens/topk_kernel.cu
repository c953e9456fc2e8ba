// topk on a GPU. A block takes a row. Values that beat the k-th so far wait in shared memory, and
// are sorted in when that fills, which soon becomes rare.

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

__global__ __launch_bounds__(TokenTiling::kMaxThreads) void topk_rows(
    const __grid_constant__ TopkProblem problem, const int room) {
  constexpr int kLoads = 8;
  extern __shared__ __align__(16) RankKey topk_keys[];
  const auto threads = static_cast<int>(blockDim.x);
  const auto thread = static_cast<int>(threadIdx.x);
  pdl_wait_and_launch_dependents();
  for (std::int64_t token = blockIdx.x; token < problem.tokens; token += gridDim.x) {
    const auto [x, values, indices] = problem.rows_of(token);
    RankKey ceiling = ~RankKey{0};
    for (int done = 0; done < problem.k; done += TokenTiling::kTopkRound) {
      const int kept = min(problem.k - done, int{TokenTiling::kTopkRound});
      RankKey floor = 0;
      if (thread == 0) count_of(topk_keys, room) = 0;
      __syncthreads();
      for (int first = 0; first < problem.length; first += kLoads * threads) {
        std::uint32_t bits[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          bits[i] =
              load_float_bits(x.at(min(first + i * threads + thread, problem.length - 1)), x.dtype);
        for (unsigned waiting = (1U << kLoads) - 1;; floor = keep_greatest(topk_keys, room, kept)) {
#pragma unroll
          for (int i = 0; i < kLoads; ++i) {
            const int index = first + i * threads + thread;
            const RankKey key = scalar::rank_key(scalar::canonical(widen(bits[i], x.dtype)), index);
            if ((waiting >> i & 1) != 0 && index < problem.length && key > floor && key < ceiling) {
              const int slot = atomicAdd(&count_of(topk_keys, room), 1);
              if (slot >= room) continue;
              topk_keys[slot] = key;
            }
            waiting &= ~(1U << i);
          }
          if (__syncthreads_or(static_cast<int>(waiting)) == 0) break;
        }
      }
      ceiling = keep_greatest(topk_keys, room, kept);
      for (int i = thread; i < kept; i += threads) {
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
                    tiling.shared_bytes / int{sizeof(RankKey)} - 1);
}

}  // namespace tilewright::cuda
