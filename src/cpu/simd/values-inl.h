// Steps through a row of float32 values on their way to a sink.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_VALUES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_VALUES_INL_H
#undef TILEWRIGHT_CPU_SIMD_VALUES_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_VALUES_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// Smooths and stores a step's values, and returns the amax so far.
template <class Count>
HWY_INLINE Bits finish_step(Float value, const std::byte* smooth_scale, std::int64_t column,
                            Count count, float* values, Bits amax) {
  if (smooth_scale != nullptr)
    value = value * load_lanes(kFloats, smooth_scale + 4 * column, count);
  if constexpr (!std::is_same_v<Count, Whole>) {
    value = hn::IfThenElseZero(hn::FirstN(kFloats, count), value);
  }
  hn::Store(value, kFloats, values + column);
  return hn::Max(amax, bits_of(magnitude(value)));
}

/// The part of a step of several vectors that falls in one of them.
HWY_INLINE Whole lanes_in(Whole count, int /*vector*/, int /*per_column*/ = 1) { return count; }
HWY_INLINE std::int64_t lanes_in(std::int64_t count, int vector, int per_column = 1) {
  return std::clamp<std::int64_t>(per_column * count - vector * kLanes, 0, kLanes);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
