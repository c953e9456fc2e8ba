// The planner of transposes: which way a strided copy goes, and in what tiles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "core/problems/layout.h"
#include "core/walk.h"
#include "plan/hardware.h"
#include "plan/layout/gather_layout.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

enum class CopyStrategy : std::uint8_t {
  kPlain,     // Both sides are one run.
  kNLast,     // The last axis stays, and its runs are moved whole.
  kGather,    // Tiles are read in runs, permuted on chip and written in runs.
  kSmall,     // Unit by unit, which starts soonest.
  kElements,  // The same, where nothing else applies.
};

struct CopyAxis {
  std::int64_t size = 1;
  /// Strides in bytes.
  std::int64_t source = 0;
  std::int64_t target = 0;
  /// A full tile's size along it.
  std::int64_t tile = 1;
};

/// A CPU's tile, which is read as *rows*, each one stride apart in the source, and written as
/// *runs*, each contiguous in the target. Short axes are borrowed whole, so that both are long. At
/// most two axes are *cut* unevenly, so there are four kinds of tile, each with its own tables.
struct CopyBox {
  static constexpr int kCuts = 2;
  /// A tile's kind has a bit for each cut along which it is the tail.
  static constexpr int kKinds = 1 << kCuts;

  /// Lists of axes, innermost first. The first two make up the tile, and so do the last two.
  Dims in_row;
  Dims rows;
  Dims in_run;
  Dims runs;
  Dims cuts;
  /// Gives a tile's offsets in the source and the target, and its index along each cut.
  Walk<2 + kCuts> grid;
  std::array<std::int64_t, kCuts> tails{-1, -1};

  [[nodiscard]] int kind_at(const Walk<2 + kCuts>::Offsets& place) const {
    return (place[2] == tails[0] ? 1 : 0) + (place[3] == tails[1] ? 2 : 0);
  }
};

/// On a GPU, in a large copy that goes unit by unit.
inline constexpr int kUnitsPerThread = 4;

/// The bytes that a GPU's copy may read: from the source's lowest to past its highest.
struct SourceExtent {
  std::int64_t first = 0;
  std::int64_t end = 0;
};

/// For kPlain and kNLast on a GPU, if units are packets. A *line* is contiguous in the target, and
/// made of the source's runs. It is cut into chunks, which are ordered as the source's memory is.
struct GpuLines {
  std::int64_t packets = 0;
  std::int64_t line_packets = 0;
  Divisor run_packets;
  Divisor chunk_packets;
  /// Gives the offsets of a chunk's line in the source and the target, and its first packet.
  Walk<3> chunks;
  /// Gives the source offset of a line's run.
  Walk<1> runs;
  int packets_per_thread = 1;
};

/// How a CPU permutes a tile.
enum class CpuShuffle : std::uint8_t {
  kPieces,  // The innermost axis stays.
  kBlocks,  // Squares are transposed in registers.
};

struct CpuCopy {
  CpuShuffle shuffle = CpuShuffle::kPieces;
  /// Bytes from row to row, and from run to run, in the buffers that they pass through. Without a
  /// buffer it is 0.
  std::int64_t row_pitch = 0;
  std::int64_t run_pitch = 0;
  /// Whether the target is stored past the caches, which saves reading its lines first.
  bool streams = false;
  /// Copying a row to its buffer prefetches the one this far ahead, or none if it is 0.
  int rows_ahead = 0;
};

struct CopyTiling {
  CopyStrategy strategy = CopyStrategy::kElements;
  /// Neighbours that stay together are moved as one unit, of up to 16 bytes.
  int unit_bytes = 1;
  /// From the problem's pointers to the first unit, after turning reversed axes round.
  std::int64_t source_origin = 0;
  std::int64_t target_origin = 0;
  /// In units. The target's innermost comes first.
  std::array<CopyAxis, kMaxRank> axes{};
  int rank = 0;
  /// The problem's, after merging.
  Dims shape;

  CopyBox box;
  CpuCopy cpu;
  GpuLines lines;
  GatherLayout gather;
  SourceExtent extent;
  /// For kSmall and kElements.
  std::int64_t units_per_tile = 1;

  std::int64_t tiles = 0;
  int cores = 0;
  std::int64_t on_chip_bytes = 0;
  std::int64_t workspace = 0;
  std::string_view reason;

  [[nodiscard]] const CopyAxis& axis(std::int64_t index) const { return axes.at(index); }
  [[nodiscard]] std::int64_t units() const;
  [[nodiscard]] bool goes_by_units() const { return strategy >= CopyStrategy::kSmall; }
  /// On a GPU. Runs that aren't aligned are realigned in shared memory, as in a gather.
  [[nodiscard]] bool goes_by_lines() const {
    return strategy <= CopyStrategy::kNLast && unit_bytes == kPacketBytes;
  }

  /// A tile's size along an axis, and along several together.
  [[nodiscard]] std::int64_t extent_of(std::int64_t index, int kind = 0) const;
  [[nodiscard]] std::int64_t count_of(const Dims& list, int kind = 0) const;

  /// Gives a unit's offsets in the source and the target.
  [[nodiscard]] Walk<2> unit_walk() const;
};

inline bool has_axis(const Dims& list, std::int64_t axis) {
  return std::ranges::find(list, axis) != list.end();
}

using AxisSteps = std::array<std::int64_t, kMaxRank>;

/// Sets the steps that lay a full tile's listed axes out without gaps, from `first` on.
void lay_out(const Dims& list, std::int64_t first, const CopyTiling& tiling, AxisSteps& steps);

CopyTiling plan_copy(const CopyProblem& problem, const Platform& platform);

/// Everything of a Plan but the operator's name.
Plan describe(const CopyTiling& tiling, const Platform& platform);

}  // namespace tilewright
