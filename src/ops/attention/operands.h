// Checks the tensors that the attention family's operators share, and describes them to its
// problems.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/problems/attention.h"
#include "ops/arguments.h"
#include "tilewright/attention.h"

namespace tilewright {

inline constexpr std::array kCacheDTypes = {DType::kInt8, DType::kFloat16, DType::kBFloat16};

/// The last four axes, of which the first may be absent.
Heads heads_of(const Tensor& tensor);

/// For at most two axes.
Indices indices_of(const Tensor& tensor);

/// Refuses a count of `what` that is past kMaxPositions.
int checked_count(const Arguments& arguments, std::string_view name, std::int64_t count,
                  std::string_view what);

int checked_head_dim(const Arguments& arguments, std::string_view name, const Tensor& tensor);

// Each of these adds an input. `each` says what it has one element for.

Indices add_indices(Arguments& arguments, std::string_view name,
                    const std::optional<Tensor>& tensor, std::int64_t count, std::string_view each);
Floats add_floats(Arguments& arguments, std::string_view name, const std::optional<Tensor>& tensor,
                  std::int64_t count, std::string_view each);
Pages add_cache(Arguments& arguments, const KVCache& cache);

/// Ascend has no plans for this family.
void refuse_ascend(const Arguments& arguments, const Platform& platform);

}  // namespace tilewright
