// The lanes of numeric/scalar.h as Highway vectors, and the strict arithmetic over them.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_LANES_INL_H
#undef TILEWRIGHT_CPU_SIMD_LANES_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "tilewright/quant.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#undef TW_LANES
#define TW_LANES HWY_INLINE

inline constexpr hn::ScalableTag<float> kFloats;
inline constexpr hn::ScalableTag<std::uint32_t> kWords;
inline constexpr hn::ScalableTag<std::int32_t> kIntegers;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);

using Float = hn::Vec<decltype(kFloats)>;
using Bits = hn::Vec<decltype(kWords)>;
using Mask = hn::Mask<decltype(kFloats)>;

TW_LANES Float splat(float value) { return hn::Set(kFloats, value); }
TW_LANES Bits splat_bits(std::uint32_t value) { return hn::Set(kWords, value); }
TW_LANES Bits bits_of(Float x) { return hn::BitCast(kWords, x); }
TW_LANES Float from_bits(Bits bits) { return hn::BitCast(kFloats, bits); }
TW_LANES Float to_float(Bits bits) { return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, bits)); }

template <int kCount>
TW_LANES Bits shift_left(Bits bits) {
  return hn::ShiftLeft<kCount>(bits);
}
template <int kCount>
TW_LANES Bits shift_right(Bits bits) {
  return hn::ShiftRight<kCount>(bits);
}

TW_LANES Float mul_add(Float a, Float b, Float c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  // Highway's MulAdd rounds twice here.
  std::array<std::array<float, kLanes>, 3> lanes{};
  hn::StoreU(a, kFloats, lanes[0].data());
  hn::StoreU(b, kFloats, lanes[1].data());
  hn::StoreU(c, kFloats, lanes[2].data());
  for (int i = 0; i < kLanes; ++i) lanes[0][i] = std::fma(lanes[0][i], lanes[1][i], lanes[2][i]);
  return hn::LoadU(kFloats, lanes[0].data());
#endif
}

TW_LANES Float negate(Float x) { return hn::Neg(x); }
TW_LANES Float magnitude(Float x) { return hn::Abs(x); }
TW_LANES Float square_root(Float x) { return hn::Sqrt(x); }
// Before SSE4, Highway loses the sign of a result that is zero.
TW_LANES Float whole_nearest(Float x) { return hn::CopySign(hn::Round(x), x); }
TW_LANES Float whole_inward(Float x) { return hn::CopySign(hn::Trunc(x), x); }
TW_LANES Float whole_below(Float x) { return hn::CopySign(hn::Floor(x), x); }
TW_LANES Float whole_above(Float x) { return hn::CopySign(hn::Ceil(x), x); }
TW_LANES Mask less(Float a, Float b) { return hn::Lt(a, b); }
TW_LANES Mask equal(Float a, Float b) { return hn::Eq(a, b); }
TW_LANES Mask is_nan(Float x) { return hn::IsNaN(x); }
TW_LANES Float select(Mask mask, Float yes, Float no) { return hn::IfThenElse(mask, yes, no); }
TW_LANES Float reciprocal(Float x) { return splat(1.0F) / x; }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
// On x86, min and max give their second operand if either is NaN.
TW_LANES Float at_least(Float x, Float bound) { return hn::Max(x, bound); }
TW_LANES Float at_most(Float x, Float bound) { return hn::Min(x, bound); }
TW_LANES Float at_least_or_nan(Float x, Float bound) { return hn::Max(bound, x); }
TW_LANES Float at_most_or_nan(Float x, Float bound) { return hn::Min(bound, x); }
#else
TW_LANES Float at_least(Float x, Float bound) { return select(less(bound, x), x, bound); }
TW_LANES Float at_most(Float x, Float bound) { return select(less(x, bound), x, bound); }
TW_LANES Float at_least_or_nan(Float x, Float bound) { return select(less(x, bound), bound, x); }
TW_LANES Float at_most_or_nan(Float x, Float bound) { return select(less(bound, x), bound, x); }
#endif

#include "numeric/exponential-inl.h"
#include "numeric/formats-inl.h"
#include "numeric/quant-inl.h"
#include "numeric/reduction-inl.h"
// It uses the above.
#include "numeric/epilogue-inl.h"

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
