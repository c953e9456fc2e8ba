// The threads that hold a column. A warp lies across columns, so that its requests coalesce, and a
// chunk's elements are drawn to eight threads in turn. row_team.cuh describes the interface.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "cuda/arch/convert.cuh"
#include "cuda/reduce/fiber_tile.cuh"
#include "cuda/reduce/join.cuh"
#include "cuda/reduce/packets.cuh"

namespace tilewright::cuda {

/// With kWidth 2, a thread has two neighbouring 16-bit columns, which it takes one after the other.
template <int kElementBytes, Access kColumnAccess = Access::kElements, int kWidth = 1>
class ColumnTeam {
 public:
  static constexpr int kBytes = kElementBytes;
  static constexpr int kFibers = kWidth;
  static constexpr Access kAccess = kColumnAccess;
  static constexpr int kValues = thread_values(kAccess);
  static constexpr bool kHasRows = false;
  static constexpr bool kFlat = false;
  using Values = float[kValues];
  using Words = std::uint32_t[kWidth][kValues * kBytes / 4];

  __device__ __forceinline__ ColumnTeam(const ReduceProblem& problem, const FiberLaunch& launch)
      : problem_(problem), teams_(launch.teams), tile_(find_tile(launch)) {
    remaining_ = exists() ? length_from(problem, segment_start()) - position(0) : 0;
    count_ = remaining_;
    if (kValues > kTinyFiber && remaining_ > 0) {
      count_ = teams_.lanes == kChunkLanes ? (remaining_ + kChunkLanes - 1) / kChunkLanes
                                           : (remaining_ - 1) / teams_.lanes + 1;
    }
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t fiber(int which = 0) const {
    return (std::int64_t{tile_.fiber_tile} * blockDim.x + threadIdx.x) * kWidth + which;
  }
  [[nodiscard]] __device__ __forceinline__ bool exists() const {
    return fiber() < problem_.kept.size;
  }
  [[nodiscard]] __device__ __forceinline__ unsigned segment() const { return tile_.segment; }
  [[nodiscard]] __device__ __forceinline__ std::int64_t segment_start() const {
    return std::int64_t{tile_.segment} * (blockDim.y * kValues);
  }
  [[nodiscard]] __device__ __forceinline__ std::byte* address(Role role, int which = 0) const {
    return problem_.address(role, fiber(which));
  }
  [[nodiscard]] __device__ __forceinline__ bool leads() const {
    return threadIdx.y == 0 && exists();
  }

  [[nodiscard]] __device__ __forceinline__ int position(int i) const {
    return (static_cast<int>(threadIdx.y) - lane()) * kValues + lane() + i * teams_.lanes;
  }
  [[nodiscard]] __device__ __forceinline__ bool has(int i) const { return i < count_; }
  [[nodiscard]] __device__ __forceinline__ int chunk_length() const {
    return min(max(remaining_ + lane(), 0), kChunkLength);
  }

  /// Calls `visit(i, address)` for each value that exists, in a loop that isn't fully unrolled.
  template <class Visit>
  __device__ __forceinline__ void walk(Role role, const Visit& visit) const {
    std::byte* column = address(role);
    const AxisGroup& axes = problem_.reduced;
#pragma unroll 2
    for (int i = 0; i < kValues; ++i) {
      if (has(i)) visit(i, column + axes.offset(role, segment_start() + position(i)));
    }
  }

  /// The same, unrolled, if the values lie one stride apart. Otherwise it returns false.
  template <class Visit>
  __device__ __forceinline__ bool walk_straight(Role role, const Visit& visit) const {
    const AxisGroup& axes = problem_.reduced;
    const std::int64_t first = segment_start() + position(0);
    if (axes.rank > 1 && axes.straight_from(first) <= (kValues - 1) * teams_.lanes) return false;
    std::byte* address = this->address(role) + axes.offset(role, first);
    const std::int64_t step = axes.stride(role) * teams_.lanes;
    if (has(kValues - 1)) {
#pragma unroll
      for (int i = 0; i < kValues; ++i, address += step) visit(i, address);
    } else {
#pragma unroll
      for (int i = 0; i < kValues; ++i, address += step) {
        if (has(i)) visit(i, address);
      }
    }
    return true;
  }

  template <Caching kCaching = Caching::kNormal>
  __device__ __forceinline__ void fetch(Role role, Words& words) const {
    constexpr int kSize = kBytes * kWidth;
    std::uint32_t loaded[kValues] = {};
    if (!walk_straight(role, [&](int i, const std::byte* address) {
          const auto* element = reinterpret_cast<const UnsignedOf<kSize>*>(address);
          loaded[i] = kCaching == Caching::kEvictFirst ? __ldcs(element) : *element;
        })) {
      walk(role, [&](int i, const std::byte* address) {
        word(kFoldSides + i) = load_bits<kSize>(address);
      });
#pragma unroll
      for (int i = 0; i < kValues; ++i) loaded[i] = word(kFoldSides + i);
    }
#pragma unroll
    for (int which = 0; which < kWidth; ++which) {
#pragma unroll
      for (int i = 0; i < kValues * kBytes / 4; ++i) {
        if constexpr (kBytes == 4) {
          words[which][i] = loaded[i];
        } else {  // Volatile, or all 32 registers stay in use until the second column's turn.
          asm volatile("prmt.b32 %0, %1, %2, %3;"
                       : "=r"(words[which][i])
                       : "r"(loaded[2 * i]), "r"(loaded[2 * i + 1]),
                         "r"(which == 0 ? 0x5410 : 0x7632));
        }
      }
    }
  }

  __device__ __forceinline__ void widen(const Words& words, int which, Values& values) const {
    unpack<kBytes>(words[which], kBytes == 4 ? DType::kFloat32 : problem_.dtype(Role::kX), values);
  }

  template <int kSize>
  __device__ __forceinline__ void store(Role role,
                                        const std::uint32_t (&words)[kValues * kSize / 4]) const {
    const auto element = [&](int i) {
      return static_cast<UnsignedOf<kSize>>(words[i * kSize / 4] >> (i * kSize % 4 * 8));
    };
    if (walk_straight(role,
                      [&](int i, std::byte* address) { write_element(address, element(i)); })) {
      return;
    }
#pragma unroll
    for (int i = 0; i < kValues; ++i) word(kFoldSides + i) = element(i);
    walk(role, [&](int i, std::byte* address) {
      write_element(address, static_cast<UnsignedOf<kSize>>(word(kFoldSides + i)));
    });
  }

  template <class Term>
  __device__ __forceinline__ float fold(const Term& term) {
    const float own = scalar::fold_halves<kValues>(term);
    if (is_alone()) return own;
    float sums[kChunkLanes];
    exchange(own, 0.0F, sums);
    return scalar::fold_halves<kChunkLanes>([&](int i) { return sums[i]; });
  }

  [[nodiscard]] __device__ __forceinline__ bool any(bool condition) const {
    return is_alone() ? condition : __syncthreads_or(condition);
  }

  [[nodiscard]] __device__ __forceinline__ float chunk_max(float value) {
    if (is_alone()) return value;
    float values[kChunkLanes];
    exchange(value, value, values);
#pragma unroll
    for (const float other : values) value = fmaxf(value, other);
    return value;
  }

  template <Audience kAudience, bool kOfThreads = false, class Summary>
  __device__ __forceinline__ Summary join(Summary summary, int mailbox) const {
    if constexpr (kValues == kTinyFiber) return summary;
    constexpr int kCopies = kOfThreads ? 1 : kChunkLanes;
    const unsigned block = teams_.cluster > 1 ? tile_.segment : 0;
    return join_slots(summary,
                      {.fiber = static_cast<int>(threadIdx.x),
                       .fibers = static_cast<int>(blockDim.x),
                       .slot = static_cast<int>((block * blockDim.y + threadIdx.y) / kCopies),
                       .slots = teams_.slots,
                       .copy = static_cast<int>(threadIdx.y % kCopies),
                       .copies = kCopies,
                       .cluster = teams_.cluster},
                      shared_memory() + mailbox);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_alone() const {
    return kValues == kTinyFiber || teams_.lanes == 1;
  }

  // One of the thread's words of shared memory. Unlike registers, a loop can index them.
  static __device__ __forceinline__ std::uint32_t& word(int index) {
    return reinterpret_cast<std::uint32_t*>(
        shared_memory())[(index * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x];
  }

  [[nodiscard]] __device__ __forceinline__ int lane() const {
    if constexpr (kValues == kTinyFiber) return 0;
    return static_cast<int>(teams_.lanes == kChunkLanes ? threadIdx.y % kChunkLanes : threadIdx.y);
  }

  // Gives the values of the chunk's lanes, and `absent` for the lanes that a short column lacks.
  // Two sides in turn need only one barrier for each exchange.
  __device__ __forceinline__ void exchange(float value, float absent,
                                           float (&values)[kChunkLanes]) {
    auto* own = reinterpret_cast<float*>(&word(side_));
    side_ = (side_ + 1) % kFoldSides;
    *own = value;
    __syncthreads();
    const float* first = own - lane() * blockDim.x;
#pragma unroll
    for (int i = 0; i < kChunkLanes; ++i)
      values[i] = i < teams_.lanes ? first[i * blockDim.x] : absent;
  }

  const ReduceProblem& problem_;
  const FiberTeams& teams_;
  FiberTile tile_;
  /// The column's elements from this thread's first one on, and how many of them could be its own.
  int remaining_;
  int count_;
  int side_ = 0;
};

}  // namespace tilewright::cuda
