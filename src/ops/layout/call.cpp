#include "ops/layout/call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ascend/replay/machine.h"
#include "plan/ascend/copies.h"
#include "plan/layout/tiling.h"

namespace tilewright {
namespace {

// The one that a plan describes.
const CopyProblem& largest_of(const std::vector<CopyProblem>& copies) {
  return *std::ranges::max_element(
      copies, {}, [](const CopyProblem& copy) { return copy.clears ? 0 : copy.shape.product(); });
}

}  // namespace

LayoutCall::LayoutCall(std::string_view op, const Tensor& x) : OperatorCall(op), x_(x) {
  arguments().add("x", x, std::array{x.dtype()});
}

void LayoutCall::set_result(const Dims& shape, Parts parts) {
  result_ = {.shape = shape, .dtype = x_.dtype()};
  arguments().check_size("out", result_);
  parts_ = std::move(parts);
}

std::vector<CopyProblem> LayoutCall::copies_for(Outputs outputs) const {
  const auto at = [](const Tensor& tensor, const View& view) {
    return tensor.data() == nullptr ? nullptr : writable_data(tensor) + view.offset;
  };
  std::vector<CopyProblem> copies;
  for (const auto& [source, target] : parts_(View::of(x_), View::of(outputs[0]))) {
    if (target.shape.product() == 0) continue;
    copies.push_back({.source = source ? at(x_, *source) : nullptr,
                      .target = at(outputs[0], target),
                      .element_bytes = size_of(x_.dtype()),
                      .shape = target.shape,
                      .source_strides = source.value_or(target).strides,
                      .target_strides = target.strides,
                      .clears = !source});
  }
  if (copies.empty())
    copies.push_back({.shape = result_.shape, .source_strides = {}, .target_strides = {}});
  return copies;
}

Plan LayoutCall::make_plan(Outputs outputs, const Platform& platform) const {
  const std::vector<CopyProblem> copies = copies_for(outputs);
  const CopyProblem& largest = largest_of(copies);
  Plan plan = platform.is_ascend() ? ascend::plan_for(arguments().op(), largest, platform)
                                   : describe(plan_copy(largest, platform), platform);
  plan.tiling.emplace_back("parts", copies.size());
  return plan;
}

void LayoutCall::dispatch(Outputs outputs, Dispatcher& dispatcher) const {
  for (const CopyProblem& copy : copies_for(outputs)) dispatcher.copy(copy);
}

void LayoutCall::replay(Outputs outputs, ascend::Machine& machine) const {
  const std::vector<CopyProblem> copies = copies_for(outputs);
  for (const CopyProblem& copy : copies) {
    ascend::run(copy,
                &copy == &largest_of(copies)
                    ? machine.plan()
                    : ascend::plan_for(arguments().op(), copy, machine.platform()),
                machine);
  }
}

}  // namespace tilewright
