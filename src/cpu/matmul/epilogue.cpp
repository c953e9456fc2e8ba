#include "cpu/matmul/epilogue.h"

#include "numeric/fiber_results.h"

namespace tilewright::cpu {
namespace {

QuantKernels sinks_for(DType dtype) {
  QuantProblem problem;
  problem.operands[kY].dtype = dtype;
  problem.sink = dtype == DType::kInt8 ? Sink::kStatic : Sink::kFloat;
  return quant_kernels(problem);
}

}  // namespace

Epilogue::Epilogue(const MatmulProblem& problem, const MatmulKernels& kernels)
    : problem_(problem), kernels_(kernels), sinks_(sinks_for(problem[Term::kC].dtype)) {}

std::byte* Epilogue::corner(Term term, const MatmulTile& tile) const {
  const Matrix& matrix = problem_[term];
  if (!matrix.present) return nullptr;
  return matrix.data + problem_.offset(matrix, tile.batch) + tile.first_row * matrix.row_stride +
         tile.first_column * matrix.column_stride;
}

void Epilogue::write(const MatmulTile& tile, std::int64_t columns, Sums sums) {
  std::array<std::byte*, kTerms> corners{};
  for (int term = static_cast<int>(Term::kC); term < kTerms; ++term) {
    corners.at(term) = corner(static_cast<Term>(term), tile);
  }
  const Matrix& c = problem_[Term::kC];
  const Matrix& row_scales = problem_[Term::kRowScale];
  const int bytes = size_of(c.dtype);
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    const auto start = [&](Term term) {
      return corners.at(static_cast<int>(term)) + row * problem_[term].row_stride;
    };
    const auto run = [&](Term term) -> const std::byte* {
      const Matrix& matrix = problem_[term];
      if (!matrix.present) return nullptr;
      return hoisted_.at(static_cast<int>(term))
          .get({.column_stride = matrix.column_stride, .dtype = matrix.dtype}, start(term), columns,
               sinks_.widen);
    };
    const auto run_or_number = [&](Term term) {
      return ColumnsOrNumber{.columns = run(term), .number = problem_[term].fill};
    };
    std::byte* values = sums.from(row, 0).data;
    kernels_.apply({.column_scales = run(Term::kColumnScale),
                    .biases = run(Term::kBias),
                    .added = run(Term::kAdd),
                    .column_scale = problem_[Term::kColumnScale].fill,
                    .row_scale = row_scales.present
                                     ? scalar::read_float(start(Term::kRowScale), row_scales.dtype)
                                     : row_scales.fill,
                    .integer_bias = problem_[Term::kBias].dtype == DType::kInt32,
                    .keeps_integers = c.dtype == DType::kInt32},
                   columns, values);
    if (c.dtype != DType::kInt32) {
      std::byte* target = c.has_contiguous_rows()
                              ? start(Term::kC)
                              : reinterpret_cast<std::byte*>(staged_.reserve(columns));
      sinks_.store(reinterpret_cast<const float*>(values), run_or_number(Term::kOutScale),
                   run_or_number(Term::kOutOffset), columns, target);
      if (c.has_contiguous_rows()) continue;
      values = target;
    }
    copy_strided(start(Term::kC), c.column_stride, values, bytes, bytes, columns);
  }
}

void Epilogue::write_zeros(const MatmulTile& tile, std::int64_t columns) const {
  const Matrix& c = problem_[Term::kC];
  constexpr std::array<std::byte, 4> kZero{};
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    copy_strided(corner(Term::kC, tile) + row * c.row_stride, c.column_stride, kZero.data(), 0,
                 size_of(c.dtype), columns);
  }
}

}  // namespace tilewright::cpu
