// The vector loops of the matrix products. A float sum is always one chain of FMAs along K, so
// they all give the same bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "core/problems/matmul.h"
#include "cpu/runtime/staging.h"
#include "plan/hardware.h"
#include "tilewright/dtype.h"

namespace tilewright::cpu {

inline constexpr int kVectorColumns = 16;

/// Rows of A, or columns of B, as lines along K. Strides are in bytes. Those of a packed weight
/// only hold from panel to panel, and from word to word.
struct Lines {
  const std::byte* data = nullptr;
  std::int64_t line_stride = 0;
  std::int64_t depth_stride = 0;
  std::int64_t count = 0;
  std::int64_t depth = 0;

  /// Up to `most` lines from `first`.
  [[nodiscard]] Lines lines(std::int64_t first, std::int64_t most) const {
    Lines part = *this;
    part.data += first * line_stride;
    part.count = std::clamp<std::int64_t>(count - first, 0, most);
    return part;
  }

  /// Up to `most` elements of each line, from `first`.
  [[nodiscard]] Lines along(std::int64_t first, std::int64_t most) const {
    Lines part = *this;
    part.data += first * depth_stride;
    part.depth = std::clamp<std::int64_t>(depth - first, 0, most);
    return part;
  }

  bool operator==(const Lines&) const = default;
};

/// Asks for the cache lines of what comes next, a few between each two micro-kernels.
class Prefetcher {
 public:
  /// It gets through `lines` in `turns`.
  Prefetcher(const Lines& lines, int element_bytes, std::int64_t turns) : run_(lines.data) {
    const bool along_k = lines.depth_stride == element_bytes;
    const bool has_runs = along_k || lines.line_stride == element_bytes;
    if (lines.count == 0 || lines.depth == 0 || !has_runs) return;
    runs_ = along_k ? lines.count : lines.depth;
    run_stride_ = along_k ? lines.line_stride : lines.depth_stride;
    // One more covers a run that doesn't start on a cache line.
    run_bytes_ = (along_k ? lines.depth : lines.count) * element_bytes + 1;
    each_turn_ = ceil_div(runs_ * ceil_div(run_bytes_, kCacheLineBytes), turns);
  }

  void take_turn() {
    for (std::int64_t i = 0; i < each_turn_ && runs_ > 0; ++i) {
      __builtin_prefetch(run_ + done_, 0, 2);
      done_ += kCacheLineBytes;
      if (done_ < run_bytes_) continue;
      done_ = 0;
      run_ += run_stride_;
      --runs_;
    }
  }

 private:
  const std::byte* run_;
  std::int64_t runs_ = 0;
  std::int64_t run_stride_ = 0;
  std::int64_t run_bytes_ = 0;
  std::int64_t each_turn_ = 0;
  std::int64_t done_ = 0;
};

/// Rows of float32 or int32 accumulators. They are aligned, and padded to kCpuStep.
struct Accumulators {
  std::byte* data;
  std::int64_t row_stride;

  [[nodiscard]] Accumulators from(std::int64_t row, std::int64_t column) const {
    return {.data = data + row * row_stride + 4 * column, .row_stride = row_stride};
  }
};

/// What one row's accumulators are combined with. Runs are 4 bytes an element, and null if absent.
struct EpilogueRow {
  const std::byte* column_scales = nullptr;
  const std::byte* biases = nullptr;
  const std::byte* added = nullptr;
  float column_scale = 1;
  float row_scale = 1;
  bool integer_bias = false;
  /// The result is the integer sum itself.
  bool keeps_integers = false;
};

/// Columns of B as the micro-kernel reads them.
struct Panels {
  const std::byte* data;
  /// The words along K that each column has.
  std::int64_t words;
};

/// How some of a tile's products are summed, and where their scales are.
struct Summation {
  const MatmulProblem* problem = nullptr;
  std::int64_t batch = 0;
  /// Of the first element of the lines that it comes with.
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t k = 0;

  [[nodiscard]] Summation from(std::int64_t rows, std::int64_t columns, std::int64_t depth) const {
    return {.problem = problem,
            .batch = batch,
            .row = row + rows,
            .column = column + columns,
            .k = k + depth};
  }
};

/// The loops for a product's formats, on the best instruction set.
struct MatmulKernels {
  /// The bytes of an element once it is packed.
  int packed_bytes;
  /// `gemv` takes whole multiples of this depth, and of kVectorColumns, unless B is in panels.
  int vector_depth;

  /// Packs one step of B into panels, which take its columns to the next kCpuStep. If B is in
  /// panels that suit already, it returns those.
  Panels (*pack)(const Lines& b, const Summation& summation, Buffer& room);
  /// Multiplies one step of A by packed columns, and continues `accumulators` unless `is_first`.
  /// `next_b` is what will be packed next.
  void (*multiply)(const Lines& a, Panels b, std::int64_t columns, const Summation& summation,
                   Accumulators accumulators, bool is_first, const Lines& next_b);
  /// Sets `accumulators` for up to kGemvRows. B is in panels, or contiguous along one axis.
  void (*gemv)(const Lines& a, const Lines& b, const Summation& summation,
               Accumulators accumulators, Buffer& scratch);
  /// Sets `totals` one by one, for any strides. The depth may be several slices.
  void (*dots)(const Lines& a, const Lines& b, std::int64_t slice_length, Accumulators totals);
  /// Adds a run of accumulators to another.
  void (*add)(const std::byte* accumulators, std::int64_t columns, std::byte* totals);
  /// Turns a row's accumulators into its values, in place.
  void (*apply)(const EpilogueRow& operands, std::int64_t columns, std::byte* accumulators);
};

MatmulKernels matmul_kernels(const MatmulProblem& problem);

/// Gives them the `pack` and `gemv` for a B in panels.
void read_panels(const MatmulProblem& problem, MatmulKernels& kernels);

}  // namespace tilewright::cpu
