// The W8A8 feed-forward block: up to four steps, whose intermediates share one workspace.
//
//   x --quantize--> codes --gate_up--> values --SwiGLU, quantize--> codes --down--> y
//
// An int8 x skips the first step. On Hopper, the first product's epilogue applies SwiGLU.

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "core/arena.h"
#include "ops/matmul/product.h"
#include "ops/matmul/repack.h"
#include "ops/operator_call.h"
#include "ops/quant/call.h"
#include "plan/ascend/fields.h"
#include "plan/matmul/tiling.h"
#include "plan/quant/work.h"
#include "tilewright/matmul.h"

namespace tilewright {
namespace {

constexpr std::string_view kOp = "quant_mlp";
// Rows of codes are padded to this, so that the products read them without a copy.
constexpr std::int64_t kRowAlignment = 16;

// Rows that will lie in the workspace, and have no address until there is one.
MutableTensor intermediate(const Dims& leading, std::int64_t columns, DType dtype) {
  const std::int64_t pitch = dtype == DType::kInt8 ? round_up(columns, kRowAlignment) : columns;
  const Tensor padded(Spec{.shape = leading.append(pitch), .dtype = dtype});
  return {nullptr, dtype, leading.append(columns), padded.strides()};
}

// A dynamic quantizer and the product that reads its codes.
struct Layer {
  // Absent if the product's input is int8 already.
  std::optional<QuantProblem> quantizer;
  RowTiling quantizer_tiling{};
  MatmulProblem product;
  MatmulTiling product_tiling{};
  // Offsets in the workspace.
  std::int64_t codes = 0;
  std::int64_t scales = 0;

  void plan(const Platform& platform, Arena& arena) {
    product_tiling = plan_matmul(product, platform);
    if (!quantizer) return;
    quantizer_tiling = plan_rows(quant_work(*quantizer), platform);
    codes = arena.take(quantizer->rows * round_up(quantizer->columns, kRowAlignment));
    scales = arena.take(quantizer->rows * 4);
  }

  void dispatch(std::byte* workspace, std::byte* quantizer_scratch, std::byte* product_scratch,
                Dispatcher& dispatcher) {
    if (quantizer) {
      quantizer->operands[kY].data = product[GemmOperand::kA].data = workspace + codes;
      quantizer->operands[kDynamicScale].data = product[GemmOperand::kRowScale].data =
          workspace + scales;
      dispatcher.run(*quantizer, quantizer_tiling, quantizer_scratch);
    }
    dispatch_product(product, product_tiling, product_scratch, dispatcher);
  }
};

struct Steps {
  Layer gate_up;
  Layer down;
  // Where in the workspace the first product's results are, and then what the steps use in turn.
  std::int64_t values = 0;
  std::int64_t scratch = 0;
  std::int64_t workspace = 0;
};

class MlpCall final : public OperatorCall {
 public:
  MlpCall(const Tensor& x, const MlpWeights& weights, const QuantMlpOptions& options)
      : OperatorCall(kOp), x_(x), weights_(weights), options_(options) {
    arguments().add("x", x, kFactorDTypes);
    if (x.rank() == 0) arguments().fail("x", "have at least one axis", "shape []");
    if (is_quantized() != options.x_scale.has_value()) {
      arguments().fail(
          "x_scale", "be given if and only if x is int8",
          fmt::format("{} x {} it", name_of(x.dtype()), is_quantized() ? "without" : "with"));
    }
    if (options.group_sizes) groups_ = arguments().add_groups(*options.group_sizes);
    add_weights();
    result_ = {.shape = x.shape(),
               .dtype = options.out_dtype.value_or(is_quantized() ? DType::kBFloat16 : x.dtype())};
    check_sizes();
    prepare_steps();
    add_parameter("x_scale", options.x_scale);
    add_parameter("gate_up_scale", weights.gate_up_scale);
    add_parameter("down_scale", weights.down_scale);
    add_parameter("gate_up_bias", options.gate_up_bias);
    add_parameter("down_bias", options.down_bias);
    add_parameter("smooth_scale", options.smooth_scale);
  }

  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 private:
  [[nodiscard]] bool is_quantized() const { return x_.dtype() == DType::kInt8; }
  [[nodiscard]] Dims leading() const { return x_.shape().slice(0, x_.rank() - 1); }
  [[nodiscard]] std::int64_t inner_size() const { return weights_.down.shape().back(); }

