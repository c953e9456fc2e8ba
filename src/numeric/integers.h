// The elementwise functions that compute on integers, or on the bits of floats. Both back ends run
// this code.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/bytes.h"
#include "tilewright/function.h"

namespace tilewright::scalar {

/// Whether the function's bits depend on the dtype being signed.
constexpr bool minds_sign(Function function) {
  return function != Function::kAdd && function != Function::kSubtract &&
         function != Function::kMultiply && function != Function::kNegative;
}

/// Arithmetic wraps.
template <Function kFunction, class Integer>
TW_ANYWHERE Integer evaluate_integers(Integer a, [[maybe_unused]] Integer b,
                                      [[maybe_unused]] Integer c) {
  using enum Function;
  using Wrapping = std::conditional_t<sizeof(Integer) == 8, std::uint64_t, std::uint32_t>;
  const auto wrapping = [](Integer x) {
    return static_cast<Wrapping>(static_cast<std::make_unsigned_t<Integer>>(x));
  };
  const auto larger = [](Integer x, Integer y) { return x < y ? y : x; };
  const auto smaller = [](Integer x, Integer y) { return x < y ? x : y; };
  // clang-format off
  if constexpr (kFunction == kAdd) return static_cast<Integer>(wrapping(a) + wrapping(b));
  else if constexpr (kFunction == kSubtract) return static_cast<Integer>(wrapping(a) - wrapping(b));
  else if constexpr (kFunction == kMultiply) return static_cast<Integer>(wrapping(a) * wrapping(b));
  else if constexpr (kFunction == kMaximum) return larger(a, b);
  else if constexpr (kFunction == kMinimum) return smaller(a, b);
  else if constexpr (kFunction == kClip) return smaller(larger(a, b), c);
  else if constexpr (kFunction == kRelu) return larger(a, 0);
  else if constexpr (kFunction == kAbs) return a > 0 || std::is_unsigned_v<Integer> ? a : static_cast<Integer>(0 - wrapping(a));
  else if constexpr (kFunction == kNegative) return static_cast<Integer>(0 - wrapping(a));
  // clang-format on
}

/// The bits of a float dtype's infinity.
constexpr std::uint32_t infinity_of(DType dtype) {
  if (dtype == DType::kFloat32) return 0x7F800000;
  return dtype == DType::kFloat16 ? 0x7C00 : 0x7F80;
}

/// Neighbouring floats of one sign have neighbouring codes.
template <class Code>
TW_ANYWHERE Code next_code(Code from, Code towards, Code infinity) {
  constexpr Code kSign = Code{1} << (8 * sizeof(Code) - 1);
  constexpr Code kMagnitude = kSign - 1;
  const Code size = from & kMagnitude;
  const Code goal = towards & kMagnitude;
  const bool inward = ((from ^ towards) & kSign) != 0 || goal < size;
  const Code from_zero = (towards & kSign) | (goal != 0 ? 1 : 0);
  const auto stepped = static_cast<Code>(inward ? from - 1 : from + 1);
  const Code moved = size == 0 ? from_zero : stepped;
  const Code ordered = from == towards ? towards : moved;
  return size > infinity || goal > infinity ? kMagnitude : ordered;
}

/// The functions that only change a sign keep a NaN's other bits.
template <Function kFunction, class Code>
TW_ANYWHERE Code evaluate_float_bits(Code a, [[maybe_unused]] Code b,
                                     [[maybe_unused]] Code infinity) {
  using enum Function;
  constexpr Code kSign = Code{1} << (8 * sizeof(Code) - 1);
  // clang-format off
  if constexpr (kFunction == kAbs) return a & (kSign - 1);
  else if constexpr (kFunction == kNegative) return a ^ kSign;
  else if constexpr (kFunction == kCopysign) return (a & (kSign - 1)) | (b & kSign);
  else if constexpr (kFunction == kNextafter) return next_code(a, b, infinity);
  // clang-format on
}

}  // namespace tilewright::scalar
