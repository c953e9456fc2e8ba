// Routing, permuting and combining on a GPU.

#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/common/groups.cuh"
#include "cuda/runtime/launch.cuh"
#include "cuda/tokens/shape.h"
#include "numeric/tokens/routing.h"

namespace tilewright::cuda {
namespace {

struct Warp {
  static constexpr int kLanes = kWarpThreads;
  int lane = lane_in_warp();

  static __device__ __forceinline__ std::uint64_t max(std::uint64_t own) {
    const unsigned high = __reduce_max_sync(kAllLanes, static_cast<unsigned>(own >> 32));
    return std::uint64_t{high} << 32 |
           __reduce_max_sync(kAllLanes, own >> 32 == high ? static_cast<unsigned>(own) : 0U);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint64_t sum(std::uint64_t own) const {
    return __shfl_sync(kAllLanes, sum_up_to(lane, static_cast<std::int64_t>(own)), kLanes - 1);
  }
  static __device__ __forceinline__ void sync() { __syncwarp(); }
};

__global__ void route_tokens(const __grid_constant__ RouteProblem problem) {
  extern __shared__ float router_room[];
  const unsigned warps = blockDim.x / kWarpThreads;
  const unsigned warp = threadIdx.x / kWarpThreads;
  const Warp team;
  for (std::int64_t token = blockIdx.x * warps + warp; token < problem.tokens;
       token += gridDim.x * warps) {
    scalar::Router router(problem, token, router_room + warp * problem.room(), team);
    pdl_wait_and_launch_dependents();  // After the arguments have come from the constant cache.
    router.route();
  }
}

// A counting sort in one launch. A block takes consecutive pairs, and counts all the others for
// itself, which is quicker than waiting for the other blocks' counts.
class Permuter {
 public:
  __device__ __forceinline__ Permuter(const PermuteProblem& problem, int* shared)
      : problem_(problem),
        next_(shared),
        later_(next_ + problem.experts + 1),
        experts_(later_ + problem.experts + 1),
        places_(experts_ + blockDim.x) {}

