#include "ops/fused/mlp.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "ops/operator_call.h"
#include "plan/ascend/fields.h"

namespace tilewright {
namespace {

SwigluOptions gate_of(const QuantMlpOptions& options) {
  return {.gate = options.gate,
          .activation = options.activation,
          .clamp = options.clamp,
          .alpha = options.alpha,
          .linear_bias = options.linear_bias};
}

class MlpCall final : public OperatorCall {
 public:
  MlpCall(const Tensor& x, const ScaledWeight& gate_up, const ScaledWeight& down,
          const QuantMlpOptions& options)
      : OperatorCall("quant_mlp"),
        x_(x),
        mlp_(arguments(), x, gate_up, down, options, default_result_dtype(x.dtype())) {}

  [[nodiscard]] std::span<const Spec> results() const override { return {&mlp_.result(), 1}; }

 private:
  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    if (platform.is_ascend())
      ascend::refuse(arguments().op(), platform,
                     "plan dynamic_quant, quant_matmul and dequant_swiglu_quant, its steps");
    return mlp_.plan(outputs[0], platform).describe(platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    MlpSteps steps = mlp_.plan(outputs[0], dispatcher.platform());
    dispatcher.check_groups(mlp_.groups(), steps.shape[0]);
    steps.dispatch(writable_data(x_), dispatcher.workspace(steps.workspace), dispatcher);
  }

  Tensor x_;
  Mlp mlp_;
};

}  // namespace

void MlpSteps::dispatch(std::byte* x, std::byte* memory, Dispatcher& dispatcher) {
  std::byte* between = gate_up.product[GemmOperand::kC].data = memory + values;
  gate_up.dispatch(x, memory, memory + scratch, dispatcher);
  down.dispatch(between, memory, memory + scratch, dispatcher);
}

Plan MlpSteps::describe(const Platform& platform) const {
  const Plan first = tilewright::describe(gate_up.product, gate_up.tiling, platform);
  const Plan second = tilewright::describe(down.product, down.tiling, platform);
  const bool fused = gate_up.product.gated;
  Plan plan{
      .op = {},
      .target = platform.name,
      .strategy = fused ? "gate_in_product" : "gate_in_quantizer",
      .reason = fmt::format("gate_up is {}, {} applies SwiGLU, and down is {}", first.strategy,
                            fused ? "its epilogue" : "the quantizer after it", second.strategy),
      .tier = std::max(first.tier, second.tier),
      .shape = shape,
      .cores = std::max(first.cores, second.cores),
      .buffers = first.buffers,
      .workspace = workspace,
      .tiling = {},
      .schedule = first.schedule};
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    plan.buffers[i].second = std::max(plan.buffers[i].second, second.buffers[i].second);
  }
  for (const auto& [name, value] : first.tiling) plan.tiling.emplace_back("gate_up." + name, value);
  for (const auto& [name, value] : second.tiling) plan.tiling.emplace_back("down." + name, value);
  return plan;
}

Mlp::Mlp(Arguments& arguments, const Tensor& x, const ScaledWeight& gate_up,
         const ScaledWeight& down, const QuantMlpOptions& options, DType floats)
    : arguments_(arguments),
      x_(x),
      gate_(gate_of(options)),
      groups_(add_input(options.group_sizes)),
      inner_size_(check_shapes(shape_of(gate_up.weight), shape_of(down.weight))),
      gate_up_(arguments, x, gate_up.weight, groups_,
               {.linear = {.bias = options.gate_up_bias,
                           .x_scale = options.x_scale,
                           .activations = options.activations,
                           .precision = options.precision,
                           .out_dtype = DType::kFloat32},
                .names = {.weight = "gate_up", .scale = "gate_up_scale", .bias = "gate_up_bias"},
                .weight_scale = gate_up.scale,
                .rotate = options.rotate}),
      down_(arguments, values(2), down.weight, groups_,
            {.linear = {.bias = options.down_bias,
                        .activations = options.activations,
                        .precision = options.precision,
                        .out_dtype = options.out_dtype.value_or(floats),
                        .group_sizes = options.group_sizes},
             .names = {.weight = "down", .scale = "down_scale", .bias = "down_bias"},
             .weight_scale = down.scale,
             .rotate = options.rotate,
             .gate = gate_,
             .float_dtype = floats,
             .smooth_scale = options.smooth_scale}) {}

