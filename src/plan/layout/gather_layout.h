// What the GPU's transpose through shared memory is told. Plain data, which the kernel takes by
// value.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/walk.h"
#include "plan/hardware.h"

namespace tilewright {

inline constexpr int kCopyThreads = 256;

/// A thread has this many loads in flight, which for most tiles is all of its own.
inline constexpr int kGatherLoads = 8;

/// A thread gathers this many bytes for one store.
constexpr int store_bytes_of(int unit_bytes) { return std::max(unit_bytes, 4); }
/// A warp writes a run in segments of this many bytes.
constexpr int segment_bytes_of(int unit_bytes) { return std::max(256, kWarpThreads * unit_bytes); }
/// Each has a record in shared memory, and a block takes this many at a time.
inline constexpr int kSegmentRecordBytes = 16;
inline constexpr int kSegmentsAtOnce = 4 * kCopyThreads / kWarpThreads;
/// A row has its address there.
inline constexpr int kRowRecordBytes = 8;

/// A tile is read as *rows*, each one stride apart in the source, into a *staging tile* in shared
/// memory. It is written as *runs*, each contiguous in the target.
///
/// A sector that two tiles each wrote a part of would cost several times a whole one. So a tile
/// also reads a *halo*, the units that follow its runs, and writes from sector's edge to edge.
struct GatherLayout {
  /// A quantity that tiles share out along one of their two indices.
  struct Share {
    std::int64_t total = 1;
    /// From one tile to the next, and what a full tile has.
    int step = 0;
    int most = 1;

    [[nodiscard]] constexpr int at(std::int64_t index) const {
      return static_cast<int>(std::min<std::int64_t>(most, total - index * step));
    }
  };

  /// Gives a tile's offsets in the source and the target, and its indices along rows and runs.
  Walk<4> grid;
  /// By the first index.
  Share row_bytes;
  Share runs;
  /// By the second. These two include the halo.
  Share rows;
  Share run_bytes;
  bool has_halo = false;
  /// Whether any run starts or ends inside a sector.
  bool has_edges = false;

  /// Where a tile's rows, or its runs, are a range of several axes, they are numbered through all
  /// the tiles, with this step. Otherwise it is 0, and `grid` has the tile's offset.
  int first_row_step = 0;
  int first_run_step = 0;
  /// Gives a row's offset in the source.
  Walk<1> row_walk;
  /// Gives a run's offset in the staging tile, and in the target.
  Walk<2> run_walk;
  /// Gives the row of a unit of a run, and its offset in that row.
  Walk<2> unit_walk;

  /// Between a row's units in the source.
  std::int64_t source_step = 0;
  /// Whether rows are whole, aligned packets.
  bool has_aligned_rows = false;
  /// The threads for a row, and the segments of a run.
  Divisor row_loads;
  Divisor segments;

  /// A row starts at a multiple of this in the staging tile, plus its misalignment in 4 bytes.
  int pitch = 0;
  /// An address in the staging tile has `(address >> swizzle_shift) & swizzle_mask` flipped.
  int swizzle_shift = 0;
  int swizzle_mask = 0;
  /// The most lanes that meet in a bank when the first warp gathers.
  int bank_conflicts = 1;

  /// A table has the offsets of a run's first units. They repeat after `period` units,
  /// `period_bytes` further on. It has this many stores for each alignment of a store.
  Divisor period;
  int period_bytes = 0;
  int table_stores = 0;
  /// Where it, and the records of the rows and the segments, follow the staging tile.
  int table_offset = 0;
  int rows_offset = 0;
  int records_offset = 0;
};

}  // namespace tilewright
