#include "model/runner.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "tilewright/rope.h"
#include "tilewright/threads.h"

namespace tilewright::model {
namespace {

template <class Value>
DeviceBuffer upload(const std::vector<Value>& values, Device device) {
  DeviceBuffer buffer(values.size() * sizeof(Value), device);
  const DeviceStream stream(device);
  stream.copy(buffer.data(), values.data(), buffer.size());
  stream.synchronize();
  return buffer;
}

void add_tables(Network& network, const Ranks& ranks, std::int64_t tokens) {
  const Device device = network.block.device();
  network.one = upload(std::vector{1.0F}, device);
  if (ranks.experts.empty()) return;
  std::vector<std::int32_t> own(ranks.experts.back(), -1);
  std::iota(own.begin() + ranks.experts[ranks.rank], own.begin() + ranks.experts[ranks.rank + 1],
            0);
  network.own_experts = upload(own, device);
  std::vector<std::int32_t> places(tokens * network.options.experts_per_token);
  std::iota(places.begin(), places.end(), 0);
  network.places = upload(places, device);
}

Network make_network(ModelWeights weights, const ModelOptions& options, const StepShape& largest) {
  const Device device = weights.embedding.device();
  const std::vector<float> zeros(weights.embedding.shape()[1]);
  return {.weights = std::move(weights),
          .options = options,
          .table = upload(rope_table(options.max_context,
                                     options.rotary_dim.value_or(options.head_dim), options.rope),
                          device),
          .zeros = upload(zeros, device),
          .block = {StepLayout(largest).bytes, device},
          .rooms = {device, largest}};
}

}  // namespace

Runner::Runner(ModelWeights weights, const ModelOptions& options, const StepShape& largest)
    : network_(make_network(std::move(weights), options, largest)),
      stream_(network_.block.device()),
      staged_(network_.block.size(), Device::cpu()) {
  if (options.ranks) add_tables(network_, *options.ranks, largest.tokens);
  swap_weights(network_.weights);
}

KVCacheSpec Runner::cache_spec(std::int64_t pages) const {
  const ModelOptions& options = network_.options;
  return {.pages = pages,
          .kv_heads = options.kv_heads,
          .head_dim = options.head_dim,
          .dtype = options.kv_dtype,
          .page_size = kPageTokens};
}

std::int64_t Runner::page_bytes() const {
  return KVCache::storage_for(cache_spec(1)).shape.product() * std::ssize(network_.weights.layers);
}

void Runner::grow_caches(std::int64_t pages) {
  graphs_.clear();
  for (std::size_t layer = 0; layer < network_.weights.layers.size(); ++layer) {
    const KVCache larger(cache_spec(pages), stream_.device());
    if (layer == network_.caches.size()) {
      network_.caches.push_back(larger);
      continue;
    }
    const Tensor& old = network_.caches[layer].storage();
    // NOLINTNEXTLINE(*-const-cast): it is mutable.
    stream_.copy(const_cast<std::byte*>(larger.storage().data()), old.data(),
                 std::min(old.size(), larger.storage().size()));
    stream_.synchronize();
    network_.caches[layer] = larger;
  }
}

// The operators check the weights, as each call of a step is bound and then dropped.
ModelWeights Runner::swap_weights(ModelWeights weights) {
  Network trial = network_;
  trial.weights = weights;
  trial.caches = std::vector(weights.layers.size(), KVCache(cache_spec(1), stream_.device()));
  forward(trial, StepLayout({.tokens = 1, .sequences = 1, .outputs = 1, .width = 1}),
          [&](const auto& call, std::initializer_list<MutableTensor> outputs) {
            (void)call->bind(outputs, context());
          });
  graphs_.clear();
  network_.rooms = trial.rooms;
  return std::exchange(network_.weights, std::move(weights));
}

// A decoding step's shape is rounded up, so that few graphs serve them all.
StepShape Runner::shape_for(std::span<const Chunk> chunks) {
  StepShape shape{.sequences = std::ssize(chunks)};
  bool keeps_logits = false;
  for (const Chunk& chunk : chunks) {
    shape.tokens += chunk.count;
    shape.outputs += chunk.outputs;
    shape.width = std::max(shape.width, pages_for(chunk.first + chunk.count));
    keeps_logits |= chunk.sequence->request.keeps_logits;
  }
  logits_.resize(keeps_logits ? shape.outputs * network_.vocabulary() : 0);
  // A graph can't hold the calls with which ranks exchange their parts.
  only_decodes_ = !keeps_logits && !network_.options.ranks && shape.tokens == shape.sequences &&
                  shape.outputs == shape.tokens;
  if (!only_decodes_) return shape;

  constexpr std::int64_t kStep = 8;
  const auto power_of_two = [](std::int64_t count) {
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count));
  };
  std::int64_t rows = shape.tokens;
  // A row of padding costs a GPU almost nothing.
  if (stream_.device() != Device::cpu())
    rows = std::min(power_of_two(rows), (rows + kStep - 1) / kStep * kStep);
  rows = std::min(rows, network_.options.max_sequences);
  return {.tokens = rows,
          .sequences = rows,
          .outputs = rows,
          .width = std::min(power_of_two(std::max(shape.width, kStep)),
                            pages_for(network_.options.max_context))};
}

