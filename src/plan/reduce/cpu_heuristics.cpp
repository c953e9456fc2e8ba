#include <algorithm>
#include <bit>

#include "plan/reduce/heuristics.h"

namespace tilewright {
namespace {

// A core holds this many times its L2, counting on L3, before it computes a fiber twice.
constexpr int kHeldCaches = 4;
// Lines of columns are as long as this, so that the prefetchers find them.
constexpr std::int64_t kLineBytes = 8 << 10;
// A tile of columns has a few cache lines of each line at least.
constexpr std::int64_t kMinColumns = 64;
// Bounds the summaries that a tile of short rows keeps.
constexpr std::int64_t kMaxRows = 1024;
// A shorter run of fibers is copied side by side with the next ones.
constexpr std::int64_t kShortestBand = 512;

// The longest subtree of the canonical tree that has at most `length` elements, or else a chunk.
std::int64_t subtree_within(std::int64_t length) {
  return static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(length, kChunkLength))));
}

// Whether a norm had better read twice than leave cores idle.
bool leaves_cores_idle(const ReduceProblem& problem, const Platform& platform, std::int64_t tiles) {
  const std::int64_t bytes = problem.kept.size * problem.reduced.size * problem.bytes(Role::kX);
  // What a second reading costs, with a margin. Softmax computes its exponentials again.
  const double slowdown = problem.statistic == Statistic::kExponentials ? 3 : 1.5;
  const auto threads = std::min<std::int64_t>(platform.cores, bytes / kBytesPerThread);
  return slowdown * static_cast<double>(tiles) <= static_cast<double>(threads);
}

void shape_rows(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  const std::int64_t length = std::max<std::int64_t>(problem.reduced.size, 1);
  const std::int64_t tile = std::min(kTileBytes, platform.on_chip_bytes) / problem.bytes(Role::kX);
  const bool whole = problem.normalizes && !problem.has(Role::kVariance)
                         ? 4 * length <= kHeldCaches * platform.on_chip_bytes &&
                               !leaves_cores_idle(problem, platform, problem.kept.size)
                         : length <= tile;
  tiling.segment = whole ? length : subtree_within(tile);
  // A norm reads its tile again, from L1 if it can.
  const std::int64_t room = problem.normalizes ? platform.near_bytes / 2 / 4 : tile;
  tiling.tile_fibers = std::clamp<std::int64_t>(room / length, 1, kMaxRows);
}

void shape_columns(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  const std::int64_t length = std::max<std::int64_t>(problem.reduced.size, 1);
  const std::int64_t bytes = problem.bytes(Role::kX);
  const auto whole_steps = [](std::int64_t columns) {
    return std::max(columns / kMinColumns * kMinColumns, kMinColumns);
  };
  std::int64_t columns = kLineBytes / bytes;
  if (problem.normalizes || problem.statistic == Statistic::kMoments) {
    // A chunk is read twice.
    const std::int64_t lines = std::min<std::int64_t>(length, kChunkLength);
    columns = std::min(columns, whole_steps(platform.on_chip_bytes / 2 / (4 * lines)));
  }
  columns = std::min(columns, tiling.band);

  if (problem.normalizes && !problem.has(Role::kVariance)) {
    const std::int64_t held = kHeldCaches * platform.on_chip_bytes / (4 * length);
    // Several tiles for each core even them out, while their lines stay long.
    const std::int64_t each = ceil_div(problem.kept.size, platform.cores);
    const std::int64_t shared = std::min({held, each, std::max(each / 4, 2 * kMinColumns)});
    tiling.tile_fibers = std::min(columns, whole_steps(shared));
    tiling.segment = length;
    if (tiling.tile_fibers <= held &&
        !leaves_cores_idle(problem, platform, ceil_div(problem.kept.size, tiling.tile_fibers))) {
      return;
    }
  }
  const std::int64_t share = problem.kept.size * length / (4LL * platform.cores);
  const std::int64_t tile = std::min(std::max(share, kTileBytes / bytes),
                                     (problem.normalizes ? 1 : 4) * platform.on_chip_bytes / bytes);
  tiling.segment = std::min(length, subtree_within(tile / columns));
  tiling.tile_fibers =
      std::min(columns, whole_steps(std::max(share, kTileBytes / bytes) / tiling.segment));
}

// Only float32 results are bound by memory. In place, their lines are in the cache already, and
// a line that a row ends in would be partly streamed and partly stored, which is slow.
bool should_stream(const ReduceProblem& problem, const Platform& platform, FiberLayout layout) {
  const AxisGroup& along = layout == FiberLayout::kRows ? problem.reduced : problem.kept;
  const std::byte* y = problem.operands[Role::kY].data;
  const bool in_place = y != nullptr && (y == problem.operands[Role::kX].data ||
                                         y == problem.operands[Role::kResidual].data);
  return problem.normalizes && problem.dtype(Role::kY) == DType::kFloat32 && !in_place &&
         along.stride(Role::kY) == 4 && along.run() >= kChunkLength && along.run() % 16 == 0 &&
         outgrows_caches(4 * problem.kept.size * problem.reduced.size, platform);
}

}  // namespace

void shape_cpu_tile(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  const AxisGroup& kept = problem.kept;
  const bool is_straight =
      problem.has(Role::kVariance) && kept.is_straight(Role::kX) && kept.is_straight(Role::kY);
  tiling.band =
      !is_straight && kept.run() * problem.reduced.size >= kShortestBand ? kept.run() : kept.size;
  (tiling.layout == FiberLayout::kRows ? shape_rows : shape_columns)(problem, platform, tiling);
  tiling.tile_fibers = std::min(tiling.tile_fibers, tiling.band);
}

void account_cpu(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  const std::int64_t fibers = problem.kept.size;
  const std::int64_t bytes = problem.bytes(Role::kX);
  // Writing a result costs about as much as reading a vector.
  const std::int64_t work =
      fibers * (problem.reduced.size * bytes * (problem.normalizes ? 2 : 1) + 32);
  tiling.cores = static_cast<int>(std::clamp<std::int64_t>(
      std::min(work / kBytesPerThread, tiling.tiles()), 1, platform.cores));
  if (tiling.segments > 1 && tiling.strategy != ReduceStrategy::kStream) {
    tiling.workspace = fibers * (tiling.segments * summary_bytes(problem.statistic) +
                                 (problem.has(Role::kScale) ? 4 : 0));
  }
  tiling.streams =
      platform.techniques.stream_results && should_stream(problem, platform, tiling.layout);
  const std::int64_t held = tiling.tile_fibers * tiling.segment * bytes;
  tiling.near_bytes = held <= platform.near_bytes ? held : 0;
  tiling.on_chip_bytes = std::min(held, platform.on_chip_bytes);
}

}  // namespace tilewright
