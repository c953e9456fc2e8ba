// Attention's formulas on single floats.
#pragma once

#include "core/problems/attention.h"
#include "numeric/elements.h"
#include "numeric/functions.h"

namespace tilewright::scalar {

#include "numeric/attention/formulas-inl.h"

/// For a row of a tile that has seen `all` its keys. One that sees no key must get 0 instead.
TW_ANYWHERE float final_factor(const AttentionProblem& problem, const QueryTile& tile, int row,
                               Seen all) {
  const Floats& sinks = problem.sinks;
  float kept = 1;
  if (sinks.present)
    kept = add_sink(
        all, read_float(sinks.data + problem.head_of(tile, row) * sinks.stride, sinks.dtype));
  return final_factor(all, kept);
}

/// The same for any row.
TW_ANYWHERE float final_factor_or_zero(const AttentionProblem& problem, const QueryTile& tile,
                                       int row, Seen all) {
  return problem.visible(tile, row).is_empty() ? 0 : final_factor(problem, tile, row, all);
}

/// `final_value`, where a factor of 0 gives 0 whatever the sum.
TW_ANYWHERE float result_of(float sum, float factor) {
  return factor == 0 ? 0 : final_value(sum, factor);
}

/// The channel that RoPE pairs with one, the pair's column in the table, and its sine's sign.
struct RotaryPair {
  int partner;
  int column;
  float sign;
};

constexpr RotaryPair rotary_pair(int channel, int rotary_dim, bool interleaved) {
  const int half = rotary_dim / 2;
  const bool is_first = interleaved ? channel % 2 == 0 : channel < half;
  const int distance = interleaved ? 1 : half;
  return {.partner = is_first ? channel + distance : channel - distance,
          .column = interleaved ? channel / 2 : channel - (is_first ? 0 : half),
          .sign = is_first ? -1.0F : 1.0F};
}

}  // namespace tilewright::scalar
