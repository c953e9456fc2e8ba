// A batch of matrix products with its epilogue. Plain data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/gate.h"
#include "core/rows.h"

namespace tilewright {

inline constexpr int kMaxBatchRank = kMaxRank - 2;

/// The operands. kA is [M, K], kB is [N, K], and the rest are [M, N], with zero strides where they
/// broadcast. kBias and kColumnScale are the same for all rows, and kRowScale for all columns.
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
};
inline constexpr int kGemmOperands = 9;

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

/// Floats give `sum + bias + add`. int8 gives `apply_scales` of `sum + int32 bias`, stored as a
/// float or quantized statically, or else that integer itself.
struct MatmulProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 1;
  int batch_rank = 0;
  std::array<std::int64_t, kMaxBatchRank> batch_sizes{};
  /// With groups, the one batch axis counts them, and each has only its own rows.
  RowGroups groups;
  std::array<Matrix, kGemmOperands> operands{};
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
  [[nodiscard]] constexpr bool is_integer() const { return dtype() == DType::kInt8; }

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
  }
};

}  // namespace tilewright
