// The vector loops of the matrix products. A strict float sum is always one chain of FMAs along K,
// so they all give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "core/problems/matmul.h"
#include "cpu/runtime/staging.h"
#include "cpu/simd/panels.h"
#include "plan/hardware.h"
#include "tilewright/dtype.h"

namespace tilewright::cpu {

inline constexpr int kVectorColumns = 16;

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

/// One of the steps that a tile takes along K.
struct Step {
  /// It sets the accumulators, where others continue them.
  bool is_first;
  bool is_last;
  /// For each row, what B's offset has added to its sums so far. The last step takes that off.
  std::uint32_t* excess;
  /// What to prefetch.
  Lines next_b;
};

/// Consecutive matrices of a batch, and the bytes from one to the next.
struct Matrices {
  std::int64_t count;
  std::int64_t a_stride;
  std::int64_t b_stride;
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
  /// Multiplies one step of A by packed columns.
  void (*multiply)(const Lines& a, Panels b, std::int64_t columns, const Summation& summation,
                   Accumulators accumulators, const Step& step);
  /// Sets `accumulators` for up to kGemvRows. B is in panels, or contiguous along one axis.
  void (*gemv)(const Lines& a, const Lines& b, const Summation& summation,
               Accumulators accumulators, Buffer& scratch);
  /// Sets `totals` one by one, for any strides. The depth may be several slices.
  void (*dots)(const Lines& a, const Lines& b, std::int64_t slice_length, Accumulators totals);
  /// Sets `sums` for one matrix's rows after another's, for any strides. The rows need no padding,
  /// except after the last.
  void (*narrow)(Lines a, Lines b, const Matrices& matrices, Accumulators sums);
  /// Adds a run of accumulators to another.
  void (*add)(const std::byte* accumulators, std::int64_t columns, std::byte* totals);
  /// Turns a row's accumulators into its values, in place.
  void (*apply)(const EpilogueRow& operands, std::int64_t columns, std::byte* accumulators);
};

MatmulKernels matmul_kernels(const MatmulProblem& problem);

/// Gives them the `pack` and `gemv` for a B in panels.
void read_panels(const MatmulProblem& problem, MatmulKernels& kernels);

}  // namespace tilewright::cpu
