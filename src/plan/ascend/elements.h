// Elementwise functions on Ascend's vector cores.
#pragma once

#include <array>

#include "core/problems/elementwise.h"
#include "plan/ascend/fields.h"

namespace tilewright::ascend {

/// Axis 0 is the innermost after merging, and a tile has lines along it, which follow one another
/// along axis 1. A core's tiles go down the lines, so an operand that is the same in each is loaded
/// once. Operand 0 is the result.
struct ElementTiles {
  struct Operand {
    /// 0 for a number, or if there is none.
    std::int64_t bytes = 0;
    /// In bytes.
    std::array<std::int64_t, kMaxRank> strides{};

    [[nodiscard]] bool varies_along(int axis) const { return strides.at(axis) != 0; }
  };

  static constexpr std::array<std::string_view, kMaxOperands> kNames = {"y", "a", "b", "c"};

  /// At least 2.
  std::int64_t axes = 2;
  std::array<std::int64_t, kMaxRank> sizes{1, 1};
  std::array<Operand, kMaxOperands> operands{};
  /// What `take` looks in, which stays in UB.
  std::int64_t table_bytes = 0;

  TileSize tile;

  std::int64_t line_tiles = 0;
  std::int64_t segments = 0;
  std::int64_t tail_lines = 0;
  std::int64_t tail_segment = 0;
  Split split;

  Fields fields();
  void derive(const Platform& platform);
  [[nodiscard]] Needs needs(const Platform& platform) const;
  [[nodiscard]] static std::int64_t workspace() { return 0; }
  [[nodiscard]] static TilingData tiling_data(const Platform& /*platform*/) { return {}; }

  [[nodiscard]] int rank() const {
    return static_cast<int>(std::min<std::int64_t>(axes, kMaxRank));
  }
  /// The matrices that the axes from 2 on make.
  [[nodiscard]] std::int64_t sheets() const;
  /// Bytes from line to line in UB. An operand with one value for each has those side by side.
  [[nodiscard]] std::int64_t pitch(const Operand& operand) const {
    return operand.varies_along(0) ? in_blocks(times({tile.width, operand.bytes})) : operand.bytes;
  }
};

Plan plan_for(std::string_view op, const ElementwiseProblem& problem, const Platform& platform);

}  // namespace tilewright::ascend
