#include "model/checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "model/forward.h"
#include "tilewright/attention.h"
#include "tilewright/tokens.h"

namespace tilewright::model {
namespace {

template <class Number>
void check_range(std::string_view subject, std::string_view name, Number value,
                 std::type_identity_t<Number> least, std::type_identity_t<Number> most) {
  if (value >= least && value <= most) return;
  const std::string range = most == std::numeric_limits<Number>::max()
                                ? fmt::format("finite and at least {}", least)
                                : fmt::format("from {} to {}", least, most);
  throw ArgumentError(fmt::format("{}: {} must be {}, got {}", subject, name, range, value));
}

void check_projection(std::string_view name, const Projection& projection, std::int64_t rows,
                      std::int64_t columns) {
  const bool fits = std::ranges::all_of(projection, [&](const Linear& linear) {
    return linear.weight.shape().rank() == 2 && linear.weight.shape()[1] == columns;
  });
  if (!fits || projection.empty() || width_of(projection) != rows)
    throw ArgumentError(fmt::format("Model: the weights of {} must together have shape [{}, {}]",
                                    name, rows, columns));
  for (const Linear& linear : projection) {
    if (!codes_for(linear) && (linear.smooth_scale || linear.input_scale))
      throw ArgumentError(fmt::format(
          "Model: {} has a smooth_scale or an input_scale, but its input isn't quantized", name));
  }
}

// `moe` checks the rest.
void check_experts(std::string_view name, const DecoderLayer& layer, std::int64_t count) {
  const auto is_stack = [&](const Projection& projection) {
    return projection.size() == 1 && !projection[0].order && !projection[0].input_scale &&
           projection[0].weight.shape().rank() == 3 && projection[0].weight.shape()[0] == count;
  };
  if (!is_stack(layer.gate_up) || !is_stack(layer.down) || layer.gate_up[0].smooth_scale ||
      layer.gate_up[0].keeps_floats != layer.down[0].keeps_floats) {
    throw ArgumentError(
        fmt::format("Model: {} must be two weights with a matrix for each of {} experts, "
                    "whose inputs are quantized alike and aren't reordered",
                    name, count));
  }
}

// Returns this rank's share of `whole`.
std::int64_t checked_share(const std::optional<Ranks>& ranks, Ranks::Edges Ranks::* member,
                           std::int64_t whole) {
  if (!ranks) return whole;
  const Ranks::Edges& edges = (*ranks).*member;
  if (edges.size() < 2 || ranks->rank > edges.size() - 2 || edges[0] != 0 ||
      edges.back() != whole ||
      std::ranges::adjacent_find(edges, std::greater_equal{}) != edges.end()) {
    throw ArgumentError(
        fmt::format("Model: the ranks' edges must rise from 0 to {}, with a part for rank {}",
                    whole, ranks->rank));
  }
  return edges[ranks->rank + 1] - edges[ranks->rank];
}

// Returns the size of which this rank has `own`.
std::int64_t checked_whole(const std::optional<Ranks>& ranks, Ranks::Edges Ranks::* member,
                           std::int64_t own) {
  const std::int64_t whole = !ranks || ((*ranks).*member).empty() ? own : ((*ranks).*member).back();
  if (const std::int64_t share = checked_share(ranks, member, whole); share != own)
    throw ArgumentError(fmt::format("Model: this rank has {} where its edges say {}", own, share));
  return whole;
}

}  // namespace

void check_model(const ModelWeights& weights, const ModelOptions& options) {
  constexpr std::int64_t kMost = 1 << 24;
  constexpr std::int64_t kMostInAStep = 1 << 16;
  const Dims& shape = weights.embedding.shape();
  if (shape.rank() != 2)
    throw ArgumentError("Model: the embedding must be [vocabulary, hidden], got " +
                        to_string(shape));
  const std::optional<Ranks>& ranks = options.ranks;
  check_range("Model", "the vocabulary", checked_whole(ranks, &Ranks::vocabulary, shape[0]), 1,
              kMaxVocabulary);
  check_range("Model", "the number of layers", std::ssize(weights.layers), 1, kMost);
  check_range("Model", "heads", options.heads, 1, kMost);
  check_range("Model", "kv_heads", options.kv_heads, 1, options.heads);
  check_range("Model", "head_dim", options.head_dim, 2, kMaxHeadDim);
  check_range("Model", "max_context", options.max_context, 1, kMost);
  check_range("Model", "cache_tokens", options.cache_tokens.value_or(1), 1, kMost << 4);
  check_range("Model", "step_tokens", options.step_tokens.value_or(1), 1, kMostInAStep);
  check_range("Model", "max_sequences", options.max_sequences, 1, kMostInAStep);
  const std::int64_t hidden = shape[1];
  const std::int64_t own_hidden = checked_share(ranks, &Ranks::hidden, hidden);
  const std::int64_t heads = checked_whole(ranks, &Ranks::heads, options.heads);
  for (std::size_t index = 0; index < weights.layers.size(); ++index) {
    const DecoderLayer& layer = weights.layers[index];
    const auto name = [&](std::string_view part) {
      return fmt::format("layer {}'s {}", index, part);
    };
    const std::int64_t inner = width_of(layer.gate_up) / 2;
    check_projection(name("qkv"), layer.qkv,
                     (options.heads + 2 * options.kv_heads) * options.head_dim, hidden);
    check_projection(name("output"), layer.output, own_hidden, heads * options.head_dim);
    if (layer.sinks && layer.sinks->shape() != Dims{heads})
      throw ArgumentError(fmt::format("Model: {} must have shape [{}]", name("sinks"), heads));
    if (layer.router.empty()) {
      check_projection(name("gate_up"), layer.gate_up, 2 * inner, hidden);
      check_projection(name("down"), layer.down, own_hidden,
                       checked_whole(ranks, &Ranks::inner, inner));
    } else {
      check_projection(name("router"), layer.router, width_of(layer.router), hidden);
      check_range("Model", "experts_per_token", options.experts_per_token, 1,
                  width_of(layer.router));
      check_experts(name("experts"), layer,
                    checked_share(ranks, &Ranks::experts, width_of(layer.router)));
    }
  }
  check_projection("the head", weights.head, shape[0], hidden);
}

void check_same_sizes(const ModelWeights& weights, const Tensor& embedding, std::size_t layers) {
  if (weights.embedding.shape() != embedding.shape() ||
      weights.embedding.device() != embedding.device() || weights.layers.size() != layers) {
    throw ArgumentError(
        fmt::format("update_weights: there must still be {} layers, and an embedding of {} on {}",
                    layers, to_string(embedding.shape()), to_string(embedding.device())));
  }
}

std::int64_t checked_end(const Request& request, const RequestLimits& limits,
                         std::string_view name) {
  constexpr std::int64_t kAny = std::numeric_limits<std::int64_t>::max();
  const auto fail = [&](const std::string& problem) {
    throw ArgumentError(fmt::format("{}: {}", name, problem));
  };
  const std::int64_t given = std::ssize(request.tokens);
  // Logits for the token after the last need no room for it.
  const std::int64_t room = limits.max_context + (request.keeps_logits ? 1 : 0) - given;
  if (given == 0) fail("it has no tokens");
  if (given > limits.max_context)
    fail(fmt::format("it has {} tokens, and the model's max_context is {}", given,
                     limits.max_context));
  if (room == 0 && request.max_tokens > 0)
    fail(fmt::format("its {} tokens fill the model's max_context, and leave no room for more",
                     given));
  for (const auto* tokens : {&request.tokens, &request.stop}) {
    const auto bad = std::ranges::find_if(
        *tokens, [&](Token token) { return token < 0 || token >= limits.vocabulary; });
    if (bad != tokens->end()) {
      fail(fmt::format("{}token {} at place {} is outside the vocabulary of {}",
                       tokens == &request.stop ? "stop " : "", *bad, bad - tokens->begin(),
                       limits.vocabulary));
    }
  }
  check_range(name, "max_tokens", request.max_tokens, 0, kAny);
  check_range(name, "scored_from", request.scored_from.value_or(given), 1, given);
  check_range(name, "temperature", request.sampling.temperature, 0,
              std::numeric_limits<float>::max());
  check_range(name, "top_k", request.sampling.top_k, 0, kAny);
  check_range(name, "top_p", request.sampling.top_p, 0, 1);
  check_range(name, "min_p", request.sampling.min_p, 0, 1);
  const std::int64_t end = given + std::min(request.max_tokens, room);
  if (end - 1 > limits.cache_tokens) {
    fail(
        fmt::format("it may reach {} tokens, and the cache has memory for {}. Ask for fewer, or "
                    "give the cache more",
                    end, limits.cache_tokens));
  }
  return end;
}

}  // namespace tilewright::model
