// Transposes on Ascend's vector cores.
#pragma once

#include <array>

#include "core/problems/layout.h"
#include "plan/ascend/fields.h"

namespace tilewright::ascend {

/// How a tile's elements reach the target's order.
enum class CopyMethod : std::uint8_t {
  kRuns,    // The last axis stays. DataCopyPad puts its runs in order on the way in.
  kNddma,   // The load itself takes elements at any strides.
  kGather,  // Rows are loaded without gaps, and gathered in UB by a table of indices.
  kBlocks,  // Rows are loaded, and transposed in UB as blocks of 16 x 16.
};

/// The vendor's names for the strategies on 3510.
enum TransposeKey : std::int16_t {
  kOneAxisKey = 10000,
  kSmallKey = 10001,
  kOneCutKey = 10002,
  kTwoCutsKey = 10003,
  kNLastKey = 10004,
  kHighRankKey = 10005,
  kGatherKey = 10006,
};

inline constexpr std::int64_t kSmallBytes = 4'000'000;
inline constexpr std::int64_t kShortestLastAxis = 32;
inline constexpr std::int64_t kMinGatherBytes = 32 << 10;
inline constexpr int kMaxGatherAxes = 3;
inline constexpr std::int64_t kSubBankBytes = 8;

using Extents = std::array<std::int64_t, kMaxRank>;

/// Where a tile's elements are in a buffer.
struct TileLayout {
  /// Bytes, along each axis.
  Extents steps{};
  std::int64_t bytes = 0;
};

/// A tile is a box. Axis 0 is the target's innermost. One burst of a load spans the source's
/// `read_axes` innermost axes, and one of a store the target's `write_axes`.
struct CopyTiles {
  std::int64_t rank = 0;
  std::int64_t element_bytes = 1;
  Extents sizes{};
  /// In bytes.
  Extents source_strides{};
  Extents target_strides{};

  /// A CopyMethod.
  std::int64_t method = 0;
  /// A TransposeKey, or 0 on 2201.
  std::int64_t key = 0;
  Extents tile{};
  std::int64_t read_axes = 1;
  std::int64_t write_axes = 1;

  /// The extents that the planner was told to take, or 0. They aren't fields of the plan.
  Extents pinned{};

  Extents tails{};
  std::int64_t cut_axes = 0;
  /// A gather has a table of indices for each kind of tile: full, or the tail of one cut or both.
  std::int64_t index_phases = 0;
  /// From one element of a gathered run to the next, in the loaded tile.
  std::int64_t gather_step_bytes = 0;
  /// In its tables, which count the loaded tile's elements. It isn't a field of the plan.
  std::int64_t largest_index = 0;
  Split split;

  Fields fields();
  void derive(const Platform& platform);
  [[nodiscard]] Needs needs(const Platform& platform) const;
  [[nodiscard]] static std::int64_t workspace() { return 0; }
  [[nodiscard]] TilingData tiling_data(const Platform& platform) const;

  [[nodiscard]] bool is(CopyMethod kind) const { return method == static_cast<int>(kind); }
  [[nodiscard]] bool permutes_in_ub() const {
    return is(CopyMethod::kGather) || is(CopyMethod::kBlocks);
  }
  [[nodiscard]] int axes() const {
    return static_cast<int>(std::min<std::int64_t>(rank, kMaxRank));
  }
  [[nodiscard]] bool is_cut(int axis) const {
    return tile.at(axis) > 1 && tile.at(axis) < sizes.at(axis);
  }
  [[nodiscard]] bool has_tail(int axis) const { return sizes.at(axis) % tile.at(axis) != 0; }
  [[nodiscard]] bool last_axis_moves() const { return source_order()[0] != 0; }
  [[nodiscard]] std::int64_t bytes_of(const Extents& extents) const;

  /// The axes from the innermost on.
  [[nodiscard]] Dims source_order() const;
  [[nodiscard]] Dims target_order() const;
  /// How many of the first axes in `order` continue one another.
  [[nodiscard]] int contiguous_axes(const Dims& order, const Extents& strides) const;

  /// A tile of these extents as it is loaded, and as it is stored.
  [[nodiscard]] TileLayout loaded(const Extents& extents) const;
  [[nodiscard]] TileLayout stored(const Extents& extents) const;

  /// The axis along which a gather's load has its rows, or -1 if it has only one.
  [[nodiscard]] std::int64_t compact_axis(const Dims& line) const;
  [[nodiscard]] std::int64_t compact_rows() const;

  [[nodiscard]] std::int64_t index_bytes() const { return element_bytes <= 2 ? 2 : 4; }
  [[nodiscard]] bool indices_fit() const { return largest_index >> (8 * index_bytes()) == 0; }
  /// One phase's table, which has an index for each element of a stored run.
  [[nodiscard]] std::int64_t table_bytes() const;
  [[nodiscard]] bool has_bank_conflict() const {
    return ceil_div(gather_step_bytes, kSubBankBytes) % 2 == 0;
  }
};

Plan plan_for(std::string_view op, const CopyProblem& problem, const Platform& platform);

}  // namespace tilewright::ascend
