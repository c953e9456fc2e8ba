// Mixtures of experts. docs/experts.md gives each contract.
//
// A token's choices lie along the last axis of `weights`, `experts` and `places`. Their other axes
// are those of the tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/matmul.h"

namespace tilewright {

inline constexpr int kMaxExperts = 4096;

enum class Scoring : std::uint8_t { kSoftmax, kSigmoid };

/// What a group of experts is ranked by: its best score, or the sum of its best two.
enum class GroupScore : std::uint8_t { kMax, kTopTwo };

struct MoeRouteOptions {
  Scoring scoring = Scoring::kSoftmax;
  /// [experts]: is added to the scores that choose, and not to the weights.
  std::optional<Tensor> bias{};
  /// Experts come in this many equal groups, and are chosen from the best `top_groups`.
  std::optional<std::int64_t> groups{};
  std::optional<std::int64_t> top_groups{};
  /// By default kTopTwo with a bias, as in DeepSeek-V3, and otherwise kMax.
  std::optional<GroupScore> group_score{};
  /// Divides a token's weights by their sum.
  bool renormalize = true;
  float scale = 1.0F;
};

/// Each is as for `quant_mlp`.
struct MoeOptions {
  std::optional<NumberOrTensor> x_scale{};
  std::optional<Tensor> gate_up_bias{};
  std::optional<Tensor> down_bias{};
  std::optional<Tensor> smooth_scale{};
  std::optional<DType> out_dtype{};
  Gate gate = Gate::kFirst;
  Activation activation = Activation::kSilu;
  std::optional<float> clamp{};
  float alpha = 1.0F;
  float linear_bias = 0.0F;
  std::optional<Activations> activations = Activations::kAuto;
  Precision precision = Precision::kStrict;
};

/// Chooses `top_k` experts from each row of logits, best first: float32 weights, and int32 experts.
void moe_route(const Tensor& logits, std::int64_t top_k, const MutableTensor& weights,
               const MutableTensor& experts, const MoeRouteOptions& options = {},
               const Context& context = {});
std::unique_ptr<Call> prepare_moe_route(const Tensor& logits, std::int64_t top_k,
                                        const MoeRouteOptions& options = {});

/// The weighted sum of each token's experts' feed-forward blocks. `gate_up` is [G, 2I, H], and
/// `down` [G, H, I]. An expert of -1 is skipped.
void moe(const Tensor& x, const WeightOrTensor& gate_up, const WeightOrTensor& down,
         const Tensor& weights, const Tensor& experts, const MutableTensor& y,
         const MoeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_moe(const Tensor& x, const WeightOrTensor& gate_up,
                                  const WeightOrTensor& down, const Tensor& weights,
                                  const Tensor& experts, const MoeOptions& options = {});

/// Copies each token's row once for each of its choices, sorted stably by expert. int32 `places`
/// says which of `rows` each choice got, and int32 `counts` how many each expert has.
void moe_permute(const Tensor& x, const Tensor& experts, std::int64_t num_experts,
                 const MutableTensor& rows, const MutableTensor& places,
                 const MutableTensor& counts, const Context& context = {});
std::unique_ptr<Call> prepare_moe_permute(const Tensor& x, const Tensor& experts,
                                          std::int64_t num_experts);

/// Adds each token's weighted rows in the order of its choices. A place outside `rows` is skipped.
void moe_combine(const Tensor& rows, const Tensor& places, const Tensor& weights,
                 const MutableTensor& y, const Context& context = {});
std::unique_ptr<Call> prepare_moe_combine(const Tensor& rows, const Tensor& places,
                                          const Tensor& weights);

}  // namespace tilewright
