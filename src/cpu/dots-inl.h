// Products with too few results to fill a vector, each as a dot product of its own.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_DOTS_INL_H
#undef TILEWRIGHT_CPU_DOTS_INL_H
#else
#define TILEWRIGHT_CPU_DOTS_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>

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

/// The chains of kChains results from `first` on hide each other's latency. Any that are past the
/// last result repeat it.
template <DType kDType, int kChains>
HWY_INLINE void float_dots(const Lines& a, const Lines& b, std::int64_t first, Sums sums) {
  struct Chain {
    const std::byte* a;
    const std::byte* b;
    std::byte* target;
    float sum;
  };
  std::array<Chain, kChains> chains{};
  for (Chain& chain : chains) {
    const auto [row, column] = std::div(std::min(first++, a.count * b.count - 1), b.count);
    chain = {.a = a.lines(row, 1).data,
             .b = b.lines(column, 1).data,
             .target = sums.from(row, column).data,
             .sum = 0};
  }
  for (std::int64_t k = 0; k < a.depth; ++k) {
    HWY_UNROLL(4)
    for (Chain& chain : chains) {
      chain.sum = std::fma(scalar::read_float(chain.a + k * a.depth_stride, kDType),
                           scalar::read_float(chain.b + k * b.depth_stride, kDType), chain.sum);
    }
  }
  for (const Chain& chain : chains) write_element(chain.target, chain.sum);
}

template <DType kDType>
HWY_FLATTEN void dots(const Lines& a, const Lines& b, Sums sums) {
  constexpr int kChains = 4;
  const std::int64_t results = a.count * b.count;
  if constexpr (kDType == DType::kInt8) {
    for (std::int64_t result = 0; result < results; ++result) {
      const auto [row, column] = std::div(result, b.count);
      write_element(sums.from(row, column).data, integer_dot(a.lines(row, 1), b.lines(column, 1)));
    }
  } else if (results == 1) {
    float_dots<kDType, 1>(a, b, 0, sums);
  } else {
    for (std::int64_t first = 0; first < results; first += kChains)
      float_dots<kDType, kChains>(a, b, first, sums);
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
