#include "ops/matmul/product.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/axes.h"

namespace tilewright {
namespace {

Dims insert(const Dims& dims, int axis, std::int64_t value) {
  Dims result = dims.slice(0, axis).append(value);
  for (int rest = axis; rest < dims.rank(); ++rest) result = result.append(dims[rest]);
  return result;
}

Tensor with_axis(const Tensor& tensor, int axis) {
  return {tensor.data(), tensor.dtype(), insert(tensor.shape(), axis, 1),
          insert(tensor.strides(), axis, 0), tensor.device()};
}

Dims batches_of(const Dims& dims) { return dims.slice(0, dims.rank() - 2); }

void place_in(Matrix& matrix, Dims& leading_strides, const Tensor& tensor, const Dims& strides) {
  const std::int64_t size = size_of(tensor.dtype());
  matrix.data = writable_data(tensor);
  matrix.dtype = tensor.dtype();
  matrix.present = true;
  matrix.column_stride = strides.back() * size;
  for (int axis = 0; axis < leading_strides.rank(); ++axis) {
    leading_strides[axis] = strides[axis] * size;
  }
}

}  // namespace

Tensor transposed(const Tensor& matrix) {
  Dims shape = matrix.shape();
  Dims strides = matrix.strides();
  const int last = matrix.rank() - 1;
  std::swap(shape[last - 1], shape[last]);
  std::swap(strides[last - 1], strides[last]);
  return {matrix.data(), matrix.dtype(), shape, strides, matrix.device()};
}

Product::Product(Arguments& arguments, Named<Tensor> a, Named<Tensor> b, const RowGroups& groups,
                 const Runs& runs)
    : arguments_(arguments), a_is_vector_(a.value.rank() == 1), b_is_vector_(b.value.rank() == 1) {
  problem_.groups = groups;
  problem_.runs = runs;
  if (a.value.dtype() == DType::kFloat8E4M3 && !problem_.has_runs())
    problem_.runs.length = kLongRun;
  for (const Named<Tensor>& factor : {a, b}) {
    if (factor.value.rank() == 0)
      arguments_.fail(factor.name, "have at least one axis", "shape []");
  }
  if (groups.present) check_groups(a, b);
  const Tensor left = a_is_vector_ ? with_axis(a.value, 0) : a.value;
  const Tensor right = b_is_vector_ ? with_axis(b.value, 1) : b.value;
  problem_.k = left.shape().back();
  if (right.shape()[right.rank() - 2] != problem_.k) {
    arguments_.fail(b.name,
                    fmt::format("be {} with K = {}, the last axis of {} {}",
                                b_is_vector_ ? "[K]" : "[..., K, N]", problem_.k, a.name,
                                to_string(a.value.shape())),
                    "shape " + to_string(b.value.shape()));
  }
  if (left.dtype() == DType::kInt8 && !problem_.has_runs() && problem_.k >= kOverflowingDepth) {
    arguments_.fail(
        b.name,
        fmt::format("have a K below {}, so that no int32 sum can overflow", kOverflowingDepth),
        fmt::format("K = {}", problem_.k));
  }
  a_rows_ = leading_axes(a.value);
  set_batches({.name = a.name, .value = left}, {.name = b.name, .value = right});

  const int rank = shape_.rank();
  result_.shape = groups.present ? Dims{} : batches_of(shape_);
  if (!a_is_vector_) result_.shape = result_.shape.append(shape_[rank - 2]);
  if (!b_is_vector_) result_.shape = result_.shape.append(shape_[rank - 1]);
  // Absent scales multiply by 1 and absent terms add -0, which change no bit.
  for (const GemmOperand operand :
       {GemmOperand::kRowScale, GemmOperand::kColumnScale, GemmOperand::kBlockScale})
    problem_[operand].fill = 1;
  for (const GemmOperand operand : {GemmOperand::kBias, GemmOperand::kOutOffset})
    problem_[operand].fill = -0.0F;
}

void Product::check_groups(Named<Tensor> a, Named<Tensor> b) const {
  if (a.value.rank() != 2) {
    arguments_.fail(a.name, "have two axes when there are groups",
                    "shape " + to_string(a.value.shape()));
  }
  if (b.value.rank() != 3 || b.value.shape()[0] != problem_.groups.count) {
    arguments_.fail(b.name,
                    fmt::format("be [G, K, N], with a matrix for each of the {} group_sizes",
                                problem_.groups.count),
                    "shape " + to_string(b.value.shape()));
  }
}

void Product::set_batches(Named<Tensor> a, Named<Tensor> b) {
  const std::array own = {batches_of(a.value.shape()), batches_of(b.value.shape())};
  const Dims batches = broadcast_shapes(own[0], own[1]).value_or(own[0]);
  const auto a_strides = broadcast_strides(own[0], a.value.strides(), batches);
  const auto b_strides = broadcast_strides(own[1], b.value.strides(), batches);
  if (!a_strides || !b_strides) {
    arguments_.fail(b.name,
                    fmt::format("have batch axes that broadcast with those of {}, {}", a.name,
                                to_string(own[0])),
                    to_string(own[1]));
  }
  problem_.n = b.value.shape().back();
  shape_ = batches.append(a.value.shape()[a.value.rank() - 2]).append(problem_.n);
  strides_.fill(Dims::zeros(batches.rank() + 1));
  place(GemmOperand::kA, a.value,
        a_strides->append(a.value.strides()[a.value.rank() - 2]).append(a.value.strides().back()));
  place(GemmOperand::kB, b.value,
        b_strides->append(0).append(b.value.strides()[b.value.rank() - 2]));
  problem_[GemmOperand::kB].row_stride = b.value.strides().back() * size_of(b.value.dtype());
}

void Product::set_out_dtype(DType dtype, std::span<const DType> allowed) {
  arguments_.check_dtype("out_dtype", dtype, allowed);
  result_.dtype = dtype;
  arguments_.check_size("out", result_);
}

const Tensor* Product::take(GemmOperand operand, std::string_view name,
                            const std::optional<NumberOrTensor>& value) {
  if (!value) return nullptr;
  if (result_.dtype == DType::kInt32) {
    arguments_.fail(name, "be absent when out_dtype is int32", "a value");
  }
  const Tensor* tensor = std::get_if<Tensor>(&*value);
  if (tensor == nullptr) {
    problem_[operand].fill = std::get<float>(*value);
  } else {
    arguments_.add(name, *tensor, kFloatDTypes);
  }
  return tensor;
}

void Product::set_row_scale(std::string_view name, const std::optional<NumberOrTensor>& scale) {
  const Tensor* given = take(GemmOperand::kRowScale, name, scale);
  if (given == nullptr) return;
  const std::int64_t rows = a_rows_.product();
  Dims shape = given->shape();
  Dims strides = given->strides();
  if (shape == Dims{rows} || shape == Dims{rows, 1}) {
    strides = shape = a_rows_;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      strides[axis] = given->strides()[0] * shape.slice(axis + 1, shape.rank()).product();
    }
  }
  if (shape == a_rows_ || shape.rank() == 1) {
    shape = shape.append(1);
    strides = strides.append(0);
  }
  const Dims leading = leading_axes(shape_);
  const auto placed = broadcast_strides(shape, strides, leading.append(1));
  if (!placed || (problem_.groups.present && (*placed)[0] != 0)) {
    arguments_.fail(name,
                    fmt::format("have one value for each row, as {} or {}, or only one",
                                to_string(a_rows_), to_string(a_rows_.append(1))),
                    "shape " + to_string(given->shape()));
  }
  place(GemmOperand::kRowScale, *given, *placed);
}

