// How a matrix product is tiled: L2 tiles, a tile for each core at a time, and steps along K.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.h"
#include "core/problems/matmul.h"
#include "plan/matmul/tile_order.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

enum class MatmulKernel : std::uint8_t {
  kPacked,        // CPU: a micro-kernel over packed blocks.
  kMatrixVector,  // CPU: a few rows, which read B where it lies.
  kDots,          // CPU: a few results, one dot product at a time.
  kNarrow,        // CPU: few columns, by many rows or matrices.
  kWgmma,         // Hopper's tensor cores.
  kWgmmaSmallM,   // The same for up to 64 rows, which leaves room for other kernels.
  kMma,           // Earlier tensor cores.
  kFma,           // Full float32 on a GPU.
  kDecoding,      // A GPU's ordinary cores, for any format and for Hopper's rounding.
};

/// How the accumulators of K's slices meet.
enum class SplitK : std::uint8_t {
  kNone,
  kInOrder,    // One core takes a tile's slices in turn.
  kWorkspace,  // Cores share them, and a second pass adds them in order.
  kAtomic,     // Cores share them, and add them in any order.
};

/// The most rows of floats that the CPU's GEMV loops take. They take kBaseRows of int8.
inline constexpr int kGemvRows = 3;
/// Up to this many results, packing a panel that is mostly padding costs more than dot products.
inline constexpr std::int64_t kMaxDots = 12;
/// The scalar sums that a CPU keeps going at once: as many as an FMA takes cycles.
inline constexpr int kDotChains = 4;

/// A copy of an operand in the workspace, with contiguous, aligned rows.
struct Repack {
  bool needed = false;
  std::int64_t offset = 0;
  std::int64_t row_bytes = 0;
};

struct CpuMatmulTiling {
  /// Vectors lie along M, as when N is too short to fill them. B then plays the part of A.
  bool swaps_factors = false;
  bool uses_amx = false;
  /// One step's product lasts long enough to bring in the next step of B.
  bool prefetches_b = true;
  /// A tile with at most this many rows takes the GEMV loops.
  int unpacked_rows = 0;
  /// A narrow tile may be several whole matrices.
  std::int64_t tile_matrices = 1;
};

/// A stage of Hopper's kernel, in bytes. It has B's lines, A's, and then a record for each run:
/// B's scales, B's zero points and A's scales, as far as there are any.
struct StageLayout {
  int a = 0;
  int records = 0;
  int bytes = 0;
  /// Within a record.
  int zeros = 0;
  int a_scales = 0;
  int record_bytes = 0;
};

struct GpuMatmulTiling {
  int shared_bytes = 0;
  StageLayout stage{};
  /// The rows of A that one TMA load brings.
  int copy_rows = 0;
  /// Whether results can leave by TMA stores.
  bool stores_by_tma = false;
  /// Blocks draw tiles from a counter at the start of the workspace, and don't take them in turn.
  bool schedules_dynamically = false;
  /// The operand is read once, so the cache should drop it first.
  bool streams_a = false;
  bool streams_b = false;
  Repack a{};
  Repack b{};
  /// Where in the workspace the slices' accumulators are.
  std::int64_t accumulators_offset = 0;
};

struct MatmulTiling {
  MatmulKernel kernel = MatmulKernel::kPacked;
  std::int64_t tile_rows = 1;
  std::int64_t tile_columns = 1;
  /// A group's tiles start on multiples of this from its first row.
  int row_granule = 1;
  /// Cores that take neighbouring tiles together. Those side by side share their loads of A, and
  /// the `cluster_rows` above one another those of B.
  int cluster = 1;
  int cluster_rows = 1;
  /// A row's bytes in one step along K, as they lie on chip, and the steps that are held at once.
  int step_bytes = 0;
  int stages = 1;
  /// B stays on chip from one tile to the next.
  bool resident = false;

  SplitK split = SplitK::kNone;
  std::int64_t slices = 1;
  std::int64_t slice_length = 0;

  TileOrder order{};
  /// A cluster's tiles count as one.
  std::int64_t column_tiles = 0;
  /// With groups, an upper bound.
  std::int64_t tiles = 0;
  /// Threads, or blocks.
  int cores = 0;
  std::int64_t workspace = 0;
  CpuMatmulTiling cpu{};
  GpuMatmulTiling gpu{};

