// Enough of CUDA for the host to run the GPU transpose's source, one thread at a time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
#define __device__
#define __forceinline__ inline
#define __builtin_assume(condition)

using std::max;  // NOLINT(misc-unused-using-decls)
using std::min;  // NOLINT(misc-unused-using-decls)

struct uint2 {
  std::uint32_t x, y;
};
struct alignas(16) uint4 {
  std::uint32_t x, y, z, w;
};

inline uint2 threadIdx;
inline uint2 blockIdx;
alignas(128) inline std::array<std::byte, 1 << 16> shared_memory;

inline std::size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - shared_memory.data();
}
inline void* __cvta_shared_to_generic(std::size_t address) { return &shared_memory.at(address); }

inline std::uint32_t __byte_perm(std::uint32_t low, std::uint32_t high, std::uint32_t selectors) {
  const std::uint64_t bytes = low | std::uint64_t{high} << 32;
  std::uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

inline std::uint32_t __funnelshift_r(std::uint32_t low, std::uint32_t high, std::uint32_t shift) {
  return (low | std::uint64_t{high} << 32) >> shift % 32;
}
// NOLINTEND(bugprone-reserved-identifier)
