// The tier 2 functions, under their names in the C library and in CUDA's.
#pragma once

#include <cmath>

#include "core/bytes.h"
#include "tilewright/function.h"

// glibc has vector forms of these, but only says so under -ffast-math.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__CUDACC__)
#if __GLIBC_PREREQ(2, 35)
extern "C" {
[[gnu::simd("notinbranch")]] double log(double) noexcept;
[[gnu::simd("notinbranch")]] float sinf(float) noexcept;
[[gnu::simd("notinbranch")]] float cosf(float) noexcept;
[[gnu::simd("notinbranch")]] float tanf(float) noexcept;
[[gnu::simd("notinbranch")]] float asinf(float) noexcept;
[[gnu::simd("notinbranch")]] float acosf(float) noexcept;
[[gnu::simd("notinbranch")]] float atanf(float) noexcept;
[[gnu::simd("notinbranch")]] float sinhf(float) noexcept;
[[gnu::simd("notinbranch")]] float coshf(float) noexcept;
[[gnu::simd("notinbranch")]] float asinhf(float) noexcept;
[[gnu::simd("notinbranch")]] float acoshf(float) noexcept;
[[gnu::simd("notinbranch")]] float atanhf(float) noexcept;
[[gnu::simd("notinbranch")]] float expm1f(float) noexcept;
[[gnu::simd("notinbranch")]] float log1pf(float) noexcept;
[[gnu::simd("notinbranch")]] float log10f(float) noexcept;
[[gnu::simd("notinbranch")]] float powf(float, float) noexcept;
[[gnu::simd("notinbranch")]] float atan2f(float, float) noexcept;
[[gnu::simd("notinbranch")]] float hypotf(float, float) noexcept;
}
#endif
#endif

namespace tilewright::scalar {

/// Only CUDA's has erfinv and i0.
template <Function kFunction>
TW_ANYWHERE float call_c_library(float a, [[maybe_unused]] float b) {
  using enum Function;
  // clang-format off
  if constexpr (kFunction == kPow) return ::powf(a, b);
  else if constexpr (kFunction == kSin) return ::sinf(a);
  else if constexpr (kFunction == kCos) return ::cosf(a);
  else if constexpr (kFunction == kTan) return ::tanf(a);
  else if constexpr (kFunction == kAsin) return ::asinf(a);
  else if constexpr (kFunction == kAcos) return ::acosf(a);
  else if constexpr (kFunction == kAtan) return ::atanf(a);
  else if constexpr (kFunction == kAtan2) return ::atan2f(a, b);
  else if constexpr (kFunction == kSinh) return ::sinhf(a);
  else if constexpr (kFunction == kCosh) return ::coshf(a);
  else if constexpr (kFunction == kAsinh) return ::asinhf(a);
  else if constexpr (kFunction == kAcosh) return ::acoshf(a);
  else if constexpr (kFunction == kAtanh) return ::atanhf(a);
  else if constexpr (kFunction == kExpm1) return ::expm1f(a);
  else if constexpr (kFunction == kLog1p) return ::log1pf(a);
  else if constexpr (kFunction == kLog10) return ::log10f(a);
  else if constexpr (kFunction == kHypot) return ::hypotf(a, b);
  else if constexpr (kFunction == kGamma) return ::tgammaf(a);
  else if constexpr (kFunction == kLgamma) return ::lgammaf(a);  // NOLINT(*-mt-unsafe): CUDA's is safe.
#ifdef __CUDA_ARCH__
  else if constexpr (kFunction == kErfinv) return ::erfinvf(a);
  else if constexpr (kFunction == kI0) return ::cyl_bessel_i0f(a);
#endif
  else return NAN;
  // clang-format on
}

}  // namespace tilewright::scalar
