#include "ops/reduce_call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <tuple>

#include "core/axes.h"
#include "core/float_mode.h"
#include "ops/dispatch.h"
#include "plan/reduce_tiling.h"

namespace tilewright {
namespace {

constexpr std::bitset<kMaxRank> kAllAxes{(1U << kMaxRank) - 1};

ReduceProblem::Operand operand_of(const Tensor& tensor) {
  // Only outputs are written to, and they came as MutableTensors.
  return {.data = const_cast<std::byte*>(tensor.data()),  // NOLINT(*-const-cast)
          .dtype = tensor.dtype(),
          .present = true};
}

// Merges the axes that `order` lists, outermost first.
void fill_group(const Dims& order, const Dims& shape, const ByRole<Dims>& strides,
                AxisGroup& group) {
  const auto select = [&](const Dims& all) {
    Dims chosen = order;
    for (int i = 0; i < order.rank(); ++i) chosen[i] = all[static_cast<int>(order[i])];
    return chosen;
  };
  Dims sizes = select(shape);
  group.size = sizes.product();
  if (group.size == 0) return;
  std::array<Dims, kRoles> merged;
  std::ranges::transform(strides.values, merged.begin(), select);
  merge_axes(sizes, merged);
  group.rank = std::max(sizes.rank(), 1);
  for (int from = 0; from < sizes.rank(); ++from) {
    AxisGroup::Axis& axis = group.axes[sizes.rank() - 1 - from];
    axis.size = Divisor(sizes[from]);
    for (int role = 0; role < kRoles; ++role) axis.strides.values[role] = merged[role][from];
  }
}

}  // namespace

ReduceCall::ReduceCall(std::string_view op, const Tensor& x, std::span<const DType> allowed)
    : arguments_(op), shape_(x.shape()), dtype_(x.dtype()) {
  arguments_.add("x", x, allowed);
  strides_.values.fill(Dims::zeros(x.rank()));
  problem_.operands[Role::kX] = operand_of(x);
  strides_[Role::kX] = byte_strides(x, kAllAxes);
}

void ReduceCall::need_an_axis() const {
  if (shape_.rank() == 0) arguments_.fail("x", "have at least one axis", "shape []");
}

void ReduceCall::reduce(Statistic statistic, const std::optional<Dims>& axes) {
  problem_.statistic = statistic;
  if (!axes) {
    reduced_ = kAllAxes;
    return;
  }
  const int rank = shape_.rank();
  for (const std::int64_t axis : *axes) {
    if (axis < -rank || axis >= rank) {
      arguments_.fail("axis",
                      rank == 0 ? "be absent, as x has no axes"
                                : fmt::format("be from {} to {} for x of shape {}", -rank, rank - 1,
                                              to_string(shape_)),
                      std::to_string(axis));
    }
    const std::int64_t counted = axis < 0 ? axis + rank : axis;
    if (reduced_[counted]) {
      arguments_.fail("axis", "name each axis once",
                      fmt::format("axis {} twice in {}", counted, to_string(*axes)));
    }
    reduced_[counted] = true;
  }
}

void ReduceCall::reduce_last(Statistic statistic, int axes) {
  need_an_axis();
  problem_.statistic = statistic;
  // A parameter with no axes, or too many, is then refused for its shape.
  reduced_ = kAllAxes << (shape_.rank() - std::clamp(axes, 1, shape_.rank()));
}

void ReduceCall::reduce_all_but_channels(Statistic statistic) {
  if (shape_.rank() < 2) {
    arguments_.fail("x", "have at least two axes, with the channels on axis 1",
                    "shape " + to_string(shape_));
  }
  problem_.statistic = statistic;
  problem_.parameters_by_fiber = true;
  reduced_ = Axes(kAllAxes).reset(1);
}

void ReduceCall::find(Extreme extreme, const std::optional<Dims>& axes) {
  reduce(Statistic::kExtreme, axes);
  problem_.smallest = extreme == Extreme::kSmallest;
  if (sizes_of(reduced_).product() == 0) {
    arguments_.fail("x", "not be empty along the axes that are reduced",
                    "shape " + to_string(shape_));
  }
}

void ReduceCall::exponentiate(std::int64_t axis, bool logarithm, Precision precision) {
  need_an_axis();
  reduce(Statistic::kExponentials, Dims{axis});
  problem_.logarithm = logarithm;
  problem_.fast = precision == Precision::kFast;
  problem_.normalizes = true;
  arguments_.allow_in_place();
}

void ReduceCall::divide_by_count(double correction) {
  if (!std::isfinite(correction)) {
    arguments_.fail("correction", "be finite", fmt::format("{}", correction));
  }
  const auto count = static_cast<double>(sizes_of(reduced_).product());
  problem_.divisor = nearest_float(std::max(count - correction, 0.0));
}

void ReduceCall::normalize(float epsilon) {
  if (!std::isfinite(epsilon) || epsilon < 0) {
    arguments_.fail("eps", "be finite and not negative", fmt::format("{}", epsilon));
  }
  divide_by_count();
  problem_.epsilon = epsilon;
  problem_.normalizes = true;
  arguments_.allow_in_place();
}

void ReduceCall::add_residual(const Tensor& residual) {
  arguments_.add("residual", residual, {&dtype_, 1});
  arguments_.allow_in_place();
  if (residual.shape() != shape_) {
    arguments_.fail("residual", "have the shape of x, " + to_string(shape_),
                    to_string(residual.shape()));
  }
  problem_.operands[Role::kResidual] = operand_of(residual);
  strides_[Role::kResidual] = byte_strides(residual, kAllAxes);
}

void ReduceCall::add_parameter(Role role, std::string_view name,
                               const std::optional<Tensor>& tensor) {
  if (!tensor) return;
  arguments_.add(name, *tensor, kFloatDTypes);
  const Axes axes = problem_.parameters_by_fiber ? ~reduced_ : reduced_;
  if (tensor->shape() != sizes_of(axes)) {
    arguments_.fail(name,
                    fmt::format("have shape {} for x of shape {}", to_string(sizes_of(axes)),
                                to_string(shape_)),
                    to_string(tensor->shape()));
  }
  problem_.operands[role] = operand_of(*tensor);
  strides_[role] = byte_strides(*tensor, axes);
}

void ReduceCall::add_fiber_result(Role role, std::string_view name, DType dtype, bool keepdims) {
  Dims with_ones = shape_;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (reduced_[axis]) with_ones[axis] = 1;
  }
  add_result(role, name, {.shape = keepdims ? with_ones : sizes_of(~reduced_), .dtype = dtype});
}

