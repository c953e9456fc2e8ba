// Fits a transpose to a CPU. The constants were measured on Zen 3 and Zen 5.

#include <algorithm>

#include "plan/layout/heuristics.h"

namespace tilewright {
namespace {

// In units. Each has an entry in a table.
constexpr std::int64_t kLongestGatherRun = 2048;
constexpr std::int64_t kLongestRunBytes = 8 << 10;
constexpr int kRowsAhead = 8;
// More lines than a cache has ways would evict each other if their stride is a power of two.
constexpr int kWays = 8;
constexpr std::int64_t kConflictingBytes = 2048;

// An odd number of lines, so that neighbouring rows fall into different sets of a cache.
std::int64_t pitch_for(std::int64_t bytes, const Techniques& techniques) {
  if (bytes < kCacheLineBytes || !techniques.avoid_conflicts) return bytes;
  return (ceil_div(bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

void fit_tiles(const Platform& platform, CopyTiling& tiling) {
  const Techniques& techniques = platform.techniques;
  const int unit = tiling.unit_bytes;
  const std::int64_t bytes = tiling.units() * unit;
  const bool gathers = tiling.strategy == CopyStrategy::kGather;
  const std::int64_t run_units = gathers ? kLongestGatherRun : kLongestRunBytes / unit;
  // The rows and the runs each have a buffer in L2.
  shape_box(platform.on_chip_bytes / 3, tiling.rank == 1 ? kTileBytes / unit : run_units, tiling);
  if (tiling.goes_by_units()) return;

  const CopyBox& box = tiling.box;
  CpuCopy& cpu = tiling.cpu;
  const std::int64_t row_bytes = tiling.count_of(box.in_row) * unit;
  const std::int64_t run_bytes = tiling.count_of(box.in_run) * unit;
  const std::int64_t rows = tiling.count_of(box.rows);
  const std::int64_t runs = tiling.count_of(box.runs);
  const bool blocks = box.in_row[0] != 0;
  cpu.shuffle = blocks ? CpuShuffle::kBlocks : CpuShuffle::kPieces;
  // Whole runs need a buffer only to be streamed, which pays once they overflow L3.
  cpu.streams = techniques.stream_results && run_bytes >= 4 * kCacheLineBytes &&
                outgrows_caches(bytes, platform) &&
                (gathers || bytes > platform.shared_cache_bytes);
  // From L3, lines that fill vectors need a buffer only if they would share a few sets of L1.
  const bool goes_direct =
      std::min(row_bytes, run_bytes) >= kCacheLineBytes && bytes <= platform.shared_cache_bytes / 2;
  const auto needs_buffer = [&](std::int64_t lines, const Dims& axes,
                                std::int64_t CopyAxis::* stride) {
    return blocks && lines > kWays && bytes > platform.near_bytes &&
           (!goes_direct || tiling.axis(axes[0]).*stride % kConflictingBytes == 0);
  };
  if (tiling.axis(box.in_row[0]).source != unit ||
      needs_buffer(rows, box.rows, &CopyAxis::source)) {
    cpu.row_pitch = pitch_for(row_bytes, techniques);
    const bool prefetches = techniques.loads_first && bytes > platform.on_chip_bytes &&
                            tiling.axis(box.in_row[0]).source == unit;
    cpu.rows_ahead = prefetches ? kRowsAhead : 0;
  }
  if (cpu.streams || needs_buffer(runs, box.runs, &CopyAxis::target)) {
    cpu.run_pitch = pitch_for(run_bytes, techniques);
  }
  tiling.on_chip_bytes = rows * cpu.row_pitch + runs * cpu.run_pitch;
}

}  // namespace

void fit_copy_to_cpu(const Platform& platform, CopyTiling& tiling) {
  if (!tiling.goes_by_units()) fit_tiles(platform, tiling);
  if (tiling.goes_by_units()) {
    tiling.units_per_tile = kTileBytes / tiling.unit_bytes;
    tiling.tiles = ceil_div(tiling.units(), tiling.units_per_tile);
  }
  tiling.cores = static_cast<int>(
      std::min<std::int64_t>({platform.cores, tiling.tiles,
                              ceil_div(tiling.units() * tiling.unit_bytes, kBytesPerThread)}));
}

}  // namespace tilewright
