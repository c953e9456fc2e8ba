// The W8A8 feed-forward block: up to four steps, whose intermediates share one workspace.

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "ops/dispatch.h"
#include "ops/matmul/product.h"
#include "ops/quant/call.h"
#include "plan/ascend/fields.h"
#include "plan/matmul/tiling.h"
#include "tilewright/matmul.h"

namespace tilewright {
namespace {

constexpr std::string_view kOp = "quant_mlp";
constexpr std::array<std::string_view, 1> kOutputNames = {"out"};
constexpr std::int64_t kRowAlignment = 16;

// Hands out a workspace in pieces. While planning, it has no memory and only counts.
class Arena {
 public:
  Arena(std::byte* base, Device device) : base_(base), device_(device) {}

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  std::byte* take(std::int64_t bytes) {
    const std::int64_t offset =
        std::exchange(bytes_, bytes_ + round_up(bytes, kWorkspaceAlignment));
    return base_ == nullptr ? nullptr : base_ + offset;
  }

  /// Rows of codes are padded to what the products read without a copy.
  MutableTensor rows(const Dims& leading, std::int64_t columns, DType dtype) {
    const std::int64_t pitch = dtype == DType::kInt8 ? round_up(columns, kRowAlignment) : columns;
    const Tensor padded(Spec{.shape = leading.append(pitch), .dtype = dtype});
    return {take(padded.size() * size_of(dtype)), dtype, leading.append(columns), padded.strides(),
            device_};
  }

 private:
  std::byte* base_;
  Device device_;
  std::int64_t bytes_ = 0;
};

struct Quantizer {
  std::unique_ptr<Call> call;
  std::vector<MutableTensor> outputs;

  [[nodiscard]] std::int64_t workspace(const Platform& platform) const {
    return call ? call->plan(platform, outputs).workspace : 0;
  }
};

struct Steps {
  Quantizer input;  // Without a call if x is int8.
  MatmulProblem gate_up;
  Quantizer inner;
  MatmulProblem down;
};

struct Plans {
  Steps steps;
  MatmulTiling gate_up{};
  MatmulTiling down{};
  std::int64_t intermediates = 0;
  /// The steps' own workspace, which they use in turn.
  std::int64_t scratch = 0;

