// Panels of B, and the micro-kernel that multiplies a few rows of A by one of them.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_MICRO_KERNEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_MICRO_KERNEL_INL_H
#undef TILEWRIGHT_CPU_SIMD_MICRO_KERNEL_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_MICRO_KERNEL_INL_H
#endif

#include "cpu/simd/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// A panel holds, for each of `words` along K, the words of its columns. This is where a column's
/// first word is. The next is kPanelColumns further.
HWY_INLINE std::int64_t place_in_panels(std::int64_t column, std::int64_t words) {
  return column / kPanelColumns * kPanelColumns * words + column % kPanelColumns;
}

/// Sets the whole vectors to zero that share a panel with the columns from `first` to `end`.
HWY_INLINE void clear_around(std::int64_t first, std::int64_t end, std::int64_t words,
                             std::uint32_t* panels) {
  const auto clear = [&](std::int64_t column) HWY_ATTR {
    for (std::int64_t k = 0; k < words; ++k)
      hn::Store(splat_bits(0), kWords, panels + place_in_panels(column, words) + k * kPanelColumns);
  };
  for (std::int64_t column = first / kLanes * kLanes; column % kPanelColumns != 0; column -= kLanes)
    clear(column - kLanes);
  for (std::int64_t column = round_up(end, kLanes); column % kPanelColumns != 0; column += kLanes)
    clear(column);
}

/// Packs `b` as the columns from `first_column`, a multiple of kLanes. It pads with zeros to whole
/// vectors and pieces.
template <class Format>
void pack_into(const Lines& b, std::int64_t words, std::int64_t first_column,
               std::uint32_t* panels) {
  constexpr int kDepth = Format::kPieceDepth;
  const auto into = [&](std::int64_t column, std::int64_t k) HWY_ATTR {
    std::uint32_t* first = panels + place_in_panels(first_column + column, words) +
                           k / kDepth * Format::kPieceWords * kPanelColumns;
    return [first](int i, Bits vector)
               HWY_ATTR { hn::Store(vector, kWords, first + i * kPanelColumns); };
  };
  const bool along_k = b.depth_stride == Format::kSize;
  const std::int64_t whole_columns =
      along_k || b.line_stride == Format::kSize ? b.count / kLanes * kLanes : 0;
  const std::int64_t whole_depth = b.depth / kDepth * kDepth;
  const std::byte* data = b.data;
  if (along_k) {
    constexpr int kLineDepth = kCacheLineBytes / Format::kSize;
    for (std::int64_t column = 0, stride = b.line_stride; column < whole_columns;
         column += kLanes) {
      std::int64_t k = 0;
      // Sixteen lines may share a set of L1, so each cache line is read just once.
      for (; kLanes == 16 && k + kLineDepth <= whole_depth; k += kLineDepth) {
        HWY_ALIGN std::array<std::byte, kLanes * kCacheLineBytes> near;
        const std::byte* line = data + column * stride + k * Format::kSize;
        HWY_UNROLL(16)
        for (int i = 0; i < kLanes; ++i, line += stride) {
          store_lanes(load_lanes(kWords, line, Whole{}), &near[i * kCacheLineBytes], Whole{});
          if (column + kLanes < b.count) __builtin_prefetch(line + kLanes * stride, 0, 2);
        }
        for (int i = 0; i < kLineDepth; i += kDepth)
          Format::read_lines(&near[i * Format::kSize], kCacheLineBytes, into(column, k + i));
      }
      for (; k < whole_depth; k += kDepth)
        Format::read_lines(data + column * stride + k * Format::kSize, stride, into(column, k));
    }
  } else {
    for (std::int64_t k = 0, stride = b.depth_stride; k < whole_depth; k += kDepth) {
      for (std::int64_t column = 0; column < whole_columns; column += kLanes) {
        Format::read_across(data + k * stride + column * Format::kSize, stride, into(column, k));
      }
    }
  }
  for (std::int64_t column = 0; column < b.count; column += kLanes) {
    for (std::int64_t k = column < whole_columns ? whole_depth : 0; k < b.depth; k += kDepth) {
      Format::read_gathered(b.lines(column, kLanes).along(k, kDepth), into(column, k));
    }
  }
}

