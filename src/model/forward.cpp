#include "model/forward.h"

#include <array>
#include <optional>

#include "tilewright/elementwise.h"
#include "tilewright/experts.h"
#include "tilewright/matmul.h"
#include "tilewright/norm.h"
#include "tilewright/quant.h"
#include "tilewright/tokens.h"

namespace tilewright::model {
namespace {

// A product's input: floats, or codes with their scale.
struct Input {
  Tensor x;
  std::optional<NumberOrTensor> scale{};
};

std::byte* memory_of(const MutableTensor& tensor) {
  return const_cast<std::byte*>(tensor.data());  // NOLINT(*-const-cast): it is mutable.
}

MutableTensor reshaped(const MutableTensor& tensor, const Dims& shape) {
  return {memory_of(tensor), tensor.dtype(), shape, tensor.device()};
}

MutableTensor columns_of(const MutableTensor& matrix, std::int64_t first, std::int64_t count) {
  return {memory_of(matrix) + first * size_of(matrix.dtype()),
          matrix.dtype(),
          {matrix.shape()[0], count},
          matrix.strides(),
          matrix.device()};
}

std::optional<Activations> activations_for(const Linear& linear) {
  return linear.keeps_floats ? std::nullopt : std::optional(Activations::kAuto);
}

// Whether its input can come straight from the operator before it.
bool is_plain(const Projection& projection) {
  return projection.size() == 1 && !projection[0].order && !projection[0].input_scale;
}

// As `linear` decides: 8-bit blocks that aren't rotated want a scale for each block of the input.
bool takes_a_scale_a_row(const Linear& linear) {
  const WeightSpec& spec = linear.weight.spec();
  return codes_for(linear) && (!spec.block || spec.rotated || spec.format >= WeightFormat::kInt4);
}

// Lets the ranks exchange the parts of its output.
class Exchange final : public Call {
 public:
  /// Without edges, it merges them.
  explicit Exchange(const Ranks& ranks, const Ranks::Edges* edges = nullptr)
      : ranks_(ranks), edges_(edges) {}

  [[nodiscard]] std::span<const Spec> results() const override { return {}; }

 private:
  using Outputs = std::span<const MutableTensor>;

  [[nodiscard]] Plan do_plan(const Platform& /*platform*/, Outputs /*outputs*/) const override {
    return {};
  }
  void do_run(Outputs outputs, const Context& context) const override {
    edges_ != nullptr ? ranks_.gather(outputs[0], *edges_, context.stream)
                      : ranks_.merge(outputs[0], context.stream);
  }
  void do_bind(Outputs /*outputs*/, const Context& /*context*/,
               BoundCall& /*bound*/) const override {}

  const Ranks& ranks_;
  const Ranks::Edges* edges_;
};

// No sum is ever split among ranks. Each computes some of a result's columns, from all of its
// input.
class Forward {
 public:
  Forward(Network& network, const StepLayout& step, const Issue& issue)
      : network_(network),
        options_(network.options),
        ranks_(options_.ranks ? &*options_.ranks : nullptr),
        step_(step),
        issue_(issue),
        dtype_(network.weights.embedding.dtype()),
        precision_(options_.precision == Precision::kFast ? Precision::kStrict
                                                          : Precision::kHopper),
        rows_(step.shape.tokens),
        update_(floats(Rooms::kUpdate, network.hidden())),
        total_(floats(Rooms::kResidual, network.hidden())),
        residual_(network.zeros.data(), dtype_, total_.shape(), {0, 1}, total_.device()) {}

  void run() {
    const ModelWeights& weights = network_.weights;
    embed();
    multiply(update_, options_.embedding_scale);
    for (std::size_t index = 0; index < weights.layers.size(); ++index) {
      const DecoderLayer& layer = weights.layers[index];
      const bool is_last = index + 1 == weights.layers.size();
      const Tensor queries = append(layer, network_.caches[index]);
      if (is_last && step_.shape.outputs == 0) return;
      attend(layer, network_.caches[index], queries);
      if (is_last && step_.shape.outputs < rows_) keep_outputs();
      if (layer.router.empty()) {
        feed_forward(layer);
        multiply(update_, options_.residual_scale);
      } else {
        mix_experts(layer);
      }
    }
    project(weights.head, normalize(weights.final_norm, weights.head), network_.logits(rows_),
            &Ranks::vocabulary);
    multiply(network_.logits(rows_), options_.logit_scale);
  }

