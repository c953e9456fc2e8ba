// MXFP4's codes are E2M1 floats: a sign bit, and one of eight magnitudes.
#pragma once

#include <cstdint>

namespace tilewright {

/// The codes that share a scale.
inline constexpr int kMxfp4Block = 32;

/// Twice the value of a code, which is an integer.
constexpr int doubled_e2m1(unsigned code) {
  const auto magnitude = static_cast<int>(0xC8643210U >> (code & 7) * 4 & 15);
  return (code & 8) != 0 ? -magnitude : magnitude;
}

/// The same for four codes from `first`, each plus `offset`, as the bytes of a word.
constexpr std::uint32_t doubled_e2m1_bytes(unsigned first, int offset) {
  std::uint32_t word = 0;
  for (unsigned i = 0; i < 4; ++i)
    word |= static_cast<std::uint32_t>((doubled_e2m1(first + i) + offset) & 0xFF) << 8 * i;
  return word;
}

/// With this added, no doubled value is negative.
inline constexpr int kE2m1Offset = 12;

}  // namespace tilewright
