#include <algorithm>
#include <bit>
#include <limits>

#include "core/integer.h"
#include "plan/clusters.h"
#include "plan/quant/heuristics.h"
#include "plan/quant/work.h"

namespace tilewright {
namespace {

// CUDA's limits.
constexpr int kMaxRowsPerBlock = 64;
constexpr int kMaxRowBlocks = 65535;

// With more blocks in a cluster, the mailbox would leave each too few warps.
constexpr int kMaxSplits = 8;

// Blocks that hold many small teams.
constexpr int kSmallTeamsBlock = 128;
// Segments start on a 128-byte line of the narrowest output.
constexpr int kSegmentAlignment = 128;

// Measured on an H100. Multiprocessors get unequal shares of the bandwidth, so where a block has no
// parameters to load, many short blocks beat a few long ones: 99% of copy speed against 92%. Heavy
// work loses up to a fifth by them, to each block's start.
constexpr int kStepsWithoutParameters = 4;
// A step takes one unit for each warp on the busiest scheduler, and this many for latency.
constexpr double kStepLatency = 1.5;
// Each further block in a cluster adds this share.
constexpr double kClusterCost = 0.04;

constexpr int mailbox_bytes(int warps) {
  return kMailboxHeaderBytes + 2 * static_cast<int>(mailbox_side_bytes(warps));
}

int thread_bytes(const RowWork& work, int stages) {
  return work.values_per_thread * (stages * work.input_bytes + work.parameter_bytes) +
         work.realigning_bytes;
}

int max_splits(const Platform& platform) { return std::min(platform.max_cluster, kMaxSplits); }

std::int64_t max_block_threads(const RowWork& work, const Platform& platform) {
  const std::int64_t shared =
      platform.on_chip_bytes - kReservedSharedBytes - mailbox_bytes(kMaxTeamWarps);
  const auto threads = std::min<std::int64_t>(
      {shared / thread_bytes(work, 2), threads_by_registers(platform, work.registers),
       kMaxBlockThreads, kMaxTeamWarps / max_splits(platform) * std::int64_t{kWarpThreads}});
  return std::max<std::int64_t>(threads / kWarpThreads, 1) * kWarpThreads;
}

void set_stages(const RowWork& work, int stages, GpuGrid& grid) {
  grid.stages = stages;
  grid.thread_bytes = thread_bytes(work, stages);
  const int warps = grid.cluster * grid.team_threads / kWarpThreads;
  grid.shared_bytes = grid.threads() * grid.thread_bytes + (warps > 1 ? mailbox_bytes(warps) : 0);
}

int max_blocks_per_core(const RowWork& work, const Platform& platform, const GpuGrid& grid) {
  return max_blocks_per_core(platform, {.threads = grid.threads(),
                                        .registers = work.registers,
                                        .shared_bytes = grid.shared_bytes,
                                        .cluster = grid.cluster});
}

// Teams of a warp or less, several to a block.
void shape_small_teams(const RowWork& work, RowTiling& tiling) {
  const RowShape& shape = work.shape;
  const int warp_span = kWarpThreads * work.values_per_thread;
  cut_span(shape.span, std::max<std::int64_t>(ceil_div(shape.span, warp_span), 1),
           kSegmentAlignment, tiling);
  GpuGrid& grid = tiling.gpu;
  // Two neighbours' packets make a whole 32-byte sector.
  const std::int64_t least = std::max(tiling.segment > work.packet ? 2 : 1, work.rotation / kChunk);
  const auto threads = std::max(ceil_div(tiling.segment, work.values_per_thread), least);
  grid.team_threads = static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));

  // Teams lie side by side along a row while few of them hang over its end.
  const std::int64_t segments = shape.spans * tiling.splits;
  const int teams = kSmallTeamsBlock / grid.team_threads;
  int across = teams;
  while (round_up(segments, across) - segments > segments / 16) across /= 2;
  grid.segments_per_block = across;
  const int one_warp = std::max(kWarpThreads / (grid.team_threads * across), 1);
  const auto rows = static_cast<unsigned>(std::min<std::int64_t>(shape.rows, kMaxRowsPerBlock));
  grid.rows_per_block =
      std::max(std::min(teams / across, static_cast<int>(std::bit_ceil(rows))), one_warp);
  grid.column_blocks = ceil_div(segments, across);
}

