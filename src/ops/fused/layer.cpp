#include "ops/fused/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ops/matmul/repack.h"
#include "plan/matmul/blocks.h"
#include "plan/quant/work.h"

namespace tilewright {
namespace {

// Checks a tensor's dtype, and describes it as a weight whose scales come apart.
WeightSpec add_weight(Arguments& arguments, const WeightOrTensor& weight,
                      const Layer::Options& options) {
  const std::string_view name = options.names.weight;
  if (const auto* packed = std::get_if<Weight>(&weight)) {
    arguments.add(name, packed->storage(), std::array{DType::kUInt8});
    if (options.rotate && !packed->spec().rotated)
      arguments.fail(name, "be rotated when rotate is given", "a Weight that was made without it");
    return packed->spec();
  }
  const auto& tensor = std::get<Tensor>(weight);
  arguments.add(name, tensor,
                options.weight_scale ? std::span<const DType>(kCodeDTypes) : kFactorDTypes);
  return {.shape = tensor.shape(),
          .format = format_of(tensor.dtype()).value_or(WeightFormat{}),
          .rotated = options.rotate};
}

LayerSteps::Rows plan_step(const QuantCall& call, std::span<const MutableTensor> outputs,
                           TransposedInputs& transposed, const Platform& platform) {
  const QuantProblem problem = call.problem_for(outputs, transposed);
  return {.problem = problem, .tiling = plan_rows(quant_work(problem), platform)};
}

// Returns y.
std::byte* run_step(LayerSteps::Rows& step, std::byte* x, std::byte* y, std::byte* scratch,
                    Dispatcher& dispatcher) {
  step.problem.operands[kX].data = x;
  step.problem.operands[kY].data = y;
  dispatcher.run(step.problem, step.tiling, scratch);
  return y;
}

// Gathering a step's scales from many rows would slow a tall tile more than this copy takes.
void plan_scale_transpose(LayerSteps& steps, Arena& arena) {
  constexpr int kSize = sizeof(float);
  const std::int64_t rows = steps.product.m;
  const std::int64_t blocks = steps.product.runs.blocks;
  Matrix& scales = steps.product[GemmOperand::kBlockScale];
  if (!scales.present || scales.row_stride <= kSize ||
      steps.tiling.tile_rows <= wgmma::kMaxSmallRows ||
      steps.product.distinct_matrices(scales) > 1) {
    return;
  }
  steps.scale_transpose = {.source = scales.data,
                           .element_bytes = kSize,
                           .shape = {blocks, rows},
                           .source_strides = {scales.column_stride, scales.row_stride},
                           .target_strides = {rows * kSize, kSize}};
  steps.scales = arena.take(blocks * rows * kSize);
  scales.row_stride = kSize;
  scales.column_stride = rows * kSize;
}

}  // namespace

// Rows are padded, so that the products read them without a copy.
MutableTensor intermediate(const Dims& leading, std::int64_t columns, DType dtype) {
  const std::int64_t pitch = round_up(columns, kCopyAlignment / size_of(dtype));
  const Tensor padded(Spec{.shape = leading.append(pitch), .dtype = dtype});
  return {nullptr, dtype, leading.append(columns), padded.strides()};
}

std::int64_t bytes_of(const Tensor& rows) {
  const int last = rows.rank() - 1;
  return (last == 0 ? rows.size() : rows.shape()[0] * rows.strides()[0]) * size_of(rows.dtype());
}

const Dims& shape_of(const WeightOrTensor& weight) {
  return std::visit([](const auto& held) -> const Dims& { return held.shape(); }, weight);
}

// One scale for a row would waste what 8-bit blocks gain. It doesn't beside a 4-bit weight's own
// error, or after a rotation.
std::optional<std::int64_t> activation_block(const WeightSpec& weight) {
  const WeightLayout layout(weight);
  const bool has_blocks = layout.blocks > 1 && layout.code_bits == 8 && !weight.rotated;
  return has_blocks ? std::optional(layout.block) : std::nullopt;
}

std::int64_t LayerSteps::scratch_bytes() const {
  return std::max(transposed_bytes + (quantizer ? quantizer->tiling.workspace : 0),
                  tiling.workspace);
}

void LayerSteps::plan_quantizer(const QuantCall& call, const MutableTensor& y,
                                const MutableTensor& y_scales, const Platform& platform,
                                Arena& arena) {
  TransposedInputs transposed(platform);
  const Rows& step =
      quantizer.emplace(plan_step(call, std::array{y, y_scales}, transposed, platform));
  transposes = transposed.copies();
  transposed_bytes = transposed.bytes();
  codes = arena.take(bytes_of(y));
  if (step.problem.sink == Sink::kDynamic) scales = arena.take(4 * y_scales.size());
}

std::byte* LayerSteps::quantize(std::byte* x, std::byte* workspace, std::byte* scratch,
                                Dispatcher& dispatcher) {
  if (!quantizer) return x;
  for (CopyProblem& copy : transposes) {
    copy.target = x = scratch;
    dispatcher.copy(copy);
  }
  if (quantizer->problem.sink == Sink::kDynamic) {
    const bool by_block = product[GemmOperand::kBlockScale].present;
    quantizer->problem.operands[kDynamicScale].data =
        product[by_block ? GemmOperand::kBlockScale : GemmOperand::kRowScale].data =
            workspace + scales;
  }
  return run_step(*quantizer, x, workspace + codes, scratch + transposed_bytes, dispatcher);
}

void LayerSteps::dispatch(std::byte* x, std::byte* workspace, std::byte* scratch,
                          Dispatcher& dispatcher) {
  x = quantize(x, workspace, scratch, dispatcher);
  if (scale_transpose) {
    scale_transpose->target = product[GemmOperand::kBlockScale].data = workspace + scales;
    dispatcher.copy(*scale_transpose);
  }
  for (auto& [copy, source, target] : padding) {
    copy.source = copy.clears ? nullptr : x + source;
    copy.target = workspace + padded + target;
    dispatcher.copy(copy);
  }
  if (!padding.empty()) x = workspace + padded;
  if (widening)
    x = run_step(*widening, x, workspace + widened, scratch + transposed_bytes, dispatcher);
  product[GemmOperand::kA].data = x;
  product.has_settled_groups = quantizer && quantizer->tiling.cores > 0;
  dispatch_product(product, tiling, scratch, dispatcher);
}

Layer::Layer(Arguments& arguments, const Tensor& x, const WeightOrTensor& weight,
             const RowGroups& groups, Options options)
    : arguments_(arguments),
      x_(x),
      weight_(weight),
      options_(options),
      spec_(add_weight(arguments, weight, options_)),
      layout_(spec_),
      dtype_(choose_activations()),
      runs_(choose_runs()),
      of_steps_(arguments.op()),
      product_(make_product(groups)) {
  product_.set_out_dtype(options_.linear.out_dtype.value_or(default_result_dtype(x.dtype())),
                         kFloatDTypes);
  set_scales();
  product_.set_bias(options_.names.bias, options_.linear.bias);
  product_.set_precision(options_.linear.precision);
  if (has_quantizer()) prepare_quantizer(quantizer_, x, options_.gate.has_value());

  // The steps have checked these.
  const auto add = [&](std::string_view name, const std::optional<NumberOrTensor>& value) {
    if (const Tensor* tensor = value ? std::get_if<Tensor>(&*value) : nullptr)
      arguments.add(name, *tensor, kAccumulatorDTypes);
  };
  add("x_scale", options_.linear.x_scale);
  add(options_.names.scale, options_.weight_scale);
  add(options_.names.bias, options_.linear.bias);
  add("smooth_scale", options_.smooth_scale);
}

DType Layer::choose_activations() const {
  const std::string_view weight = options_.names.weight;
  const DType floats = options_.gate ? options_.float_dtype : x_.dtype();
  const bool is_codes = !has_floats();
  if (is_codes != options_.linear.x_scale.has_value()) {
    arguments_.fail("x_scale", "be given if and only if x is int8 or float8_e4m3fn",
                    fmt::format("{} x {} it", name_of(x_.dtype()), is_codes ? "without" : "with"));
  }
  // Codes meet codes of their own kind, and floats meet any codes, or floats of their own dtype.
  const std::optional<Activations> asked = options_.linear.activations;
  const bool takes_codes = is_quantized(spec_.format);
  const auto reason = [&] { return fmt::format("as {} is {}", weight, name_of(spec_.format)); };
  if (asked && asked != Activations::kAuto) {
    const DType codes = asked == Activations::kInt8 ? DType::kInt8 : DType::kFloat8E4M3;
    if (codes != layout_.dtype) {
      arguments_.fail(
          "activations",
          fmt::format("be {}auto or none, {}",
                      takes_codes ? fmt::format("{}, ", name_of(layout_.dtype)) : "", reason()),
          name_of(codes));
    }
  }
  if (is_codes ? x_.dtype() != layout_.dtype : !takes_codes && floats != layout_.dtype) {
    arguments_.fail("x",
                    fmt::format("be {}{}, {}", takes_codes ? "floats or " : "",
                                name_of(layout_.dtype), reason()),
                    name_of(is_codes ? x_.dtype() : floats));
  }
  return is_codes || (asked && takes_codes) ? layout_.dtype : floats;
}

// Only a sum with no scale inside it, of factors of one dtype, can do without.
Runs Layer::choose_runs() const {
  const bool is_packed = std::holds_alternative<Weight>(weight_);
  const bool has_scales = layout_.blocks > 1 || layout_.code_bits == 4;
  const bool overflows = is_packed && dtype_ == DType::kInt8 && layout_.k >= kOverflowingDepth;
  if (!has_scales && !spec_.has_zero && !overflows && dtype_ == layout_.dtype) return {};
  if (!is_packed) {
    arguments_.fail(options_.names.weight,
                    fmt::format("be a Weight to meet {} activations", name_of(dtype_)),
                    fmt::format("a tensor of {}", name_of(layout_.dtype)));
  }
  const std::byte* storage = std::get<Weight>(weight_).storage().data();
  const auto table = [&](bool exists, std::int64_t offset) {
    return exists && storage != nullptr ? storage + offset : nullptr;
  };
  // Only the kernels for short runs decode MXFP4.
  const int granule = spec_.format == WeightFormat::kMxfp4 ? kShortRun : kLongRun;
  const std::int64_t block =
      layout_.blocks > 1 ? layout_.block_pitch : round_up(layout_.block, granule);
  return {.length = block % kLongRun == 0 ? kLongRun : kShortRun,
          .block = block,
          .blocks = layout_.blocks,
          .scales = table(has_scales, layout_.scales),
          .zeros = table(spec_.has_zero, layout_.zeros),
          .scale_dtype = spec_.scale_dtype,
          .has_scales = has_scales,
          .has_zeros = spec_.has_zero,
          .has_tall_blocks = spec_.block && spec_.block->rows % 16 == 0};
}

bool Layer::scales_by_block() const {
  if (layout_.blocks == 1) return false;
  if (quantizes()) return activation_block(spec_).has_value();
  const Tensor* scale =
      options_.linear.x_scale ? std::get_if<Tensor>(&*options_.linear.x_scale) : nullptr;
  return scale != nullptr && scale->shape() == leading_axes(x_).append(layout_.blocks);
}

bool Layer::may_widen() const {
  return spec_.format == WeightFormat::kInt8 && spec_.has_zero && dtype_ == DType::kInt8;
}

MutableTensor Layer::codes() const {
  if (has_quantizer()) return intermediate(leading_axes(x_), layout_.k, dtype_);
  return {writable_data(x_), x_.dtype(), x_.shape(), x_.strides(), x_.device()};
}

// A block's scales lie side by side, which is how a product reads them.
MutableTensor Layer::scales() const {
  const Dims rows = leading_axes(x_);
  const std::int64_t blocks = scales_by_block() ? layout_.blocks : 1;
  return {nullptr, DType::kFloat32, rows.append(blocks),
          Tensor(Spec{.shape = rows}).strides().append(rows.product())};
}

Product Layer::make_product(const RowGroups& groups) {
  // No intermediate is larger than padded float32 rows.
  arguments_.check_size(
      "the workspace",
      {.shape = leading_axes(x_).append(std::max(layout_.depth, std::int64_t{kCopyAlignment}))});
  const Tensor a = pads() ? intermediate(leading_axes(x_), layout_.depth, dtype_) : codes();
  // `product_for` says how a packed weight lies.
  const Dims shape = leading_axes(spec_.shape).append(layout_.depth);
  const Tensor* given = std::get_if<Tensor>(&weight_);
  const Tensor b =
      transposed(given != nullptr ? *given : Tensor(Spec{.shape = shape, .dtype = layout_.dtype}));
  return {of_steps_,
          {.name = "x", .value = a},
          {.name = options_.names.weight, .value = b},
          groups,
          runs_};
}

void Layer::set_scales() {
  const std::optional<NumberOrTensor> of_x = quantizes() ? scales() : options_.linear.x_scale;
  if (scales_by_block()) {
    product_.set_block_scale("x_scale",
                             std::get<Tensor>(of_x.value()));  // NOLINT(*-optional-access)
  } else {
    product_.set_row_scale("x_scale", of_x);
  }
  std::optional<NumberOrTensor> of_weight = options_.weight_scale;
  const auto* packed = std::get_if<Weight>(&weight_);
  if (packed != nullptr && is_quantized(spec_.format) && !runs_.has_scales) {
    const std::byte* storage = packed->storage().data();
    const Dims shape = leading_axes(spec_.shape);
    of_weight =
        Tensor(storage != nullptr ? storage + layout_.scales : nullptr, spec_.scale_dtype, shape,
               shape.rank() == 2 ? Dims{layout_.entry(1, 0, 0), 1} : Dims{1}, packed->device());
  }
  product_.set_column_scale(options_.names.scale, of_weight);
}

void Layer::prepare_quantizer(std::optional<QuantCall>& place, const Tensor& x, bool gates) const {
  QuantCall& quantizer = place.emplace(arguments_.op(), "x", x, kFloatDTypes);
  if (gates)
    quantizer.set_gate(options_.gate.value(), Precision::kStrict);  // NOLINT(*-optional-access)
  if (options_.gate) quantizer.set_groups(options_.linear.group_sizes);
  if (scales_by_block()) quantizer.set_block(layout_.block);
  quantizer.set_smoothing(options_.smooth_scale);
  quantizer.set_rotation(spec_.rotated);
  if (quantizes()) {
    quantizer.quantize_dynamically(dtype_);
  } else {
    quantizer.store_floats(dtype_);
  }
}

MatmulProblem Layer::product_for(const Tensor& output, const Platform& platform) const {
  MatmulProblem problem = product_.problem_for(output);
  const auto* packed = std::get_if<Weight>(&weight_);
  if (packed == nullptr) return problem;
  problem.codes = layout_.codes;
  problem.b_in_panels = platform.kind == Device::Kind::kCpu;
  Matrix& b = problem[GemmOperand::kB];
  b.data = writable_data(packed->storage());
  b.row_stride = layout_.line_bytes * (layout_.code_bits == 4 && !problem.b_in_panels ? 2 : 1);
  b.column_stride = problem.b_in_panels ? kWeightPanel * layout_.code_bits / 8 : size_of(b.dtype);
  if (problem.groups.present) b.batch_strides[0] = layout_.group_bytes;
  if (may_widen() && platform.has_wgmma()) {
    Matrix& a = problem[GemmOperand::kA];
    a.dtype = DType::kBFloat16;
    a.row_stride *= 2;
    a.column_stride *= 2;
    problem.hopper = true;  // Its sums are exact.
  }
  if (runs_.has_scales)
    problem[GemmOperand::kColumnScale].fill = 1.0F / static_cast<float>(problem.code_gain());
  return problem;
}

void Layer::plan_padding(LayerSteps& steps) const {
  const Tensor source = codes();
  const Tensor target = intermediate(leading_axes(x_), layout_.depth, dtype_);
  const int size = size_of(dtype_);
  const auto copy_blocks = [&](std::int64_t first, std::int64_t blocks, std::int64_t length) {
    const std::int64_t stride = source.strides().back() * size;
    CopyProblem copy{.element_bytes = size,
                     .shape = {blocks, length},
                     .source_strides = {layout_.block * stride, stride},
                     .target_strides = {layout_.block_pitch * size, size}};
    for (int axis = 0; axis < source.rank() - 1; ++axis) {
      if (source.shape()[axis] == 1) continue;
      copy.shape = copy.shape.append(source.shape()[axis]);
      copy.source_strides = copy.source_strides.append(source.strides()[axis] * size);
      copy.target_strides = copy.target_strides.append(target.strides()[axis] * size);
    }
    if (copy.shape.product() == 0) return;
    steps.padding.push_back({.copy = copy,
                             .source = first * layout_.block * stride,
                             .target = first * layout_.block_pitch * size});
  };
  steps.padding.push_back({.copy = {.shape = {bytes_of(target)},
                                    .source_strides = {1},
                                    .target_strides = {1},
                                    .clears = true},
                           .source = 0,
                           .target = 0});
  copy_blocks(0, layout_.k / layout_.block, layout_.block);
  copy_blocks(layout_.k / layout_.block, 1, layout_.k % layout_.block);
}

LayerSteps Layer::plan(const MatmulProblem& product, const Platform& platform, Arena& arena,
                       const Tensor* gated_x) const {
  LayerSteps steps;
  steps.product = product;
  steps.tiling = plan_matmul(product, platform);
  if (quantizer_) {
    std::optional<QuantCall> ungated;
    if (gated_x != nullptr) prepare_quantizer(ungated, *gated_x, /*gates=*/false);
    steps.plan_quantizer(ungated ? *ungated : *quantizer_, codes(), scales(), platform, arena);
  }
  if (platform.has_wgmma() && !quantizes()) plan_scale_transpose(steps, arena);
  if (!pads()) return steps;
  plan_padding(steps);
  const std::int64_t bytes = steps.padding[0].copy.shape[0];
  steps.padded = arena.take(bytes);
  if (product.dtype() != dtype_) {
    QuantCall widening(arguments_.op(), "x", Tensor(nullptr, dtype_, {bytes}), kCodeDTypes);
    widening.rescale(1.0F, {}, product.dtype());
    TransposedInputs transposed(platform);
    steps.widening =
        plan_step(widening, std::array{MutableTensor(nullptr, product.dtype(), {bytes})},
                  transposed, platform);
    steps.widened = arena.take(2 * bytes);
  }
  return steps;
}

}  // namespace tilewright
