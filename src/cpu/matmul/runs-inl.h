// Promotes the sums of runs: takes off what offsets and zero points added, and applies the scales.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_RUNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_RUNS_INL_H
#undef TILEWRIGHT_CPU_MATMUL_RUNS_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_RUNS_INL_H
#endif

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "cpu/matmul/kernels.h"
#include "cpu/simd/micro_kernel-inl.h"
#include "numeric/mxfp4.h"
#include "plan/matmul/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// What the integer loops multiply by is B's code, plus this.
template <class Format>
constexpr int code_offset(Codes codes) {
  if (codes == Codes::kElements) return Format::kHasOffset ? 128 : 0;
  return codes == Codes::kInt4 ? 8 : kE2m1Offset;
}

/// What a row of A brings to a run.
struct RunRow {
  float scale;
  /// The sum of its int8 codes.
  std::int32_t sum;
};

/// `line` has the run's contiguous elements.
template <bool kInteger>
HWY_INLINE RunRow run_row(const Summation& at, const std::byte* line, std::int64_t depth) {
  const MatmulProblem& problem = *at.problem;
  const Matrix& scales = problem[GemmOperand::kBlockScale];
  RunRow row{.scale = 1, .sum = 0};
  if (scales.present) {
    row.scale = read_element<float>(
        scales.data + problem.offset(scales, at.batch) + at.row * scales.row_stride +
        quick_quotient(at.k, problem.runs.block) * scales.column_stride);
  }
  if constexpr (kInteger) {
    const hn::ScalableTag<std::uint8_t> bytes;
    const hn::ScalableTag<std::uint64_t> wide;
    auto sums = hn::Zero(wide);
    for_each_step<4 * kLanes>(depth, [&](std::int64_t k, auto count) HWY_ATTR {
      sums = sums + hn::SumsOf8(load_lanes(bytes, line + k, count) ^ hn::Set(bytes, 128));
    });
    row.sum = static_cast<std::int32_t>(static_cast<std::int64_t>(hn::ReduceSum(wide, sums)) -
                                        128 * round_up(depth, 4 * kLanes));
  }
  return row;
}

/// A vector of columns' entries in B's tables. Every value here is a whole number that float32
/// holds.
class RunColumns {
 public:
  RunColumns() = default;
  /// `entry` is the first column's.
  HWY_INLINE RunColumns(const Runs& runs, std::int64_t entry, int offset)
      : scale_(splat(1.0F)), zero_(splat(static_cast<float>(offset))) {
    if (runs.has_scales) {
      const std::byte* first = runs.scales + entry * size_of(runs.scale_dtype);
      if (runs.scale_dtype == DType::kBFloat16) {
        scale_ = load_as_float<DType::kBFloat16>(first, Whole{});
      } else if (runs.scale_dtype == DType::kFloat32) {
        scale_ = load_as_float<DType::kFloat32>(first, Whole{});
      } else {
        scale_ = load_as_float<DType::kFloat16>(first, Whole{});
      }
    }
    if (runs.has_zeros) zero_ = zero_ + load_as_float<DType::kInt8>(runs.zeros + entry, Whole{});
  }

  [[nodiscard]] HWY_INLINE Float scale() const { return scale_; }
  /// The offset and the zero point.
  [[nodiscard]] HWY_INLINE Float zero() const { return zero_; }

  /// An integer `sum` lacks what `gain` multiplies it by.
  template <bool kInteger>
  [[nodiscard]] HWY_INLINE Float promoted(Float total, Bits sum, RunRow row, float gain) const {
    const Float value =
        kInteger ? hn::NegMulAdd(zero_, to_float(splat_bits(row.sum)), to_float(sum)) * splat(gain)
                 : from_bits(sum);
    return promote(total, value, scale_, splat(row.scale));
  }

 private:
  Float scale_;
  Float zero_;
};

/// MXFP4's gain is in its table already.
constexpr float missing_gain(const MatmulProblem& problem) {
  return problem.codes == Codes::kInt4 ? static_cast<float>(problem.code_gain()) : 1.0F;
}

HWY_INLINE std::int64_t table_entry(const Summation& at) {
  const MatmulProblem& problem = *at.problem;
  if (!problem.runs.has_scales && !problem.runs.has_zeros) return 0;
  return problem.table_index(at.batch, at.column, quick_quotient(at.k, problem.runs.block));
}

