// What every operator's Call has in common: checking outputs, then planning, running or binding.
#pragma once

#include <span>
#include <string_view>

#include "ops/arguments.h"
#include "ops/dispatcher.h"
#include "tilewright/call.h"

namespace tilewright {

/// An operator gives `results`, `make_plan` and `dispatch`. The outputs that these get have been
/// checked.
class OperatorCall : public Call {
 public:
  using Outputs = std::span<const MutableTensor>;

  [[nodiscard]] Arguments& arguments() { return arguments_; }
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }

 protected:
  explicit OperatorCall(std::string_view op) : arguments_(op) {}

 private:
  /// What errors call each output. By default there is one, "out".
  [[nodiscard]] virtual std::span<const std::string_view> output_names() const;

  /// All of the plan but the operator's name.
  [[nodiscard]] virtual Plan make_plan(Outputs outputs, const Platform& platform) const = 0;

  /// Plans for the dispatcher's platform, and hands it each step.
  virtual void dispatch(Outputs outputs, Dispatcher& dispatcher) const = 0;

  /// For the operators that have Ascend plans.
  virtual void replay(Outputs /*outputs*/, ascend::Machine& /*machine*/) const {}

  [[nodiscard]] Plan do_plan(const Platform& platform, Outputs outputs) const final;
  void do_run(Outputs outputs, const Context& context) const final;
  void do_bind(Outputs outputs, const Context& context, BoundCall& bound) const final;
  void do_replay(Outputs outputs, ascend::Machine& machine) const final;

  void check_outputs(Outputs outputs) const;

  Arguments arguments_;
};

}  // namespace tilewright
