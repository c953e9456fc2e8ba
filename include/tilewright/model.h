// A decoder-only language model, run as a loop over the operators. docs/models.md is its guide.
//
// A token's logits depend on the weights and on the tokens before it, and on nothing else: not on
// the device, the batch, the number of ranks, or how the work was cut into steps.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tilewright/call.h"
#include "tilewright/quant.h"
#include "tilewright/rope.h"
#include "tilewright/tensor.h"
#include "tilewright/weight.h"

namespace tilewright {

using Token = std::int32_t;

/// A weight, and what its checkpoint asks to be done to its input.
struct Linear {
  Weight weight;
  std::optional<Tensor> bias{};
  /// Whether floats meet quantized weights as they are, and aren't quantized too.
  bool keeps_floats = false;
  /// [K]: the column of the input that each of the weight's columns meets.
  std::optional<Tensor> order{};

  // These two are only for an input that is quantized.

  /// [K]: multiplies the input first.
  std::optional<Tensor> smooth_scale{};
  /// The input's one scale. By default each token finds its own.
  std::optional<float> input_scale{};
};

/// Linears of one input, whose results lie side by side. A single one is the fastest.
using Projection = std::vector<Linear>;

struct DecoderLayer {
  Tensor attention_norm;
  Projection qkv;
  Projection output;
  Tensor mlp_norm;
  Projection gate_up;
  Projection down;
  /// [head_dim]: the weights of an RMS norm of each head.
  std::optional<Tensor> q_norm{};
  std::optional<Tensor> k_norm{};
  std::optional<std::int64_t> window{};
  /// [heads]: as `attention` takes them.
  std::optional<Tensor> sinks{};
  /// [experts, hidden], for a mixture of experts. `gate_up` and `down` then have one weight each,
  /// with a first axis of experts, and neither an order nor an input scale.
  Projection router{};
};

/// All on one device.
struct ModelWeights {
  /// [vocabulary, hidden]. Activations have its dtype.
  Tensor embedding;
  std::vector<DecoderLayer> layers;
  Tensor final_norm;
  Projection head;
  /// Whatever keeps the tensors' memory alive. The model holds it while it uses them.
  std::shared_ptr<void> owner{};
};

/// One of several processes that run a model together, and its way to the others. docs/ranks.md is
/// their guide.
///
/// Its weights are its own rows of each product and of the embedding, and its own experts. Norms,
/// sinks and routers are whole. All ranks must be given the same calls, by one thread each.
struct Ranks {
  /// Where each rank's part begins, and then where the last one ends. No part is empty.
  using Edges = std::vector<std::int64_t>;

  std::size_t rank = 0;
  /// Of the queries.
  Edges heads;
  Edges hidden;
  Edges inner;
  Edges vocabulary;
  /// Empty without a mixture, as `inner` is without a dense layer.
  Edges experts;

  // The first two work in the order of a stream, as Context describes it.

  /// Fills in the other ranks' columns of a contiguous matrix, whose rows are divided in the
  /// proportions of `edges`.
  std::function<void(const MutableTensor& matrix, const Edges& edges, void* stream)> gather;
  /// Adds up each byte of a contiguous matrix over the ranks. It is zero on all but one of them.
  std::function<void(const MutableTensor& matrix, void* stream)> merge;
  /// Returns the least of the ranks' values. Throws unless they all have the same fingerprint.
  std::function<std::int64_t(std::uint64_t fingerprint, std::int64_t value)> agree;
};

struct ModelOptions {
  /// Among ranks, both count this rank's own.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// The most tokens in a sequence.
  std::int64_t max_context = 0;
  /// By default, the whole head.
  std::optional<std::int64_t> rotary_dim{};
  RopeTableOptions rope{};
  float eps = 1e-6F;
  Activation activation = Activation::kSilu;
  DType kv_dtype = DType::kInt8;
  /// kStrict rounds products of floats as Hopper does. kFast gives up the same bits between
  /// devices.
  Precision precision = Precision::kStrict;

  // These three change no result.

  /// The tokens that the cache holds, of all sequences. By default it grows as it is needed, up to
  /// half of the memory that was free at first.
  std::optional<std::int64_t> cache_tokens{};
  /// The most tokens in a step. By default 512 on a CPU, and 4,096 on a GPU.
  std::optional<std::int64_t> step_tokens{};
  /// The most sequences in a step.
  std::int64_t max_sequences = 256;