 private:
  using Split = Ranks::Edges Ranks::*;

  // The whole size, of which this rank has `own`.
  [[nodiscard]] std::int64_t whole(Split split, std::int64_t own) const {
    return ranks_ != nullptr ? (ranks_->*split).back() : own;
  }

  // The columns that this rank computes.
  [[nodiscard]] MutableTensor part_of(const MutableTensor& matrix, Split split) const {
    if (ranks_ == nullptr) return matrix;
    const Ranks::Edges& edges = ranks_->*split;
    const std::int64_t unit = matrix.shape()[1] / edges.back();
    const std::int64_t first = edges[ranks_->rank];
    return columns_of(matrix, first * unit, (edges[ranks_->rank + 1] - first) * unit);
  }

  void gather(const MutableTensor& matrix, Split split) {
    if (ranks_ != nullptr) issue_(std::make_unique<Exchange>(*ranks_, &(ranks_->*split)), {matrix});
  }

  // Weights with which a choice gives its row unchanged.
  [[nodiscard]] Tensor ones_like(const Tensor& choices) const {
    return {network_.one.data(), DType::kFloat32, choices.shape(), Dims::zeros(choices.rank()),
            choices.device()};
  }

  void embed() {
    const Tensor& embedding = network_.weights.embedding;
    const MutableTensor tokens = step_.tokens.in(network_.block);
    if (ranks_ == nullptr) {
      issue_(prepare_index_select(embedding, tokens), {update_});
      return;
    }
    // Another rank's token has a place outside these rows, and so gives zeros.
    const MutableTensor places = network_.rooms.view(Rooms::kOwnIndices, rows_, 1, DType::kInt32);
    issue_(prepare_elementwise(Function::kSubtract,
                               std::array<Operand, 2>{reshaped(tokens, places.shape()),
                                                      ranks_->vocabulary[ranks_->rank]}),
           {places});
    issue_(prepare_moe_combine(embedding, places, ones_like(places)), {update_});
    issue_(std::make_unique<Exchange>(*ranks_), {update_});
  }

  MutableTensor floats(Rooms::Room room, std::int64_t columns) {
    return network_.rooms.view(room, rows_, columns, dtype_);
  }
  MutableTensor codes(std::int64_t columns, DType dtype) {
    return network_.rooms.view(Rooms::kCodes, rows_, columns, dtype);
  }
  MutableTensor scales() { return network_.rooms.view(Rooms::kScales, rows_, 1, DType::kFloat32); }

  void multiply(const MutableTensor& values, double factor) {
    if (factor == 1) return;
    issue_(prepare_elementwise(Function::kMultiply, std::array<Operand, 2>{values, factor}),
           {values});
  }

  // Adds the update to the residual stream, and normalizes that.
  Input normalize(const Tensor& weight) {
    const MutableTensor normed = floats(Rooms::kNormed, network_.hidden());
    issue_(prepare_add_rms_norm(update_, std::exchange(residual_, total_), weight,
                                {.eps = options_.eps}),
           {normed, total_});
    return {.x = normed};
  }

  // The same, and quantizes the result if `next` can take it so.
  Input normalize(const Tensor& weight, const Projection& next) {
    if (!is_plain(next) || !takes_a_scale_a_row(next[0])) return normalize(weight);
    const Tensor residual = std::exchange(residual_, total_);
    const DType dtype = codes_for(next[0]).value_or(DType::kInt8);
    const MutableTensor normed = codes(network_.hidden(), dtype);
    issue_(prepare_add_rms_norm_quant(update_, residual, weight,
                                      {.eps = options_.eps,
                                       .smooth_scale = next[0].smooth_scale,
                                       .dtype = dtype,
                                       .rotate = next[0].weight.spec().rotated}),
           {normed, scales(), total_});
    return {.x = normed, .scale = scales()};
  }