  [[nodiscard]] SwigluOptions gate() const {
    return {.gate = options_.gate,
            .activation = options_.activation,
            .clamp = options_.clamp,
            .alpha = options_.alpha,
            .linear_bias = options_.linear_bias};
  }

  // A quantizer's codes and scales.
  [[nodiscard]] std::array<MutableTensor, 2> quantized(std::int64_t columns) const {
    return {intermediate(leading(), columns, DType::kInt8),
            intermediate(leading(), 1, DType::kFloat32)};
  }

  void add_parameter(std::string_view name, const std::optional<NumberOrTensor>& value) {
    if (const Tensor* tensor = value ? std::get_if<Tensor>(&*value) : nullptr) {
      arguments().add(name, *tensor, kAccumulatorDTypes);
    }
  }

  void add_weights() {
    arguments().add("gate_up", weights_.gate_up, std::array{DType::kInt8});
    arguments().add("down", weights_.down, std::array{DType::kInt8});
    const std::int64_t hidden = x_.shape().back();
    const Dims groups = groups_.present ? Dims{groups_.count} : Dims{};
    const Dims& shape = weights_.gate_up.shape();
    const std::int64_t inner = shape.rank() < 2 ? 0 : shape[shape.rank() - 2] / 2;
    if (shape.rank() == 3 && !groups_.present) {
      arguments().fail("group_sizes", "be given when gate_up has a first axis of groups", "none");
    }
    if (shape != groups.append(2 * inner).append(hidden)) {
      arguments().fail(
          "gate_up",
          fmt::format("have shape [{}2I, {}], with gate and linear rows",
                      groups_.present ? fmt::format("{}, ", groups_.count) : "", hidden),
          to_string(shape));
    }
    const Dims expected = groups.append(hidden).append(inner);
    if (weights_.down.shape() != expected) {
      arguments().fail("down", "have shape " + to_string(expected),
                       to_string(weights_.down.shape()));
    }
  }

  // No intermediate is larger than padded float32 rows of x or of the first product.
  void check_sizes() const {
    arguments().check_size("out", result_);
    const std::int64_t widest =
        std::max({x_.shape().back(), 2 * weights_.down.shape().back(), kRowAlignment});
    arguments().check_size("the workspace", {.shape = leading().append(widest)});
  }

  // The steps check the other arguments.
  void prepare_steps() {
    if (!is_quantized()) {
      input_.emplace(kOp, "x", x_, kFloatDTypes).quantize_dynamically(DType::kInt8);
    }
    const auto [x_codes, x_scales] = quantized(x_.shape().back());
    Product& gate_up = gate_up_.emplace(
        of_steps_, Named<Tensor>{.name = "x", .value = is_quantized() ? x_ : Tensor(x_codes)},
        Named<Tensor>{.name = "gate_up", .value = transposed(weights_.gate_up)}, groups_);
    gate_up.set_row_scale("x_scale", is_quantized() ? options_.x_scale : x_scales);
    gate_up.set_column_scale("gate_up_scale", weights_.gate_up_scale);
    gate_up.set_bias("gate_up_bias", options_.gate_up_bias);

    prepare_inner(inner_, /*gates=*/true);

    const auto [codes, scales] = quantized(inner_size());
    Product& down =
        down_.emplace(of_steps_, Named<Tensor>{.name = "x", .value = codes},
                      Named<Tensor>{.name = "down", .value = transposed(weights_.down)}, groups_);
    down.set_out_dtype(result_.dtype, kFloatDTypes);
    down.set_row_scale("x_scale", scales);
    down.set_column_scale("down_scale", weights_.down_scale);
    down.set_bias("down_bias", options_.down_bias);
  }

  [[nodiscard]] MutableTensor values(bool before_gate) const {
    return intermediate(leading(), (before_gate ? 2 : 1) * inner_size(), DType::kFloat32);
  }

  // The quantizer between the products.
  QuantCall& prepare_inner(std::optional<QuantCall>& place, bool gates) const {
    QuantCall& inner = place.emplace(kOp, "x", values(gates), kFloatDTypes);
    if (gates) inner.set_gate(gate(), Precision::kStrict);
    inner.set_groups(options_.group_sizes);
    inner.set_smoothing(options_.smooth_scale);
    inner.quantize_dynamically(DType::kInt8);
    return inner;
  }

