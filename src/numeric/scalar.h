// The strict arithmetic on single floats, for CUDA threads and for the host.
//
// The formulas in numeric/*-inl.h are written once, over the types and functions defined here: the
// lanes. cpu/simd/lanes-inl.h defines the same over Highway vectors. Each gives the same bits on
// all back ends, apart from which NaN comes out. The build turns contraction off, so the operators
// + - * / round once each.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tilewright/quant.h"

#undef TW_LANES
#ifdef __CUDACC__
#define TW_LANES __host__ __device__ __forceinline__
#else
#define TW_LANES inline
#endif

namespace tilewright::scalar {

using Float = float;
using Bits = std::uint32_t;
using Mask = bool;

TW_LANES Float splat(float value) { return value; }
TW_LANES Bits splat_bits(std::uint32_t value) { return value; }
TW_LANES Bits bits_of(Float x) { return std::bit_cast<Bits>(x); }
TW_LANES Float from_bits(Bits bits) { return std::bit_cast<Float>(bits); }
/// The lane as an int32, rounded to float.
TW_LANES Float to_float(Bits bits) { return static_cast<float>(static_cast<std::int32_t>(bits)); }

template <int kCount>
TW_LANES Bits shift_left(Bits bits) {
  return bits << kCount;
}
template <int kCount>
TW_LANES Bits shift_right(Bits bits) {
  return bits >> kCount;
}

/// a * b + c, rounded once.
TW_LANES Float mul_add(Float a, Float b, Float c) { return std::fma(a, b, c); }
TW_LANES Float negate(Float x) { return -x; }
TW_LANES Float magnitude(Float x) { return std::fabs(x); }
TW_LANES Float square_root(Float x) { return std::sqrt(x); }
TW_LANES Float whole_nearest(Float x) { return std::rint(x); }
TW_LANES Float whole_inward(Float x) { return std::trunc(x); }
TW_LANES Float whole_below(Float x) { return std::floor(x); }
TW_LANES Float whole_above(Float x) { return std::ceil(x); }
TW_LANES Mask less(Float a, Float b) { return a < b; }
TW_LANES Mask equal(Float a, Float b) { return a == b; }
TW_LANES Mask is_nan(Float x) { return std::isnan(x); }
TW_LANES Float select(Mask mask, Float yes, Float no) { return mask ? yes : no; }

// at_least and at_most give the bound for a NaN, and the _or_nan forms give NaN. A bound isn't NaN.
// The order of signed zeros never matters, as the only zero bound is -0, in at_least_or_nan.
//
// reciprocal is 1 / x, correctly rounded, for |x| in [2^-125, 2^125].
#ifdef __CUDA_ARCH__

TW_LANES Float at_least(Float x, Float bound) { return fmaxf(x, bound); }
TW_LANES Float at_most(Float x, Float bound) { return fminf(x, bound); }

TW_LANES Float at_least_or_nan(Float x, Float bound) {
  float result = 0;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(bound));
  return result;
}

TW_LANES Float at_most_or_nan(Float x, Float bound) {
  float result = 0;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(x), "f"(bound));
  return result;
}

// One Newton step from the hardware's seed lands on the correctly rounded value; a test tries every
// mantissa. Leaving out the range check of a full division saves a branch.
TW_LANES Float reciprocal(Float x) {
  float seed = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(seed) : "f"(x));
  return mul_add(seed, mul_add(-x, seed, 1.0F), seed);
}

#else

TW_LANES Float at_least(Float x, Float bound) { return x > bound ? x : bound; }
TW_LANES Float at_most(Float x, Float bound) { return x < bound ? x : bound; }
TW_LANES Float at_least_or_nan(Float x, Float bound) { return x < bound ? bound : x; }
TW_LANES Float at_most_or_nan(Float x, Float bound) { return x > bound ? bound : x; }
TW_LANES Float reciprocal(Float x) { return 1.0F / x; }

#endif

#include "numeric/exponential-inl.h"
#include "numeric/formats-inl.h"
#include "numeric/quant-inl.h"
#include "numeric/reduction-inl.h"
// It uses the above.
#include "numeric/epilogue-inl.h"

}  // namespace tilewright::scalar
