// Products with too few results to fill a vector, each as a dot product of its own.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_DOTS_INL_H
#undef TILEWRIGHT_CPU_DOTS_INL_H
#else
#define TILEWRIGHT_CPU_DOTS_INL_H
#endif

#include <array>
#include <cmath>
#include <cstdint>

#include "core/bytes.h"
#include "cpu/matmul_kernels.h"
#include "numeric/results.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// Wraps, as the vector loops do.
HWY_INLINE std::uint32_t integer_dot(const Lines& a, const Lines& b) {
  const auto along = [&](std::int64_t a_stride, std::int64_t b_stride) HWY_ATTR {
    std::uint32_t sum = 0;
    for (std::int64_t k = 0; k < a.depth; ++k) {
      sum += read_element<std::int8_t>(a.data + k * a_stride) *
             read_element<std::int8_t>(b.data + k * b_stride);
    }
    return sum;
  };
  // With constant strides, the compiler vectorizes it.
  return a.depth_stride == 1 && b.depth_stride == 1 ? along(1, 1)
                                                    : along(a.depth_stride, b.depth_stride);
}

/// The chains of kColumns neighbouring results hide each other's latency.
template <DType kDType, int kColumns>
HWY_INLINE void float_dots(const Lines& a, const Lines& b, std::byte* sums) {
  std::array<float, kColumns> chains{};
  for (std::int64_t k = 0; k < a.depth; ++k) {
    const float factor = scalar::read_float(a.data + k * a.depth_stride, kDType);
    for (int i = 0; i < kColumns; ++i) {
      const std::byte* other = b.data + i * b.line_stride + k * b.depth_stride;
      chains[i] = std::fma(factor, scalar::read_float(other, kDType), chains[i]);
    }
  }
  write_element(sums, chains);
}

template <DType kDType>
HWY_FLATTEN void dots(const Lines& a, const Lines& b, Sums sums) {
  for (std::int64_t row = 0; row < a.count; ++row) {
    for (std::int64_t column = 0; column < b.count;) {
      const Lines rest = b.lines(column, b.count);
      std::byte* target = sums.from(row, column).data;
      if constexpr (kDType == DType::kInt8) {
        write_element(target, integer_dot(a.lines(row, 1), rest));
        ++column;
      } else if (rest.count >= 4) {
        float_dots<kDType, 4>(a.lines(row, 1), rest, target);
        column += 4;
      } else {
        float_dots<kDType, 1>(a.lines(row, 1), rest, target);
        ++column;
      }
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
