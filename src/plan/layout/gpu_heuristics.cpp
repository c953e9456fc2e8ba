// Fits a transpose to a GPU. The constants were measured on an H100.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <span>

#include "plan/layout/gather_shape.h"
#include "plan/layout/heuristics.h"

namespace tilewright {
namespace {

constexpr std::int64_t kChunkBytes = 8 << 10;
constexpr std::int64_t kMinTileBytes = 8 << 10;
constexpr std::int64_t kMaxTileBytes = std::int64_t{kGatherLoads} * kCopyThreads * kPacketBytes;
// Enough to keep every multiprocessor busy while a small tensor's last tiles finish.
constexpr int kTilesPerCore = 4;

void fit_lines(const CopyProblem& problem, const Platform& platform, CopyTiling& tiling) {
  GpuLines& lines = tiling.lines;
  lines.line_packets = tiling.axes[0].size;
  lines.run_packets = Divisor(lines.line_packets);
  int in_line = 1;
  for (; in_line < tiling.rank; ++in_line) {
    const CopyAxis& axis = tiling.axis(in_line);
    if (axis.target != lines.line_packets * kPacketBytes || axis.target >= kChunkBytes) break;
    lines.runs.append(axis.size, {axis.source});
    lines.line_packets *= axis.size;
  }
  std::uint64_t starts = reinterpret_cast<std::uintptr_t>(problem.target) + tiling.target_origin;
  for (int index = in_line; index < tiling.rank; ++index) starts |= tiling.axis(index).target;
  const std::int64_t sectors = ceil_div(
      lines.line_packets * kPacketBytes + static_cast<int>(starts % kSectorBytes), kSectorBytes);
  const std::int64_t chunks = ceil_div(sectors * kSectorBytes, kChunkBytes);
  const std::int64_t chunk_bytes = ceil_div(sectors, chunks) * kSectorBytes;
  lines.chunk_packets = Divisor(chunk_bytes / kPacketBytes);

  // Chunks go in the order of the source, so that a sector or a page that two of them share is
  // fetched once.
  struct Step {
    std::int64_t distance;
    std::int64_t size;
    Walk<3>::Offsets strides;
  };
  const CopyAxis& last = tiling.axis(in_line - 1);
  std::array<Step, kMaxRank> steps{};
  int count = 0;
  steps.at(count++) = {.distance = std::abs(last.source) * ceil_div(chunk_bytes, last.target),
                       .size = chunks,
                       .strides = {0, 0, lines.chunk_packets.value()}};
  for (int index = in_line; index < tiling.rank; ++index) {
    const CopyAxis& axis = tiling.axis(index);
    steps.at(count++) = {.distance = std::abs(axis.source),
                         .size = axis.size,
                         .strides = {axis.source, axis.target, 0}};
  }
  std::ranges::sort(std::span(steps).first(count), {}, &Step::distance);
  lines.packets = lines.chunk_packets.value();
  for (const Step& step : std::span(steps).first(count)) {
    if (step.size > 1) lines.chunks.append(step.size, step.strides);
    lines.packets *= step.size;
  }
  lines.packets_per_thread = platform.techniques.loads_first ? 2 : 1;
  tiling.tiles = ceil_div(lines.packets, kCopyThreads * lines.packets_per_thread);
}

void fit_gather(const CopyProblem& problem, const Platform& platform, CopyTiling& tiling) {
  const std::int64_t share = tiling.units() * tiling.unit_bytes / (platform.cores * kTilesPerCore);
  const auto tile_bytes =
      static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::max(share, kMinTileBytes)));
  auto shape = shape_gather(problem, tiling, std::min(tile_bytes, kMaxTileBytes));
  // With little to compute for each byte, smaller tiles keep memory's pages open a little better.
  const auto is_light = [&](const std::optional<GatherShape>& found) {
    return found && tiling.unit_bytes > 1 &&
           std::min(found->row.alignment, found->run.alignment) == kSectorBytes;
  };
  if (tile_bytes >= kMaxTileBytes && is_light(shape)) {
    if (const auto half = shape_gather(problem, tiling, kMaxTileBytes / 2); is_light(half))
      shape = half;
  }
  if (!shape) {
    give_up_tiles(tiling);
    return;
  }
  lay_out_gather(*shape, platform.techniques.avoid_conflicts, tiling);
  tiling.extent = {.first = 0, .end = tiling.unit_bytes};
  for (int index = 0; index < tiling.rank; ++index) {
    const std::int64_t reach = (tiling.axis(index).size - 1) * tiling.axis(index).source;
    (reach < 0 ? tiling.extent.first : tiling.extent.end) += reach;
  }
}

}  // namespace

void fit_copy_to_gpu(const CopyProblem& problem, const Platform& platform, CopyTiling& tiling) {
  if (tiling.goes_by_lines()) {
    fit_lines(problem, platform, tiling);
  } else if (!tiling.goes_by_units()) {
    fit_gather(problem, platform, tiling);
  }
  if (tiling.goes_by_units()) {
    const bool several = tiling.strategy == CopyStrategy::kElements;
    tiling.units_per_tile = kCopyThreads * (several ? kUnitsPerThread : 1);
    tiling.tiles = ceil_div(tiling.units(), tiling.units_per_tile);
  }
  tiling.cores = static_cast<int>(std::min<std::int64_t>(tiling.tiles, platform.cores));
}

}  // namespace tilewright
