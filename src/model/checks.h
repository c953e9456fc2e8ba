// What a model refuses, beyond what its operators do. Each throws ArgumentError.
#pragma once

#include <cstdint>
#include <string_view>

#include "tilewright/model.h"

namespace tilewright::model {

void check_model(const ModelWeights& weights, const ModelOptions& options);

/// `embedding` is the one that the model has had so far.
void check_same_sizes(const ModelWeights& weights, const Tensor& embedding, std::size_t layers);

struct RequestLimits {
  std::int64_t vocabulary;
  std::int64_t max_context;
  std::int64_t cache_tokens;
};

/// Returns the length at which its sequence ends. Errors begin with `name`.
std::int64_t checked_end(const Request& request, const RequestLimits& limits,
                         std::string_view name);

}  // namespace tilewright::model