RowGroups Mlp::add_input(const std::optional<Tensor>& group_sizes) {
  arguments_.add("x", x_, kFactorDTypes);
  if (x_.rank() == 0) arguments_.fail("x", "have at least one axis", "shape []");
  return group_sizes ? arguments_.add_groups(*group_sizes) : RowGroups{};
}

std::int64_t Mlp::check_shapes(const Dims& gate_up, const Dims& down) const {
  const std::int64_t hidden = x_.shape().back();
  const Dims groups = groups_.present ? Dims{groups_.count} : Dims{};
  const std::int64_t inner = gate_up.rank() < 2 ? 0 : gate_up[gate_up.rank() - 2] / 2;
  if (gate_up.rank() == 3 && !groups_.present) {
    arguments_.fail("group_sizes", "be given when gate_up has a first axis of groups", "none");
  }
  if (gate_up != groups.append(2 * inner).append(hidden)) {
    arguments_.fail("gate_up",
                    fmt::format("have shape [{}2I, {}], with gate and linear rows",
                                groups_.present ? fmt::format("{}, ", groups_.count) : "", hidden),
                    to_string(gate_up));
  }
  const Dims expected = groups.append(hidden).append(inner);
  if (down != expected)
    arguments_.fail("down", "have shape " + to_string(expected), to_string(down));
  arguments_.check_size("the workspace", {.shape = leading_axes(x_).append(2 * inner)});
  return inner;
}

MlpSteps Mlp::plan(const Tensor& output, const Platform& platform) const {
  MatmulProblem first = gate_up_.product_for(values(2), platform);
  // Where the product can apply the gate, that halves what passes through memory.
  const bool fuses = can_gate(first, platform);
  const Tensor between = values(fuses ? 1 : 2);
  if (fuses) {
    first = gate_up_.product_for(between, platform);
    first.gated = true;
    first.gate = gate_.gate;
    first.formula = gate_formula(arguments_, gate_, Precision::kStrict);
  }
  Arena arena;
  MlpSteps steps{.gate_up = gate_up_.plan(first, platform, arena),
                 .down = down_.plan(down_.product_for(output, platform), platform, arena,
                                    fuses ? &between : nullptr),
                 .values = arena.take(4 * between.size()),
                 .scratch = arena.bytes(),
                 .shape = {leading_axes(x_).product(), x_.shape().back(), inner_size_}};
  steps.workspace =
      steps.scratch + std::max(steps.gate_up.scratch_bytes(), steps.down.scratch_bytes());
  return steps;
}

std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const MlpWeights& weights,
                                        const QuantMlpOptions& options) {
  return std::make_unique<MlpCall>(
      x, ScaledWeight{.weight = weights.gate_up, .scale = weights.gate_up_scale},
      ScaledWeight{.weight = weights.down, .scale = weights.down_scale}, options);
}

std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const Weight& gate_up, const Weight& down,
                                        const QuantMlpOptions& options) {
  return std::make_unique<MlpCall>(x, ScaledWeight{.weight = gate_up}, ScaledWeight{.weight = down},
                                   options);
}

void quant_mlp(const Tensor& x, const MlpWeights& weights, const MutableTensor& y,
               const QuantMlpOptions& options, const Context& context) {
  prepare_quant_mlp(x, weights, options)->run({&y, 1}, context);
}

void quant_mlp(const Tensor& x, const Weight& gate_up, const Weight& down, const MutableTensor& y,
               const QuantMlpOptions& options, const Context& context) {
  prepare_quant_mlp(x, gate_up, down, options)->run({&y, 1}, context);
}

}  // namespace tilewright
