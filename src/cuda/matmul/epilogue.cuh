// From a product's accumulators to its results, for every epilogue and any layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "cuda/arch/convert.cuh"
#include "cuda/matmul/tile_scheduler.cuh"
#include "numeric/scalar.h"

namespace tilewright::cuda {

/// An element as it is stored, or nothing. Apart from `value_of`, so that a load can stay in
/// flight.
__device__ __forceinline__ std::uint32_t load_element(const Matrix& matrix, const std::byte* origin,
                                                      std::int64_t row, std::int64_t column) {
  if (!matrix.present) return 0;
  const std::byte* address = origin + row * matrix.row_stride + column * matrix.column_stride;
  const bool is_word = matrix.dtype == DType::kFloat32 || matrix.dtype == DType::kInt32;
  return is_word ? load_bits<4>(address) : load_bits<2>(address);
}

__device__ __forceinline__ float value_of(const Matrix& matrix, std::uint32_t bits) {
  return matrix.present ? widen(bits, matrix.dtype) : matrix.fill;
}

using scalar::EpilogueColumn;

/// `scale` and `bias` are as `load_element` gave them.
__device__ __forceinline__ EpilogueColumn epilogue_column(const MatmulProblem& problem,
                                                          std::uint32_t scale, std::uint32_t bias) {
  const Matrix& biases = problem[GemmOperand::kBias];
  const bool is_integer = biases.dtype == DType::kInt32;
  return {.integer_bias = is_integer ? bias : 0,
          .scale = value_of(problem[GemmOperand::kColumnScale], scale),
          .bias = is_integer ? biases.fill : value_of(biases, bias)};
}

template <Accumulation kAccumulation>
__device__ __forceinline__ float epilogue(std::uint32_t accumulator, EpilogueColumn column,
                                          float row_scale) {
  return kAccumulation == Accumulation::kFloat
             ? scalar::float_epilogue(accumulator, column)
             : scalar::scaled_epilogue<kAccumulation == Accumulation::kInteger>(accumulator, column,
                                                                                row_scale);
}

/// A thread's results: kRows rows, at `Rows::offset(i)` from `row`, in each of kColumns columns
/// that are 8 apart. Options are branches around all of them, and loads come before stores.
template <Accumulation kAccumulation, class Rows, int kColumns>
class Patch {
 public:
  static constexpr bool kInteger = kAccumulation == Accumulation::kInteger;
  static constexpr bool kPlain = kAccumulation == Accumulation::kFloat;
  static constexpr int kRows = Rows::kCount;
  static constexpr int kCount = kRows * kColumns;

  /// Only `rows` rows and `columns` columns from the first exist.
  __device__ __forceinline__ Patch(const MatmulProblem& problem, const Origins& origins,
                                   std::int64_t row, std::int64_t column, int rows, int columns)
      : problem_(problem),
        origins_(origins),
        row_(row),
        column_(column),
        rows_(rows),
        columns_(columns) {}

  /// `accumulators` and `values` go row by row.
  __device__ __forceinline__ void write(const std::uint32_t (&accumulators)[kCount],
                                        const EpilogueColumn (&operands)[kColumns],
                                        const float (&row_scales)[kRows], bool atomic) const {
    const DType dtype = problem_[GemmOperand::kC].dtype;
    if (kInteger && dtype == DType::kInt32) {
      store(
          [&](int i) { return scalar::integer_epilogue(accumulators[i], operands[i % kColumns]); });
      return;
    }
    float values[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = epilogue<kAccumulation>(accumulators[i], operands[i % kColumns],
                                          row_scales[i / kColumns]);
    }
    if (kPlain && problem_[GemmOperand::kAdd].present) {
      float added[kCount];
      load(GemmOperand::kAdd, added);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] += added[i];
    }
    if (dtype == DType::kBFloat16) {
      store([&](int i) { return __float2bfloat16_rn(values[i]); });
    } else if (dtype == DType::kFloat16) {
      store([&](int i) { return __float2half_rn(values[i]); });
    } else if (kInteger && dtype == DType::kInt8) {
      write_codes(values);
    } else if (kPlain && atomic) {
      for_each(GemmOperand::kC, [&](int i, std::byte* address) {
        atomicAdd(reinterpret_cast<float*>(address), values[i]);
      });
    } else {
      store([&](int i) { return scalar::canonical(values[i]); });
    }
  }

  template <class Value>
  __device__ __forceinline__ void store(const Value& value) const {
    for_each(GemmOperand::kC, [&](int i, std::byte* address) { write_element(address, value(i)); });
  }

