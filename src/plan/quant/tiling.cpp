#include "plan/quant/tiling.h"

#include <algorithm>
#include <array>

#include "core/integer.h"
#include "plan/quant/heuristics.h"

namespace tilewright {
namespace {

// In the order of RowStrategy.
constexpr auto kStrategyNames = std::to_array<std::string_view>(
    {"stream", "short_rows", "row_per_core", "split_row", "two_pass"});

}  // namespace

std::string_view name_of(RowStrategy strategy) {
  return kStrategyNames.at(static_cast<std::size_t>(strategy));
}

RowTiling choose_strategy(const RowWork& work, const Platform& platform, const RowLimits& limits) {
  const auto tiling = [](RowStrategy strategy, std::int64_t splits, std::string_view reason) {
    return RowTiling{
        .strategy = strategy, .splits = splits, .gpu = {}, .cpu = {}, .reason = reason};
  };
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  const RowShape& shape = work.shape;
  if (!work.reduces) {
    return tiling(RowStrategy::kStream, 1, "no value depends on the rest of its row");
  }
  if (shape.span <= limits.short_span) {
    return tiling(RowStrategy::kShortRows, 1, "one row or block is too short to keep a core busy");
  }
  const std::int64_t needed = ceil_div(shape.span, limits.core_span);
  if (needed > limits.max_splits) {
    return tiling(RowStrategy::kTwoPass, needed,
                  "a row doesn't fit on chip, so it is computed once for its maximum and again "
                  "for its codes");
  }
  const std::int64_t splits =
      (on_cpu ? cpu_splits : gpu_splits)(work, platform, needed, limits.max_splits);
  if (splits > needed) {
    return tiling(RowStrategy::kSplitRow, splits,
                  shape.rows * shape.spans < platform.cores
                      ? "there are too few rows to give each core one"
                      : "parts of rows fill the cores better than whole rows");
  }
  if (needed > 1) {
    return tiling(RowStrategy::kSplitRow, needed,
                  "a row and its parameters fit on chip only across several cores");
  }
  return tiling(RowStrategy::kRowPerCore, 1, "a row fits on one core, so it is read once");
}

void cut_span(std::int64_t span, std::int64_t splits, std::int64_t alignment, RowTiling& tiling) {
  tiling.segment = std::min(span, round_up(ceil_div(span, splits), alignment));
  tiling.splits = span == 0 ? 1 : ceil_div(span, tiling.segment);
}

RowTiling plan_rows(const RowWork& work, const Platform& platform) {
  const std::int64_t spans = work.shape.rows * work.shape.spans;
  if (spans == 0) return {.gpu = {}, .cpu = {}, .reason = "there is nothing to do"};
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  RowTiling tiling =
      choose_strategy(work, platform, (on_cpu ? cpu_limits : gpu_limits)(work, platform));
  if (tiling.strategy == RowStrategy::kTwoPass) tiling.workspace = 4 * spans;
  (on_cpu ? fit_cpu : fit_gpu)(work, platform, tiling);
  return tiling;
}

Plan describe(const RowWork& work, const RowTiling& tiling, const Platform& platform) {
  const RowShape& shape = work.shape;
  Plan plan;
  plan.target = platform.name;
  plan.strategy = name_of(tiling.strategy);
  plan.reason = tiling.reason;
  plan.shape = {shape.rows, shape.columns};
  plan.cores = tiling.cores;
  plan.workspace = tiling.workspace;
  plan.tiling = {{"spans_per_row", shape.spans},
                 {"segments_per_span", tiling.splits},
                 {"segment_columns", tiling.segment}};
  plan.schedule = {
      .rows_are = "tiles of rows", .columns_are = "parts of a row", .workers = plan.cores};
  if (platform.kind == Device::Kind::kCpu) {
    const CpuTiles& cpu = tiling.cpu;
    plan.schedule.rows = cpu.tiles / cpu.column_tiles;
    plan.schedule.columns = cpu.column_tiles;
    plan.buffers = {{"l1", tiling.near_bytes}, {"l2", tiling.on_chip_bytes}};
    plan.tiling.insert(plan.tiling.end(), {{"rows_per_tile", cpu.rows_per_tile},
                                           {"spans_per_tile", cpu.spans_per_tile},
                                           {"tiles", cpu.tiles}});
  } else {
    const GpuGrid& gpu = tiling.gpu;
    plan.schedule.rows = plan.cores == 0 ? 0 : gpu.row_blocks;
    plan.schedule.columns = gpu.column_blocks;
    plan.buffers = {{"registers", tiling.near_bytes}, {"shared", tiling.on_chip_bytes}};
    plan.tiling.insert(plan.tiling.end(), {{"threads_per_segment", gpu.team_threads},
                                           {"segments_per_block", gpu.segments_per_block},
                                           {"rows_per_block", gpu.rows_per_block},
                                           {"column_blocks", gpu.column_blocks},
                                           {"row_blocks", gpu.row_blocks},
                                           {"cluster", gpu.cluster},
                                           {"stages", gpu.stages},
                                           {"realigns_rows", gpu.realigns_rows ? 1 : 0}});
  }
  return plan;
}

}  // namespace tilewright
