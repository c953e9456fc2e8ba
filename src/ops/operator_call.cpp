#include "ops/operator_call.h"

#include <array>
#include <vector>

#include "plan/ascend/fields.h"
#include "tilewright/ascend.h"

namespace tilewright {

std::span<const std::string_view> OperatorCall::output_names() const {
  static constexpr std::array<std::string_view, 1> kNames = {"out"};
  return kNames;
}

void OperatorCall::check_outputs(Outputs outputs) const {
  arguments_.check_results(output_names(), results(), outputs);
  arguments_.check_memory(output_names(), outputs);
}

Plan OperatorCall::do_plan(const Platform& platform, Outputs outputs) const {
  std::vector<MutableTensor> planned(outputs.begin(), outputs.end());
  if (outputs.empty()) {
    for (const Spec& spec : results()) planned.emplace_back(nullptr, spec.dtype, spec.shape);
  }
  arguments_.check_results(output_names(), results(), planned);
  Plan plan = make_plan(planned, platform);
  plan.op = arguments_.op();
  if (!platform.ascend.pins.empty() && !plan.for_triton) {
    for (const Violation& violation : check_plan(plan))
      ascend::refuse(plan.op, platform, "with these pins, " + violation.message);
  }
  return plan;
}

void OperatorCall::do_run(Outputs outputs, const Context& context) const {
  check_outputs(outputs);
  Dispatcher dispatcher(arguments_, context);
  dispatch(outputs, dispatcher);
}

void OperatorCall::do_bind(Outputs outputs, const Context& context, BoundCall& bound) const {
  check_outputs(outputs);
  Dispatcher dispatcher(arguments_, context, &bound);
  dispatch(outputs, dispatcher);
}

void OperatorCall::do_replay(Outputs outputs, ascend::Machine& machine) const {
  if (arguments_.device().kind != Device::Kind::kCpu)
    arguments_.fail("a replay's tensors", "be on the CPU", to_string(arguments_.device()));
  check_outputs(outputs);
  replay(outputs, machine);
}

}  // namespace tilewright
