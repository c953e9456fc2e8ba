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

template <class Format>
Panels pack(const Lines& b, const Summation& /*summation*/, Buffer& room) {
  const std::int64_t words = Format::words_in(b.depth);
  auto* panels =
      reinterpret_cast<std::uint32_t*>(room.reserve(round_up(b.count, kCpuStep) * words));
  pack_into<Format>(b, words, 0, panels);
  clear_around(0, b.count, words, panels);
  return {.data = room.bytes(), .words = words};
}

/// Holds a panel of A, which is a few rows of one step, and multiplies it by panels of B.
template <class Kernel>
class PanelProduct {  // NOLINT(*-member-init): `load` writes the arrays.
 public:
  PanelProduct(const MatmulProblem& problem, Lookahead& ahead)  // NOLINT(*-member-init)
      : ahead_(ahead),
        run_(problem.runs.length),
        kernel_(Format::words_in(run_ > 0 ? run_ : kLongRun)) {}

  /// Adds to the rows' `excess`, which runs take off in their own way.
  void load(const Lines& rows, const Summation& at, std::uint32_t* excess) {
    at_ = at;
    rows_ = static_cast<int>(rows.count);
    depth_ = rows.depth;
    std::array<std::byte, kBaseRows * kMaxCpuStepBytes> gathered;
    for (int first = 0; first < rows_; first += kBaseRows) {
      Lines some = rows.lines(first, kBaseRows);
      if (some.depth_stride != Format::kSize)
        some = Format::gather(some, gathered.data(), kMaxCpuStepBytes);
      for (int row = 0; row < some.count; ++row)
        excess[first + row] += load_row(first + row, some.data + row * some.line_stride);
    }
  }

  HWY_INLINE void multiply(const std::uint32_t* b, std::int64_t column, const std::uint32_t* excess,
                           Accumulators accumulators, bool is_first) const {
    if constexpr (!Kernel::kLooksAhead) ahead_.take_turns(Format::words_in(depth_));
    if (run_ == 0) {
      const PanelPair pair = pair_of(b, 0, depth_);
      if (!as_hopper(pair, accumulators, is_first))
        kernel_.multiply(pair, excess, accumulators, is_first);
      return;
    }
    if constexpr (Format::kIsInteger && std::is_same_v<Kernel, VectorKernel<Format>>) {
      if (rows_ == kBaseRows && has_plain_runs(*at_.problem)) {
        multiply_plain_runs<Format>(pair_of(b, 0, depth_), at_.from(0, column, 0), runs_.data(),
                                    accumulators, is_first);
        return;
      }
    }
    HWY_ALIGN std::array<std::byte, Kernel::kRows * 4 * kPanelColumns> held;
    const Accumulators sums{.data = held.data(), .row_stride = 4 * kPanelColumns};
    for (int k = 0, index = 0; k < depth_; k += run_, ++index) {
      const PanelPair pair = pair_of(b, k, std::min<std::int64_t>(run_, depth_ - k));
      if (!as_hopper(pair, sums, true)) kernel_.set_sums(pair, sums);
      promote_panel<typename Format::Words>(at_.from(0, column, k), runs_[index].data(), rows_,
                                            sums, accumulators, is_first && k == 0);
    }
  }

 private:
  using Format = Kernel::Format;
  static constexpr int kMaxRuns = kMaxCpuStepBytes / kShortRun;

  HWY_INLINE std::uint32_t load_row(int row, const std::byte* line) {
    for (int k = 0, index = 0; run_ > 0 && k < depth_; k += run_, ++index) {
      runs_[index][row] = run_row<Format::kIsInteger>(at_.from(row, 0, k), line + k,
                                                      std::min<std::int64_t>(run_, depth_ - k));
    }
    return Format::widen_line(line, depth_, &words_[row * kPitchOfA]);
  }

  HWY_INLINE PanelPair pair_of(const std::uint32_t* b, std::int64_t k, std::int64_t depth) const {
    const PanelPair all{
        .a = words_, .rows = rows_, .b = b, .words = Format::words_in(k + depth), .ahead = &ahead_};
    return all.after(Format::words_in(k));
  }

  // Returns false, with nothing done, unless the summation asks for Hopper's rounding.
  [[nodiscard]] HWY_INLINE bool as_hopper([[maybe_unused]] const PanelPair& pair,
                                          [[maybe_unused]] Accumulators accumulators,
                                          [[maybe_unused]] bool is_first) const {
    if constexpr (!Format::kIsInteger && Format::kExpansion > 1) {
      if (at_.problem->hopper) {
        HopperKernel<Format::kElement>::multiply(pair.a, pair.rows, pair.b, pair.words,
                                                 accumulators, is_first);
        return true;
      }
    }
    return false;
  }

  Buffer room_;
  std::uint32_t* words_ =
      reinterpret_cast<std::uint32_t*>(room_.reserve(Kernel::kRows * kPitchOfA));
  Lookahead& ahead_;
  std::array<std::array<RunRow, Kernel::kRows>, kMaxRuns> runs_;
  int run_;
  Kernel kernel_;
  Summation at_;
  int rows_ = 0;
  std::int64_t depth_ = 0;
};

/// Each panel of A stays in L1 while B's panels come from L2.
template <class Kernel>
void multiply(const Lines& a, Panels b, std::int64_t columns, const Summation& summation,
              Accumulators accumulators, const Step& step) {
  constexpr int kSize = Kernel::Format::kSize;
  constexpr int kRows = Kernel::kRows;
  const std::int64_t turns = ceil_div(columns, kPanelColumns) * Kernel::Format::words_in(a.depth);
  Lookahead ahead{.a = {}, .b = {step.next_b, kSize, turns * ceil_div(a.count, kRows)}};
  PanelProduct<Kernel> product(*summation.problem, ahead);
  for (std::int64_t first = 0; first < a.count; first += kRows) {
    product.load(a.lines(first, kRows), summation.from(first, 0, 0), step.excess + first);
    ahead.a = {a.lines(first + kRows, kRows), kSize, turns};
    const std::uint32_t* excess = step.is_last ? step.excess + first : kNoExcess.data();
    for (std::int64_t column = 0; column < columns; column += kPanelColumns) {
      product.multiply(reinterpret_cast<const std::uint32_t*>(b.data) + column * b.words, column,
                       excess, accumulators.from(first, column), step.is_first);
    }
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
