#include "ops/reduce/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ascend/replay/machine.h"
#include "core/axes.h"
#include "core/float_mode.h"
#include "numeric/hadamard.h"
#include "plan/ascend/fibers.h"
#include "plan/ascend/fields.h"
#include "plan/reduce/tiling.h"

namespace tilewright {
namespace {

constexpr std::bitset<kMaxRank> kAllAxes{(1U << kMaxRank) - 1};
constexpr std::int64_t kSmallBatch = 8;

ReduceProblem::Operand operand_of(const Tensor& tensor) {
  return {.data = writable_data(tensor), .dtype = tensor.dtype(), .present = true};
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
    : OperatorCall(op), x_(x), shape_(x.shape()), dtype_(x.dtype()) {
  arguments().add("x", x, allowed);
  strides_.values.fill(Dims::zeros(x.rank()));
}

void ReduceCall::need_an_axis() const {
  if (shape_.rank() == 0) arguments().fail("x", "have at least one axis", "shape []");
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
      arguments().fail("axis",
                       rank == 0 ? "be absent, as x has no axes"
                                 : fmt::format("be from {} to {} for x of shape {}", -rank,
                                               rank - 1, to_string(shape_)),
                       std::to_string(axis));
    }
    const std::int64_t counted = axis < 0 ? axis + rank : axis;
    if (reduced_[counted]) {
      arguments().fail("axis", "name each axis once",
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
    arguments().fail("x", "have at least two axes, with the channels on axis 1",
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
    arguments().fail("x", "not be empty along the axes that are reduced",
                     "shape " + to_string(shape_));
  }
}

void ReduceCall::exponentiate(std::int64_t axis, bool logarithm, Precision precision) {
  need_an_axis();
  reduce(Statistic::kExponentials, Dims{axis});
  problem_.logarithm = logarithm;
  problem_.fast = precision == Precision::kFast;
  problem_.normalizes = true;
  arguments().allow_in_place();
}

void ReduceCall::divide_by_count(double correction) {
  if (!std::isfinite(correction)) {
    arguments().fail("correction", "be finite", fmt::format("{}", correction));
  }
  const auto count = static_cast<double>(sizes_of(reduced_).product());
  problem_.divisor = nearest_float(std::max(count - correction, 0.0));
}

void ReduceCall::normalize(float epsilon) {
  if (!std::isfinite(epsilon) || epsilon < 0) {
    arguments().fail("eps", "be finite and not negative", fmt::format("{}", epsilon));
  }
  divide_by_count();
  problem_.epsilon = epsilon;
  problem_.normalizes = true;
  arguments().allow_in_place();
}

void ReduceCall::rotate() { problem_.rotation = rotation_for(shape_.back()); }

void ReduceCall::add_residual(const Tensor& residual) {
  arguments().add("residual", residual, {&dtype_, 1});
  arguments().allow_in_place();
  if (residual.shape() != shape_) {
    arguments().fail("residual", "have the shape of x, " + to_string(shape_),
                     to_string(residual.shape()));
  }
  residual_ = residual;
}

void ReduceCall::add_parameter(Role role, std::string_view name,
                               const std::optional<Tensor>& tensor) {
  if (!tensor) return;
  arguments().add(name, *tensor, kFloatDTypes);
  const Axes axes = problem_.parameters_by_fiber ? ~reduced_ : reduced_;
  if (tensor->shape() != sizes_of(axes)) {
    arguments().fail(name,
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
  // For fibers of one element it has x's shape, but is written while x is still needed.
  arguments().keep_apart(result_count_);
  add_result(role, name, {.shape = keepdims ? with_ones : sizes_of(~reduced_), .dtype = dtype});
}

void ReduceCall::add_element_result(Role role, std::string_view name, DType dtype) {
  add_result(role, name, {.shape = shape_, .dtype = dtype});
}

void ReduceCall::add_result(Role role, std::string_view name, const Spec& spec) {
  arguments().check_size(name, spec);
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

// Fibers may be taken in any order, so the kept axes follow x's memory. The engine reads along the
// reduced axes, or across them if that is how memory runs and no parameter forbids it.
Dims ReduceCall::reading_order(const Tensor& x) const {
  const Dims in_memory = memory_order(byte_strides(x, kAllAxes));
  if (x.rank() > 0 && !reduced_[in_memory.back()] && !problem_.weighs_positions()) return in_memory;
  Dims order;
  for (const std::int64_t axis : in_memory) {
    if (!reduced_[axis]) order = order.append(axis);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reduced_[axis]) order = order.append(axis);
  }
  return order;
}

ReduceProblem ReduceCall::problem_for(Outputs outputs, TransposedInputs& transposed) const {
  ReduceProblem problem = problem_;
  ByRole<Dims> strides = strides_;
  const Dims order = reading_order(x_);
  const bool on_cpu =
      transposed.platform().kind == Device::Kind::kCpu && !transposed.platform().is_ascend();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    problem.operands[result_roles_[i]] = operand_of(outputs[i]);
    strides[result_roles_[i]] =
        byte_strides(outputs[i], outputs[i].rank() == shape_.rank() ? kAllAxes : ~reduced_);
  }
  const auto read = [&](Role role, const Tensor& input) {
    const Tensor arranged =
        on_cpu && needs_only_extremes(problem) ? input : transposed.arrange(input, order);
    problem.operands[role] = operand_of(arranged);
    strides[role] = byte_strides(arranged, kAllAxes);
  };
  read(Role::kX, x_);
  if (residual_) read(Role::kResidual, *residual_);

  // Given statistics leave the fibers free. So that a CPU reads in memory's order, it takes a fiber
  // for each plane or, in a large batch of small images, for each pixel of each channel.
  Axes along = reduced_;
  if (on_cpu && problem.has(Role::kVariance) && order.back() > 1) {
    const bool are_small = shape_.slice(2, shape_.rank()).product() < kChunkLength;
    along = are_small && shape_[0] >= kSmallBatch ? Axes(1) : along.reset(0);
  }
  Dims kept;
  Dims reduced;
  for (const std::int64_t axis : order) {
    if (!along[axis]) kept = kept.append(axis);
  }
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (along[axis]) reduced = reduced.append(axis);
  }
  fill_group(kept, shape_, strides, problem.kept);
  fill_group(reduced, shape_, strides, problem.reduced);
  return problem;
}

Plan ReduceCall::make_plan(Outputs outputs, const Platform& platform) const {
  if (platform.is_ascend() && problem_.rotation > 1)
    ascend::refuse(arguments().op(), platform, "leave out rotate");
  TransposedInputs transposed(platform);
  const ReduceProblem problem = problem_for(outputs, transposed);
  Plan plan = platform.is_ascend() ? ascend::plan_for(arguments().op(), problem, platform)
                                   : describe(problem, plan_reduction(problem, platform), platform);
  transposed.add_to(plan);
  return plan;
}

void ReduceCall::dispatch(Outputs outputs, Dispatcher& dispatcher) const {
  dispatch_transposing(
      dispatcher, [&](TransposedInputs& transposed) { return problem_for(outputs, transposed); },
      plan_reduction);
}

void ReduceCall::replay(Outputs outputs, ascend::Machine& machine) const {
  TransposedInputs none(machine.platform());
  ascend::run(problem_for(outputs, none), machine.plan(), machine);
}

}  // namespace tilewright
