#include "ops/layout/call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ascend/replay/machine.h"
#include "ops/dispatch.h"
#include "plan/ascend/copies.h"

namespace tilewright {
namespace {

constexpr std::array<std::string_view, 1> kNames = {"out"};

// The one that a plan describes.
const CopyProblem& largest_of(const std::vector<CopyProblem>& copies) {
  return *std::ranges::max_element(
      copies, {}, [](const CopyProblem& copy) { return copy.clears ? 0 : copy.shape.product(); });
}

}  // namespace

LayoutCall::LayoutCall(std::string_view op, const Tensor& x) : arguments_(op), x_(x) {
  arguments_.add("x", x, std::array{x.dtype()});
}

void LayoutCall::set_result(const Dims& shape, Parts parts) {
  result_ = {.shape = shape, .dtype = x_.dtype()};
  arguments_.check_size(kNames[0], result_);
  parts_ = std::move(parts);
}

std::vector<CopyProblem> LayoutCall::copies_for(std::span<const MutableTensor> outputs) const {
  arguments_.check_results(kNames, results(), outputs);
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

Plan LayoutCall::do_plan(const Platform& platform, std::span<const MutableTensor> outputs) const {
  const std::vector<CopyProblem> copies = copies_for(outputs_to_plan(results(), outputs));
  const CopyProblem& largest = largest_of(copies);
  Plan plan = platform.is_ascend() ? ascend::plan_for(arguments_.op(), largest, platform)
                                   : describe(plan_copy(largest, platform), platform);
  plan.op = arguments_.op();
  plan.tiling.emplace_back("parts", copies.size());
  return plan;
}

void LayoutCall::do_replay(std::span<const MutableTensor> outputs, ascend::Machine& machine) const {
  const std::vector<CopyProblem> copies = copies_for(outputs);
  check_replay(arguments_);
  arguments_.check_memory(kNames, outputs);
  for (const CopyProblem& copy : copies) {
    ascend::run(copy,
                &copy == &largest_of(copies)
                    ? machine.plan()
                    : ascend::plan_for(arguments_.op(), copy, machine.platform()),
                machine);
  }
}

void LayoutCall::do_run(std::span<const MutableTensor> outputs, const Context& context) const {
  const std::vector<CopyProblem> copies = copies_for(outputs);
  arguments_.check_memory(kNames, outputs);
  const CallPlatform platform(arguments_, context);
  for (const CopyProblem& copy : copies)
    run_planned(arguments_, copy, plan_copy(copy, platform.get()), context);
}

}  // namespace tilewright
