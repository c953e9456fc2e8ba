// From tokens to rows of floats, and back. docs/operators.md gives each contract.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/operand.h"
#include "tilewright/quant.h"
#include "tilewright/tensor.h"

namespace tilewright {

inline constexpr int kMaxVocabulary = 1 << 24;

struct IndexSelectOptions {
  std::int64_t axis = 0;
};

struct TopkOptions {
  std::int64_t axis = -1;
};

/// Each is one number, or a tensor with a value for each row.
struct SampleOptions {
  /// 0 takes the largest logit.
  NumberOrTensor temperature = 1.0F;
  /// Keeps this many tokens. 0 keeps all.
  std::optional<Operand> top_k{};
  /// Then keeps the fewest that have this share of the probability.
  std::optional<NumberOrTensor> top_p{};
  /// Then keeps those that have this share of the first one's.
  std::optional<NumberOrTensor> min_p{};
  /// A draw is a function of these two alone.
  Operand seeds = std::int64_t{0};
  Operand positions = std::int64_t{0};
};

/// The slices of x along an axis that `index` names. An index that is out of range gives zeros.
void index_select(const Tensor& x, const Tensor& index, const MutableTensor& y,
                  const IndexSelectOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_index_select(const Tensor& x, const Tensor& index,
                                           const IndexSelectOptions& options = {});

/// The `k` largest values along an axis, largest first, and their int64 indices. NaN is the
/// largest, and among equals the lower index comes first.
void topk(const Tensor& x, std::int64_t k, const MutableTensor& values,
          const MutableTensor& indices, const TopkOptions& options = {},
          const Context& context = {});
std::unique_ptr<Call> prepare_topk(const Tensor& x, std::int64_t k,
                                   const TopkOptions& options = {});

/// Draws an int64 token from each row of logits [..., vocabulary].
void sample(const Tensor& logits, const MutableTensor& tokens, const SampleOptions& options = {},
            const Context& context = {});
std::unique_ptr<Call> prepare_sample(const Tensor& logits, const SampleOptions& options = {});

}  // namespace tilewright
