// Integer helpers, usable in CUDA kernels too.
#pragma once

#include <bit>
#include <cstdint>

namespace tilewright {

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// `value / divisor`, for a value that isn't negative, where the quotient is often 0 or the divisor
/// 1. A GPU takes over a hundred clocks to divide.
constexpr std::int64_t quick_quotient(std::int64_t value, std::int64_t divisor) {
  if (value < divisor) return 0;
  return divisor <= 1 ? value : value / divisor;
}

/// The smallest power of two that is at least `value`.
constexpr std::int64_t power_of_two_from(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// Divides by a multiplication and a shift, exactly, for any dividend that isn't negative.
class Divisor {
 public:
  constexpr Divisor() = default;
  /// `value` is positive.
  constexpr explicit Divisor(std::int64_t value)
      : value_(value),
        shift_(std::countr_zero(static_cast<std::uint64_t>(power_of_two_from(value)))) {
    multiplier_ = static_cast<std::uint64_t>((Wide{1} << (63 + shift_)) / value) + 1;
    small_multiplier_ = static_cast<std::uint32_t>((multiplier_ - 1) >> 32) + 1;
  }

  [[nodiscard]] constexpr std::int64_t value() const { return value_; }

  [[nodiscard]] constexpr std::int64_t quotient(std::int64_t dividend) const {
    const Wide product = Wide{2 * static_cast<std::uint64_t>(dividend)} * multiplier_;
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(product >> 64) >> shift_);
  }

  /// In a quarter of a GPU's instructions, for a dividend and a divisor under 2^31.
  [[nodiscard]] constexpr int small_quotient(int dividend) const {
    const std::uint64_t product =
        std::uint64_t{2 * static_cast<std::uint32_t>(dividend)} * small_multiplier_;
    return static_cast<int>(static_cast<std::uint32_t>(product >> 32) >> shift_);
  }

  [[nodiscard]] constexpr std::int64_t remainder(std::int64_t dividend) const {
    return dividend - quotient(dividend) * value_;
  }

 private:
  using Wide = unsigned __int128;

  std::int64_t value_ = 1;
  std::uint64_t multiplier_ = (std::uint64_t{1} << 63) + 1;
  int shift_ = 0;
  std::uint32_t small_multiplier_ = (1U << 31) + 1;
};

}  // namespace tilewright