  // `transposed` gets the copy of x, if the first quantizer needs one.
  [[nodiscard]] Steps plan_steps(const Tensor& output, const Platform& platform,
                                 TransposedInputs& transposed) const {
    // NOLINTBEGIN(bugprone-unchecked-optional-access): the constructor has made them.
    Steps steps;
    if (input_)
      steps.gate_up.quantizer = input_->problem_for(quantized(x_.shape().back()), transposed);
    MatmulProblem& gate_up = steps.gate_up.product = gate_up_->problem_for(values(true));
    // Where the product can apply the gate, that halves what passes through memory.
    const bool fuses = can_gate(gate_up, platform);
    std::optional<QuantCall> ungated;
    if (fuses) {
      gate_up = gate_up_->problem_for(values(false));
      gate_up.gated = true;
      gate_up.gate = options_.gate;
      gate_up.formula = gate_formula(arguments(), gate(), Precision::kStrict);
    }
    TransposedInputs none(platform);
    steps.down.quantizer = (fuses ? prepare_inner(ungated, false) : *inner_)
                               .problem_for(quantized(inner_size()), none);
    steps.down.product = down_->problem_for(output);
    // NOLINTEND(bugprone-unchecked-optional-access)

    Arena arena;
    steps.gate_up.plan(platform, arena);
    steps.values = arena.take(leading().product() * (fuses ? 1 : 2) * inner_size() * 4);
    steps.down.plan(platform, arena);
    steps.scratch = arena.bytes();
    steps.workspace =
        steps.scratch +
        std::max({transposed.bytes() + steps.gate_up.quantizer_tiling.workspace,
                  steps.gate_up.product_tiling.workspace, steps.down.quantizer_tiling.workspace,
                  steps.down.product_tiling.workspace});
    return steps;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    if (platform.is_ascend())
      ascend::refuse(kOp, platform,
                     "plan dynamic_quant, quant_matmul and dequant_swiglu_quant, its steps");
    TransposedInputs transposed(platform);
    const Steps steps = plan_steps(outputs[0], platform, transposed);
    const Plan gate_up = describe(steps.gate_up.product, steps.gate_up.product_tiling, platform);
    const Plan down = describe(steps.down.product, steps.down.product_tiling, platform);
    const bool fused = steps.gate_up.product.gated;
    Plan plan{
        .op = {},
        .target = platform.name,
        .strategy = fused ? "gate_in_product" : "gate_in_quantizer",
        .reason = fmt::format("gate_up is {}, {} applies SwiGLU, and down is {}", gate_up.strategy,
                              fused ? "its epilogue" : "the quantizer after it", down.strategy),
        .shape = {leading().product(), x_.shape().back(), weights_.down.shape().back()},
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
    TransposedInputs transposed(dispatcher.platform());
    Steps steps = plan_steps(outputs[0], dispatcher.platform(), transposed);
    std::byte* workspace = dispatcher.workspace(steps.workspace);
    std::byte* scratch = workspace + steps.scratch;
    // NOLINTBEGIN(bugprone-unchecked-optional-access): only a quantizer has copies.
    for (CopyProblem copy : transposed.copies()) {
      copy.target = steps.gate_up.quantizer->operands[kX].data = scratch;
      dispatcher.copy(copy);
    }
    steps.gate_up.product[GemmOperand::kC].data = steps.down.quantizer->operands[kX].data =
        workspace + steps.values;
    // NOLINTEND(bugprone-unchecked-optional-access)
    steps.gate_up.dispatch(workspace, scratch + transposed.bytes(), scratch, dispatcher);
    steps.down.dispatch(workspace, scratch, scratch, dispatcher);
  }

  Tensor x_;
  MlpWeights weights_;
  QuantMlpOptions options_;
  RowGroups groups_;
  Spec result_;
  // Not the call's own, as the intermediates aren't its arguments.
  Arguments of_steps_{kOp};
  std::optional<QuantCall> input_;
  std::optional<Product> gate_up_;
  std::optional<QuantCall> inner_;
  std::optional<Product> down_;
};

}  // namespace

std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const MlpWeights& weights,
                                        const QuantMlpOptions& options) {
  return std::make_unique<MlpCall>(x, weights, options);
}

void quant_mlp(const Tensor& x, const MlpWeights& weights, const MutableTensor& y,
               const QuantMlpOptions& options, const Context& context) {
  prepare_quant_mlp(x, weights, options)->run({&y, 1}, context);
}

}  // namespace tilewright
