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
#include "cpu/simd/operands-inl.h"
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

/// Each lane gets the dot product of a line of `a` and the same line of `b`, which are contiguous.
template <DType kDType>
HWY_INLINE std::array<float, kLanes> paired_dots(const Lines& a, const Lines& b) {
  using Format = PackedFormat<kDType>;
  Float sums = splat(0.0F);
  std::array<Bits, Format::kPieceWords> terms{};
  const auto keep = [&](int i, Bits vector) HWY_ATTR { terms[i] = vector; };
  const auto add = [&](int i, Bits vector)
                       HWY_ATTR { sums = Format::multiply_add(terms[i], vector, sums); };
  std::int64_t k = 0;
  for (; k + Format::kPieceDepth <= a.depth; k += Format::kPieceDepth) {
    Format::read_lines(a.data + k * Format::kSize, a.line_stride, keep, a.count);
    Format::read_lines(b.data + k * Format::kSize, b.line_stride, add, a.count);
  }
  if (k < a.depth) {
    Format::read_gathered(a.along(k, a.depth), keep);
    Format::read_gathered(b.along(k, a.depth), add);
  }
  std::array<float, kLanes> found;
  hn::StoreU(sums, kFloats, found.data());
  return found;
}

/// Adds the sums of a pair of contiguous lines' slices to their total, in order.
template <DType kDType>
HWY_INLINE void add_slices(Lines a, Lines b, std::int64_t length, std::byte* total) {
  a.count = b.count = a.depth / length;
  a.depth = b.depth = length;
  a.line_stride = b.line_stride = length * size_of(kDType);
  for (std::int64_t first = 0; first < a.count; first += kLanes) {
    const Lines some = a.lines(first, kLanes);
    const auto sums = paired_dots<kDType>(some, b.lines(first, kLanes));
    for (std::int64_t i = 0; i < some.count; ++i)
      write_element(total, read_element<float>(total) + sums[i]);
  }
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
      if (depth > kDotChains * length && a.depth_stride == size_of(kDType) &&
          b.depth_stride == size_of(kDType)) {
        for (std::int64_t i = 0; i < a.count * b.count; ++i) {
          add_slices<kDType>(a.lines(i / b.count, 1).along(k, depth),
                             b.lines(i % b.count, 1).along(k, depth), length,
                             totals.from(i / b.count, i % b.count).data);
        }
      } else if (a.count * b.count == 1 && depth == length) {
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
