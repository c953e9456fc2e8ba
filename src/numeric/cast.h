// Conversions between dtypes. Both back ends run this code, and formats-inl.h or an instruction
// that agrees with it takes narrow floats to and from float32.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "core/bytes.h"
#include "numeric/scalar.h"

namespace tilewright::scalar {

/// Any byte but 0 is true.
struct Truth {
  std::uint8_t byte;
};

/// Limiting an element of one byte to this makes every true the same, and changes no other dtype.
constexpr std::uint8_t largest_byte_of(DType dtype) { return dtype == DType::kBool ? 1 : 0xFF; }

/// A float32 that is on its way to a narrow float. It is rounded to odd, so that rounding it again
/// gives what rounding once would.
struct OddFloat {
  float value;
};

constexpr bool is_narrow_float(DType dtype) { return is_float(dtype) && size_of(dtype) < 4; }

/// Calls `visit` with a zero of the dtype, which is neither a narrow float nor complex. Only the
/// types of at most kMaxBytes are instantiated.
template <int kMaxBytes = 8, class Visit>
[[gnu::always_inline]] constexpr void with_plain_type(DType dtype, const Visit& visit) {
  const auto try_type = [&]<class Type>(DType candidate, Type zero) {
    if constexpr (sizeof(Type) <= kMaxBytes) {
      if (dtype == candidate) visit(zero);
    }
    return dtype == candidate;
  };
  static_cast<void>(
      try_type(DType::kFloat32, float{}) || try_type(DType::kInt32, std::int32_t{}) ||
      try_type(DType::kInt64, std::int64_t{}) || try_type(DType::kInt8, std::int8_t{}) ||
      try_type(DType::kUInt8, std::uint8_t{}) || try_type(DType::kBool, Truth{}) ||
      try_type(DType::kFloat64, double{}) || try_type(DType::kInt16, std::int16_t{}) ||
      try_type(DType::kUInt16, std::uint16_t{}) || try_type(DType::kUInt32, std::uint32_t{}) ||
      try_type(DType::kUInt64, std::uint64_t{}));
}

/// Rounds an integer of more than kDigits bits to odd, at the place that its type's largest needs.
template <int kDigits, class Integer>
TW_ANYWHERE Integer keep_digits(Integer x) {
  using Unsigned = std::make_unsigned_t<Integer>;
  constexpr Unsigned kLost = ~Unsigned{0} >> kDigits;
  constexpr Unsigned kBias = std::is_signed_v<Integer> ? Unsigned{1} << (kDigits - 1) : 0;
  const auto bits = static_cast<Unsigned>(x);
  const bool fits = (bits + kBias) >> kDigits == 0;
  return static_cast<Integer>(fits ? bits : (bits | ((bits & kLost) + kLost)) & ~kLost);
}

template <class Source>
TW_ANYWHERE float round_to_odd(Source x) {
  if constexpr (sizeof(Source) < 4 || std::is_same_v<Source, float>) {
    return static_cast<float>(x);
  } else if constexpr (std::is_same_v<Source, double>) {
    const auto nearest = static_cast<float>(x);
    const Bits inward = bits_of(nearest) - (std::fabs(nearest) > std::fabs(x) ? 1 : 0);
    return from_bits(inward | (nearest != x ? 1 : 0));
  } else if constexpr (sizeof(Source) == 4) {
    return static_cast<float>(keep_digits<24>(x));
  } else {
    return round_to_odd(static_cast<double>(keep_digits<53>(x)));
  }
}

/// Towards zero, and saturating. NaN gives 0.
template <class Integer, class Real>
TW_ANYWHERE Integer truncate(Real x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr Real kLowest = Limits::min();
  constexpr Real kPastHighest = Real{2} * static_cast<Real>(Integer{1} << (Limits::digits - 1));
  if constexpr (Limits::digits <= std::numeric_limits<Real>::digits && Limits::digits < 32) {
    const Real number = std::isnan(x) ? 0 : x;
    const Real floored = number > kLowest ? number : kLowest;
    return static_cast<Integer>(
        static_cast<std::int32_t>(floored < kPastHighest - 1 ? floored : kPastHighest - 1));
  } else {
    const bool fits =
        std::is_signed_v<Integer> ? std::fabs(x) < kPastHighest : x > -1 && x < kPastHighest;
    if (fits) return static_cast<Integer>(x);
    if (x > 0) return Limits::max();
    return x < 0 ? Limits::min() : 0;
  }
}

/// Floats are rounded half to even, and integers wrap.
template <class Target, class Source>
TW_ANYWHERE Target convert(Source x) {
  if constexpr (std::is_same_v<Source, Truth>) {
    return convert<Target, std::uint8_t>(x.byte != 0 ? 1 : 0);
  } else if constexpr (std::is_same_v<Target, Truth>) {
    return {.byte = static_cast<std::uint8_t>(x != 0 ? 1 : 0)};
  } else if constexpr (std::is_same_v<Target, OddFloat>) {
    return {.value = round_to_odd(x)};
  } else if constexpr (std::is_integral_v<Source>) {
    return static_cast<Target>(x);
  } else if constexpr (std::is_integral_v<Target>) {
    return truncate<Target>(x);
  } else if constexpr (std::is_same_v<Target, float>) {
    return canonical(static_cast<float>(x));
  } else {
    return std::isnan(x) ? std::bit_cast<double>(std::numeric_limits<std::int64_t>::max()) : x;
  }
}

}  // namespace tilewright::scalar