void Product::set_block_scale(std::string_view name, const Tensor& scale) {
  arguments_.add(name, scale, std::array{DType::kFloat32});
  const Dims& strides = scale.strides();
  place(GemmOperand::kBlockScale, scale,
        problem_.groups.present || a_is_vector_ ? insert(strides, 0, 0) : strides);
}

void Product::set_precision(Precision precision) {
  const DType dtype = problem_.dtype();
  if (dtype == DType::kInt8) return;  // Its sums are exact.
  problem_.fast = precision == Precision::kFast && !problem_.has_runs();
  problem_.hopper = precision == Precision::kHopper && dtype != DType::kFloat32;
}

void Product::place_per_column(GemmOperand operand, std::string_view name, const Tensor& tensor) {
  const RowGroups& groups = problem_.groups;
  const Tensor view = groups.present && tensor.rank() == 2 ? with_axis(tensor, 1) : tensor;
  const auto strides = broadcast_strides(view.shape(), view.strides(),
                                         batches_of(shape_).append(1).append(problem_.n));
  if (!strides) {
    arguments_.fail(
        name,
        groups.present
            ? fmt::format("have shape [{0}, {1}] or [{1}]", groups.count, problem_.n)
            : fmt::format("have one value for each column, as [{}], or only one", problem_.n),
        "shape " + to_string(tensor.shape()));
  }
  place(operand, tensor, *strides);
}