  [[nodiscard]] std::int64_t workspace() const { return intermediates + scratch; }
};

class MlpCall final : public Call {
 public:
  MlpCall(const Tensor& x, const MlpWeights& weights, const QuantMlpOptions& options)
      : x_(x), weights_(weights), options_(options) {
    arguments_.add("x", x, kFactorDTypes);
    if (x.rank() == 0) arguments_.fail("x", "have at least one axis", "shape []");
    if (is_quantized() != options.x_scale.has_value()) {
      arguments_.fail(
          "x_scale", "be given if and only if x is int8",
          fmt::format("{} x {} it", name_of(x.dtype()), is_quantized() ? "without" : "with"));
    }
    if (options.group_sizes) groups_ = arguments_.add_groups(*options.group_sizes);
    add_weights();
    result_ = {.shape = x.shape(),
               .dtype = options.out_dtype.value_or(is_quantized() ? DType::kBFloat16 : x.dtype())};
    check_sizes();

    // The steps check the other arguments.
    Arena arena(nullptr, x.device());
    static_cast<void>(lay_out(Platform{}, arena, Tensor(result_)));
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

  void add_parameter(std::string_view name, const std::optional<NumberOrTensor>& value) {
    if (const Tensor* tensor = value ? std::get_if<Tensor>(&*value) : nullptr) {
      arguments_.add(name, *tensor, kAccumulatorDTypes);
    }
  }

  void add_weights() {
    arguments_.add("gate_up", weights_.gate_up, std::array{DType::kInt8});
    arguments_.add("down", weights_.down, std::array{DType::kInt8});
    const std::int64_t hidden = x_.shape().back();
    const Dims groups = groups_.present ? Dims{groups_.count} : Dims{};
    const Dims& shape = weights_.gate_up.shape();
    const std::int64_t inner = shape.rank() < 2 ? 0 : shape[shape.rank() - 2] / 2;
    if (shape.rank() == 3 && !groups_.present) {
      arguments_.fail("group_sizes", "be given when gate_up has a first axis of groups", "none");
    }
    if (shape != groups.append(2 * inner).append(hidden)) {
      arguments_.fail(
          "gate_up",
          fmt::format("have shape [{}2I, {}], with gate and linear rows",
                      groups_.present ? fmt::format("{}, ", groups_.count) : "", hidden),
          to_string(shape));
    }
    const Dims expected = groups.append(hidden).append(inner);
    if (weights_.down.shape() != expected) {
      arguments_.fail("down", "have shape " + to_string(expected),
                      to_string(weights_.down.shape()));
    }
  }

  // No intermediate is larger than padded float32 rows of x or of the first product.
  void check_sizes() const {
    arguments_.check_size(kOutputNames[0], result_);
    const std::int64_t widest =
        std::max({x_.shape().back(), 2 * weights_.down.shape().back(), kRowAlignment});
    arguments_.check_size("the workspace", {.shape = leading().append(widest)});
  }

  [[nodiscard]] Quantizer finish(std::unique_ptr<QuantCall> call, Arena& arena) const {
    call->quantize_dynamically(DType::kInt8);
    const MutableTensor codes =
        arena.rows(leading(), call->results()[0].shape.back(), DType::kInt8);
    return {.call = std::move(call), .outputs = {codes, arena.rows(leading(), 1, DType::kFloat32)}};
  }

  // The first product, and the start of the quantizer after it. Where the platform can, the product
  // applies the gate, which halves what passes through memory.
  std::unique_ptr<QuantCall> lay_out_gate(Arguments& arguments, const Platform& platform,
                                          Arena& arena, Steps& steps) const {
    const Tensor codes = is_quantized() ? x_ : steps.input.outputs[0];
    Product product(arguments, {.name = "x", .value = codes},
                    {.name = "gate_up", .value = transposed(weights_.gate_up)}, groups_);
    product.set_row_scale("x_scale", is_quantized() ? options_.x_scale : steps.input.outputs[1]);
    product.set_column_scale("gate_up_scale", weights_.gate_up_scale);
    product.set_bias("gate_up_bias", options_.gate_up_bias);

    const bool fuses = can_gate(product.problem_for(Tensor(product.result())), platform);
    const std::int64_t columns = product.result().shape.back() / (fuses ? 2 : 1);
    const MutableTensor values = arena.rows(leading(), columns, DType::kFloat32);
    const SwigluOptions gate{.gate = options_.gate,
                             .activation = options_.activation,
                             .clamp = options_.clamp,
                             .alpha = options_.alpha,
                             .linear_bias = options_.linear_bias};
    steps.gate_up = product.problem_for(values);
    auto call = std::make_unique<QuantCall>(kOp, "x", values, kFloatDTypes);
    if (fuses) {
      steps.gate_up.gated = true;
      steps.gate_up.gate = gate.gate;
      steps.gate_up.formula = gate_formula(arguments, gate, Precision::kStrict);
    } else {
      call->set_gate(gate, Precision::kStrict);
    }
    return call;
  }

  [[nodiscard]] Steps lay_out(const Platform& platform, Arena& arena, const Tensor& output) const {
    Arguments arguments(kOp);  // Not the call's own, as the intermediates aren't its arguments.
    Steps steps;
    if (!is_quantized()) {
      steps.input = finish(std::make_unique<QuantCall>(kOp, "x", x_, kFloatDTypes), arena);
    }
    auto inner = lay_out_gate(arguments, platform, arena, steps);
    inner->set_groups(options_.group_sizes);
    inner->set_smoothing(options_.smooth_scale);
    steps.inner = finish(std::move(inner), arena);

    Product down(arguments, {.name = "x", .value = steps.inner.outputs[0]},
                 {.name = "down", .value = transposed(weights_.down)}, groups_);
    down.set_out_dtype(result_.dtype, kFloatDTypes);
    down.set_row_scale("x_scale", steps.inner.outputs[1]);
    down.set_column_scale("down_scale", weights_.down_scale);
    down.set_bias("down_bias", options_.down_bias);
    steps.down = down.problem_for(output);
    return steps;
  }

  [[nodiscard]] Plans plan_steps(const Platform& platform, const Tensor& output) const {
    Arena arena(nullptr, x_.device());
    Plans plans{.steps = lay_out(platform, arena, output)};
    plans.gate_up = plan_matmul(plans.steps.gate_up, platform);
    plans.down = plan_matmul(plans.steps.down, platform);
    plans.scratch = std::max({plans.steps.input.workspace(platform), plans.gate_up.workspace,
                              plans.steps.inner.workspace(platform), plans.down.workspace});
    plans.intermediates = arena.bytes();
    return plans;
  }

  [[nodiscard]] Plan do_plan(const Platform& platform,
                             std::span<const MutableTensor> outputs) const override {
    if (platform.is_ascend())
      ascend::refuse(kOp, platform,
                     "plan dynamic_quant, quant_matmul and dequant_swiglu_quant, its steps");
    const std::vector<MutableTensor> planned = outputs_to_plan(results(), outputs);
    arguments_.check_results(kOutputNames, results(), planned);
    const Plans plans = plan_steps(platform, planned[0]);
    const Plan gate_up = describe(plans.steps.gate_up, plans.gate_up, platform);
    const Plan down = describe(plans.steps.down, plans.down, platform);
    const bool fused = plans.steps.gate_up.gated;
    Plan plan{
        .op = std::string(kOp),
        .target = platform.name,
        .strategy = fused ? "gate_in_product" : "gate_in_quantizer",
        .reason = fmt::format("gate_up is {}, {} applies SwiGLU, and down is {}", gate_up.strategy,
                              fused ? "its epilogue" : "the quantizer after it", down.strategy),
        .shape = {leading().product(), x_.shape().back(), weights_.down.shape().back()},
        .cores = std::max(gate_up.cores, down.cores),
        .buffers = gate_up.buffers,
        .workspace = plans.workspace(),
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

  void do_run(std::span<const MutableTensor> outputs, const Context& context) const override {
    arguments_.check_results(kOutputNames, results(), outputs);
    arguments_.check_memory(kOutputNames, outputs);
    const bool on_cpu = x_.device().kind == Device::Kind::kCpu;
    if (on_cpu) arguments_.check_group_sizes(groups_, leading().product());
    const Platform platform = CallPlatform(arguments_, context).get();
    const Plans plans = plan_steps(platform, outputs[0]);

    // CPU steps allocate their own scratch.
    const auto own = std::make_unique_for_overwrite<std::byte[]>(  // NOLINT(*-c-arrays)
        on_cpu ? plans.intermediates : 0);
    Arena arena(
        on_cpu ? own.get()
               : static_cast<std::byte*>(borrow_workspace(arguments_, context, plans.workspace())),
        x_.device());
    const Steps steps = lay_out(platform, arena, outputs[0]);
    const Context shared{.stream = context.stream,
                         .workspace = [scratch = arena.take(0)](std::size_t) { return scratch; },
                         .platform = &platform};
    if (steps.input.call) steps.input.call->run(steps.input.outputs, shared);
    run_planned(arguments_, steps.gate_up, plans.gate_up, shared);
    steps.inner.call->run(steps.inner.outputs, shared);
    run_planned(arguments_, steps.down, plans.down, shared);
  }

  Arguments arguments_{kOp};
  Tensor x_;
  MlpWeights weights_;
  QuantMlpOptions options_;
  RowGroups groups_;
  Spec result_;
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
