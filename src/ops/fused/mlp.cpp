// The feed-forward block: two layers, whose intermediates share one workspace.
//
//   x --quantize--> codes --gate_up--> values --SwiGLU, quantize--> codes --down--> y
//
// On Hopper, the epilogue of a first product that is plain int8 applies SwiGLU.

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "ops/fused/layer.h"
#include "ops/operator_call.h"
#include "plan/ascend/fields.h"

namespace tilewright {
namespace {

constexpr std::string_view kOp = "quant_mlp";

struct ScaledWeight {
  WeightOrTensor weight;
  std::optional<NumberOrTensor> scale{};
};

struct Steps {
  LayerSteps gate_up;
  LayerSteps down;
  // Where in the workspace the first product's results are, and then what the steps use in turn.
  std::int64_t values = 0;
  std::int64_t scratch = 0;
  std::int64_t workspace = 0;
};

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
      : OperatorCall(kOp),
        x_(x),
        gate_(gate_of(options)),
        groups_(add_input(options.group_sizes)),
        inner_size_(check_shapes(shape_of(gate_up.weight), shape_of(down.weight))),
        gate_up_(arguments(), x, gate_up.weight, groups_,
                 {.linear = {.bias = options.gate_up_bias,
                             .x_scale = options.x_scale,
                             .activations = options.activations,
                             .precision = options.precision,
                             .out_dtype = DType::kFloat32},
                  .names = {.weight = "gate_up", .scale = "gate_up_scale", .bias = "gate_up_bias"},
                  .weight_scale = gate_up.scale,
                  .rotate = options.rotate}),
        down_(arguments(), values(2), down.weight, groups_,
              {.linear = {.bias = options.down_bias,
                          .activations = options.activations,
                          .precision = options.precision,
                          .out_dtype = options.out_dtype.value_or(default_result_dtype(x.dtype())),
                          .group_sizes = options.group_sizes},
               .names = {.weight = "down", .scale = "down_scale", .bias = "down_bias"},
               .weight_scale = down.scale,
               .rotate = options.rotate,
               .gate = gate_,
               .float_dtype = default_result_dtype(x.dtype()),
               .smooth_scale = options.smooth_scale}) {}

  [[nodiscard]] std::span<const Spec> results() const override { return {&down_.result(), 1}; }

 private:
  [[nodiscard]] Dims leading() const { return x_.shape().slice(0, x_.rank() - 1); }

  // The first product's results, with 2 or, after the gate, 1 for each inner column.
  [[nodiscard]] MutableTensor values(int each) const {
    return {nullptr, DType::kFloat32, leading().append(each * inner_size_)};
  }

  RowGroups add_input(const std::optional<Tensor>& group_sizes) {
    arguments().add("x", x_, kFactorDTypes);
    if (x_.rank() == 0) arguments().fail("x", "have at least one axis", "shape []");
    return group_sizes ? arguments().add_groups(*group_sizes) : RowGroups{};
  }

  // Returns I.
  [[nodiscard]] std::int64_t check_shapes(const Dims& gate_up, const Dims& down) const {
    const std::int64_t hidden = x_.shape().back();
    const Dims groups = groups_.present ? Dims{groups_.count} : Dims{};
    const std::int64_t inner = gate_up.rank() < 2 ? 0 : gate_up[gate_up.rank() - 2] / 2;
    if (gate_up.rank() == 3 && !groups_.present) {
      arguments().fail("group_sizes", "be given when gate_up has a first axis of groups", "none");
    }
    if (gate_up != groups.append(2 * inner).append(hidden)) {
      arguments().fail(
          "gate_up",
          fmt::format("have shape [{}2I, {}], with gate and linear rows",
                      groups_.present ? fmt::format("{}, ", groups_.count) : "", hidden),
          to_string(gate_up));
    }
    const Dims expected = groups.append(hidden).append(inner);
    if (down != expected)
      arguments().fail("down", "have shape " + to_string(expected), to_string(down));
    arguments().check_size("the workspace", {.shape = leading().append(2 * inner)});
    return inner;
  }

  [[nodiscard]] Steps plan_steps(const Tensor& output, const Platform& platform) const {
    MatmulProblem first = gate_up_.product_for(values(2), platform);
    // Where the product can apply the gate, that halves what passes through memory.
    const bool fuses = can_gate(first, platform);
    const Tensor between = values(fuses ? 1 : 2);
    if (fuses) {
      first = gate_up_.product_for(between, platform);
      first.gated = true;
      first.gate = gate_.gate;
      first.formula = gate_formula(arguments(), gate_, Precision::kStrict);
    }
    Arena arena;
    Steps steps{.gate_up = gate_up_.plan(first, platform, arena),
                .down = down_.plan(down_.product_for(output, platform), platform, arena,
                                   fuses ? &between : nullptr),
                .values = arena.take(4 * between.size()),
                .scratch = arena.bytes()};
    steps.workspace =
        steps.scratch + std::max(steps.gate_up.scratch_bytes(), steps.down.scratch_bytes());
    return steps;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    if (platform.is_ascend())
      ascend::refuse(kOp, platform,
                     "plan dynamic_quant, quant_matmul and dequant_swiglu_quant, its steps");
    const Steps steps = plan_steps(outputs[0], platform);
    const Plan gate_up = describe(steps.gate_up.product, steps.gate_up.tiling, platform);
    const Plan down = describe(steps.down.product, steps.down.tiling, platform);
    const bool fused = steps.gate_up.product.gated;
    Plan plan{
        .op = {},
        .target = platform.name,
        .strategy = fused ? "gate_in_product" : "gate_in_quantizer",
        .reason = fmt::format("gate_up is {}, {} applies SwiGLU, and down is {}", gate_up.strategy,
                              fused ? "its epilogue" : "the quantizer after it", down.strategy),
        .tier = std::max(gate_up.tier, down.tier),
        .shape = {leading().product(), x_.shape().back(), inner_size_},
        .cores = std::max(gate_up.cores, down.cores),
        .buffers = gate_up.buffers,
        .workspace = steps.workspace,
        .tiling = {},
        .schedule = gate_up.schedule};
    for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
      plan.buffers[i].second = std::max(plan.buffers[i].second, down.buffers[i].second);
    }
    for (const auto& [name, value] : gate_up.tiling)
      plan.tiling.emplace_back("gate_up." + name, value);
    for (const auto& [name, value] : down.tiling) plan.tiling.emplace_back("down." + name, value);
    return plan;
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    dispatcher.check_groups(groups_, leading().product());
    Steps steps = plan_steps(outputs[0], dispatcher.platform());
    std::byte* workspace = dispatcher.workspace(steps.workspace);
    std::byte* between = steps.gate_up.product[GemmOperand::kC].data = workspace + steps.values;
    steps.gate_up.dispatch(writable_data(x_), workspace, workspace + steps.scratch, dispatcher);
    steps.down.dispatch(between, workspace, workspace + steps.scratch, dispatcher);
  }

  Tensor x_;
  SwigluOptions gate_;
  RowGroups groups_;
  std::int64_t inner_size_;
  Layer gate_up_;
  Layer down_;
};

}  // namespace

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