  __device__ __forceinline__ void permute(int first, int end) const {
    for (int i = thread_; i < 2 * (problem_.experts + 1); i += threads_) next_[i] = 0;
    __syncthreads();
    pdl_wait_and_launch_dependents();
    count(first, end);
    __syncthreads();
    if (thread_ < kWarpThreads) find_first_places();
    for (int batch = first; batch < end; batch += threads_) {
      const int pairs = min(end - batch, threads_);
      if (batch > first) {
        if (thread_ < pairs) experts_[thread_] = expert_of(batch + thread_);
        __syncthreads();
      }
      if (thread_ < kWarpThreads) place(pairs);
      __syncthreads();
      for (int i = thread_ / kWarpThreads; i < pairs; i += threads_ / kWarpThreads)
        copy(batch + i, places_[i], experts_[i] == problem_.experts);
      __syncthreads();
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int expert_of(int pair) const {
    return problem_.expert_of(problem_.rows_of(pair / problem_.choices)[PermuteProblem::kExperts],
                              pair % problem_.choices);
  }

  // It also keeps the experts of the first batch.
  __device__ __forceinline__ void count(int first, int end) const {
    constexpr int kLoads = 4;
    const int pairs = static_cast<int>(problem_.tokens) * problem_.choices;
    const TokenRow& all = problem_.operands[PermuteProblem::kExperts];
    const bool is_flat = problem_.walk.rank() <= 1 &&
                         (problem_.tokens == 1 || problem_.walk.at(1)[PermuteProblem::kExperts] ==
                                                      problem_.choices * all.stride);
    for (int start = thread_; start < pairs; start += kLoads * threads_) {
      int experts[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int pair = min(start + i * threads_, pairs - 1);
        experts[i] = is_flat ? problem_.expert_of(all, pair) : expert_of(pair);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int pair = start + i * threads_;
        if (pair < pairs) atomicAdd((pair < first ? next_ : later_) + experts[i], 1);
        if (pair >= first && pair < min(end, first + threads_)) experts_[pair - first] = experts[i];
      }
    }
  }

  __device__ __forceinline__ void find_first_places() const {
    int before = 0;
    for (int expert = thread_; expert - thread_ <= problem_.experts; expert += kWarpThreads) {
      const int own = expert <= problem_.experts ? next_[expert] + later_[expert] : 0;
      const int end = before + sum_up_to(thread_, own);
      if (expert <= problem_.experts) next_[expert] += end - own;
      if (blockIdx.x == 0 && expert < problem_.experts)
        write_element(problem_.counts.at(expert), own);
      before = __shfl_sync(kAllLanes, end, kWarpThreads - 1);
    }
    __syncwarp();
  }

  // One warp takes the pairs in their order, so the sort is stable.
  __device__ __forceinline__ void place(int pairs) const {
    for (int i = thread_; i - thread_ < pairs; i += kWarpThreads) {
      const int expert = i < pairs ? experts_[i] : -1;
      const unsigned peers = __match_any_sync(kAllLanes, expert);
      if (i < pairs) places_[i] = next_[expert] + __popc(peers & ((1U << thread_) - 1));
      __syncwarp();
      if (i < pairs && peers >> thread_ == 1) next_[expert] = places_[i] + 1;
      __syncwarp();
    }
  }

  __device__ __forceinline__ void copy(int pair, int place, bool is_skipped) const {
    constexpr int kLoads = 4;
    const int lane = thread_ % kWarpThreads;
    const auto rows = problem_.rows_of(pair / problem_.choices);
    const TokenRow& scales = rows[PermuteProblem::kScales];
    const TokenRow target = problem_.sorted.row(place);
    const std::int64_t units = problem_.sorted.columns;
    with_unit_type(problem_.unit_bytes, [&]<class Unit>(Unit zero) {
      for (std::int64_t first = lane; first < units; first += kLoads * kWarpThreads) {
        Unit loaded[kLoads];
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          loaded[i] = is_skipped ? zero
                                 : read_element<Unit>(rows[PermuteProblem::kX].at(
                                       min(first + i * kWarpThreads, units - 1)));
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          if (first + i * kWarpThreads < units)
            write_element(target.at(first + i * kWarpThreads), loaded[i]);
        }
      }
    });
    for (std::int64_t i = lane; i < problem_.sorted_scales.columns; i += kWarpThreads)
      write_element(problem_.sorted_scales.row(place).at(i),
                    scalar::read_float(scales.at(i), scales.dtype));
    if (lane == 0)
      write_element(rows[PermuteProblem::kPlaces].at(pair % problem_.choices),
                    is_skipped ? -1 : place);
  }

  const PermuteProblem& problem_;
  int thread_ = static_cast<int>(threadIdx.x);
  int threads_ = static_cast<int>(blockDim.x);
  // For each expert: its pairs before this block's, and then the place of its next one.
  int* next_;
  int* later_;
  // Of a batch of pairs, one for each thread.
  int* experts_;
  int* places_;
};

__global__ __launch_bounds__(TokenTiling::kMaxThreads) void permute_rows(
    const __grid_constant__ PermuteProblem problem, const int block_pairs) {
  extern __shared__ int permuter_room[];
  const int first = static_cast<int>(blockIdx.x) * block_pairs;
  Permuter(problem, permuter_room)
      .permute(first, min(first + block_pairs, static_cast<int>(problem.tokens) * problem.choices));
}

// A thread adds up kCount neighbouring results: a packet, or one.
template <int kCount>
__global__ void combine_rows(const __grid_constant__ CombineProblem problem,
                             const Divisor row_units) {
  constexpr int kLoads = 8;
  const DType dtype = problem.sorted.first.dtype;
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  pdl_wait_and_launch_dependents();
  for (std::int64_t unit = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
       unit < problem.tokens * row_units.value(); unit += threads) {
    const auto [places, weights, y] = problem.rows_of(row_units.quotient(unit));
    const std::int64_t column = row_units.remainder(unit) * kCount;
    float sums[kCount]{};
    for (int first = 0; first < problem.choices; first += kLoads) {
      std::int64_t own[kLoads];
      std::uint32_t weight_bits[kLoads];
      alignas(kPacketBytes) std::uint32_t words[kLoads][4]{};
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int choice = min(first + i, problem.choices - 1);
        own[i] = problem.place_of(places, choice);
        weight_bits[i] = load_float_bits(weights.at(choice), weights.dtype);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (first + i >= problem.choices) own[i] = -1;
        if (own[i] < 0) continue;
        const std::byte* address = problem.sorted.row(own[i]).at(column);
        if constexpr (kCount == 1) {
          words[i][0] = load_float_bits(address, dtype);
        } else {
          *reinterpret_cast<uint4*>(words[i]) = read_element<uint4>(address);
        }
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (own[i] < 0) continue;
        float values[kCount];
        if constexpr (kCount == 1) {
          values[0] = widen(words[i][0], dtype);
        } else {
          unpack<2>(words[i], dtype, values);
        }
        const float weight = widen(weight_bits[i], weights.dtype);
#pragma unroll
        for (int j = 0; j < kCount; ++j) sums[j] += weight * values[j];
      }
    }
    if constexpr (kCount == 1) {
      scalar::write_float(y.at(column), dtype, sums[0]);
    } else {
      std::uint32_t packed[4];
      pack<2>(sums, dtype, packed);
      write_element(y.at(column), uint4{packed[0], packed[1], packed[2], packed[3]});
    }
  }
}

}  // namespace

void run(const RouteProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  launch<route_tokens>(shape_of(tiling), queue, problem);
}

void run(const PermuteProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  launch<permute_rows>(shape_of(tiling), queue, problem, static_cast<int>(tiling.tile_size));
}

void run(const CombineProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  constexpr int kPacketFloats = kPacketBytes / 2;
  const DeviceScope scope(queue.device);
  if (problem.is_packed) {
    launch<combine_rows<kPacketFloats>>(shape_of(tiling), queue, problem,
                                        Divisor(problem.sorted.columns / kPacketFloats));
  } else {
    launch<combine_rows<1>>(shape_of(tiling), queue, problem, Divisor(problem.sorted.columns));
  }
}

}  // namespace tilewright::cuda
