// What the token family's operators share: one result, and one step.
#pragma once

#include "ops/operator_call.h"
#include "plan/ascend/fields.h"
#include "plan/tokens/tiling.h"

namespace tilewright {

template <class Problem>
class TokenCall : public OperatorCall {
 public:
  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 protected:
  using OperatorCall::OperatorCall;

  void set_result(const Spec& result) {
    arguments().check_size("the result", result);
    result_ = result;
  }

 private:
  [[nodiscard]] virtual Problem problem_for(const Tensor& output) const = 0;

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const final {
    if (platform.is_ascend())
      ascend::refuse(arguments().op(), platform, "it is planned for CPUs and GPUs");
    const Problem problem = problem_for(outputs[0]);
    return describe(problem, plan_tokens(problem, platform), platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const final {
    const Problem problem = problem_for(outputs[0]);
    dispatcher.run(problem, plan_tokens(problem, dispatcher.platform()), nullptr);
  }

  Spec result_;
};

}  // namespace tilewright