  [[nodiscard]] constexpr bool shares_slices() const { return split >= SplitK::kWorkspace; }
  /// Both sides are 1, 2 or 4.
  [[nodiscard]] constexpr int cluster_columns() const { return cluster >> cluster_rows / 2; }
};

/// What a core, or a cluster, computes at a time.
struct MatmulTile {
  std::int64_t batch = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t first_slice = 0;
  /// No slices are left for rows past the last group, which come out as zeros.
  std::int64_t end_slice = 0;

  [[nodiscard]] constexpr bool is_past_groups() const { return end_slice == 0; }
};

/// The rows of a batch's matrix or of a group.
struct RowRange {
  std::int64_t batch = 0;
  std::int64_t first = 0;
  std::int64_t count = 0;
};

constexpr std::int64_t row_tiles_in(const MatmulTiling& tiling, std::int64_t rows) {
  return rows == 0 ? 0 : quick_quotient(rows - 1, tiling.tile_rows * tiling.cluster_rows) + 1;
}

/// Tile `index` of the range's `row_tiles * column_tiles`. A group's share its rows evenly.
constexpr MatmulTile tile_in_rows(const MatmulProblem& problem, const MatmulTiling& tiling,
                                  const RowRange& range, std::int64_t index) {
  const std::int64_t row_tiles = row_tiles_in(tiling, range.count);
  const TileIndex at = tile_at(tiling.order, row_tiles, tiling.column_tiles, index);
  const std::int64_t rows =
      problem.groups.present
          ? round_up(quick_quotient(range.count - 1, row_tiles) + 1, tiling.row_granule)
          : tiling.tile_rows * tiling.cluster_rows;
  const bool is_past_groups = range.batch == problem.batches;
  return {.batch = is_past_groups ? 0 : range.batch,
          .first_row = range.first + at.row * rows,
          .rows = std::min(rows, range.count - at.row * rows),
          .first_column = at.column * tiling.tile_columns * tiling.cluster_columns(),
          .end_slice = is_past_groups ? 0 : tiling.slices};
}

/// Tile `index` of a product without groups.
constexpr MatmulTile tile_in_batches(const MatmulProblem& problem, const MatmulTiling& tiling,
                                     std::int64_t index) {
  const std::int64_t each = row_tiles_in(tiling, problem.m) * tiling.column_tiles;
  const std::int64_t shares = tiling.shares_slices() ? tiling.slices : 1;
  const std::int64_t layer = quick_quotient(index, each);
  const std::int64_t batch = quick_quotient(layer, shares);
  MatmulTile tile =
      tile_in_rows(problem, tiling, {.batch = batch, .count = problem.m}, index - layer * each);
  if (tiling.shares_slices()) {
    tile.first_slice = layer - batch * shares;
    tile.end_slice = tile.first_slice + 1;
  }
  return tile;
}

/// A row of the accumulators that cores share. They lie as [slice, batch, M, N].
constexpr std::int64_t shared_accumulators_row_bytes(const MatmulProblem& problem) {
  return 4 * problem.n;
}

/// A GPU block's total of the slices so far, which is as large as its threads' registers.
constexpr std::int64_t running_accumulators_bytes(const MatmulTiling& tiling) {
  return 4 * round_up(tiling.tile_rows, 32) * round_up(tiling.tile_columns, 128);
}

/// An operand's matrices as one axis with gaps, which is how tensor maps address them.
struct Layers {
  std::int64_t stride;
  std::int64_t count;
};

/// For batch strides that aren't negative.
Layers layers_of(const MatmulProblem& problem, const Matrix& matrix);

/// The length of the slices whose sums a strict float product adds in order. It depends on N and K
/// alone, on every platform. docs/precision.md gives the rule.
std::int64_t strict_slice_length(std::int64_t n, std::int64_t k);

/// Whether the platform's kernel for this product can apply SwiGLU.
bool can_gate(const MatmulProblem& problem, const Platform& platform);

MatmulTiling plan_matmul(const MatmulProblem& problem, const Platform& platform);

/// Everything but the operator's name.
Plan describe(const MatmulProblem& problem, const MatmulTiling& tiling, const Platform& platform);

}  // namespace tilewright
