// The packed product: panels of B, a panel of A, and the micro-kernel that multiplies them.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#undef TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#endif

#include "cpu/matmul/operands-inl.h"
#include "plan/hardware.h"
#include "plan/matmul/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// With kBaseRows, the accumulators take 12 of 16 registers, or 24 of 32.
inline constexpr int kPanelVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
inline constexpr std::int64_t kPanelColumns = kPanelVectors * kLanes;
static_assert(kCpuStep % kPanelColumns == 0);

/// A panel holds, for each word along K, the words of its columns.
template <DType kDType>
void pack(const Lines& b, std::byte* panels) {
  using Format = PackedFormat<kDType>;
  constexpr int kDepth = Format::kPieceDepth;
  const std::int64_t words = Format::words_in(b.depth);
  const auto into = [&](std::int64_t column, std::int64_t k) HWY_ATTR {
    std::uint32_t* first = reinterpret_cast<std::uint32_t*>(panels) +
                           column / kPanelColumns * kPanelColumns * words + column % kPanelColumns +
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
    for (std::int64_t column = 0, stride = b.line_stride; column < whole_columns;
         column += kLanes) {
      for (std::int64_t k = 0; k < whole_depth; k += kDepth) {
        Format::read_lines(data + column * stride + k * Format::kSize, stride, into(column, k));
      }
    }
  } else {
    for (std::int64_t k = 0, stride = b.depth_stride; k < whole_depth; k += kDepth) {
      for (std::int64_t column = 0; column < whole_columns; column += kLanes) {
        Format::read_across(data + k * stride + column * Format::kSize, stride, into(column, k));
      }
    }
  }
  for (std::int64_t column = 0; column < round_up(b.count, kPanelColumns); column += kLanes) {
    for (std::int64_t k = column < whole_columns ? whole_depth : 0; k < b.depth; k += kDepth) {
      Format::read_gathered(b.lines(column, kLanes).along(k, kDepth), into(column, k));
    }
  }
}

/// Up to kBaseRows of one step of A. The pitch is a constant, so one register addresses them all.
struct PanelOfA {
  static constexpr int kPitch = kMaxCpuStepBytes / 4 + 16;
  HWY_ALIGN std::array<std::uint32_t, kBaseRows * kPitch> words;
  std::array<std::uint32_t, kBaseRows> excess;
};

/// Intrinsics change a vector's type. Unless a sum passes through this, or if its loop is unrolled,
/// GCC keeps it in both types, and runs out of registers.
template <class Vector>
HWY_INLINE Vector settled(Vector sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
  return sum;
}

inline constexpr std::array<std::byte, 4 * kPanelColumns> kZeroAccumulators{};

template <DType kDType, int kRows>
HWY_NOINLINE void micro_kernel(const PanelOfA& a, const std::uint32_t* b, std::int64_t words,
                               Accumulators accumulators, bool is_first) {
  using Format = PackedFormat<kDType>;
  using Sum = Format::Sum;
  const hn::DFromV<Sum> tag;
  Sum held[kRows][kPanelVectors];  // NOLINT(*-c-arrays): they must stay in registers.
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    // The first step reads zeros, which spares it a branch for each vector.
    const std::byte* first = is_first ? kZeroAccumulators.data() : accumulators.from(row, 0).data;
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      held[row][i] = load_lanes(tag, first + 4 * i * kLanes, Whole{});
      if constexpr (Format::kHasOffset) held[row][i] = held[row][i] - splat_bits(a.excess[row]);
    }
    prefetch_ahead(accumulators.from(row, 0).data, 4 * kPanelColumns, 4 * kPanelColumns);
  }
  HWY_ASSUME(words > 0);
  for (std::int64_t k = 0; k < words; ++k, b += kPanelColumns) {
    Bits columns[kPanelVectors];  // NOLINT(*-c-arrays)
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) columns[i] = hn::Load(kWords, b + i * kLanes);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      const Bits word = splat_bits(a.words[row * PanelOfA::kPitch + k]);
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelVectors; ++i) {
        held[row][i] = settled(Format::multiply_add(word, columns[i], held[row][i]));
      }
    }
  }
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) {
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      store_lanes(held[row][i], accumulators.from(row, 0).data + 4 * i * kLanes, Whole{});
    }
  }
}

template <DType kDType, int kRows = kBaseRows>
auto micro_kernel_for(std::int64_t rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return micro_kernel_for<kDType, kRows - 1>(rows);
  }
  return micro_kernel<kDType, kRows>;
}

/// Each panel of A stays in L1 while B's panels come from L2.
template <DType kDType>
void multiply(const Lines& a, const std::byte* panels, std::int64_t columns,
              Accumulators accumulators, bool is_first, const Lines& next_b) {
  using Format = PackedFormat<kDType>;
  const std::int64_t words = Format::words_in(a.depth);
  const std::int64_t turns = ceil_div(columns, kPanelColumns);
  Prefetcher ahead_in_b(next_b, Format::kSize, turns * ceil_div(a.count, kBaseRows));
  PanelOfA panel;
  std::array<std::byte, kBaseRows * kMaxCpuStepBytes> gathered;
  for (std::int64_t first = 0; first < a.count; first += kBaseRows) {
    Lines rows = a.lines(first, kBaseRows);
    if (rows.depth_stride != Format::kSize)
      rows = Format::gather(rows, gathered.data(), kMaxCpuStepBytes);
    for (int row = 0; row < rows.count; ++row) {
      panel.excess[row] = Format::widen_line(rows.data + row * rows.line_stride, rows.depth,
                                             &panel.words[row * PanelOfA::kPitch]);
    }
    const auto kernel = micro_kernel_for<kDType>(rows.count);
    Prefetcher ahead_in_a(a.lines(first + kBaseRows, kBaseRows), Format::kSize, turns);
    for (std::int64_t column = 0; column < columns; column += kPanelColumns) {
      ahead_in_a.take_turn();
      ahead_in_b.take_turn();
      kernel(panel, reinterpret_cast<const std::uint32_t*>(panels) + column * words, words,
             accumulators.from(first, column), is_first);
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
