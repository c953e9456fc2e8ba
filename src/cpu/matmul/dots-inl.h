// Products with too few results to fill a vector, each as a dot product of its own.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_DOTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_DOTS_INL_H
#undef TILEWRIGHT_CPU_MATMUL_DOTS_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_DOTS_INL_H
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "core/bytes.h"
#include "cpu/matmul/kernels.h"
#include "numeric/elements.h"
#include "plan/matmul/tiling.h"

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

/// Adds the sum of each slice of `length` to its result, in order. Slices and results are taken
/// kChains at a time, which hide each other's latency.
template <DType kDType, int kChains>
HWY_INLINE void add_float_dots(const Lines& a, const Lines& b, std::int64_t length,
                               Accumulators totals) {
  struct Chain {
    const std::byte* a;
    const std::byte* b;
    std::byte* total;
  };
  std::array<Chain, kChains> chains{};
  const auto run = [&](int count) HWY_ATTR {
    std::fill(chains.begin() + count, chains.end(), chains[0]);
    std::array<float, kChains> accumulators{};
    for (std::int64_t k = 0; k < length; ++k) {
      HWY_UNROLL(4)
      for (int i = 0; i < kChains; ++i) {
        accumulators[i] =
            std::fma(scalar::read_float(chains[i].a + k * a.depth_stride, kDType),
                     scalar::read_float(chains[i].b + k * b.depth_stride, kDType), accumulators[i]);
      }
    }
    for (int i = 0; i < count; ++i)
      write_element(chains[i].total, read_element<float>(chains[i].total) + accumulators[i]);
  };
  int waiting = 0;
  for (std::int64_t k = 0; k < a.depth; k += length) {
    for (std::int64_t row = 0; row < a.count; ++row) {
      for (std::int64_t column = 0; column < b.count; ++column) {
        chains[waiting++] = {.a = a.lines(row, 1).along(k, length).data,
                             .b = b.lines(column, 1).along(k, length).data,
                             .total = totals.from(row, column).data};
        if (waiting == kChains) run(std::exchange(waiting, 0));
      }
    }
  }
  if (waiting > 0) run(waiting);
}

template <DType kDType>
HWY_FLATTEN void dots(const Lines& a, const Lines& b, std::int64_t slice_length,
                      Accumulators totals) {
  for (std::int64_t row = 0; row < a.count; ++row) {
    for (std::int64_t column = 0; column < b.count; ++column) {
      std::byte* total = totals.from(row, column).data;
      if constexpr (kDType == DType::kInt8) {
        write_element(total, integer_dot(a.lines(row, 1), b.lines(column, 1)));
      } else {
        write_element(total, -0.0F);  // Adding to it changes no sum.
      }
    }
  }
  if constexpr (kDType != DType::kInt8) {
    // The whole slices, and then a shorter one.
    for (std::int64_t k = 0; k < a.depth;) {
      const std::int64_t length = std::min(slice_length, a.depth - k);
      const std::int64_t depth = quick_quotient(a.depth - k, length) * length;
      if (a.count * b.count == 1 && depth == length) {
        add_float_dots<kDType, 1>(a.along(k, depth), b.along(k, depth), length, totals);
      } else {
        add_float_dots<kDType, kDotChains>(a.along(k, depth), b.along(k, depth), length, totals);
      }
      k += depth;
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
