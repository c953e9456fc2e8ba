// Reductions, softmax and norms on Ascend's vector cores.
#pragma once

#include "core/problems/reduce.h"
#include "plan/ascend/fields.h"

namespace tilewright::ascend {

/// A float32 counts exactly up to here.
inline constexpr std::int64_t kLongestFloatIndex = 1 << 24;

/// A core takes one *group* of segments of some fibers at a time, and holds one segment in UB. Its
/// chunks' summaries merge on a stack, along the canonical tree. Groups' summaries meet in the
/// workspace, and so do a norm's if its fibers are longer than a segment.
struct FiberTiles {
  std::int64_t fibers = 0;
  /// Tiles don't cross multiples of this many fibers.
  std::int64_t band = 1;
  std::int64_t length = 0;
  /// For rows: a fiber is contiguous for this many elements at a time.
  std::int64_t run = 1;
  /// Memory runs across the fibers (ARA).
  std::int64_t columns = 0;
  /// A Statistic.
  std::int64_t statistic = 0;
  std::int64_t normalizes = 0;
  std::int64_t given_statistics = 0;
  std::int64_t input_bytes = 1;
  std::int64_t integers = 0;
  std::int64_t output_bytes = 1;
  std::int64_t residual = 0;
  std::int64_t quantizes = 0;
  /// Whether each has a value for each position.
  std::int64_t weight = 0;
  std::int64_t bias = 0;
  std::int64_t smooth_scale = 0;

  std::int64_t fibers_per_tile = 1;
  std::int64_t segment = 1;
  std::int64_t segments_per_group = 1;
  /// For extremes: the positions that a float index counts before its integer base moves on, and
  /// the float32 that one Compare takes.
  std::int64_t index_span = 1;
  std::int64_t compare_count = 1;
  /// What DataCopyPad adds after a line of a full tile.
  std::int64_t right_padding_bytes = 0;

  std::int64_t fiber_tiles = 0;
  std::int64_t tail_fibers = 0;
  std::int64_t segments = 0;
  std::int64_t tail_segment = 0;
  std::int64_t groups = 0;
  Split split;

  Fields fields();
  void derive(const Platform& platform);
  [[nodiscard]] Needs needs(const Platform& platform) const;
  [[nodiscard]] std::int64_t workspace() const;
  [[nodiscard]] TilingData tiling_data(const Platform& platform) const;

  [[nodiscard]] bool is(Statistic kind) const { return statistic == static_cast<int>(kind); }
  [[nodiscard]] bool has_float_sums() const {
    return !is(Statistic::kExtreme) && !is(Statistic::kIntegerSum) && given_statistics == 0;
  }
  [[nodiscard]] bool has_two_passes() const {
    return normalizes != 0 && given_statistics == 0 && segment < length;
  }

  /// On 2201, Select takes only floats, which don't hold wider integers exactly.
  [[nodiscard]] bool can_select(const Platform& platform) const {
    return !is(Statistic::kExtreme) || is_new(platform) || integers == 0 || input_bytes <= 2;
  }

  /// In UB a tile is *lines*: a fiber's segment, or one position of all its columns. Each run of a
  /// row starts on a block.
  [[nodiscard]] std::int64_t lines() const { return columns != 0 ? segment : fibers_per_tile; }
  [[nodiscard]] std::int64_t line_length() const {
    return columns != 0 ? fibers_per_tile : segment;
  }
  [[nodiscard]] std::int64_t pitch(std::int64_t element_bytes) const;
  /// Of the values as float32, which have no gaps.
  [[nodiscard]] std::int64_t values_pitch() const { return in_blocks(4 * line_length()); }

  /// An extreme's has its value too.
  [[nodiscard]] std::int64_t summary_bytes() const;
  /// A level of the stack, or a slot in the workspace: a summary for each fiber of a tile.
  [[nodiscard]] std::int64_t slot_bytes() const {
    return round_up(times({fibers_per_tile, summary_bytes()}), kSlotBytes);
  }
  /// The workspace has a slot for each group of a tile, then one for the whole, then one for peaks.
  [[nodiscard]] std::int64_t slots_per_tile() const;
};

Plan plan_for(std::string_view op, const ReduceProblem& problem, const Platform& platform);

}  // namespace tilewright::ascend
