// From a router's logits to each token's experts and their weights.

#include <fmt/format.h>

#include <cmath>
#include <memory>

#include "ops/tokens/call.h"
#include "tilewright/experts.h"

namespace tilewright {
namespace {

class RouteCall final : public TokenCall<RouteProblem, 2> {
 public:
  RouteCall(const Tensor& logits, std::int64_t top_k, const MoeRouteOptions& options)
      : TokenCall("moe_route"), logits_(logits), bias_(options.bias.value_or(logits)) {
    arguments().add("logits", logits, kFloatDTypes);
    const std::int64_t experts = logits.rank() == 0 ? 0 : logits.shape().back();
    if (experts < 1 || experts > kMaxExperts) {
      arguments().fail("logits", fmt::format("have a last axis of 1 to {} experts", kMaxExperts),
                       "shape " + to_string(logits.shape()));
    }
    problem_.experts = static_cast<int>(experts);
    problem_.has_bias = options.bias.has_value();
    if (problem_.has_bias) {
      arguments().add("bias", bias_, kFloatDTypes);
      if (bias_.shape() != Dims{experts})
        arguments().fail("bias", fmt::format("have shape [{}]", experts), to_string(bias_.shape()));
    }
    set_groups(options);
    const std::int64_t most = experts / problem_.groups * problem_.top_groups;
    if (top_k < 1 || top_k > most) {
      arguments().fail("top_k", fmt::format("be from 1 to the {} experts that may be chosen", most),
                       std::to_string(top_k));
    }
    if (!std::isfinite(options.scale))
      arguments().fail("scale", "be finite", fmt::to_string(options.scale));
    problem_.top_k = static_cast<int>(top_k);
    problem_.is_sigmoid = options.scoring == Scoring::kSigmoid;
    problem_.renormalizes = options.renormalize;
    problem_.scale = options.scale;
    const Dims shape = leading_axes(logits).append(top_k);
    set_result({.shape = shape, .dtype = DType::kFloat32});
    set_result({.shape = shape, .dtype = DType::kInt32}, 1);
  }

 private:
  void set_groups(const MoeRouteOptions& options) {
    if (options.groups.has_value() != options.top_groups.has_value())
      arguments().fail("groups and top_groups", "be given together", "one of them");
    const std::int64_t groups = options.groups.value_or(1);
    const std::int64_t top = options.top_groups.value_or(1);
    if (groups < 1 || problem_.experts % groups != 0)
      arguments().fail("groups", fmt::format("divide the {} experts", problem_.experts),
                       std::to_string(groups));
    if (top < 1 || top > groups)
      arguments().fail("top_groups", fmt::format("be from 1 to the {} groups", groups),
                       std::to_string(top));
    if (top == groups) return;
    problem_.groups = static_cast<int>(groups);
    problem_.top_groups = static_cast<int>(top);
    const GroupScore usual = options.bias ? GroupScore::kTopTwo : GroupScore::kMax;
    problem_.adds_two =
        options.group_score.value_or(usual) == GroupScore::kTopTwo && groups < problem_.experts;
  }

  [[nodiscard]] std::span<const std::string_view> output_names() const override {
    static constexpr std::array<std::string_view, 2> kNames = {"the weights in out",
                                                               "the experts in out"};
    return kNames;
  }

  [[nodiscard]] RouteProblem problem_for(Outputs outputs) const override {
    RouteProblem problem = problem_;
    set_rows(problem, leading_axes(logits_), {logits_, bias_, outputs[0], outputs[1]});
    return problem;
  }

  Tensor logits_;
  Tensor bias_;
  RouteProblem problem_;
};

}  // namespace

std::unique_ptr<Call> prepare_moe_route(const Tensor& logits, std::int64_t top_k,
                                        const MoeRouteOptions& options) {
  return std::make_unique<RouteCall>(logits, top_k, options);
}

void moe_route(const Tensor& logits, std::int64_t top_k, const MutableTensor& weights,
               const MutableTensor& experts, const MoeRouteOptions& options,
               const Context& context) {
  prepare_moe_route(logits, top_k, options)->run(std::array{weights, experts}, context);
}

}  // namespace tilewright