  // The steps that a checkpoint asks for, which `linear` doesn't have.
  Input prepare_input(const Linear& linear, Tensor x) {
    const std::int64_t depth = x.shape()[1];
    if (linear.order) {
      const MutableTensor reordered = floats(Rooms::kReordered, depth);
      issue_(prepare_index_select(x, *linear.order, {.axis = 1}), {reordered});
      x = reordered;
    }
    const std::optional<DType> dtype = codes_for(linear);
    if (!dtype || (!linear.input_scale && !linear.smooth_scale)) return {.x = x};
    const MutableTensor y = codes(depth, *dtype);
    if (linear.input_scale) {
      issue_(prepare_quantize(x, *linear.input_scale,
                              {.smooth_scale = linear.smooth_scale, .dtype = *dtype}),
             {y});
      return {.x = y, .scale = *linear.input_scale};
    }
    issue_(prepare_dynamic_quant(x, {.smooth_scale = linear.smooth_scale,
                                     .dtype = *dtype,
                                     .rotate = linear.weight.spec().rotated}),
           {y, scales()});
    return {.x = y, .scale = scales()};
  }

  void project(const Projection& projection, const Input& input, const MutableTensor& y) {
    std::int64_t first = 0;
    for (const Linear& linear : projection) {
      const Input own = input.scale ? input : prepare_input(linear, input.x);
      const std::int64_t count = linear.weight.shape()[0];
      issue_(prepare_linear(own.x, linear.weight,
                            {.bias = linear.bias,
                             .x_scale = own.scale,
                             .activations = activations_for(linear),
                             .precision = precision_,
                             .out_dtype = y.dtype()}),
             {columns_of(y, first, count)});
      first += count;
    }
  }

  void project(const Projection& projection, const Input& input, const MutableTensor& y,
               Split split) {
    project(projection, input, part_of(y, split));
    gather(y, split);
  }

  [[nodiscard]] MutableTensor by_head(const MutableTensor& matrix) const {
    return {memory_of(matrix),
            dtype_,
            {rows_, options_.heads, options_.head_dim},
            {matrix.strides()[0], options_.head_dim, 1},
            matrix.device()};
  }

  // Returns the queries.
  Tensor append(const DecoderLayer& layer, const KVCache& cache) {
    const MutableTensor qkv = floats(Rooms::kQkv, width_of(layer.qkv));
    project(layer.qkv, normalize(layer.attention_norm, layer.qkv), qkv);
    const MutableTensor queries =
        by_head(floats(Rooms::kQueries, options_.heads * options_.head_dim));
    const Tensor table = network_.table.view(
        {.shape = {options_.max_context, options_.rotary_dim.value_or(options_.head_dim)}});
    issue_(
        prepare_rope_append_kv(
            qkv, cache, step_.slots.in(network_.block), table, step_.positions.in(network_.block),
            {.q_weight = layer.q_norm, .k_weight = layer.k_norm, .eps = options_.eps}),
        {queries});
    return queries;
  }

  void attend(const DecoderLayer& layer, const KVCache& cache, const Tensor& queries) {
    const DeviceBuffer& block = network_.block;
    const MutableTensor attended =
        floats(Rooms::kAttended, whole(&Ranks::heads, options_.heads) * options_.head_dim);
    std::optional<Tensor> sinks = layer.sinks;
    if (sinks && ranks_ != nullptr) {
      const std::int64_t first = ranks_->heads[ranks_->rank] * sinks->strides()[0];
      sinks = Tensor(sinks->data() + first * size_of(sinks->dtype()), sinks->dtype(),
                     {options_.heads}, sinks->strides(), sinks->device());
    }
    issue_(prepare_paged_attention(queries, cache, step_.page_table.in(block),
                                   step_.q_lengths.in(block), step_.kv_lengths.in(block),
                                   {.causal = true,
                                    .scale = options_.attention_scale,
                                    .window = layer.window,
                                    .sinks = sinks,
                                    .precision = precision_}),
           {by_head(part_of(attended, &Ranks::heads))});
    gather(attended, &Ranks::heads);
    project(layer.output, {.x = attended}, update_, &Ranks::hidden);
    multiply(update_, options_.residual_scale);
  }

