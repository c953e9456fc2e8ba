// A scalar formula over a strip, in a form that compilers vectorize. Included once for each
// instruction set.

#if defined(TILEWRIGHT_CPU_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MAP_INL_H
#undef TILEWRIGHT_CPU_MAP_INL_H
#else
#define TILEWRIGHT_CPU_MAP_INL_H
#endif

#include "core/bytes.h"
#include "cpu/elementwise_kernels.h"
#include "cpu/memory-inl.h"
#include "plan/hardware.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// `formula` takes three elements, of which those past kInputs repeat the first. Every step is
/// whole, so no element takes a scalar path that might round in another way.
template <class Element, int kInputs, class Formula>
HWY_INLINE void map_strip(const Strip& strip, const Formula& formula) {
  const std::byte* a = strip.inputs[0].data;
  const std::byte* b = strip.inputs[kInputs > 1 ? 1 : 0].data;
  const std::byte* c = strip.inputs[kInputs > 2 ? 2 : 0].data;
  std::byte* result = strip.result;
  const bool prefetches = strip.prefetches;
  constexpr std::int64_t kInputBytes = kCpuStep * sizeof(Element);
  constexpr std::int64_t kResultSize =
      sizeof(std::invoke_result_t<Formula, Element, Element, Element>);
  for (std::int64_t steps = strip.count / kCpuStep; steps > 0; --steps) {
    if (prefetches) prefetch_ahead(a, kInputBytes);
    if (prefetches && kInputs > 1) prefetch_ahead(b, kInputBytes);
#pragma omp simd
    for (std::int64_t i = 0; i < kCpuStep; ++i) {
      const std::int64_t at = i * static_cast<std::int64_t>(sizeof(Element));
      write_element(result + i * kResultSize,
                    formula(read_element<Element>(a + at), read_element<Element>(b + at),
                            read_element<Element>(c + at)));
    }
    a += kInputBytes;
    b += kInputBytes;
    c += kInputBytes;
    result += kCpuStep * kResultSize;
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
