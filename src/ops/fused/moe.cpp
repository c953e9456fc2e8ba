// A mixture of experts: a feed-forward block with groups, between a sort and a weighted sum.
//
//   x --quantize--> codes --permute--> sorted codes --mlp--> sorted results --combine--> y
//
// In a large batch a token is quantized once, and not for each of its choices. The sorted codes are
// a copy, since the TMA that feeds Hopper's products can't gather rows.

#include <fmt/format.h>

#include <memory>

#include "ops/fused/mlp.h"
#include "ops/tokens/permute.h"
#include "plan/matmul/blocks.h"
#include "tilewright/experts.h"

namespace tilewright {
namespace {

// Up to this many sorted elements, x is quantized after it is sorted. That takes no longer, and
// lets a GPU's first product find its tiles and fetch its weights meanwhile.
constexpr std::int64_t kFewElements = 1 << 19;

class MoeCall final : public OperatorCall {
 public:
  MoeCall(const Tensor& x, const WeightOrTensor& gate_up, const WeightOrTensor& down,
          const Tensor& weights, const Tensor& experts, const MoeOptions& options)
      : OperatorCall("moe"),
        x_(x),
        weights_(weights),
        experts_(experts),
        of_steps_("moe"),
        dtype_(x.dtype()) {
    arguments().add("x", x, kFactorDTypes);
    add_experts(arguments(), x, experts);
    add_weights(arguments(), weights, experts);
    add_stack("gate_up", gate_up);
    add_stack("down", down);
    count_ = shape_of(gate_up)[0];
    // No intermediate is larger than these padded float32 rows.
    for (const std::int64_t rows : {experts.size(), leading_axes(x).product()})
      arguments().check_size(
          "the workspace", {.shape = {rows, 2, std::max<std::int64_t>(hidden(), kCopyAlignment)}});

    std::optional<NumberOrTensor> scale = options.x_scale;
    if (const Tensor* given = scale ? std::get_if<Tensor>(&*scale) : nullptr) {
      set_scales(*given, gate_up);
    } else if (const auto* packed = std::get_if<Weight>(&gate_up);
               packed != nullptr && is_quantized(packed->format()) && options.activations &&
               !scale && size_of(dtype_) > 1 && pairs() * hidden() > kFewElements) {
      prepare_quantizer(packed->spec());
    }
    if (scales_) scale = sorted_scales();
    const Mlp& mlp = mlp_.emplace(of_steps_, intermediate({pairs()}, hidden(), dtype_),
                                  ScaledWeight{.weight = gate_up}, ScaledWeight{.weight = down},
                                  QuantMlpOptions{.x_scale = scale,
                                                  .gate_up_bias = options.gate_up_bias,
                                                  .down_bias = options.down_bias,
                                                  .smooth_scale = options.smooth_scale,
                                                  .group_sizes = counts(),
                                                  .out_dtype = options.out_dtype,
                                                  .gate = options.gate,
                                                  .activation = options.activation,
                                                  .clamp = options.clamp,
                                                  .alpha = options.alpha,
                                                  .linear_bias = options.linear_bias,
                                                  .activations = options.activations,
                                                  .precision = options.precision},
                                  default_result_dtype(x.dtype()));
    result_ = {.shape = x.shape(), .dtype = mlp.result().dtype};
    for (const auto& [name, tensor] : {std::pair("gate_up_bias", options.gate_up_bias),
                                       std::pair("down_bias", options.down_bias),
                                       std::pair("smooth_scale", options.smooth_scale)}) {
      if (tensor) arguments().add(name, *tensor, kAccumulatorDTypes);
    }
  }

  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 private:
  // Where each part of the workspace lies, and the steps that need a plan before there is one.
  struct Steps {
    LayerSteps front;
    MlpSteps mlp;
    std::int64_t sorted = 0;
    std::int64_t sorted_scales = 0;
    std::int64_t places = 0;
    std::int64_t counts = 0;
    std::int64_t results = 0;
    std::int64_t scratch = 0;
    std::int64_t workspace = 0;
  };

  [[nodiscard]] std::int64_t hidden() const { return x_.shape().back(); }
  [[nodiscard]] std::int64_t pairs() const { return experts_.size(); }
  [[nodiscard]] Tensor counts() const { return {nullptr, DType::kInt32, {count_}}; }
  [[nodiscard]] MutableTensor codes() const {
    return intermediate(leading_axes(x_), hidden(), dtype_);
  }
  // A block's scales lie side by side, which is how a product reads them.
  [[nodiscard]] Tensor sorted_scales() const {
    return {
        nullptr, DType::kFloat32, {pairs(), scales_ ? scales_->shape().back() : 0}, {1, pairs()}};
  }

  void add_stack(std::string_view name, const WeightOrTensor& weight) {
    if (const auto* packed = std::get_if<Weight>(&weight)) {
      arguments().add(name, packed->storage(), std::array{DType::kUInt8});
    } else {
      arguments().add(name, std::get<Tensor>(weight), kFloatDTypes);
    }
    const Dims& shape = shape_of(weight);
    if (shape.rank() != 3 || shape[0] < 1 || shape[0] > kMaxExperts)
      arguments().fail(name, fmt::format("have a matrix for each of 1 to {} experts", kMaxExperts),
                       "shape " + to_string(shape));
  }

