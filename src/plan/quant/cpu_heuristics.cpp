#include <algorithm>

#include "core/integer.h"
#include "plan/quant/heuristics.h"

namespace tilewright {
namespace {

// Values that stay in L1 while input and parameters stream past them.
std::int64_t near_values(const Platform& platform) {
  return std::max<std::int64_t>(platform.near_bytes / 2 / 4, kCpuStep);
}

}  // namespace

RowLimits cpu_limits(const RowWork& work, const Platform& platform) {
  // Cores share a span through one buffer for the whole call, so only while spans are few.
  const bool few = work.shape.rows * work.shape.spans < platform.cores;
  return {.short_span = near_values(platform) / 4,
          .core_span = std::max<std::int64_t>(platform.on_chip_bytes / 4, kCpuStep),
          .max_splits = few ? platform.cores : 1};
}

std::int64_t cpu_splits(const RowWork& work, const Platform& platform, std::int64_t fewest,
                        std::int64_t most) {
  const std::int64_t spare = platform.cores / (work.shape.rows * work.shape.spans);
  const std::int64_t worthwhile = work.shape.span * work.input_bytes / kBytesPerThread;
  return std::clamp(std::min(spare, worthwhile), fewest, most);
}

void fit_cpu(const RowWork& work, const Platform& platform, RowTiling& tiling) {
  const RowShape& shape = work.shape;
  const std::int64_t values = near_values(platform);
  const bool streams =
      tiling.strategy == RowStrategy::kStream || tiling.strategy == RowStrategy::kTwoPass;
  if (streams) tiling.splits = std::max<std::int64_t>(ceil_div(shape.span, values), 1);
  cut_span(shape.span, tiling.splits, kCpuStep, tiling);

  CpuTiles& cpu = tiling.cpu;
  cpu.pitch = round_up(std::max<std::int64_t>(tiling.segment, 1), kCpuStep);
  if (tiling.splits == 1) {
    const std::int64_t most = std::max<std::int64_t>(values / cpu.pitch, 1);
    cpu.spans_per_tile = ceil_div(shape.spans, ceil_div(shape.spans, most));
  }
  cpu.column_tiles = ceil_div(shape.spans, cpu.spans_per_tile) * tiling.splits;

  const std::int64_t tile_values = cpu.pitch * cpu.spans_per_tile;
  if (tiling.strategy == RowStrategy::kShortRows) {
    cpu.rows_per_tile = values / tile_values;
  } else if (tiling.strategy != RowStrategy::kSplitRow) {
    cpu.rows_per_tile = kTileBytes / (tile_values * work.input_bytes);
  }
  cpu.rows_per_tile = std::clamp<std::int64_t>(cpu.rows_per_tile, 1, shape.rows);
  cpu.tiles = ceil_div(shape.rows, cpu.rows_per_tile) * cpu.column_tiles;

  const std::int64_t worthwhile =
      shape.rows * shape.spans * tiling.splits * cpu.pitch / (kBytesPerThread / work.input_bytes);
  const std::int64_t wanted =
      tiling.strategy == RowStrategy::kSplitRow ? cpu.tiles : std::min(worthwhile, cpu.tiles);
  tiling.cores = static_cast<int>(std::clamp<std::int64_t>(wanted, 1, platform.cores));

  if (tiling.strategy == RowStrategy::kSplitRow) {
    tiling.workspace = 4 * (shape.rows * shape.spans + cpu.tiles * cpu.pitch);
  }
  const std::int64_t held =
      4 *
      (tiling.strategy == RowStrategy::kShortRows ? tile_values * cpu.rows_per_tile : cpu.pitch);
  tiling.near_bytes = held <= 4 * values ? held : 0;
  tiling.on_chip_bytes =
      std::min(held + tile_values * work.parameter_bytes, platform.on_chip_bytes);
}

}  // namespace tilewright
