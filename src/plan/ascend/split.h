// Spreading work over an Ascend chip's cores.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace tilewright::ascend {

/// The first `full_cores` of `cores` take `tiles_per_core` tiles, and the others fewer.
struct Split {
  std::int64_t tiles = 0;
  std::int64_t cores = 0;
  std::int64_t tiles_per_core = 0;
  std::int64_t full_cores = 0;
  std::int64_t tail_core_tiles = 0;

  /// Cores differ by one tile at most.
  static Split even(std::int64_t tiles, std::int64_t cores);

  [[nodiscard]] std::int64_t count_of(std::int64_t core) const {
    return core < full_cores ? tiles_per_core : tail_core_tiles;
  }
  /// The tiles that the cores before this one take.
  [[nodiscard]] std::int64_t first_of(std::int64_t core) const;
};

/// An axis to cut into tiles, of which the other axes make `repeats` each.
struct Cut {
  std::int64_t size = 0;
  std::int64_t repeats = 1;
  /// Bounds on a tile, and what it is a multiple of unless it is the whole axis.
  std::int64_t most = 1;
  std::int64_t least = 1;
  std::int64_t granule = 1;
};

/// A tile with less input than this isn't worth another core's start.
inline constexpr std::int64_t kMinTileBytes = 4 << 10;
/// The share of the cores' time that should be used.
inline constexpr double kBusyEnough = 0.95;

/// The share of all cores' time that is used, if tiles take time by their size.
double busy_share(const Cut& cut, std::int64_t tile, std::int64_t cores);

/// The largest even tile that keeps the cores busy enough, or else the one that comes closest.
std::int64_t balanced_tile(const Cut& cut, std::int64_t cores);

/// The largest multiple of `granule`, up to `most`, that fits. It is at least `granule`.
template <class Predicate>
std::int64_t largest_fitting(std::int64_t most, std::int64_t granule, const Predicate& fits) {
  std::int64_t low = 1;
  for (std::int64_t high = most / granule; low < high;) {
    const std::int64_t middle = low + (high - low + 1) / 2;
    if (fits(middle * granule)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low * granule;
}

struct TileSize {
  std::int64_t lines = 1;
  std::int64_t width = 1;
};

/// Lines of contiguous elements, to be cut into tiles. Other axes make `repeats` of them.
struct Sheet {
  std::int64_t lines = 0;
  std::int64_t width = 0;
  std::int64_t repeats = 1;
  std::int64_t element_bytes = 1;
  std::int64_t most_lines = 1;
  /// Whether a line that fits may still be cut, to put more cores to work.
  bool spreads = true;
  std::optional<std::int64_t> pinned_lines{};
  std::optional<std::int64_t> pinned_width{};
};

using Fits = std::function<bool(TileSize)>;

/// The widest tile of that many lines that fits, in whole blocks of the narrowest dtype.
std::int64_t widest_fitting(std::int64_t lines, const Fits& fits);

/// Lines are as long as they can be, and then as many as keep the cores busy.
TileSize fit_tile(const Sheet& sheet, std::int64_t cores, const Fits& fits);

}  // namespace tilewright::ascend
