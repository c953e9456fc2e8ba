// The row engine's planner: how spans of rows are cut and dealt to cores.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/rows.h"
#include "plan/hardware.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

enum class RowStrategy : std::uint8_t {
  kStream,      // Nothing is reduced, so any cut will do.
  kShortRows,   // A core works on many spans at a time.
  kRowPerCore,  // A core holds one span between the reduction and the store.
  kSplitRow,    // Several cores hold one span and exchange their partial results.
  kTwoPass,     // A span doesn't fit on chip: one pass reduces it, a second computes it again.
};

/// What a kernel needs for each output column.
struct RowWork {
  RowShape shape;
  bool reduces = false;
  int input_bytes = 0;
  /// Per-column parameters, which are hoisted out of the loop over rows as 4-byte values.
  int parameter_bytes = 0;
  /// On a GPU: the columns a thread holds, and how many of them are neighbours in memory.
  int values_per_thread = 0;
  int packet = 0;
  /// On a GPU: neighbouring columns that meet in shuffles, so that a team's chunks must span them.
  int rotation = 1;
  /// On a GPU: the most registers that the kernel is compiled to use.
  int registers = 0;
  /// On a GPU: the shared memory that a thread needs to realign its rows.
  int realigning_bytes = 0;
  /// On a GPU: instructions are its limit, and not memory.
  bool is_heavy = false;
};

/// A CPU thread takes one tile at a time: some rows of some spans, or of one segment of a span.
struct CpuTiles {
  std::int64_t rows_per_tile = 1;
  std::int64_t spans_per_tile = 1;
  std::int64_t column_tiles = 1;
  std::int64_t tiles = 0;
  /// Floats that one segment takes in a tile's buffer.
  std::int64_t pitch = 0;
};

/// A GPU team keeps one segment's parameters on chip and walks down its share of the rows. A block
/// is team_threads x segments_per_block x rows_per_block threads, and the grid is
/// column_blocks x row_blocks.
struct GpuGrid {
  int team_threads = 1;
  int segments_per_block = 1;
  int rows_per_block = 1;
  int row_blocks = 1;
  std::int64_t column_blocks = 1;
  int cluster = 1;
  /// Rows of input that a thread has room for: 2, or 1 if it only ever has one.
  int stages = 1;
  /// Shared memory: each thread's stages and parameters, then the block's mailbox.
  int thread_bytes = 0;
  int shared_bytes = 0;
  /// Odd rows move through a warp's staging tile in shared memory, which takes teams of whole
  /// warps.
  bool realigns_rows = false;

  [[nodiscard]] constexpr int threads() const {
    return team_threads * segments_per_block * rows_per_block;
  }
};

struct RowTiling {
  RowStrategy strategy = RowStrategy::kStream;
  /// Each span is cut into `splits` segments of `segment` columns. The last may be short.
  std::int64_t splits = 1;
  std::int64_t segment = 0;
  GpuGrid gpu;
  CpuTiles cpu;
  int cores = 0;
  /// Bytes a core uses of the platform's near and on-chip memory.
  std::int64_t near_bytes = 0;
  std::int64_t on_chip_bytes = 0;
  std::int64_t workspace = 0;
  std::string_view reason;
};

inline constexpr int kMaxTeamWarps = 128;

/// A mailbox is two 8-byte barriers, then two sides that have a word for each warp of the team.
inline constexpr int kMailboxHeaderBytes = 16;
constexpr unsigned mailbox_side_bytes(unsigned warps) { return (warps + 3) / 4 * 16; }

RowTiling plan_rows(const RowWork& work, const Platform& platform);

/// Everything of a Plan but the operator's name and tier.
Plan describe(const RowWork& work, const RowTiling& tiling, const Platform& platform);

}  // namespace tilewright
