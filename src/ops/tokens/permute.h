// Sorting tokens' rows by expert and adding them up again, as steps of any operator.
#pragma once

#include <optional>

#include "ops/tokens/call.h"

namespace tilewright {

/// Adds `experts` to the arguments, checks it against x, and returns the number of pairs.
std::int64_t add_experts(Arguments& arguments, const Tensor& x, const Tensor& experts);
void add_weights(Arguments& arguments, const Tensor& weights, const Tensor& choices);

struct PermuteTensors {
  Tensor x;
  Tensor experts;
  Tensor sorted;
  Tensor places;
  Tensor counts;
  /// x's leading axes and one more, and its sorted rows.
  std::optional<std::pair<Tensor, Tensor>> scales{};
};

PermuteProblem permute_problem(std::string_view op, const PermuteTensors& tensors);
CombineProblem combine_problem(const Tensor& sorted, const Tensor& places, const Tensor& weights,
                               const Tensor& y);

}  // namespace tilewright
