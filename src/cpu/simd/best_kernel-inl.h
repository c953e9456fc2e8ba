// Chooses among the micro-kernels. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_BEST_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_BEST_KERNEL_INL_H
#undef TILEWRIGHT_CPU_SIMD_BEST_KERNEL_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_BEST_KERNEL_INL_H
#endif

#include <type_traits>

#include "cpu/runtime/instruction_sets.h"
#include "cpu/simd/amx-inl.h"
#include "cpu/simd/i8mm-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// Calls `visit` with the `std::type_identity` of the best micro-kernel for a dtype. Only if
/// `is_fast` may that round in a way of its own.
template <DType kDType, class Visit>
auto with_best_kernel([[maybe_unused]] bool is_fast, const Visit& visit) {
  [[maybe_unused]] const Extension own = extension();
  using Dots [[maybe_unused]] = PackedFormat<kDType, true>;
#if HWY_TARGET == HWY_AVX3_DL
  if constexpr (kDType == DType::kInt8 || kDType == DType::kBFloat16) {
    if (own != Extension::kNone && (is_fast || kDType == DType::kInt8)) {
      return own == Extension::kAmx ? visit(std::type_identity<AmxKernel<Dots>>())
                                    : visit(std::type_identity<VectorKernel<Dots>>());
    }
  }
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kDType == DType::kInt8) {
    if (own == Extension::kAvxVnni) return visit(std::type_identity<VectorKernel<Dots>>());
  }
#elif HWY_TARGET == HWY_NEON_BF16
  if constexpr (kDType == DType::kInt8) {
    if (own == Extension::kI8mm) return visit(std::type_identity<I8mmKernel>());
  }
#endif
  return visit(std::type_identity<VectorKernel<PackedFormat<kDType>>>());
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
