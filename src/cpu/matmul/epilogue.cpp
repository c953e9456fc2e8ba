#include "cpu/matmul/epilogue.h"

#include <algorithm>
#include <span>

#include "numeric/elements.h"

namespace tilewright::cpu {
namespace {

bool can_join_rows(const MatmulProblem& problem) {
  const Matrix& c = problem[GemmOperand::kC];
  return c.has_contiguous_rows() &&
         (problem.m == 1 || c.row_stride == problem.n * c.column_stride) &&
         std::ranges::none_of(
             std::span(problem.operands).subspan(static_cast<int>(GemmOperand::kAdd)),
             &Matrix::present);
}

}  // namespace

Epilogue::Epilogue(const MatmulProblem& problem, const MatmulKernels& kernels)
    : problem_(problem),
      kernels_(kernels),
      sinks_(row_kernels(DType::kFloat32, problem[GemmOperand::kC].dtype)),
      joins_rows_(can_join_rows(problem)) {}

std::byte* Epilogue::corner(GemmOperand operand, const MatmulTile& tile) const {
  const Matrix& matrix = problem_[operand];
  if (!matrix.present) return nullptr;
  return matrix.data + problem_.offset(matrix, tile.batch) + tile.first_row * matrix.row_stride +
         tile.first_column * matrix.column_stride;
}

void Epilogue::write(const MatmulTile& tile, std::int64_t columns, Accumulators accumulators) {
  // Copying a short row costs less than starting one.
  if (!joins_rows_ || tile.rows == 1 || columns != problem_.n || columns > kCpuStep) {
    write_rows(tile, columns, accumulators);
    return;
  }
  staged_.reserve(tile.rows * columns);
  copy_rows(staged_.bytes(), {.column = 4, .row = 4 * columns}, accumulators.data,
            {.column = 4, .row = accumulators.row_stride}, 4, columns, tile.rows);
  write_line(tile, tile.rows * columns, staged_.bytes());
}

void Epilogue::write_line(MatmulTile tile, std::int64_t count, std::byte* accumulators) {
  tile.rows = 1;
  write_rows(tile, count, {.data = accumulators, .row_stride = 0});
}

void Epilogue::write_rows(const MatmulTile& tile, std::int64_t columns, Accumulators accumulators) {
  std::array<std::byte*, kGemmOperands> corners{};
  for (int operand = static_cast<int>(GemmOperand::kC); operand < kGemmOperands; ++operand) {
    corners.at(operand) = corner(static_cast<GemmOperand>(operand), tile);
  }
  const Matrix& c = problem_[GemmOperand::kC];
  const Matrix& row_scales = problem_[GemmOperand::kRowScale];
  const int bytes = size_of(c.dtype);
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const auto start = [&](GemmOperand operand) {
      return corners.at(static_cast<int>(operand)) + row * problem_[operand].row_stride;
    };
    const auto run = [&](GemmOperand operand) -> const std::byte* {
      const Matrix& matrix = problem_[operand];
      if (!matrix.present) return nullptr;
      return hoisted_.at(static_cast<int>(operand))
          .get({.column_stride = matrix.column_stride, .dtype = matrix.dtype}, start(operand),
               columns, sinks_.widen);
    };
    const auto run_or_number = [&](GemmOperand operand) {
      return ColumnsOrNumber{.columns = run(operand), .number = problem_[operand].fill};
    };
    std::byte* values = accumulators.from(row, 0).data;
    kernels_.apply(
        {.column_scales = run(GemmOperand::kColumnScale),
         .biases = run(GemmOperand::kBias),
         .added = run(GemmOperand::kAdd),
         .column_scale = problem_[GemmOperand::kColumnScale].fill,
         .row_scale = row_scales.present
                          ? scalar::read_float(start(GemmOperand::kRowScale), row_scales.dtype)
                          : row_scales.fill,
         .integer_bias = problem_[GemmOperand::kBias].dtype == DType::kInt32,
         .keeps_integers = c.dtype == DType::kInt32},
        columns, values);
    if (c.dtype != DType::kInt32) {
      std::byte* target = c.has_contiguous_rows()
                              ? start(GemmOperand::kC)
                              : reinterpret_cast<std::byte*>(staged_.reserve(columns));
      sinks_.store(reinterpret_cast<const float*>(values), run_or_number(GemmOperand::kOutScale),
                   run_or_number(GemmOperand::kOutOffset), columns, target);
      if (c.has_contiguous_rows()) continue;
      values = target;
    }
    copy_strided(start(GemmOperand::kC), c.column_stride, values, bytes, bytes, columns);
  }
}

void Epilogue::write_zeros(const MatmulTile& tile, std::int64_t columns) const {
  const Matrix& c = problem_[GemmOperand::kC];
  constexpr std::array<std::byte, 4> kZero{};
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    copy_strided(corner(GemmOperand::kC, tile) + row * c.row_stride, c.column_stride, kZero.data(),
                 0, size_of(c.dtype), columns);
  }
}

}  // namespace tilewright::cpu
