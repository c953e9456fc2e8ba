// How an H100's tensor cores add products, as docs/precision.md tells it. Every other device
// follows this for Precision::kHopper.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "numeric/scalar.h"

namespace tilewright {

struct HopperRecipe {
  /// The products in one step.
  int depth;
  /// The fraction bits that each term keeps below the step's exponent, and then the sum.
  int aligned_bits;
  int kept_bits;
  /// The exponent of a subnormal factor.
  int lowest_exponent;
};

/// For activations of float8, float16 or bfloat16.
constexpr HopperRecipe hopper_recipe(DType dtype) {
  if (dtype == DType::kFloat8E4M3)
    return {.depth = 32, .aligned_bits = 13, .kept_bits = 13, .lowest_exponent = -6};
  return {.depth = 16,
          .aligned_bits = 25,
          .kept_bits = 23,
          .lowest_exponent = dtype == DType::kFloat16 ? -14 : -126};
}

namespace scalar {

/// Adds `count` products `a(i) * b(i)`, at most a step's, to an accumulator. Infinities and NaN
/// pass through the doubles as they do through the hardware.
template <class A, class B>
TW_ANYWHERE float hopper_step(const HopperRecipe& recipe, float accumulator, int count, const A& a,
                              const B& b) {
  constexpr int kLowestFloat = -126;
  constexpr int kLowestStep = -133;
  const auto exponent = [](float x, int lowest) {
    constexpr int kOfZero = -1000;
    return x == 0 ? kOfZero : std::max(static_cast<int>(bits_of(x) >> 23 & 0xFF) - 127, lowest);
  };
  const auto two_to = [](int power) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(power + 1023) << 52);
  };
  int top = std::max(exponent(accumulator, kLowestFloat), int{kLowestStep});
  for (int i = 0; i < count; ++i) {
    top = std::max(top,
                   exponent(a(i), recipe.lowest_exponent) + exponent(b(i), recipe.lowest_exponent));
  }
  const double per_unit = two_to(recipe.aligned_bits - top);
  double sum = std::trunc(accumulator * per_unit);
  for (int i = 0; i < count; ++i) sum += std::trunc(static_cast<double>(a(i)) * b(i) * per_unit);
  sum *= two_to(top - recipe.aligned_bits);
  if (!std::isfinite(sum)) return static_cast<float>(sum);
  const int own = static_cast<int>(std::bit_cast<std::uint64_t>(sum) >> 52 & 0x7FF) - 1023;
  const int unit = std::max(own, int{kLowestFloat}) - recipe.kept_bits;
  return static_cast<float>(std::trunc(sum * two_to(-unit)) * two_to(unit));
}

}  // namespace scalar
}  // namespace tilewright
