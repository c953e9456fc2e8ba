// The packed product: panels of B, a panel of A, and the micro-kernel that multiplies them.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#undef TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_GEMM_INL_H
#endif

#include "cpu/matmul/runs-inl.h"
#include "cpu/simd/hopper-inl.h"
#include "cpu/simd/micro_kernel-inl.h"
#include "plan/hardware.h"
#include "plan/matmul/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

static_assert(kCpuStep == kWeightPanel);

template <DType kDType>
Panels pack(const Lines& b, const Summation& /*summation*/, Buffer& room) {
  const std::int64_t words = PackedFormat<kDType>::words_in(b.depth);
  auto* panels =
      reinterpret_cast<std::uint32_t*>(room.reserve(round_up(b.count, kCpuStep) * words));
  pack_into<kDType>(b, words, 0, panels);
  clear_around(0, b.count, words, panels);
  return {.data = room.bytes(), .words = words};
}

/// Up to kBaseRows of one step of A.
struct PanelOfA {
  static constexpr int kMaxRuns = kMaxCpuStepBytes / kShortRun;
  HWY_ALIGN std::array<std::uint32_t, kBaseRows * kPitchOfA> words;
  /// Without runs: what B's offset adds to each row's sums.
  std::array<std::uint32_t, kBaseRows> excess;
  std::array<std::array<RunRow, kBaseRows>, kMaxRuns> runs;
};

/// Multiplies a panel of A by one of B, with the micro-kernel that the summation asks for.
template <DType kDType>
class PanelProduct {
 public:
  PanelProduct(const Lines& rows, const Summation& at)
      : at_(at), rows_(rows.count), depth_(rows.depth) {
    const int run = at.problem->runs.length;
    for (int row = 0; row < rows.count; ++row) {
      const std::byte* line = rows.data + row * rows.line_stride;
      const std::uint32_t excess = Format::widen_line(line, depth_, &a_.words[row * kPitchOfA]);
      a_.excess[row] = run > 0 ? 0 : excess;
      for (int k = 0, index = 0; run > 0 && k < depth_; k += run, ++index) {
        a_.runs[index][row] = run_row<Format::kIsInteger>(at.from(row, 0, k), line + k,
                                                          std::min<std::int64_t>(run, depth_ - k));
      }
    }
  }

  HWY_INLINE void multiply(const std::uint32_t* b, std::int64_t column, Accumulators accumulators,
                           bool is_first) const {
    const int run = at_.problem->runs.length;
    if (run == 0) {
      add_products(0, depth_, b, accumulators, is_first);
      return;
    }
    HWY_ALIGN std::array<std::byte, kBaseRows * 4 * kPanelColumns> held;
    const Accumulators sums{.data = held.data(), .row_stride = 4 * kPanelColumns};
    for (int k = 0, index = 0; k < depth_; k += run, ++index) {
      add_products(k, std::min<std::int64_t>(run, depth_ - k), b, sums, true);
      promote_panel<Format::kIsInteger>(at_.from(0, column, k), a_.runs[index].data(), rows_, sums,
                                        accumulators, is_first && k == 0);
    }
  }

 private:
  using Format = PackedFormat<kDType>;
  // All floats are packed alike.
  static constexpr DType kPacked = Format::kIsInteger ? DType::kInt8 : DType::kFloat32;

  HWY_INLINE void add_products(std::int64_t k, std::int64_t depth, const std::uint32_t* b,
                               Accumulators accumulators, bool is_first) const {
    const std::int64_t first = Format::words_in(k);
    b += first * kPanelColumns;
    if constexpr (!Format::kIsInteger && kDType != DType::kFloat32) {
      if (at_.problem->hopper) {
        HopperKernel<kDType>::multiply(&a_.words[first], rows_, b, Format::words_in(depth),
                                       accumulators, is_first);
        return;
      }
    }
    kernel_(&a_.words[first], a_.excess.data(), b, Format::words_in(depth), accumulators, is_first);
  }

  PanelOfA a_;
  Summation at_;
  std::int64_t rows_;
  std::int64_t depth_;
  decltype(micro_kernel_for<kPacked>(0)) kernel_ = micro_kernel_for<kPacked>(rows_);
};

/// Each panel of A stays in L1 while B's panels come from L2.
template <DType kDType>
void multiply(const Lines& a, Panels b, std::int64_t columns, const Summation& summation,
              Accumulators accumulators, bool is_first, const Lines& next_b) {
  using Format = PackedFormat<kDType>;
  const std::int64_t turns = ceil_div(columns, kPanelColumns);
  Prefetcher ahead_in_b(next_b, Format::kSize, turns * ceil_div(a.count, kBaseRows));
  std::array<std::byte, kBaseRows * kMaxCpuStepBytes> gathered;
  for (std::int64_t first = 0; first < a.count; first += kBaseRows) {
    Lines rows = a.lines(first, kBaseRows);
    if (rows.depth_stride != Format::kSize)
      rows = Format::gather(rows, gathered.data(), kMaxCpuStepBytes);
    const PanelProduct<kDType> product(rows, summation.from(first, 0, 0));
    Prefetcher ahead_in_a(a.lines(first + kBaseRows, kBaseRows), Format::kSize, turns);
    for (std::int64_t column = 0; column < columns; column += kPanelColumns) {
      ahead_in_a.take_turn();
      ahead_in_b.take_turn();
      product.multiply(reinterpret_cast<const std::uint32_t*>(b.data) + column * b.words, column,
                       accumulators.from(first, column), is_first);
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
