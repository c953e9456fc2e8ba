#include "ops/quant/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ascend/replay/machine.h"
#include "core/integer.h"
#include "numeric/hadamard.h"
#include "plan/ascend/fields.h"
#include "plan/ascend/rows.h"
#include "plan/quant/work.h"

namespace tilewright {
namespace {

// From here on, rows are kept: a GPU thread loads its next row while it works on this one.
constexpr std::int64_t kLongRow = 2048;

constexpr std::array<std::string_view, 2> kOutputNames = {"out", "the scale in out"};

// `strides` are the tensor's, in elements, along the leading axes and then the columns. A tensor
// with no axes is one column.
void place(const Tensor& tensor, const Dims& strides, RowOperand& operand, Dims& row_strides) {
  const std::int64_t size = size_of(tensor.dtype());
  operand.data = writable_data(tensor);
  operand.dtype = tensor.dtype();
  operand.present = true;
  operand.column_stride = strides.rank() > 0 ? strides.back() * size : 0;
  for (int axis = 0; axis < row_strides.rank(); ++axis) row_strides[axis] = strides[axis] * size;
}

// For an operand whose last axis has one value for each span.
void step_by_span(RowOperand& operand) {
  operand.span_stride = std::exchange(operand.column_stride, 0);
}

// Elementwise work needs no rows: where every operand allows, the last leading axis joins the
// columns, so that a short last axis costs nothing.
void merge_rows_into_columns(QuantProblem& problem) {
  const bool merges = std::ranges::all_of(problem.operands, [&](const RowOperand& operand) {
    return problem.columns == 1 || operand.row_stride == operand.column_stride * problem.columns;
  });
  if (!merges || problem.outer_rank > 0 || problem.rows <= 1 || problem.columns >= kLongRow) return;
  for (RowOperand& operand : problem.operands) {
    if (problem.columns == 1) operand.column_stride = operand.row_stride;
    operand.varies_by_row = false;
  }
  problem.columns *= std::exchange(problem.rows, 1);
  problem.span = problem.columns;
}

}  // namespace

GateFormula gate_formula(const Arguments& arguments, const SwigluOptions& options,
                         Precision precision) {
  const auto require = [&](bool holds, std::string_view name, std::string_view what, float value) {
    if (!holds) arguments.fail(name, what, fmt::format("{}", value));
  };
  const float clamp = options.clamp.value_or(1.0F);
  require(clamp > 0, "clamp", "be positive", clamp);
  require(std::isfinite(options.alpha), "alpha", "be finite", options.alpha);
  require(std::isfinite(options.linear_bias), "linear_bias", "be finite", options.linear_bias);
  return {.activation = options.activation,
          .clamps = options.clamp.has_value(),
          .fast = precision == Precision::kFast,
          .clamp = clamp,
          .alpha = options.alpha,
          .linear_bias = options.linear_bias};
}

QuantCall::QuantCall(std::string_view op, std::string_view input_name, const Tensor& x,
                     std::span<const DType> allowed)
    : OperatorCall(op),
      input_name_(input_name),
      input_(x),
      leading_shape_(x.shape().slice(0, std::max(x.rank() - 1, 0))) {
  arguments().add(input_name, x, allowed);
  row_strides_.fill(Dims::zeros(leading_shape_.rank()));
  place(x, x.strides(), problem_.operands[kX], row_strides_[kX]);
  problem_.columns = problem_.span = x.rank() > 0 ? x.shape().back() : 1;
  results_[0].shape = x.shape();
}

void QuantCall::need_last_axis() const {
  if (input_.rank() == 0) arguments().fail(input_name_, "have at least one axis", "shape []");
}

void QuantCall::set_gate(const SwigluOptions& options, Precision precision) {
  need_last_axis();
  if (problem_.columns % 2 != 0) {
    arguments().fail(input_name_, "have an even last axis, to split into gate and linear columns",
                     "shape " + to_string(input_.shape()));
  }
  problem_.gate = gate_formula(arguments(), options, precision);
  problem_.columns = problem_.span = problem_.columns / 2;
  results_[0].shape = leading_shape_.append(problem_.columns);
  problem_.pairing = options.gate == Gate::kEven ? Pairing::kInterleaved : Pairing::kHalves;
  if (options.gate == Gate::kFirst) problem_.linear_column = problem_.columns;
  if (options.gate == Gate::kSecond) problem_.gate_column = problem_.columns;
}

void QuantCall::set_groups(const std::optional<Tensor>& group_sizes) {
  if (group_sizes) problem_.groups = arguments().add_groups(*group_sizes);
}

void QuantCall::set_block(std::optional<std::int64_t> block) {
  if (!block) return;
  need_last_axis();
  if (*block < 1) arguments().fail("block", "be positive", std::to_string(*block));
  blocked_ = true;
  problem_.span = std::min(*block, problem_.columns);
  problem_.spans = problem_.columns == 0 ? 0 : ceil_div(problem_.columns, problem_.span);
}

void QuantCall::set_dequantization(const DequantSwigluQuantOptions& options) {
  const std::int64_t width = input_.shape().back();
  if (options.weight_scale) {
    add_per_column(kWeightScale, "weight_scale", *options.weight_scale, kFloatDTypes, width);
  }
  if (options.activation_scale) {
    add_per_row(kActivationScale, "activation_scale", *options.activation_scale);
  }
  if (options.bias) {
    const DType input = problem_.operands[kX].dtype;
    if (options.bias->dtype() == DType::kInt32 && input != DType::kInt32) {
      arguments().fail("bias", fmt::format("be a float when x is {}", name_of(input)), "int32");
    }
    add_per_column(kBias, "bias", *options.bias, kAccumulatorDTypes, width);
  }
}

void QuantCall::set_smoothing(const std::optional<Tensor>& smooth_scale) {
  if (!smooth_scale) return;
  add_per_column(kSmoothScale, "smooth_scale", *smooth_scale, kFloatDTypes, problem_.columns);
}

void QuantCall::set_rotation(bool rotates) {
  if (!rotates) return;
  problem_.rotation = rotation_for(problem_.columns);
  if (problem_.span % problem_.rotation != 0) {
    arguments().fail(
        "block",
        fmt::format("be a multiple of the {} columns that are rotated together", problem_.rotation),
        std::to_string(problem_.span));
  }
}

void QuantCall::set_sink(Sink sink, DType dtype, std::span<const DType> allowed) {
  arguments().check_dtype("dtype", dtype, allowed);
  problem_.sink = sink;
  results_[0].dtype = dtype;
  arguments().check_size(kOutputNames[0], results_[0]);
}

void QuantCall::quantize_dynamically(DType dtype) {
  need_last_axis();
  set_sink(Sink::kDynamic, dtype, kCodeDTypes);
  results_[1] = {.shape = leading_shape_.append(problem_.spans), .dtype = DType::kFloat32};
  arguments().check_size(kOutputNames[1], results_[1]);
}

void QuantCall::quantize_statically(const NumberOrTensor& scale,
                                    const std::optional<NumberOrTensor>& offset, DType dtype) {
  set_sink(Sink::kStatic, dtype, kCodeDTypes);
  add_broadcast(kStaticScale, "scale", scale);
  add_broadcast(kStaticOffset, "offset", offset.value_or(-0.0F));  // Adding -0 changes no bit.
}

void QuantCall::rescale(const NumberOrTensor& scale, const std::optional<NumberOrTensor>& offset,
                        DType dtype) {
  set_sink(Sink::kRescale, dtype, kFloatDTypes);
  add_broadcast(kStaticScale, "scale", scale);
  add_broadcast(kStaticOffset, "offset", offset.value_or(0.0F));
}

void QuantCall::store_floats(DType dtype) { set_sink(Sink::kFloat, dtype, kFloatDTypes); }

void QuantCall::add_per_column(QuantOperand index, std::string_view name, const Tensor& tensor,
                               std::span<const DType> allowed, std::int64_t columns) {
  arguments().add(name, tensor, allowed);
  const RowGroups& groups = problem_.groups;
  const bool shared = tensor.shape() == Dims{columns} || tensor.shape() == Dims{1, columns};
  if (!shared && !(groups.present && tensor.shape() == Dims{groups.count, columns})) {
    arguments().fail(name,
                     groups.present
                         ? fmt::format("have shape [{0}, {1}] or [{1}]", groups.count, columns)
                         : fmt::format("have shape [{}]", columns),
                     to_string(tensor.shape()));
  }
  RowOperand& operand = problem_.operands[index];
  place(tensor, Dims::zeros(leading_shape_.rank()).append(tensor.strides().back()), operand,
        row_strides_[index]);
  if (!shared) operand.group_stride = tensor.strides()[0] * size_of(tensor.dtype());
}

void QuantCall::add_per_row(QuantOperand index, std::string_view name, const Tensor& tensor) {
  arguments().add(name, tensor, kFloatDTypes);
  const Dims& shape = tensor.shape();
  const std::int64_t rows = leading_shape_.product();
  const int rank = leading_shape_.rank();
  Dims strides = Dims::zeros(rank + 1);
  if (shape == leading_shape_ || shape == leading_shape_.append(1)) {
    for (int axis = 0; axis < rank; ++axis) strides[axis] = tensor.strides()[axis];
  } else if (shape == Dims{rows} || shape == Dims{rows, 1}) {
    for (int axis = 0; axis < rank; ++axis) {
      strides[axis] = tensor.strides()[0] * leading_shape_.slice(axis + 1, rank).product();
    }
  } else {
    arguments().fail(name, fmt::format("have one value for each row, as [{0}] or [{0}, 1]", rows),
                     to_string(shape));
  }
  place(tensor, strides, problem_.operands[index], row_strides_[index]);
}

void QuantCall::add_broadcast(QuantOperand index, std::string_view name,
                              const NumberOrTensor& value) {
  RowOperand& operand = problem_.operands[index];
  const Tensor* tensor = std::get_if<Tensor>(&value);
  if (tensor == nullptr) {
    operand.fill = std::get<float>(value);
    return;
  }
  arguments().add(name, *tensor, kFloatDTypes);
  const RowGroups& groups = problem_.groups;
  const Dims& shape = tensor->shape();
  const int first = groups.present && shape.rank() > 0 ? 1 : 0;
  const Dims target = blocked_ ? leading_shape_.append(problem_.spans) : results_[0].shape;
  const auto strides = broadcast_strides(shape.slice(first, shape.rank()),
                                         tensor->strides().slice(first, shape.rank()), target);
  if (!strides || (first == 1 && shape[0] != groups.count && shape[0] != 1)) {
    const std::string after =
        first == 1 ? fmt::format(" after a first axis of {} groups", groups.count) : "";
    arguments().fail(name, fmt::format("broadcast to {}{}", to_string(target), after),
                     "shape " + to_string(shape));
  }
  place(*tensor, *strides, operand, row_strides_[index]);
  if (first == 1 && shape[0] != 1) {
    operand.group_stride = tensor->strides()[0] * size_of(tensor->dtype());
  }
  if (blocked_) step_by_span(operand);
}

QuantProblem QuantCall::problem_for(Outputs outputs, TransposedInputs& transposed) const {
  QuantProblem problem = problem_;
  RowStrides strides = row_strides_;
  const Tensor x = transposed.arrange(input_);
  place(x, x.strides(), problem.operands[kX], strides[kX]);
  place(outputs[0], outputs[0].strides(), problem.operands[kY], strides[kY]);
  if (problem.sink == Sink::kDynamic) {
    place(outputs[1], outputs[1].strides(), problem.operands[kDynamicScale],
          strides[kDynamicScale]);
    step_by_span(problem.operands[kDynamicScale]);
  }
  for (const QuantOperand index : {kX, kY, kSmoothScale}) {
    problem.operands[index].span_stride = problem.operands[index].column_stride * problem.span;
  }
  if (problem.pairing == Pairing::kInterleaved) problem.operands[kX].span_stride *= 2;
  problem.set_rows(leading_shape_, strides);
  if (problem.sink != Sink::kDynamic && problem.columns == 0) problem.spans = 0;
  if (problem.pairing == Pairing::kNone && problem.sink != Sink::kDynamic && !blocked_ &&
      !problem.groups.present) {
    merge_rows_into_columns(problem);
  }
  return problem;
}

std::span<const std::string_view> QuantCall::output_names() const { return kOutputNames; }

Plan QuantCall::make_plan(Outputs outputs, const Platform& platform) const {
  if (platform.is_ascend() && problem_.rotation > 1)
    ascend::refuse(arguments().op(), platform, "leave out rotate");
  TransposedInputs transposed(platform);
  const QuantProblem problem = problem_for(outputs, transposed);
  const RowWork work = quant_work(problem);
  Plan plan = platform.is_ascend() ? ascend::plan_for(arguments().op(), problem, platform)
                                   : describe(work, plan_rows(work, platform), platform);
  plan.tier = quant_tier(problem, platform);
  transposed.add_to(plan);
  return plan;
}

void QuantCall::dispatch(Outputs outputs, Dispatcher& dispatcher) const {
  dispatcher.check_groups(problem_.groups, leading_shape_.product());
  dispatch_transposing(
      dispatcher, [&](TransposedInputs& transposed) { return problem_for(outputs, transposed); },
      [](const QuantProblem& problem, const Platform& platform) {
        return plan_rows(quant_work(problem), platform);
      });
}

void QuantCall::replay(Outputs outputs, ascend::Machine& machine) const {
  check_group_sizes(arguments().op(), problem_.groups, leading_shape_.product());
  TransposedInputs none(machine.platform());
  ascend::run(problem_for(outputs, none), machine.plan(), machine);
}

}  // namespace tilewright
