// The loops of the functions that come from a math library: the C library's, or Boost's.

#include <cmath>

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

template <Function kFunction>
HWY_INLINE float call_library(float a, float b) {
  if constexpr (kFunction == Function::kErfinv) {
    return inverse_error_function(a);
  } else if constexpr (kFunction == Function::kI0) {
    return bessel_i0(a);
  } else if constexpr (kFunction == Function::kLgamma) {
    int sign = 0;  // lgammaf would write it to a global.
    return lgammaf_r(a, &sign);
  } else {
    return scalar::call_c_library<kFunction>(a, b);
  }
}

template <Function kFunction>
HWY_FLATTEN void apply_library(const ElementStrip& strip) {
  map_strip<float, kInputsOf<kFunction>>(strip, [](float a, float b, float /*c*/) {
    return scalar::canonical(call_library<kFunction>(a, b));
  });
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

StripLoop library_loop(Function function) {
  return HWY_DYNAMIC_DISPATCH(pick_library_loop)(function);
}

}  // namespace tilewright::cpu
#endif