/// Adds a micro-kernel's sums to `totals`, or sets them if `is_first`.
template <class Format>
HWY_NOINLINE void promote_panel(const Summation& at, const RunRow* rows, std::int64_t count,
                                Accumulators sums, Accumulators totals, bool is_first) {
  const std::int64_t entry = table_entry(at);
  const float gain = missing_gain(*at.problem);
  std::array<RunColumns, kPanelVectors> columns{};
  HWY_UNROLL(4)
  for (int i = 0; i < kPanelVectors; ++i)
    columns[i] =
        RunColumns(at.problem->runs, entry + i * kLanes, code_offset<Format>(at.problem->codes));
  for (std::int64_t row = 0; row < count; ++row) {
    const RunRow terms = rows[row];
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      std::byte* total = totals.from(row, i * kLanes).data;
      const Bits sum = load_lanes(kWords, sums.from(row, i * kLanes).data, Whole{});
      store_lanes(
          columns[i].template promoted<Format::kIsInteger>(
              is_first ? splat(0.0F) : load_lanes(kFloats, total, Whole{}), sum, terms, gain),
          total, Whole{});
    }
  }
}

/// Whether integer runs need only B's scales.
constexpr bool has_plain_runs(const MatmulProblem& problem) {
  return problem.has_runs() && problem.dtype() == DType::kInt8 && !problem.runs.has_zeros &&
         !problem[GemmOperand::kBlockScale].present;
}

/// One run of kBaseRows, whose sums begin at `starts`, and are promoted from the registers.
template <class Format>
HWY_NOINLINE void add_plain_run(const std::uint32_t* a, const std::uint32_t* b, std::int64_t words,
                                const std::uint32_t* starts, const Float* scales, int gain_bits,
                                Accumulators totals) {
  HeldSums<Format, kBaseRows> held;
  HWY_UNROLL(24)
  for (int i = 0; i < kBaseRows * kPanelVectors; ++i)
    held[i / kPanelVectors][i % kPanelVectors] = settled(splat_bits(starts[i / kPanelVectors]));
  add_products<Format, kBaseRows>(a, b, words, held);
  HWY_UNROLL(24)
  for (int i = 0; i < kBaseRows * kPanelVectors; ++i) {
    std::byte* total = totals.from(i / kPanelVectors, i % kPanelVectors * kLanes).data;
    const Bits sum = settled(held[i / kPanelVectors][i % kPanelVectors]) << splat_bits(gain_bits);
    store_lanes(
        mul_add(to_float(sum), scales[i % kPanelVectors], load_lanes(kFloats, total, Whole{})),
        total, Whole{});
  }
}

/// Multiplies kBaseRows by a panel over all of a step's plain runs. Promoting a sum takes one FMA,
/// as the offset and the gain are applied to integers.
template <class Format>
HWY_NOINLINE void multiply_plain_runs(const PanelPair& step, const Summation& at,
                                      const std::array<RunRow, kBaseRows>* rows,
                                      Accumulators totals, bool is_first) {
  const Runs runs = at.problem->runs;
  const int offset = code_offset<Format>(at.problem->codes);
  const int gain_bits = std::countr_zero(static_cast<unsigned>(missing_gain(*at.problem)));
  const std::int64_t words = Format::words_in(runs.length);
  std::int64_t entry = table_entry(at);
  std::int64_t left_in_block = runs.block - (at.k - quick_quotient(at.k, runs.block) * runs.block);
  for (int row = 0; is_first && row < kBaseRows; ++row)
    std::memset(totals.from(row, 0).data, 0, 4 * kPanelColumns);
  for (PanelPair rest = step; rest.words > 0; rest = rest.after(words), ++rows) {
    std::array<std::uint32_t, kBaseRows> starts;
    HWY_UNROLL(8)
    for (int row = 0; row < kBaseRows; ++row) starts[row] = -offset * (*rows)[row].sum;
    std::array<Float, kPanelVectors> scales{};
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i)
      scales[i] = RunColumns(runs, entry + i * kLanes, 0).scale();
    add_plain_run<Format>(rest.a, rest.b, std::min(rest.words, words), starts.data(), scales.data(),
                          gain_bits, totals);
    left_in_block -= runs.length;
    if (left_in_block > 0) continue;
    left_in_block = runs.block;
    entry += kWeightPanel;
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
