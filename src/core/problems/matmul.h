// A batch of matrix products with its epilogue. Plain data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/gate.h"
#include "core/integer.h"
#include "core/rows.h"

namespace tilewright {

inline constexpr int kMaxBatchRank = kMaxRank - 2;

/// The operands. kA is [M, K], kB is [N, K], and the rest are [M, N], with zero strides where they
/// broadcast. kBias and kColumnScale are the same for all rows, and kRowScale for all columns.
/// kBlockScale is [M, blocks of K], for activations that have a scale in each.
enum class GemmOperand : std::uint8_t {
  kA,
  kB,
  kC,
  kAdd,
  kBias,
  kRowScale,
  kColumnScale,
  kOutScale,
  kOutOffset,
  kBlockScale,
};
inline constexpr int kGemmOperands = 10;

/// An operand, with strides in bytes.
struct Matrix {
  std::byte* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::array<std::int64_t, kMaxBatchRank> batch_strides{};
  /// Every element's value when there is no tensor.
  float fill = 0;
  DType dtype = DType::kFloat32;
  /// Whether there is a tensor. While planning, it may have no data.
  bool present = false;

  [[nodiscard]] constexpr bool has_contiguous_rows() const {
    return column_stride == size_of(dtype);
  }
  [[nodiscard]] constexpr bool has_contiguous_columns() const {
    return row_stride == size_of(dtype);
  }
};

/// What the accumulators hold when the epilogue gets them.
enum class Accumulation : std::uint8_t {
  kFloat,    // A float32 sum. The result is `sum + bias + add`.
  kInteger,  // An int32 sum. The result is `apply_scales` of `sum + int32 bias`, stored as a float
             // or quantized statically, or else that integer itself.
  kScaled,   // The float32 total of the runs. The result is `apply_scales` of it.
};

/// What B's bytes hold. plan/matmul/weight_layout.h says where a 4-bit code is.
enum class Codes : std::uint8_t { kElements, kInt4, kMxfp4 };

/// A packed weight's columns come in panels of this many.
inline constexpr int kWeightPanel = 64;
inline constexpr int kLongRun = 128;
inline constexpr int kShortRun = 32;

/// K may be cut into runs. Each is summed from zero, and then promoted: multiplied by the scales
/// of the block that it lies in, and added to a float32 total.
struct Runs {
  /// kLongRun or kShortRun, or 0 if there are none. Results' bits depend on it.
  int length = 0;
  /// The terms in a block, which is whole runs.
  std::int64_t block = 0;
  std::int64_t blocks = 1;
  /// B's tables, which `table_index` addresses. While planning, they may have no data.
  const std::byte* scales = nullptr;
  const std::byte* zeros = nullptr;
  DType scale_dtype = DType::kFloat32;
  bool has_scales = false;
  bool has_zeros = false;
  /// Each 16 columns share their scales.
  bool has_tall_blocks = false;
};

/// Tables lie as [group, panel, block, column of the panel].
constexpr std::int64_t table_index(std::int64_t n, std::int64_t blocks, std::int64_t group,
                                   std::int64_t column, std::int64_t block) {
  const std::int64_t panel = group * ceil_div(n, kWeightPanel) + column / kWeightPanel;
  return (panel * blocks + block) * kWeightPanel + column % kWeightPanel;
}

struct MatmulProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 1;
  int batch_rank = 0;
  std::array<std::int64_t, kMaxBatchRank> batch_sizes{};
  /// With groups, the one batch axis counts them, and each has only its own rows.
  RowGroups groups;
  /// The step just before this one doesn't write the groups' sizes, so a GPU may read them while
  /// that step still runs.
  bool has_settled_groups = false;
  std::array<Matrix, kGemmOperands> operands{};
  Runs runs;
  Codes codes = Codes::kElements;
  /// B is a weight that was packed for the CPU.
  bool b_in_panels = false;
  /// Floats are summed as numeric/hopper.h says, on any device.
  bool hopper = false;
  /// The order over K may depend on M, and float32 may be multiplied as TF32.
  bool fast = false;
  /// The epilogue also applies SwiGLU, and kC is float32 [M, N / 2].
  bool gated = false;
  Gate gate = Gate::kFirst;
  GateFormula formula;