  /// As `moe_route` takes `top_k` and `renormalize`.
  std::int64_t experts_per_token = 1;
  bool renormalize = true;
  /// As for `swiglu`, like the next three.
  Gate gate = Gate::kFirst;
  std::optional<float> clamp{};
  float alpha = 1.0F;
  float linear_bias = 0.0F;
  /// Of attention's scores. By default, 1 / sqrt(head_dim).
  std::optional<float> attention_scale{};
  /// These multiply the embeddings, each block's result, and the logits.
  float embedding_scale = 1.0F;
  float residual_scale = 1.0F;
  float logit_scale = 1.0F;

  std::optional<Ranks> ranks{};
};

/// As `sample` takes them.
struct Sampling {
  float temperature = 0;
  std::int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;
};

struct Request {
  std::vector<Token> tokens;
  /// How many tokens may be added to those.
  std::int64_t max_tokens = 0;
  Sampling sampling{};
  /// A new token that is one of these is the last.
  std::vector<Token> stop{};
  /// The place of the first given token to score, from 1 on. By default only new tokens are scored.
  std::optional<std::int64_t> scored_from{};
  bool keeps_logits = false;
};

enum class Finish : std::uint8_t {
  kNotYet,
  kStop,
  kLength,  ///< It has `max_tokens` new tokens, or fills the context.
  kCancelled,
  kNan,  ///< A new token's logits had a NaN or an infinity.
};

/// Has an entry for each place that was scored.
struct Generation {
  /// What sampling drew. At a given token's place, that may be another token.
  std::vector<Token> tokens;
  /// Of the token that the sequence has there, in the model's own distribution.
  std::vector<float> logprobs;
  Finish finish = Finish::kNotYet;
};

namespace model {
class Engine;
struct Sequence;
}  // namespace model

/// Requests that a model is working on. Destroying it cancels them.
class Job {
 public:
  Job(Job&&) noexcept = default;
  Job& operator=(Job&&) = delete;
  ~Job();

  /// Runs one step of all the model's jobs, or waits for the step that another thread is running.
  /// Returns false, and does neither, if this job is finished.
  bool advance();

  /// One request's entries so far, without the first `skipped`.
  [[nodiscard]] Generation result(std::size_t request, std::size_t skipped = 0) const;

  /// The requests that have gained entries since this was last asked.
  [[nodiscard]] std::vector<std::size_t> changed();

  /// Hands over a request's logits so far, [places, vocabulary], if it keeps them.
  [[nodiscard]] std::vector<float> take_logits(std::size_t request);

  /// The tokens that have been read or added, and the most that there can be in the end.
  struct Progress {
    std::int64_t done = 0;
    std::int64_t total = 0;
  };
  [[nodiscard]] Progress progress() const;

  void cancel(std::size_t request);

 private:
  friend class Model;
  Job(std::shared_ptr<model::Engine> engine,
      std::vector<std::shared_ptr<model::Sequence>> sequences);

  std::shared_ptr<model::Engine> engine_;
  std::vector<std::shared_ptr<model::Sequence>> sequences_;
  /// All before this one are finished.
  std::size_t unfinished_ = 0;
};

/// A handle: copies share the model. Any threads may use it at once, and their requests share
/// steps.
class Model {
 public:
  /// Throws ArgumentError if the weights and the options don't fit each other.
  Model(ModelWeights weights, const ModelOptions& options);

  /// Checks all the requests before it takes any.
  [[nodiscard]] Job submit(std::vector<Request> requests) const;

  /// Submits them, and advances until they are finished.
  [[nodiscard]] std::vector<Generation> generate(std::vector<Request> requests) const;

  /// The log-probability of each token after the first.
  [[nodiscard]] std::vector<float> score(std::vector<Token> tokens) const;

  /// [tokens, vocabulary]: what the model expects after each token.
  [[nodiscard]] std::vector<float> logits(std::vector<Token> tokens) const;

  /// Between two steps, takes other weights of the same sizes. Unfinished sequences are then read
  /// again, so that their next tokens owe nothing to the old ones.
  void update_weights(ModelWeights weights) const;

  /// Runs the last step again, back to back, and waits for the device. It changes no result. Its
  /// time is what those steps take without the scheduler, and without the host between them.
  void repeat_last_step(int times) const;

  /// The cache's pages that sequences hold now.
  [[nodiscard]] std::int64_t pages_in_use() const;

 private:
  std::shared_ptr<model::Engine> engine_;
};

}  // namespace tilewright