  // After the last attention, the other tokens are needed no more.
  void keep_outputs() {
    rows_ = step_.shape.outputs;
    const auto keep = [&](MutableTensor& rows, Rooms::Room room) {
      const MutableTensor kept = floats(room, network_.hidden());
      issue_(prepare_index_select(rows, step_.rows.in(network_.block)), {kept});
      rows = kept;
    };
    keep(update_, Rooms::kKeptUpdate);
    keep(total_, Rooms::kKeptResidual);
    residual_ = total_;
  }

  void feed_forward(const DecoderLayer& layer) {
    const Input input = normalize(layer.mlp_norm, layer.gate_up);
    const Linear& gate_up = layer.gate_up[0];
    const Linear& down = layer.down[0];
    const bool can_fuse =
        is_plain(layer.gate_up) && is_plain(layer.down) && codes_for(gate_up) == codes_for(down) &&
        gate_up.keeps_floats == down.keeps_floats && (input.scale || !gate_up.smooth_scale);
    if (can_fuse && ranks_ == nullptr) {
      issue_(prepare_quant_mlp(input.x, gate_up.weight, down.weight,
                               {.x_scale = input.scale,
                                .gate_up_bias = gate_up.bias,
                                .down_bias = down.bias,
                                .smooth_scale = down.smooth_scale,
                                .out_dtype = dtype_,
                                .gate = options_.gate,
                                .activation = options_.activation,
                                .clamp = options_.clamp,
                                .alpha = options_.alpha,
                                .linear_bias = options_.linear_bias,
                                .activations = activations_for(down),
                                .precision = precision_}),
             {update_});
      return;
    }
    // `quant_mlp` keeps float32 between its products, so ranks must do that in its place.
    const DType between = can_fuse ? DType::kFloat32 : dtype_;
    const std::int64_t inner = down.weight.shape()[1];
    const MutableTensor both =
        network_.rooms.view(Rooms::kGateUp, rows_, width_of(layer.gate_up), between);
    const MutableTensor gated = network_.rooms.view(Rooms::kGated, rows_, inner, between);
    project(layer.gate_up, input, both);
    issue_(prepare_swiglu(both, {.gate = options_.gate,
                                 .activation = options_.activation,
                                 .clamp = options_.clamp,
                                 .alpha = options_.alpha,
                                 .linear_bias = options_.linear_bias}),
           {part_of(gated, &Ranks::inner)});
    const bool rounds = between != dtype_ && !codes_for(down);
    const MutableTensor passed = rounds ? floats(Rooms::kGated, inner) : gated;
    if (rounds) {
      issue_(prepare_cast(part_of(gated, &Ranks::inner), dtype_), {part_of(passed, &Ranks::inner)});
    }
    gather(passed, &Ranks::inner);
    project(layer.down, {.x = passed}, update_, &Ranks::hidden);
  }

  void mix_experts(const DecoderLayer& layer) {
    Rooms& rooms = network_.rooms;
    const std::int64_t top_k = options_.experts_per_token;
    const MutableTensor logits =
        rooms.view(Rooms::kRouterLogits, rows_, width_of(layer.router), DType::kFloat32);
    const MutableTensor weights = rooms.view(Rooms::kRouteWeights, rows_, top_k, DType::kFloat32);
    const MutableTensor experts = rooms.view(Rooms::kRouteExperts, rows_, top_k, DType::kInt32);
    const Input input = normalize(layer.mlp_norm);
    project(layer.router, input, logits);
    issue_(
        prepare_moe_route(logits, top_k,
                          {.renormalize = options_.renormalize, .scale = options_.residual_scale}),
        {weights, experts});
    if (ranks_ == nullptr) {
      run_experts(layer, input.x, weights, experts, update_);
      return;
    }
    // Each choice runs as a token of its own, on the rank that has its expert. Then every rank adds
    // a token's results in the same order.
    const std::int64_t hidden = network_.hidden();
    const MutableTensor own = rooms.view(Rooms::kOwnIndices, rows_, top_k, DType::kInt32);
    const MutableTensor results = floats(Rooms::kExpertResults, top_k * hidden);
    const Tensor choices = reshaped(own, {rows_, top_k, 1});
    issue_(prepare_take(network_.own_experts.view(
                            {.shape = {ranks_->experts.back()}, .dtype = DType::kInt32}),
                        experts),
           {own});
    run_experts(layer,
                {input.x.data(), dtype_, {rows_, top_k, hidden}, {hidden, 0, 1}, own.device()},
                ones_like(choices), choices, reshaped(results, {rows_, top_k, hidden}));
    issue_(std::make_unique<Exchange>(*ranks_), {results});
    issue_(prepare_moe_combine(reshaped(results, {rows_ * top_k, hidden}),
                               network_.places.view({.shape = own.shape(), .dtype = DType::kInt32}),
                               weights),
           {update_});
  }

