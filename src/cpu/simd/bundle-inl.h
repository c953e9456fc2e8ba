// The lanes again, as a bundle of vectors that take each step together. A long formula on one
// vector is a chain of dependent instructions, more than a core can look past; a bundle's chains
// are interleaved. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_BUNDLE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_BUNDLE_INL_H
#undef TILEWRIGHT_CPU_SIMD_BUNDLE_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_BUNDLE_INL_H
#endif

#include <array>
#include <cstdint>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE::bundle {

namespace one = tilewright::cpu::HWY_NAMESPACE;

/// Measured on Zen 3: a fifth faster than one vector, and 6 gain nothing more.
inline constexpr int kVectors = 4;

template <class Vector>
struct Bundle {
  std::array<Vector, kVectors> vectors;
};

using Float = Bundle<one::Float>;
using Bits = Bundle<one::Bits>;
using Mask = Bundle<one::Mask>;

template <auto kFunction, class... Vectors>
TW_LANES auto each(const Bundle<Vectors>&... bundles) {
  Bundle<decltype(kFunction(bundles.vectors[0]...))> result;
  HWY_UNROLL(8)
  for (int i = 0; i < kVectors; ++i) result.vectors[i] = kFunction(bundles.vectors[i]...);
  return result;
}

template <class Vector>
TW_LANES Bundle<Vector> repeat(Vector vector) {
  Bundle<Vector> result;
  HWY_UNROLL(8)
  for (Vector& slot : result.vectors) slot = vector;
  return result;
}

template <class Vector>
TW_LANES Vector plus(Vector a, Vector b) {
  return a + b;
}
template <class Vector>
TW_LANES Vector minus(Vector a, Vector b) {
  return a - b;
}
TW_LANES one::Float times(one::Float a, one::Float b) { return a * b; }
TW_LANES one::Float over(one::Float a, one::Float b) { return a / b; }
TW_LANES one::Bits both(one::Bits a, one::Bits b) { return a & b; }
TW_LANES one::Bits either(one::Bits a, one::Bits b) { return a | b; }

TW_LANES Float operator+(Float a, Float b) { return each<plus<one::Float>>(a, b); }
TW_LANES Float operator-(Float a, Float b) { return each<minus<one::Float>>(a, b); }
TW_LANES Float operator*(Float a, Float b) { return each<times>(a, b); }
TW_LANES Float operator/(Float a, Float b) { return each<over>(a, b); }
TW_LANES Bits operator+(Bits a, Bits b) { return each<plus<one::Bits>>(a, b); }
TW_LANES Bits operator-(Bits a, Bits b) { return each<minus<one::Bits>>(a, b); }
TW_LANES Bits operator&(Bits a, Bits b) { return each<both>(a, b); }
TW_LANES Bits operator|(Bits a, Bits b) { return each<either>(a, b); }

TW_LANES Float splat(float value) { return repeat(one::splat(value)); }
TW_LANES Bits splat_bits(std::uint32_t value) { return repeat(one::splat_bits(value)); }
TW_LANES Bits bits_of(Float x) { return each<one::bits_of>(x); }
TW_LANES Float from_bits(Bits bits) { return each<one::from_bits>(bits); }
template <int kCount>
TW_LANES Bits shift_left(Bits bits) {
  return each<one::shift_left<kCount>>(bits);
}
template <int kCount>
TW_LANES Bits shift_right(Bits bits) {
  return each<one::shift_right<kCount>>(bits);
}
TW_LANES Float to_float(Bits bits) { return each<one::to_float>(bits); }
TW_LANES Float mul_add(Float a, Float b, Float c) { return each<one::mul_add>(a, b, c); }
TW_LANES Float negate(Float x) { return each<one::negate>(x); }
TW_LANES Float magnitude(Float x) { return each<one::magnitude>(x); }
TW_LANES Float square_root(Float x) { return each<one::square_root>(x); }
TW_LANES Float whole_nearest(Float x) { return each<one::whole_nearest>(x); }
TW_LANES Float whole_inward(Float x) { return each<one::whole_inward>(x); }
TW_LANES Float whole_below(Float x) { return each<one::whole_below>(x); }
TW_LANES Float whole_above(Float x) { return each<one::whole_above>(x); }
TW_LANES Mask equal(Float a, Float b) { return each<one::equal>(a, b); }
TW_LANES Mask less(Float a, Float b) { return each<one::less>(a, b); }
TW_LANES Mask is_nan(Float x) { return each<one::is_nan>(x); }
TW_LANES Float select(Mask mask, Float yes, Float no) { return each<one::select>(mask, yes, no); }
TW_LANES Float reciprocal(Float x) { return each<one::reciprocal>(x); }
TW_LANES Float at_least(Float x, Float bound) { return each<one::at_least>(x, bound); }
TW_LANES Float at_least_or_nan(Float x, Float bound) {
  return each<one::at_least_or_nan>(x, bound);
}
TW_LANES Float at_most_or_nan(Float x, Float bound) { return each<one::at_most_or_nan>(x, bound); }
TW_LANES Float at_most(Float x, Float bound) { return each<one::at_most>(x, bound); }

#include "numeric/exponential-inl.h"

}  // namespace tilewright::cpu::HWY_NAMESPACE::bundle
HWY_AFTER_NAMESPACE();

#endif
