// The vector loops of attention and RoPE.
#pragma once

#include "core/problems/attention.h"
#include "numeric/attention/formulas.h"

namespace tilewright::cpu {

/// What some rows have found among some keys.
struct RowSums {
  scalar::Seen* seen;
  /// The weighted values: aligned rows, `pitch` apart, which is a multiple of kCpuStep.
  float* sums;
  std::int64_t pitch;

  [[nodiscard]] RowSums from(std::int64_t row) const {
    return {.seen = seen + row, .sums = sums + row * pitch, .pitch = pitch};
  }
};

struct AttentionKernels {
  /// Sets `found` for a tile's keys in a run of whole segments, which it joins in order.
  void (*attend)(const AttentionProblem& problem, const QueryTile& tile, int first_block,
                 int end_block, RowSums found);
  /// Joins the next segment to `all`.
  void (*join)(RowSums all, RowSums next, int rows);
  /// Turns one row's sums into its results, which it writes to `values`.
  void (*finish)(const float* sums, float factor, int channels, float* values);
  /// RoPE in place, by a contiguous row of the table.
  void (*turn)(float* values, const float* angles, int rotary_dim, bool interleaved);
};

/// For a cache's dtype, on the best instruction set.
AttentionKernels attention_kernels(DType dtype);

}  // namespace tilewright::cpu