  void set_scales(const Tensor& given, const WeightOrTensor& gate_up) {
    arguments().add("x_scale", given, kFloatDTypes);
    const Dims tokens = leading_axes(x_);
    const auto* packed = std::get_if<Weight>(&gate_up);
    const std::int64_t blocks = packed == nullptr ? 1 : WeightLayout(packed->spec()).blocks;
    scales_ = given;
    if (given.shape() == tokens) {
      scales_ = Tensor(given.data(), given.dtype(), tokens.append(1), given.strides().append(0));
    } else if (given.shape() != tokens.append(1) && given.shape() != tokens.append(blocks)) {
      arguments().fail(
          "x_scale",
          fmt::format("have one value for each token, as {} or {}, or one for each of its blocks",
                      to_string(tokens), to_string(tokens.append(1))),
          "shape " + to_string(given.shape()));
    }
  }

  void prepare_quantizer(const WeightSpec& weight) {
    dtype_ = WeightLayout(weight).dtype;
    QuantCall& quantizer = quantizer_.emplace("moe", "x", x_, kFloatDTypes);
    // With another depth, the block's own check of the shapes says what is wrong.
    quantizer.set_block(weight.shape.back() == hidden() ? activation_block(weight) : std::nullopt);
    quantizer.set_rotation(weight.rotated);
    quantizer.quantize_dynamically(dtype_);
    scales_ = Tensor(quantizer.results()[1]);
  }

  [[nodiscard]] Steps plan_steps(const Platform& platform) const {
    Arena arena;
    Steps steps;
    if (quantizer_ && scales_) {
      const MutableTensor scales(nullptr, DType::kFloat32, scales_->shape());
      steps.front.plan_quantizer(*quantizer_, codes(), scales, platform, arena);
    }
    const MutableTensor results = intermediate({pairs()}, hidden(), result_.dtype);
    steps.mlp = mlp_->plan(results, platform);  // NOLINT(*-optional-access)
    steps.sorted = arena.take(bytes_of(intermediate({pairs()}, hidden(), dtype_)));
    steps.sorted_scales = arena.take(4 * sorted_scales().size());
    steps.places = arena.take(4 * pairs());
    steps.counts = arena.take(4 * count_);
    steps.results = arena.take(bytes_of(results));
    steps.scratch = arena.bytes();
    steps.workspace = steps.scratch + std::max(steps.front.scratch_bytes(), steps.mlp.workspace);
    return steps;
  }

  [[nodiscard]] Plan make_plan(Outputs /*outputs*/, const Platform& platform) const override {
    if (platform.is_ascend())
      ascend::refuse("moe", platform,
                     "plan grouped_matmul and dequant_swiglu_quant, its main steps");
    const Steps steps = plan_steps(platform);
    Plan plan = steps.mlp.describe(platform);
    plan.reason = "rows are sorted by expert, " + plan.reason;
    plan.workspace = steps.workspace;
    return plan;
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const Platform& platform = dispatcher.platform();
    Steps steps = plan_steps(platform);
    std::byte* workspace = dispatcher.workspace(steps.workspace);
    const auto placed = [&](const Tensor& tensor, std::int64_t offset) {
      return Tensor(workspace + offset, tensor.dtype(), tensor.shape(), tensor.strides());
    };
    PermuteTensors tensors{
        .x = quantizer_ ? placed(codes(), steps.front.codes) : x_,
        .experts = experts_,
        .sorted = placed(intermediate({pairs()}, hidden(), dtype_), steps.sorted),
        .places = placed(Tensor(nullptr, DType::kInt32, experts_.shape()), steps.places),
        .counts = placed(counts(), steps.counts)};
    if (scales_) {
      tensors.scales.emplace(quantizer_ ? placed(*scales_, steps.front.scales) : *scales_,
                             placed(sorted_scales(), steps.sorted_scales));
      MatmulProblem& first = steps.mlp.gate_up.product;
      first[first[GemmOperand::kBlockScale].present ? GemmOperand::kBlockScale
                                                    : GemmOperand::kRowScale]
          .data = workspace + steps.sorted_scales;
    }
    for (LayerSteps* layer : {&steps.mlp.gate_up, &steps.mlp.down}) {
      layer->product.groups.sizes = tensors.counts.data();
      if (layer->quantizer) layer->quantizer->problem.groups.sizes = tensors.counts.data();
    }
    steps.mlp.down.product[GemmOperand::kC].data = workspace + steps.results;

    const auto run = [&](const auto& problem) {
      dispatcher.run(problem, plan_tokens(problem, platform), nullptr);
    };
    steps.front.quantize(writable_data(x_), workspace, workspace + steps.scratch, dispatcher);
    run(permute_problem("moe", tensors));
    steps.mlp.dispatch(workspace + steps.sorted, workspace + steps.scratch, dispatcher);
    run(combine_problem(placed(intermediate({pairs()}, hidden(), result_.dtype), steps.results),
                        tensors.places, weights_, outputs[0]));
  }

  Tensor x_;
  Tensor weights_;
  Tensor experts_;
  // Not the call's own, as the sorted rows aren't its arguments.
  Arguments of_steps_;
  /// Of the rows that are sorted.
  DType dtype_;
  std::int64_t count_ = 0;
  std::optional<QuantCall> quantizer_;
  /// The caller's or the quantizer's, with a last axis for their blocks.
  std::optional<Tensor> scales_;
  std::optional<Mlp> mlp_;
  Spec result_;
};

}  // namespace

std::unique_ptr<Call> prepare_moe(const Tensor& x, const WeightOrTensor& gate_up,
                                  const WeightOrTensor& down, const Tensor& weights,
                                  const Tensor& experts, const MoeOptions& options) {
  return std::make_unique<MoeCall>(x, gate_up, down, weights, experts, options);
}

void moe(const Tensor& x, const WeightOrTensor& gate_up, const WeightOrTensor& down,
         const Tensor& weights, const Tensor& experts, const MutableTensor& y,
         const MoeOptions& options, const Context& context) {
  prepare_moe(x, gate_up, down, weights, experts, options)->run({&y, 1}, context);
}

}  // namespace tilewright