  constexpr Matrix& operator[](GemmOperand operand) { return operands[static_cast<int>(operand)]; }
  constexpr const Matrix& operator[](GemmOperand operand) const {
    return operands[static_cast<int>(operand)];
  }

  [[nodiscard]] constexpr DType dtype() const { return (*this)[GemmOperand::kA].dtype; }
  [[nodiscard]] constexpr bool has_runs() const { return runs.length > 0; }

  /// A CPU may then use its bfloat16 instructions, which round in their own ways.
  [[nodiscard]] constexpr bool is_fast_bfloat16() const {
    return fast && dtype() == DType::kBFloat16 && (*this)[GemmOperand::kB].dtype == dtype();
  }

  [[nodiscard]] constexpr Accumulation accumulation() const {
    if (has_runs()) return Accumulation::kScaled;
    return dtype() == DType::kInt8 ? Accumulation::kInteger : Accumulation::kFloat;
  }
  [[nodiscard]] constexpr bool is_integer() const {
    return accumulation() == Accumulation::kInteger;
  }

  /// Of an element of B.
  [[nodiscard]] constexpr int code_bits() const {
    return codes == Codes::kElements ? 8 * size_of((*this)[GemmOperand::kB].dtype) : 4;
  }

  /// Runs are summed over this multiple of B's values, which kColumnScale undoes. MXFP4's are then
  /// integers, and an int4 code is the upper half of a byte, which a GPU gets by one mask.
  [[nodiscard]] constexpr int code_gain() const {
    if (codes == Codes::kMxfp4) return 2;
    return codes == Codes::kInt4 && dtype() == DType::kInt8 && !runs.has_zeros ? 16 : 1;
  }

  /// Where a batch's entry for a column and a block is in B's tables.
  [[nodiscard]] constexpr std::int64_t table_index(std::int64_t batch, std::int64_t column,
                                                   std::int64_t block) const {
    return tilewright::table_index(n, runs.blocks, groups.present ? batch : 0, column, block);
  }

  [[nodiscard]] constexpr DType accumulator_dtype() const {
    return is_integer() ? DType::kInt32 : DType::kFloat32;
  }

  /// Matrices of `rows` contiguous rows, one after another. Those that `like` repeats are stored
  /// once.
  [[nodiscard]] Matrix dense(const Matrix& like, std::byte* data, DType element, std::int64_t rows,
                             std::int64_t row_bytes) const {
    Matrix matrix{.data = data,
                  .row_stride = row_bytes,
                  .column_stride = size_of(element),
                  .dtype = element,
                  .present = true};
    std::int64_t stride = rows * row_bytes;
    for (int axis = batch_rank - 1; axis >= 0; --axis) {
      if (like.batch_strides.at(axis) == 0) continue;
      matrix.batch_strides.at(axis) = stride;
      stride *= batch_sizes.at(axis);
    }
    return matrix;
  }

  /// Bytes from an operand's first matrix to that of `batch`.
  [[nodiscard]] constexpr std::int64_t offset(const Matrix& matrix, std::int64_t batch) const {
    std::int64_t bytes = 0;
    for (int axis = batch_rank - 1; axis > 0 && batch > 0; --axis) {
      bytes += batch % batch_sizes[axis] * matrix.batch_strides[axis];
      batch /= batch_sizes[axis];
    }
    return bytes + batch * matrix.batch_strides[0];
  }

  /// The matrices that an operand has, without those that it only repeats.
  [[nodiscard]] constexpr std::int64_t distinct_matrices(const Matrix& matrix) const {
    std::int64_t count = 1;
    for (int axis = 0; axis < batch_rank; ++axis) {
      if (matrix.batch_strides[axis] != 0) count *= batch_sizes[axis];
    }
    return count;
  }

  /// Visits each pointer to a tensor.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (Matrix& operand : operands) visit(operand.data);
    visit(groups.sizes);
    visit(runs.scales);
    visit(runs.zeros);
  }
};

}  // namespace tilewright
