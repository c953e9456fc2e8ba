// One layer as an operator.

#include <fmt/format.h>

#include <memory>

#include "ops/fused/layer.h"
#include "ops/operator_call.h"
#include "plan/ascend/fields.h"

namespace tilewright {
namespace {

class LinearCall final : public OperatorCall {
 public:
  LinearCall(const Tensor& x, const WeightOrTensor& weight, const LinearOptions& options)
      : OperatorCall("linear"),
        x_(x),
        groups_(add_input(shape_of(weight), options.group_sizes)),
        layer_(arguments(), x, weight, groups_,
               {.linear = options,
                .names = {.weight = "weight", .scale = "the weight's scale", .bias = "bias"}}) {}

  [[nodiscard]] std::span<const Spec> results() const override { return {&layer_.result(), 1}; }

 private:
  RowGroups add_input(const Dims& weight, const std::optional<Tensor>& group_sizes) {
    arguments().add("x", x_, kFactorDTypes);
    if (x_.rank() == 0) arguments().fail("x", "have at least one axis", "shape []");
    const RowGroups groups = group_sizes ? arguments().add_groups(*group_sizes) : RowGroups{};
    if (weight.rank() == 3 && !groups.present)
      arguments().fail("group_sizes", "be given when weight has a first axis of groups", "none");
    if (weight.rank() != (groups.present ? 3 : 2) || weight.back() != x_.shape().back() ||
        (groups.present && weight[0] != groups.count)) {
      arguments().fail("weight",
                       fmt::format("have shape [{}N, {}], for x of shape {}",
                                   groups.present ? fmt::format("{}, ", groups.count) : "",
                                   x_.shape().back(), to_string(x_.shape())),
                       to_string(weight));
    }
    return groups;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    if (platform.is_ascend())
      ascend::refuse(arguments().op(), platform, "plan dynamic_quant and quant_matmul, its steps");
    Arena arena;
    const LayerSteps steps = layer_.plan(layer_.product_for(outputs[0], platform), platform, arena);
    Plan plan = describe(steps.product, steps.tiling, platform);
    if (steps.quantizer) {
      plan.reason += steps.quantizer->problem.sink == Sink::kDynamic ? "; x is first quantized"
                                                                     : "; x is first rotated";
    }
    plan.workspace = arena.bytes() + steps.scratch_bytes();
    return plan;
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const Platform& platform = dispatcher.platform();
    Arena arena;
    LayerSteps steps = layer_.plan(layer_.product_for(outputs[0], platform), platform, arena);
    dispatcher.check_groups(groups_, steps.product.m);
    if (steps.tiling.cores == 0) return;
    std::byte* workspace = dispatcher.workspace(arena.bytes() + steps.scratch_bytes());
    steps.dispatch(writable_data(x_), workspace, workspace + arena.bytes(), dispatcher);
  }

  Tensor x_;
  RowGroups groups_;
  Layer layer_;
};

}  // namespace

std::unique_ptr<Call> prepare_linear(const Tensor& x, const WeightOrTensor& weight,
                                     const LinearOptions& options) {
  return std::make_unique<LinearCall>(x, weight, options);
}

void linear(const Tensor& x, const WeightOrTensor& weight, const MutableTensor& y,
            const LinearOptions& options, const Context& context) {
  prepare_linear(x, weight, options)->run({&y, 1}, context);
}

}  // namespace tilewright