 private:
  template <class Visit>
  __device__ __forceinline__ void for_each(GemmOperand operand, const Visit& visit) const {
    const Matrix& matrix = problem_[operand];
    std::byte* address =
        origins_[operand] + row_ * matrix.row_stride + column_ * matrix.column_stride;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        if (Rows::offset(i) < (8 * j < columns_ ? rows_ : 0)) {
          visit(i * kColumns + j, address + 8 * j * matrix.column_stride);
        }
      }
      address += (Rows::offset(i + 1) - Rows::offset(i)) * matrix.row_stride;
    }
  }

  __device__ __forceinline__ void load(GemmOperand operand, float (&values)[kCount]) const {
    const Matrix& matrix = problem_[operand];
    std::uint32_t bits[kCount]{};
    if (matrix.present && matrix.dtype == DType::kFloat32) {
      for_each(operand, [&](int i, const std::byte* address) { bits[i] = load_bits<4>(address); });
    } else if (matrix.present) {
      for_each(operand, [&](int i, const std::byte* address) { bits[i] = load_bits<2>(address); });
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = value_of(matrix, bits[i]);
  }

  // scale_statically, a step at a time to spare registers.
  __device__ __forceinline__ void write_codes(float (&values)[kCount]) const {
    float operands[kCount];
    load(GemmOperand::kOutScale, operands);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] /= operands[i];
    load(GemmOperand::kOutOffset, operands);
    store([&](int i) {
      return static_cast<std::uint8_t>(scalar::encode_int8(values[i] + operands[i]));
    });
  }

  const MatmulProblem& problem_;
  const Origins& origins_;
  std::int64_t row_;
  std::int64_t column_;
  int rows_;
  int columns_;
};

template <int kRows>
struct ConsecutiveRows {
  static constexpr int kCount = kRows;
  static constexpr int offset(int i) { return i; }
};

/// Consecutive rows of one column, for kernels that haven't loaded their terms ahead.
template <Accumulation kAccumulation, int kRows>
class ColumnPatch {
 public:
  __device__ __forceinline__ ColumnPatch(const MatmulProblem& problem, const Origins& origins,
                                         std::int64_t row, std::int64_t column, int rows)
      : problem_(problem), patch_(problem, origins, row, column, rows, 1) {
    const auto load = [&](GemmOperand operand, int offset) {
      return load_element(problem[operand], origins[operand], row + offset, column);
    };
    bias_ = load(GemmOperand::kBias, 0);
    if constexpr (kAccumulation != Accumulation::kFloat) {
      column_scale_ = load(GemmOperand::kColumnScale, 0);
#pragma unroll
      for (int i = 0; i < kRows; ++i)
        row_scales_[i] = load(GemmOperand::kRowScale, min(i, rows - 1));
    }
  }

  __device__ __forceinline__ void write(const std::uint32_t (&accumulators)[kRows],
                                        bool atomic) const {
    float row_scales[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      row_scales[i] = value_of(problem_[GemmOperand::kRowScale], row_scales_[i]);
    patch_.write(accumulators, {epilogue_column(problem_, column_scale_, bias_)}, row_scales,
                 atomic);
  }

 private:
  const MatmulProblem& problem_;
  Patch<kAccumulation, ConsecutiveRows<kRows>, 1> patch_;
  std::uint32_t bias_ = 0;
  std::uint32_t column_scale_ = 0;
  std::uint32_t row_scales_[kRows]{};
};

/// Zeroes `columns` of a tile's rows, as thread `thread` of `threads`.
__device__ __forceinline__ void write_zeros(const MatmulProblem& problem, const MatmulTile& tile,
                                            int columns, int thread, int threads) {
  const Matrix& c = problem[GemmOperand::kC];
  with_unsigned_type(size_of(c.dtype), [&](auto zero) {
    for (int i = thread; i < tile.rows * columns; i += threads) {
      const std::int64_t column = tile.first_column + i % columns;
      if (column >= problem.n) continue;
      write_element(
          c.data + (tile.first_row + i / columns) * c.row_stride + column * c.column_stride, zero);
    }
  });
}

template <bool kInteger>
__device__ __forceinline__ std::uint32_t add_accumulators(std::uint32_t a, std::uint32_t b) {
  return kInteger ? a + b : __float_as_uint(__uint_as_float(a) + __uint_as_float(b));
}

/// Adds a thread's float sums of the earlier slices to this slice's, and keeps the total for the
/// next. Its quads lie `stride` apart.
template <int kCount>
__device__ __forceinline__ void carry_total(std::uint32_t (&accumulators)[kCount], uint4* total,
                                            int stride, bool is_first, bool is_last) {
  if (!is_first) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const uint4 quad = total[i / 4 * stride];
      const std::uint32_t earlier[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int j = 0; j < 4; ++j)
        accumulators[i + j] = add_accumulators<false>(earlier[j], accumulators[i + j]);
    }
  }
  if (is_last) return;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    total[i / 4 * stride] = {accumulators[i], accumulators[i + 1], accumulators[i + 2],
                             accumulators[i + 3]};
  }
}

}  // namespace tilewright::cuda