// A block for each segment, and a cluster for each span.
void shape_block_teams(const RowWork& work, RowTiling& tiling) {
  cut_span(work.shape.span, tiling.splits, kSegmentAlignment, tiling);
  GpuGrid& grid = tiling.gpu;
  grid.cluster = static_cast<int>(tiling.splits);
  grid.team_threads =
      static_cast<int>(round_up(ceil_div(tiling.segment, work.values_per_thread), kWarpThreads));
  grid.column_blocks = work.shape.spans * tiling.splits;
}

// Gives every resident block an equal share of the rows, and returns the modelled time.
double assign_rows(const RowWork& work, const Platform& platform, RowTiling& tiling) {
  GpuGrid& grid = tiling.gpu;
  set_stages(work, 2, grid);
  const std::int64_t steps = ceil_div(work.shape.rows, grid.rows_per_block);
  std::int64_t wanted =
      resident_blocks(platform, max_blocks_per_core(work, platform, grid), grid.cluster) /
      grid.column_blocks;
  if (work.parameter_bytes == 0 && !work.is_heavy)
    wanted = std::max(wanted, steps / kStepsWithoutParameters);
  grid.row_blocks = static_cast<int>(
      std::clamp<std::int64_t>(wanted, 1, std::min<std::int64_t>(steps, kMaxRowBlocks)));
  if (grid.row_blocks == steps) set_stages(work, 1, grid);

  const std::int64_t blocks = grid.column_blocks * grid.row_blocks;
  const int most = max_blocks_per_core(work, platform, grid);
  int held = 1;  // By the busiest multiprocessor.
  while (held < most && resident_blocks(platform, held, grid.cluster) < blocks) ++held;
  tiling.cores = static_cast<int>(std::min(blocks, resident_blocks(platform, held, grid.cluster)));
  tiling.cores = std::min(tiling.cores, platform.cores);
  tiling.near_bytes = std::int64_t{held} * grid.threads() * 4 * work.registers;
  tiling.on_chip_bytes = std::int64_t{held} * grid.shared_bytes;

  const std::int64_t rounds =
      ceil_div(steps * grid.column_blocks, resident_blocks(platform, held, grid.cluster));
  const std::int64_t warps = ceil_div(held * grid.threads() / kWarpThreads, kSchedulers);
  return static_cast<double>(rounds) * (kStepLatency + static_cast<double>(warps)) *
         (1 + kClusterCost * (grid.cluster - 1));
}

}  // namespace

RowLimits gpu_limits(const RowWork& work, const Platform& platform) {
  return {.short_span = std::int64_t{kWarpThreads} * work.values_per_thread,
          .core_span = max_block_threads(work, platform) * work.values_per_thread,
          .max_splits = max_splits(platform)};
}

std::int64_t gpu_splits(const RowWork& work, const Platform& platform, std::int64_t fewest,
                        std::int64_t most) {
  std::int64_t best = fewest;
  double best_time = std::numeric_limits<double>::infinity();
  for (std::int64_t splits = fewest; splits <= most; ++splits) {
    RowTiling trial;
    trial.splits = splits;
    shape_block_teams(work, trial);
    const double time = assign_rows(work, platform, trial);
    if (time < best_time) {
      best_time = time;
      best = trial.splits;
    }
    // With a warp on each scheduler at most, and a single step, more blocks can't help.
    if (trial.gpu.team_threads <= (trial.gpu.stages == 1 ? kSchedulers : 2) * kWarpThreads) break;
  }
  return best;
}

void fit_gpu(const RowWork& work, const Platform& platform, RowTiling& tiling) {
  if (tiling.strategy == RowStrategy::kRowPerCore || tiling.strategy == RowStrategy::kSplitRow) {
    shape_block_teams(work, tiling);
  } else {
    shape_small_teams(work, tiling);
  }
  tiling.gpu.realigns_rows = work.realigning_bytes > 0 && tiling.gpu.team_threads >= kWarpThreads;
  assign_rows(work, platform, tiling);
}

}  // namespace tilewright
