// What the token family's operators share: one step, and rows for each token.
#pragma once

#include "core/axes.h"
#include "ops/operator_call.h"
#include "plan/ascend/fields.h"
#include "plan/tokens/tiling.h"

namespace tilewright {

/// Takes the operands' last axes as rows. Their other axes are `shape`, or else all tokens share
/// their one row.
template <int kOperands>
void set_rows(TokenRows<kOperands>& problem, Dims shape,
              const std::array<Tensor, std::size_t{kOperands}>& tensors) {
  problem.tokens = shape.product();
  if (problem.tokens == 0) return;
  std::array<Dims, kOperands> strides;
  for (int i = 0; i < kOperands; ++i) {
    const Tensor& tensor = tensors.at(i);
    const Dims own = byte_strides(tensor);
    const bool is_shared = own.rank() <= shape.rank() || tensor.size() == 0;
    strides.at(i) = is_shared ? Dims::zeros(shape.rank()) : own.slice(0, shape.rank());
    problem.operands.at(i) = {
        .data = writable_data(tensor), .stride = own.back(), .dtype = tensor.dtype()};
  }
  merge_axes(shape, strides);
  problem.walk = walk_of(shape, strides);
}

template <class Problem, int kResults = 1>
class TokenCall : public OperatorCall {
 public:
  [[nodiscard]] std::span<const Spec> results() const override { return results_; }

 protected:
  using OperatorCall::OperatorCall;

  void set_result(const Spec& result, int index = 0) {
    arguments().check_size("the result", result);
    results_.at(index) = result;
  }

  /// Counts from the first axis.
  [[nodiscard]] int checked_axis(const Tensor& x, std::int64_t axis) const {
    if (axis < -x.rank() || axis >= x.rank())
      arguments().fail("axis", "be an axis of x, of shape " + to_string(x.shape()),
                       std::to_string(axis));
    return static_cast<int>(axis < 0 ? axis + x.rank() : axis);
  }

 private:
  [[nodiscard]] virtual Problem problem_for(Outputs outputs) const = 0;

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const final {
    if (platform.is_ascend())
      ascend::refuse(arguments().op(), platform, "it is planned for CPUs and GPUs");
    const Problem problem = problem_for(outputs);
    return describe(problem, plan_tokens(problem, platform), platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const final {
    const Problem problem = problem_for(outputs);
    dispatcher.run(problem, plan_tokens(problem, dispatcher.platform()), nullptr);
  }

  std::array<Spec, kResults> results_;
};

}  // namespace tilewright