inline constexpr std::array<std::byte, 4 * kPanelColumns> kZeroAccumulators{};
inline constexpr std::array<std::uint32_t, kAmxRows> kNoExcess{};

/// How far ahead the micro-kernel asks for B. On Zen 5 that gains 8% for weights in memory.
inline constexpr std::int64_t kPanelDistance = 4096;

/// The accumulators of a panel of A by one of B.
template <class Format, int kRows>
using HeldSums = Format::Sum[kRows][kPanelVectors];  // NOLINT(*-c-arrays): in registers.

template <class Format, int kRows>
HWY_INLINE void add_products(const std::uint32_t* a, const std::uint32_t* b, std::int64_t words,
                             HeldSums<Format, kRows>& held) {
  HWY_ASSUME(words > 0);
  for (std::int64_t k = 0; k < words; ++k, b += kPanelColumns) {
    prefetch_ahead(reinterpret_cast<const std::byte*>(b), 4 * kPanelColumns, kPanelDistance);
    Bits columns[kPanelVectors];  // NOLINT(*-c-arrays)
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) columns[i] = hn::LoadU(kWords, b + i * kLanes);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Bits word = splat_bits(a[row * kPitchOfA + k]);
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelVectors; ++i) {
        held[row][i] = settled(Format::multiply_add(word, columns[i], held[row][i]));
      }
    }
  }
}

template <class Format, int kRows>
HWY_NOINLINE void micro_kernel(const std::uint32_t* a, const std::uint32_t* excess,
                               const std::uint32_t* b, std::int64_t words,
                               Accumulators accumulators, bool is_first) {
  const hn::DFromV<typename Format::Sum> tag;
  HeldSums<Format, kRows> held;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    // The first step reads zeros, which spares it a branch for each vector.
    const std::byte* first = is_first ? kZeroAccumulators.data() : accumulators.from(row, 0).data;
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      held[row][i] = load_lanes(tag, first + 4 * i * kLanes, Whole{});
      if constexpr (Format::kHasOffset) held[row][i] = held[row][i] - splat_bits(excess[row]);
    }
    prefetch_ahead(accumulators.from(row, 0).data, 4 * kPanelColumns, 4 * kPanelColumns);
  }
  add_products<Format, kRows>(a, b, words, held);
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      store_lanes(held[row][i], accumulators.from(row, 0).data + 4 * i * kLanes, Whole{});
    }
  }
}

template <class Format, int kRows = kBaseRows>
auto micro_kernel_for(std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return micro_kernel_for<Format, kRows - 1>(rows);
  }
  return micro_kernel<Format, kRows>;
}

/// A panel of A, whose rows are kPitchOfA apart, and one of B.
struct PanelPair {
  const std::uint32_t* a;
  int rows;
  const std::uint32_t* b;
  std::int64_t words;
  /// If there is one, a kernel with kLooksAhead takes its turns.
  Lookahead* ahead = nullptr;

  [[nodiscard]] PanelPair after(std::int64_t first) const {
    return {.a = a + first,
            .rows = rows,
            .b = b + first * kPanelColumns,
            .words = words - first,
            .ahead = ahead};
  }
};

/// The micro-kernel for any instruction set. The others have the same members. Any may read a whole
/// kRows of A, and ignore those that aren't in use.
template <class PanelFormat>
struct VectorKernel {
  using Format = PanelFormat;
  static constexpr int kRows = kBaseRows;
  static constexpr bool kLooksAhead = false;

  explicit VectorKernel(std::int64_t /*usual_words*/ = 0) {}

  /// Continues the accumulators unless `is_first`, and takes each row's `excess` off them.
  static HWY_INLINE void multiply(const PanelPair& pair, const std::uint32_t* excess,
                                  Accumulators accumulators, bool is_first) {
    micro_kernel_for<typename Format::Words>(pair.rows)(pair.a, excess, pair.b, pair.words,
                                                        accumulators, is_first);
  }

  /// The plain sums, for which there must be kRows of room.
  static HWY_INLINE void set_sums(const PanelPair& pair, Accumulators sums) {
    multiply(pair, kNoExcess.data(), sums, true);
  }
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