void Product::set_column_scale(std::string_view name, const std::optional<NumberOrTensor>& scale) {
  const Tensor* given = take(GemmOperand::kColumnScale, name, scale);
  if (given == nullptr) return;
  // `dynamic_quant` gives a weight's scales as [..., N, 1].
  const int rank = given->rank();
  const bool keeps_axis = rank >= (problem_.groups.present ? 3 : 2) && given->shape().back() == 1 &&
                          given->shape()[rank - 2] == problem_.n;
  place_per_column(GemmOperand::kColumnScale, name, keeps_axis ? transposed(*given) : *given);
}

void Product::set_bias(std::string_view name, const std::optional<Tensor>& bias) {
  if (!bias) return;
  const std::span<const DType> any = kAccumulatorDTypes;
  if (result_.dtype == DType::kInt32 && bias->dtype() != DType::kInt32) {
    arguments_.fail(name, "be int32 when out_dtype is int32", name_of(bias->dtype()));
  }
  arguments_.add(name, *bias, problem_.is_integer() ? any : kFloatDTypes);
  place_per_column(GemmOperand::kBias, name, *bias);
}

void Product::set_elementwise(GemmOperand operand, std::string_view name,
                              const std::optional<NumberOrTensor>& value) {
  const Tensor* given = take(operand, name, value);
  if (given == nullptr) return;
  const auto strides = broadcast_strides(given->shape(), given->strides(), result_.shape);
  if (!strides) {
    arguments_.fail(name, "broadcast to " + to_string(result_.shape),
                    "shape " + to_string(given->shape()));
  }
  place(operand, *given, along_shape(*strides));
}

void Product::place(GemmOperand operand, const Tensor& tensor, const Dims& strides) {
  place_in(problem_[operand], strides_.at(static_cast<int>(operand)), tensor, strides);
}

Dims Product::along_shape(const Dims& strides) const {
  if (problem_.groups.present) return insert(strides, 0, 0);
  const Dims with_columns = b_is_vector_ ? strides.append(0) : strides;
  return a_is_vector_ ? insert(with_columns, with_columns.rank() - 1, 0) : with_columns;
}

MatmulProblem Product::problem_for(const Tensor& output, bool keeps_rows) const {
  MatmulProblem problem = problem_;
  std::array<Dims, kGemmOperands> strides = strides_;
  const auto strides_of = [&](GemmOperand operand) -> Dims& {
    return strides.at(static_cast<int>(operand));
  };
  place_in(problem[GemmOperand::kC], strides_of(GemmOperand::kC), output,
           along_shape(output.strides()));

  // Merging folds the batch into M where B is shared. If it can't, M is the longest of the
  // axes that share B.
  Dims shape = leading_axes(shape_);
  if (!problem.groups.present) merge_axes(shape, strides);
  int row_axis = problem.groups.present ? 1 : -1;
  for (int axis = 0; axis < shape.rank() && !problem.groups.present; ++axis) {
    const bool is_shared = std::ranges::all_of(
        std::array{GemmOperand::kB, GemmOperand::kBias, GemmOperand::kColumnScale},
        [&](GemmOperand operand) { return strides_of(operand)[axis] == 0; });
    const bool must_be = keeps_rows && !problem[GemmOperand::kA].has_contiguous_rows() &&
                         strides_of(GemmOperand::kA)[axis] == size_of(problem.dtype());
    if (is_shared && (must_be || row_axis < 0 || shape[axis] >= shape[row_axis])) row_axis = axis;
  }
  problem.m = row_axis < 0 ? 1 : shape[row_axis];
  for (int axis = 0; axis < shape.rank(); ++axis) {
    for (int operand = 0; operand < kGemmOperands; ++operand) {
      Matrix& matrix = problem.operands.at(operand);
      if (axis != row_axis) {
        matrix.batch_strides.at(problem.batch_rank) = strides.at(operand)[axis];
      } else if (operand != static_cast<int>(GemmOperand::kB)) {
        matrix.row_stride = strides.at(operand)[axis];
      }
    }
    if (axis == row_axis) continue;
    problem.batch_sizes.at(problem.batch_rank++) = shape[axis];
    problem.batches *= shape[axis];
  }
  // A single element is contiguous, whatever its stride.
  if (problem.k == 1) {
    problem[GemmOperand::kA].column_stride = problem[GemmOperand::kB].column_stride =
        size_of(problem.dtype());
  }
  if (problem.n == 1) problem[GemmOperand::kC].column_stride = size_of(output.dtype());
  return problem;
}

}  // namespace tilewright
