// Reads an Ascend plan, which may be a user's, as its family's tiling.
#pragma once

#include <fmt/format.h>

#include "plan/ascend/copies.h"
#include "plan/ascend/cube.h"
#include "plan/ascend/elements.h"
#include "plan/ascend/fibers.h"
#include "plan/ascend/rows.h"
#include "tilewright/error.h"

namespace tilewright::ascend {

/// Throws ArgumentError unless the plan's target is an Ascend chip, and its kernel in Ascend C.
inline Platform platform_for(const Plan& plan) {
  if (plan.for_triton) {
    throw ArgumentError(
        "the plan is for a Triton kernel, so emit that, and check it with `tilewright compile`");
  }
  if (const auto platform = find_platform(plan.target)) return *platform;
  throw ArgumentError(
      fmt::format("target must be one of {}, got \"{}\"", platform_names(), plan.target));
}

/// Throws ArgumentError at a number outside the tiling that no plan can have.
inline void check_ranges(const Plan& plan) {
  check_range("cores", plan.cores, 0);
  check_range("workspace", plan.workspace, 0);
  for (const Allocation& allocation : plan.allocations) {
    if (std::ranges::find(kMemories, allocation.memory) == kMemories.end()) {
      throw ArgumentError(
          fmt::format("the memory of {} must be UB, L1, L0A, L0B, L0C or BT, got {}",
                      allocation.name, allocation.memory));
    }
    check_range("the bytes of " + allocation.name, allocation.bytes, 0);
    check_range("the alignment of " + allocation.name, allocation.alignment, 1);
    check_range("the copies of " + allocation.name, allocation.copies, 1);
  }
}

/// Calls `visit` with the tiling. Each family has a field that the others lack.
template <class Visit>
void with_tiling(const Plan& plan, const Visit& visit) {
  if (find_field(plan, "nTotalCnt")) return visit(read_tiling<CubeTiles>(plan));
  if (find_field(plan, "spans_per_row")) return visit(read_tiling<RowTiles>(plan));
  if (find_field(plan, "fibers")) return visit(read_tiling<FiberTiles>(plan));
  if (find_field(plan, "rank")) return visit(read_tiling<CopyTiles>(plan));
  if (find_field(plan, "lines_per_tile")) return visit(read_tiling<ElementTiles>(plan));
  throw ArgumentError(
      "the tiling has none of nTotalCnt, spans_per_row, fibers, rank and lines_per_tile, so it is "
      "of no family");
}

/// The tiling that a kernel follows, with its derived fields worked out afresh.
template <class Tiling>
Tiling tiling_to_run(const Plan& plan, const Platform& platform) {
  auto tiling = read_tiling<Tiling>(plan);
  tiling.derive(platform);
  return tiling;
}

}  // namespace tilewright::ascend