void ReduceCall::add_element_result(Role role, std::string_view name, DType dtype) {
  add_result(role, name, {.shape = shape_, .dtype = dtype});
}

void ReduceCall::add_result(Role role, std::string_view name, const Spec& spec) {
  result_roles_[result_count_] = role;
  result_names_[result_count_] = name;
  results_[result_count_++] = spec;
}

Dims ReduceCall::sizes_of(Axes axes) const {
  Dims sizes;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (axes[axis]) sizes = sizes.append(shape_[axis]);
  }
  return sizes;
}

// The tensor's axes are `axes` of x. Its strides are 0 along the others, and where it has size 1.
Dims ReduceCall::byte_strides(const Tensor& tensor, Axes axes) const {
  Dims strides = Dims::zeros(shape_.rank());
  int own = 0;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (!axes[axis]) continue;
    if (tensor.shape()[own] > 1) strides[axis] = tensor.strides()[own] * size_of(tensor.dtype());
    ++own;
  }
  return strides;
}

ReduceProblem ReduceCall::problem_for(std::span<const MutableTensor> outputs) const {
  arguments_.check_results(result_names_, results(), outputs);
  ReduceProblem problem = problem_;
  ByRole<Dims> strides = strides_;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    problem.operands[result_roles_[i]] = operand_of(outputs[i]);
    strides[result_roles_[i]] =
        byte_strides(outputs[i], outputs[i].rank() == shape_.rank() ? kAllAxes : ~reduced_);
  }

  Dims kept;
  Dims reduced;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    Dims& list = reduced_[axis] ? reduced : kept;
    list = list.append(axis);
  }
  // Fibers may be taken in any order, so they follow x's memory, with broadcast axes outermost.
  const auto rank_of = [&](std::int64_t axis) {
    const std::int64_t stride = std::abs(strides[Role::kX][static_cast<int>(axis)]);
    return std::tuple(stride != 0, -stride, axis);
  };
  std::ranges::sort(std::span(&kept[0], kept.rank()), {}, rank_of);
  fill_group(kept, shape_, strides, problem.kept);
  fill_group(reduced, shape_, strides, problem.reduced);
  return problem;
}

Plan ReduceCall::do_plan(const Platform& platform, std::span<const MutableTensor> outputs) const {
  const ReduceProblem problem = problem_for(outputs_to_plan(results(), outputs));
  Plan plan = describe(problem, plan_reduction(problem, platform), platform);
  plan.op = arguments_.op();
  return plan;
}

void ReduceCall::do_run(std::span<const MutableTensor> outputs, const Context& context) const {
  const ReduceProblem problem = problem_for(outputs);
  arguments_.check_memory(result_names_, outputs);
  plan_and_run(arguments_, problem, context,
               [&](const Platform& platform) { return plan_reduction(problem, platform); });
}

}  // namespace tilewright
