#include "plan/ascend/split.h"

#include <algorithm>

#include "plan/ascend/chip.h"

namespace tilewright::ascend {

Split Split::even(std::int64_t tiles, std::int64_t cores) {
  if (tiles == 0) return {};
  Split split{.tiles = tiles, .cores = std::min(tiles, cores)};
  split.tiles_per_core = ceil_div(tiles, split.cores);
  split.full_cores = tail_of(tiles, split.cores);
  split.tail_core_tiles = split.tiles_per_core - (split.full_cores < split.cores ? 1 : 0);
  return split;
}

std::int64_t Split::first_of(std::int64_t core) const {
  const std::int64_t full = std::min(core, full_cores);
  return times({full, tiles_per_core}) + times({core - full, tail_core_tiles});
}

double busy_share(const Cut& cut, std::int64_t tile, std::int64_t cores) {
  const std::int64_t rounds = ceil_div(ceil_div(cut.size, tile) * cut.repeats, cores);
  return static_cast<double>(cut.size) * static_cast<double>(cut.repeats) /
         (static_cast<double>(rounds * cores) * static_cast<double>(std::min(tile, cut.size)));
}

std::int64_t balanced_tile(const Cut& cut, std::int64_t cores) {
  std::int64_t best = std::clamp<std::int64_t>(cut.size, 1, cut.most);
  if (cut.size == 0 || cut.repeats == 0) return best;
  double best_share = 0;
  for (std::int64_t parts = ceil_div(cut.size, cut.most); best_share < kBusyEnough;
       parts += 1 + parts / 32) {
    const std::int64_t tile =
        std::min({round_up(ceil_div(cut.size, parts), cut.granule), cut.most, cut.size});
    if (tile < cut.least && best_share > 0) break;
    if (const double share = busy_share(cut, tile, cores); share > best_share) {
      best_share = share;
      best = tile;
    }
    if (tile <= cut.granule) break;
  }
  return best;
}

std::int64_t widest_fitting(std::int64_t lines, const Fits& fits) {
  constexpr std::int64_t kWidest = 1 << 16;  // No UB holds more.
  return largest_fitting(kWidest, kBlockBytes, [&](std::int64_t width) {
    return fits({.lines = lines, .width = width});
  });
}

TileSize fit_tile(const Sheet& sheet, std::int64_t cores, const Fits& fits) {
  TileSize tile{.lines = sheet.pinned_lines.value_or(1),
                .width = sheet.pinned_width.value_or(std::max<std::int64_t>(sheet.width, 1))};
  const std::int64_t repeats = ceil_div(sheet.lines, tile.lines) * sheet.repeats;
  if (!sheet.pinned_width && (!fits(tile) || (sheet.spreads && repeats < cores))) {
    tile.width = balanced_tile({.size = sheet.width,
                                .repeats = repeats,
                                .most = widest_fitting(tile.lines, fits),
                                .least = kMinTileBytes / sheet.element_bytes,
                                .granule = kBlockBytes},
                               cores);
  }
  if (sheet.pinned_lines) return tile;
  const std::int64_t most = largest_fitting(sheet.most_lines, 1, [&](std::int64_t lines) {
    return fits({.lines = lines, .width = tile.width});
  });
  tile.lines = balanced_tile(
      {.size = sheet.lines,
       .repeats = std::max<std::int64_t>(ceil_div(sheet.width, tile.width), 1) * sheet.repeats,
       .most = most,
       .least = kMinTileBytes / (tile.width * sheet.element_bytes)},
      cores);
  return tile;
}

}  // namespace tilewright::ascend
