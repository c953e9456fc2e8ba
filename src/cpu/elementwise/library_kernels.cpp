// The loops of the functions that come from a math library: the C library's, or Boost's.

#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "cpu/elementwise/kernels.h"
#include "cpu/elementwise/special_functions.h"
#include "numeric/library.h"
#include "numeric/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/library_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/elementwise/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <Function kFunction>
HWY_INLINE float call_library(float a, float b) {
  if constexpr (kFunction == Function::kErfinv) {
    return inverse_error_function(a);
  } else if constexpr (kFunction == Function::kI0) {
    return bessel_i0(a);
  } else if constexpr (kFunction == Function::kLgamma) {
    return log_gamma(a);
  } else {
    return scalar::call_c_library<kFunction>(a, b);
  }
}

// Where a function of one argument isn't NaN, if that is a range.
template <Function kFunction>
constexpr std::optional<std::pair<float, float>> domain_of() {
  using enum Function;
  if (kFunction == kAsin || kFunction == kAcos || kFunction == kAtanh) return {{-1, 1}};
  if (kFunction == kLog1p) return {{-1, kInfinity}};
  if (kFunction == kLog10) return {{0, kInfinity}};
  if (kFunction == kAcosh) return {{1, kInfinity}};
  return std::nullopt;
}

template <Function kFunction>
HWY_FLATTEN void apply_library(const ElementStrip& strip) {
  map_strip<float, kInputsOf<kFunction>>(strip, [](float a, float b, float /*c*/) {
    if constexpr (constexpr auto kDomain = domain_of<kFunction>(); kDomain) {
      // The library would take each argument outside it by itself, at ten times the cost. Masks
      // keep the compiler from branching around the call, which it then wouldn't vectorize.
      constexpr float kLow = kDomain->first;
      constexpr float kHigh = kDomain->second;
      constexpr auto kUsual = std::bit_cast<std::uint32_t>(kLow < 1 ? 0.5F : 2.0F);
      const std::uint32_t inside = -std::uint32_t{a >= kLow} & -std::uint32_t{a <= kHigh};
      const auto given = (std::bit_cast<std::uint32_t>(a) & inside) | (kUsual & ~inside);
      const float y = call_library<kFunction>(std::bit_cast<float>(given), b);
      return scalar::canonical(std::bit_cast<float>(std::bit_cast<std::uint32_t>(y) | ~inside));
    } else {
      return scalar::canonical(call_library<kFunction>(a, b));
    }
  });
}

template <int kExponent>
HWY_INLINE double whole_power(double x) {
  if constexpr (kExponent == 1) {
    return x;
  } else {
    return whole_power<kExponent / 2>(x * x) * (kExponent % 2 == 1 ? x : 1);
  }
}

// The exponent is kHalves / 2. Doubles make the last rounding the only one that counts.
template <int kHalves>
HWY_FLATTEN void apply_power(const ElementStrip& strip) {
  map_strip<float, 1>(strip, [](float x, float /*b*/, float /*c*/) {
    // `pow` takes no root of -0 or -infinity, but of their magnitudes.
    const float base = x == -kInfinity ? kInfinity : x + 0.0F;
    if constexpr (kHalves == 1) {
      return scalar::canonical(std::sqrt(base));
    } else if constexpr (kHalves == -1) {
      // One step of Newton's is quicker than a double's root and quotient.
      const float rough = 1 / std::sqrt(base);
      const float root = base * rough;
      const float error = std::fma(-root, rough, 1.0F) - std::fma(base, rough, -root) * rough;
      return scalar::canonical(std::isnan(error) ? rough : std::fma(0.5F * rough, error, rough));
    } else if constexpr (kHalves == -2) {
      return scalar::canonical(1 / x);
    } else {
      const double power = whole_power<(kHalves < 0 ? -kHalves : kHalves) / 2>(x);
      return scalar::canonical(static_cast<float>(kHalves < 0 ? 1 / power : power));
    }
  });
}

template <int... kHalves>
StripLoop pick_among(float exponent) {
  StripLoop loop = nullptr;
  ((loop = 2 * exponent == kHalves ? apply_power<kHalves> : loop), ...);
  return loop;
}

StripLoop pick_power_loop(float exponent) {
  return pick_among<-8, -6, -4, -2, -1, 1, 2, 6, 8>(exponent);
}

StripLoop pick_library_loop(Function function) {
  StripLoop loop = nullptr;
  with_function<Lanes::kLibrary>(function,
                                 [&](auto constant) { loop = apply_library<constant()>; });
  return loop;
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_library_loop);
HWY_EXPORT(pick_power_loop);

StripLoop power_loop(float exponent) { return HWY_DYNAMIC_DISPATCH(pick_power_loop)(exponent); }

StripLoop library_loop(Function function) {
  return HWY_DYNAMIC_DISPATCH(pick_library_loop)(function);
}

}  // namespace tilewright::cpu
#endif