void Runner::stage(std::span<const Chunk> chunks) {
  step_ = StepLayout(shape_for(chunks));
  std::memset(staged_.data(), 0, step_.bytes);
  const auto set = [&](const auto& field, std::int64_t index, auto value) {
    auto& place = field.on_host(staged_)[index];
    place = static_cast<std::remove_reference_t<decltype(place)>>(value);
  };
  std::ranges::fill(step_.slots.on_host(staged_), -1);
  std::int64_t row = 0;
  std::int64_t output = 0;
  for (std::int64_t index = 0; index < std::ssize(chunks); ++index) {
    const auto& [sequence, first, count, outputs] = chunks[index];
    const std::vector<Token>& tokens = sequence->request.tokens;
    const Sampling& sampling = sequence->request.sampling;
    const std::int64_t end = first + count;
    set(step_.q_lengths, index, count);
    set(step_.kv_lengths, index, end);
    std::copy_n(sequence->pages.begin(), pages_for(end),
                &step_.page_table.on_host(staged_)[index * step_.shape.width]);
    for (std::int64_t position = first; position < end; ++position, ++row) {
      set(step_.tokens, row, tokens[position]);
      set(step_.positions, row, position);
      set(step_.slots, row,
          sequence->pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
      if (position < end - outputs) continue;
      const std::int64_t start = output * network_.vocabulary();
      set(step_.rows, output, row);
      set(step_.temperature, output, sampling.temperature);
      set(step_.top_k, output, sampling.top_k);
      set(step_.top_p, output, sampling.top_p);
      set(step_.min_p, output, sampling.min_p);
      set(step_.seeds, output, sampling.seed);
      set(step_.drawn_positions, output, position + 1);
      set(step_.row_starts, output, start);
      set(step_.places, output++,
          start + (position + 1 < std::ssize(tokens) ? tokens[position + 1] : 0));
    }
  }
}

Context Runner::context() {
  const auto lend = [this](std::size_t bytes) -> void* {
    if (workspaces_.empty() || workspaces_.back().size() < bytes)
      workspaces_.emplace_back(std::bit_ceil(bytes), stream_.device());
    return workspaces_.back().data();
  };
  return {.stream = stream_.handle(), .workspace = lend, .host_workspace = lend};
}

void Runner::replay() {
  const int threads = stream_.device() == Device::cpu() ? get_num_threads() : 0;
  if (std::exchange(graphs_threads_, threads) != threads) graphs_.clear();
  if (const auto found = graphs_.find(step_.shape); found != graphs_.end()) {
    found->second.launch(stream_);
    return;
  }
  constexpr std::size_t kMaxGraphs = 64;
  if (graphs_.size() == kMaxGraphs) graphs_.clear();
  std::vector<BoundCall> calls;
  const Issue bind = [&, lent = context()](const auto& call,
                                           std::initializer_list<MutableTensor> outputs) {
    calls.push_back(call->bind(outputs, lent));
  };
  forward(network_, step_, bind);
  choose_tokens(network_, step_, bind);
  const auto launch = [calls = std::move(calls)](const DeviceStream& on) {
    for (const BoundCall& call : calls) call.launch(on.handle());
  };
  // The device works on this first step while it is being captured.
  launch(stream_);
  try {
    graphs_.try_emplace(step_.shape, stream_.device(), launch);
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
    // Another thread has waited for the whole device, which ends a capture. The next step tries
    // again.
  }
}

void Runner::issue_step() {
  const Issue run = [lent = context()](const auto& call,
                                       std::initializer_list<MutableTensor> outputs) {
    call->run(outputs, lent);
  };
  forward(network_, step_, run);
  stream_.copy(logits_.data(), network_.logits(0).data(), logits_.size() * sizeof(float));
  choose_tokens(network_, step_, run);
}

// Of all that was staged but the pages, which each rank chooses for itself.
std::uint64_t Runner::fingerprint() const {
  const std::string_view bytes(reinterpret_cast<const char*>(staged_.data()), step_.bytes);
  const auto between = [&](const auto& first, const auto& end) {
    return std::hash<std::string_view>{}(
        bytes.substr(first.offset(), end.offset() - first.offset()));
  };
  return between(step_.tokens, step_.slots) ^ between(step_.q_lengths, step_.page_table) ^
         between(step_.rows, step_.drawn);
}

void Runner::run(int times) {
  if (const auto& ranks = network_.options.ranks) ranks->agree(fingerprint(), 0);
  if (step_.shape.tokens == 0) return;
  // A rank waits for the others between its operators, and they may need the cores.
  std::optional<ReadyThreads> ready;
  if (stream_.device() == Device::cpu() && !network_.options.ranks) ready.emplace();
  const std::size_t results = step_.drawn.offset();
  stream_.copy(network_.block.data(), staged_.data(), results);
  for (int i = 0; i < times; ++i) only_decodes_ ? replay() : issue_step();
  stream_.copy(staged_.data() + results, network_.block.data() + results, step_.bytes - results);
  stream_.synchronize();
}

Runner::Output Runner::output(std::int64_t index) const {
  const std::span<const float> logprobs = step_.logprobs.on_host(staged_);
  const std::int64_t count = logits_.empty() ? 0 : network_.vocabulary();
  return {.drawn = static_cast<Token>(step_.drawn.on_host(staged_)[index]),
          .drawn_logprob = logprobs[step_.shape.outputs + index],
          .given_logprob = logprobs[index],
          .logits = std::span(logits_).subspan(index * count, count)};
}

}  // namespace tilewright::model
