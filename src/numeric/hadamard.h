// Rotation: a row is multiplied by a block-diagonal Hadamard matrix, which is its own inverse.
//
// For each distance d = 1, 2, 4, ... within a block, every pair (a, b) of values that lie d apart
// becomes (a + b, a - b). Then all are multiplied by `hadamard_factor`. The bits follow from that.
#pragma once

#include <cstdint>
#include <numeric>

namespace tilewright {

inline constexpr int kMaxRotation = 64;

/// The size of the blocks in a row of `columns`.
constexpr int rotation_for(std::int64_t columns) {
  return static_cast<int>(std::gcd(columns, kMaxRotation));
}

/// 1 / sqrt(size), correctly rounded.
constexpr float hadamard_factor(int size) {
  float whole = 1;
  for (int square = 4; square <= kMaxRotation; square *= 4) whole *= size >= square ? 0.5F : 1.0F;
  return (size & 0b101010) != 0 ? whole * 0.70710678F : whole;
}

}  // namespace tilewright
