// Turns a plan's tile numbers into rows and columns.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/groups.h"
#include "core/rows.h"
#include "plan/quant/tiling.h"

namespace tilewright::cpu {

/// Columns of one row, within one span.
struct Segment {
  std::int64_t row;
  /// GroupCursor::kNone past the last group.
  std::int64_t group;
  std::int64_t span;
  /// Counted from the start of the span.
  std::int64_t first;
  std::int64_t columns;
  /// The columns of the tile that it is part of, counted from the start of the row. Parameters are
  /// hoisted for all of them at once.
  std::int64_t tile_first;
  std::int64_t tile_columns;
};

/// Each thread has its own.
class TileWalker {
 public:
  TileWalker(const RowShape& shape, const RowGroups& groups, const RowTiling& tiling)
      : shape_(shape), tiling_(tiling), groups_(groups) {}

  /// Visits a tile's segments, row by row.
  template <class Visit>
  void for_each_segment(std::int64_t tile, const Visit& visit) {
    const CpuTiles& tiles = tiling_.cpu;
    const std::int64_t first_row = tile / tiles.column_tiles * tiles.rows_per_tile;
    const std::int64_t end_row = std::min(first_row + tiles.rows_per_tile, shape_.rows);
    const std::int64_t across = tile % tiles.column_tiles;
    const std::int64_t first_span = across / tiling_.splits * tiles.spans_per_tile;
    const std::int64_t end_span = std::min(first_span + tiles.spans_per_tile, shape_.spans);

    Segment segment{};
    segment.first = across % tiling_.splits * tiling_.segment;
    // A short last span may end before this segment starts.
    if (columns_in(first_span, segment.first) < 0) return;
    segment.tile_first = first_span * shape_.span + segment.first;
    segment.tile_columns =
        (end_span - 1 - first_span) * shape_.span + columns_in(end_span - 1, segment.first);
    for (segment.row = first_row; segment.row < end_row; ++segment.row) {
      segment.group = groups_.group_of(segment.row);
      for (segment.span = first_span; segment.span < end_span; ++segment.span) {
        segment.columns = columns_in(segment.span, segment.first);
        visit(segment);
      }
    }
  }

 private:
  [[nodiscard]] std::int64_t columns_in(std::int64_t span, std::int64_t first) const {
    const std::int64_t length = std::min(shape_.span, shape_.columns - span * shape_.span);
    return std::min(length - first, tiling_.segment);
  }

  RowShape shape_;
  const RowTiling& tiling_;
  GroupCursor groups_;
};

}  // namespace tilewright::cpu
