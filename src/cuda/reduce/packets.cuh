// The 16-byte packets in which the reduction kernels load.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilewright::cuda {

/// A reduction's input is evicted first, which leaves its results and summaries in the L2 cache and
/// gains 3% on an H100. Kernels that write as much as they read lose by it.
enum class Caching : std::uint8_t { kNormal, kEvictFirst };

/// Unless it is `wanted`, the result is undefined. A predicate, unlike a branch, leaves all of a
/// thread's loads in flight together.
template <Caching kCaching>
__device__ __forceinline__ uint4 load_packet(const std::byte* address, bool wanted) {
  uint4 four;
  // NOLINTNEXTLINE(bugprone-branch-clone): the instructions differ.
  if constexpr (kCaching == Caching::kEvictFirst) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
        : "l"(address), "r"(wanted ? 1 : 0)
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
        : "l"(address), "r"(wanted ? 1 : 0)
        : "memory");
  }
  return four;
}

__device__ __forceinline__ void spread(uint2 two, std::uint32_t* words) {
  words[0] = two.x;
  words[1] = two.y;
}

__device__ __forceinline__ void spread(uint4 four, std::uint32_t* words) {
  words[0] = four.x;
  words[1] = four.y;
  words[2] = four.z;
  words[3] = four.w;
}

}  // namespace tilewright::cuda