  void run_experts(const DecoderLayer& layer, const Tensor& x, const Tensor& weights,
                   const Tensor& experts, const MutableTensor& y) {
    const Linear& down = layer.down[0];
    issue_(prepare_moe(x, layer.gate_up[0].weight, down.weight, weights, experts,
                       {.gate_up_bias = layer.gate_up[0].bias,
                        .down_bias = down.bias,
                        .smooth_scale = down.smooth_scale,
                        .gate = options_.gate,
                        .activation = options_.activation,
                        .clamp = options_.clamp,
                        .alpha = options_.alpha,
                        .linear_bias = options_.linear_bias,
                        .activations = activations_for(down),
                        .precision = precision_}),
           {y});
  }

  Network& network_;
  const ModelOptions& options_;
  const Ranks* ranks_;
  const StepLayout& step_;
  const Issue& issue_;
  DType dtype_;
  // An operator's own kFast would let a row's result depend on the batch.
  Precision precision_;
  std::int64_t rows_;
  // The last block's result, which is still to be added to the residual stream.
  MutableTensor update_;
  MutableTensor total_;
  // That stream: zeros at first, and then `total_`.
  Tensor residual_;
};

}  // namespace

MutableTensor Rooms::view(Room room, std::int64_t rows, std::int64_t columns, DType dtype) {
  const bool is_of_outputs = room == kKeptUpdate || room == kKeptResidual || room == kLogits;
  const std::int64_t row_bytes = columns * size_of(dtype);
  const std::int64_t bytes = (is_of_outputs ? largest_.outputs : largest_.tokens) * row_bytes;
  return buffers_.try_emplace({room, row_bytes}, bytes, device_)
      .first->second.view({.shape = {rows, columns}, .dtype = dtype});
}

std::optional<DType> codes_for(const Linear& linear) {
  const WeightFormat format = linear.weight.format();
  if (linear.keeps_floats || format <= WeightFormat::kBFloat16) return std::nullopt;
  return format == WeightFormat::kFloat8E4M3 ? DType::kFloat8E4M3 : DType::kInt8;
}

std::int64_t width_of(const Projection& projection) {
  std::int64_t width = 0;
  for (const Linear& linear : projection) width += linear.weight.shape()[0];
  return width;
}

void forward(Network& network, const StepLayout& step, const Issue& issue) {
  Forward(network, step, issue).run();
}

void choose_tokens(Network& network, const StepLayout& step, const Issue& issue) {
  const std::int64_t outputs = step.shape.outputs;
  if (outputs == 0) return;
  const DeviceBuffer& block = network.block;
  const MutableTensor logits = network.logits(outputs);
  const MutableTensor drawn = step.drawn.in(block);
  issue(prepare_sample(logits, {.temperature = step.temperature.in(block),
                                .top_k = step.top_k.in(block),
                                .top_p = step.top_p.in(block),
                                .min_p = step.min_p.in(block),
                                .seeds = step.seeds.in(block),
                                .positions = step.drawn_positions.in(block)}),
        {drawn});
  issue(prepare_log_softmax(logits), {logits});
  issue(
      prepare_elementwise(Function::kAdd, std::array<Operand, 2>{drawn, step.row_starts.in(block)}),
      {block.view({.shape = {outputs}, .dtype = DType::kInt64},
                  step.places.offset() + outputs * sizeof(std::int64_t))});
  issue(prepare_take(reshaped(logits, {logits.size()}), step.places.in(block)),
        {step.logprobs.in(block)});
}

}  // namespace tilewright::model
