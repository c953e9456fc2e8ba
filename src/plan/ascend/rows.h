// The row engine on Ascend's vector cores.
#pragma once

#include "core/problems/quant.h"
#include "plan/ascend/fields.h"

namespace tilewright::ascend {

/// A tile is one segment of one span of some rows. A core's tiles go down the rows, so the
/// segment's parameters stay in UB. With several segments, a dynamic scale takes two passes, which
/// meet in the workspace by an atomic maximum.
struct RowTiles {
  std::int64_t rows = 0;
  std::int64_t span = 0;
  std::int64_t spans = 0;
  std::int64_t input_bytes = 1;
  std::int64_t output_bytes = 1;
  /// A Pairing.
  std::int64_t pairing = 0;
  std::int64_t reduces = 0;
  /// Whether each has a value for each column.
  std::int64_t weight_scale = 0;
  std::int64_t bias = 0;
  std::int64_t smooth_scale = 0;
  std::int64_t static_scale = 0;
  std::int64_t static_offset = 0;

  std::int64_t rows_per_tile = 1;
  std::int64_t segment = 1;
  /// Of x and y. A plan has it only in its allocations.
  std::int64_t copies = 2;

  std::int64_t row_tiles = 0;
  std::int64_t tail_rows = 0;
  std::int64_t segments = 0;
  std::int64_t tail_segment = 0;
  Split split;

  Fields fields();
  void derive(const Platform& platform);
  [[nodiscard]] Needs needs(const Platform& platform) const;
  [[nodiscard]] std::int64_t workspace() const;
  [[nodiscard]] static TilingData tiling_data(const Platform& /*platform*/) { return {}; }

  /// A row of x is two lines if the gate is one half, and otherwise one.
  [[nodiscard]] std::int64_t sides() const { return is(Pairing::kHalves) ? 2 : 1; }
  /// The elements of such a line for each output column.
  [[nodiscard]] std::int64_t spread() const { return is(Pairing::kInterleaved) ? 2 : 1; }
  [[nodiscard]] bool is(Pairing kind) const { return pairing == static_cast<int>(kind); }
  [[nodiscard]] bool has_two_passes() const { return reduces != 0 && segment < span; }

  /// Bytes from line to line in UB.
  [[nodiscard]] std::int64_t pitch(std::int64_t bytes_per_column) const {
    return in_blocks(times({segment, bytes_per_column}));
  }
  /// A sigmoid of exact instructions takes three rows beside the gates and the linear terms. One is
  /// the row of values, and x's own row serves for one or two once it has been widened.
  [[nodiscard]] std::int64_t sigmoid_bytes() const {
    return times({input_bytes < 4 ? 3 : 2, pitch(4)});
  }
  [[nodiscard]] bool reduces_in_sigmoid_rows() const {
    return !is(Pairing::kNone) && sigmoid_bytes() >= reduce_scratch_bytes(segment);
  }
  /// Where the largest magnitudes of a tile's rows are in the workspace.
  [[nodiscard]] std::int64_t slot_bytes() const { return round_up(4 * rows_per_tile, kSlotBytes); }
};

Plan plan_for(std::string_view op, const QuantProblem& problem, const Platform& platform);

}  // namespace tilewright::ascend
