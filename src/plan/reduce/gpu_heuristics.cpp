#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/arena.h"
#include "core/bytes.h"
#include "plan/reduce/heuristics.h"

namespace tilewright {
namespace {

// Block sizes, measured on an H100. Multiprocessors start too few of anything smaller, and larger
// blocks leave them idle between one's end and the next one's first loads.
constexpr int kSmallBlock = 128;
constexpr int kBlock = 256;
constexpr int kLargeBlock = 512;
// A block that normalizes has no loads in flight while it computes, so it asks the L2 cache for the
// rows this far ahead. On an H100, 2 to 6 MB gain alike, and 17 MB are evicted before their turn.
constexpr std::int64_t kPrefetchBytes = 4'000'000;

int to_int(std::int64_t value) { return static_cast<int>(value); }

bool ignores_order(Statistic statistic) {
  return statistic == Statistic::kExtreme || statistic == Statistic::kIntegerSum;
}

int registers(const ReduceProblem& problem, const FiberTeams& teams) {
  Load load = problem.normalizes ? Load::kResults : load_of(problem.statistic);
  if (problem.weighs_positions())
    load = problem.has(Role::kResidual) ? Load::kResidual : Load::kParameters;
  return thread_registers(teams.access, load, problem.bytes(Role::kX));
}

int max_block_threads(const ReduceProblem& problem, const Platform& platform,
                      const FiberTeams& teams) {
  std::int64_t threads = threads_by_registers(platform, registers(problem, teams));
  if (teams.has_rows() ? teams.access != Access::kAlignedRows : problem.reduced.rank > 1) {
    // A thread's values pass through shared memory, beside its share of the mailboxes.
    constexpr int kThreadBytes = 4 * kThreadValues + 32;
    threads = std::min(
        threads, (platform.on_chip_bytes - kReservedSharedBytes) / kThreadBytes / kBlock * kBlock);
  }
  return to_int(std::clamp<std::int64_t>(threads, kWarpThreads, kMaxBlockThreads));
}

int largest_power_within(int value) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(value, 1))));
}

// Gives a block this many teams, rounded up to whole warps.
void set_across(std::int64_t across, ReduceTiling& tiling) {
  const FiberTeams& teams = tiling.gpu;
  tiling.tile_fibers = round_up(across, kWarpThreads / std::gcd(teams.threads, kWarpThreads)) *
                       teams.fibers_per_thread;
}

// Whether each `count` neighbours along `group` can be moved in one aligned request of at most 16
// bytes, or in two.
bool is_aligned(const ReduceProblem& problem, Role role, const AxisGroup& group, int count) {
  const int width = std::min(count * problem.bytes(role), 16);
  auto offsets = reinterpret_cast<std::intptr_t>(problem.operands[role].data);
  for (const AxisGroup* each : {&problem.kept, &problem.reduced}) {
    for (int axis = each == &group ? 1 : 0; axis < each->rank; ++axis) {
      offsets |= each->axes[axis].strides[role];
    }
  }
  return group.stride(role) == problem.bytes(role) && offsets % width == 0;
}

void inspect_rows(const ReduceProblem& problem, FiberTeams& teams) {
  const int packet = 16 / problem.bytes(Role::kX);
  const AxisGroup& reduced = problem.reduced;
  bool aligned = true;
  bool flat = reduced.rank == 1 && problem.kept.rank == 1 && !problem.parameters_by_fiber;
  for (const Role role : {Role::kX, Role::kResidual, Role::kY, Role::kTotal, Role::kWeight,
                          Role::kBias, Role::kSmoothScale}) {
    const bool is_parameter = role >= Role::kWeight;
    if (!problem.has(role) || (role == Role::kY && !problem.normalizes) ||
        (is_parameter && problem.parameters_by_fiber)) {
      continue;
    }
    // A parameter's last packet may be cut short.
    const bool fits = is_parameter ? reduced.rank == 1 : reduced.run() % packet == 0;
    teams.aligned[role] = fits && is_aligned(problem, role, reduced, packet);
    aligned = aligned && teams.aligned[role];
    flat = flat && reduced.stride(role) == problem.bytes(role);
  }
  const Access if_flat = aligned ? Access::kAlignedRows : Access::kFlatRows;
  teams.access = flat ? if_flat : Access::kAnyRows;
}

// The blocks of a cluster that should hold a row of `threads` threads, or 0 if none can or should.
int choose_row_cluster(const ReduceProblem& problem, const Platform& platform, std::int64_t threads,
                       int most) {
  if (problem.has(Role::kVariance) || threads > std::int64_t{most} * platform.max_cluster) return 0;
  // With few rows, the time is one block's latency.
  const std::int64_t spare = platform.cores / problem.kept.size;
  const std::int64_t spread =
      threads > kBlock ? std::min(spare, ceil_div(threads, kSmallBlock)) : 1;
  const bool fits = threads <= std::min(kLargeBlock, most);
  const std::int64_t cluster = std::min<std::int64_t>(
      std::max(spread, fits ? 1 : ceil_div(threads, std::min(kBlock, most))), platform.max_cluster);
  return fits || problem.normalizes || cluster <= spare ? to_int(cluster) : 0;
}

void shape_rows(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  FiberTeams& teams = tiling.gpu;
  inspect_rows(problem, teams);
  const std::int64_t length = problem.reduced.size;
  const std::int64_t threads = ceil_div(length, kThreadValues);
  const int most = max_block_threads(problem, platform, tiling.gpu);
  const std::int64_t chunks = ceil_div(length, kChunkLength);
  // Rows of 3, 5, 6 or 7 chunks would leave many of their warps' lanes idle.
  const bool shares_warps =
      teams.access == Access::kAlignedRows && chunks > 2 && chunks < kChunkLanes && chunks != 4;
  if (shares_warps) {
    teams.threads = to_int(chunks * kChunkLanes);
  } else if (length <= kShortRow) {
    // Two neighbours' packets make a whole sector, and from 128 bytes on four are faster.
    const std::int64_t bytes = length * problem.bytes(Role::kX);
    const std::int64_t least =
        bytes > 4 * kSectorBytes ? 4 : std::min<std::int64_t>(ceil_div(bytes, kSectorBytes), 2);
    teams.threads = to_int(power_of_two_from(std::max(threads, least)));
  } else if (const int cluster = choose_row_cluster(problem, platform, threads, most);
             cluster > 0) {
    teams.threads = to_int(round_up(ceil_div(threads, cluster), kWarpThreads));
    teams.cluster = to_int(ceil_div(threads, teams.threads));
  } else {
    teams.threads = largest_power_within(std::min(kBlock, most));
  }
  teams.lanes = std::min(teams.threads, kChunkLanes);
  teams.joined = std::gcd(teams.threads, kWarpThreads);
  if (shares_warps) teams.joined = kChunkLanes;
  teams.slots = teams.cluster * teams.threads / teams.joined;

  // As many rows as make whole warps within a small block.
  int rows = kSmallBlock / teams.threads;
  while (rows * teams.threads % kWarpThreads != 0) --rows;
  set_across(std::clamp<std::int64_t>(rows, 1, ceil_div(problem.kept.size, platform.cores)),
             tiling);
  if (problem.normalizes && !problem.has(Role::kResidual) &&
      problem.reduced.stride(Role::kX) == problem.bytes(Role::kX) &&
      length <= std::int64_t{teams.cluster} * teams.threads * kThreadValues) {
    teams.rows_ahead =
        to_int(kPrefetchBytes / problem.bytes(Role::kX) / std::max<std::int64_t>(length, 1));
  }
}

// A norm holds whole columns if a cluster has room for two sectors of each line. On an H100,
// narrower tiles are slower than reading twice.
bool hold_columns(const ReduceProblem& problem, const Platform& platform, std::int64_t across,
                  ReduceTiling& tiling) {
  const std::int64_t chunks = ceil_div(problem.reduced.size, kChunkLength);
  const int most = max_block_threads(problem, platform, tiling.gpu);
  const std::int64_t narrowest =
      std::min<std::int64_t>(across, 2 * kSectorBytes / problem.bytes(Role::kX));
  for (const std::int64_t width : {across, narrowest}) {
    for (const int block : {std::min(kBlock, most), std::min(kLargeBlock, most)}) {
      // Chunks in a block, which has whole warps if the width is a multiple of 4.
      const std::int64_t room = block / (round_up(width, 4) * kChunkLanes);
      if (room == 0 || chunks > room * platform.max_cluster) continue;
      const std::int64_t held = ceil_div(chunks, ceil_div(chunks, room));
      tiling.gpu.threads = to_int(held * kChunkLanes);
      tiling.gpu.cluster = to_int(ceil_div(chunks, held));
      set_across(width, tiling);
      return true;
    }
  }
  return false;
}

void shape_columns(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  FiberTeams& teams = tiling.gpu;
  const AxisGroup& kept = problem.kept;
  if (!problem.normalizes && is_float(problem.dtype(Role::kX)) && problem.bytes(Role::kX) == 2 &&
      kept.run() % 2 == 0 && is_aligned(problem, Role::kX, kept, 2)) {
    teams.fibers_per_thread = 2;
  }
  const bool any_order = ignores_order(problem.statistic);
  const std::int64_t threads =
      std::max<std::int64_t>(ceil_div(problem.reduced.size, kThreadValues), 1);
  const int most = max_block_threads(problem, platform, tiling.gpu);
  const int block = std::min(kBlock, most);
  std::int64_t across = std::min<std::int64_t>(kept.run() / teams.fibers_per_thread, kWarpThreads);

  if (tiling.layout == FiberLayout::kRows) {  // Integers, whose threads lie along the rows.
    teams.threads =
        to_int(std::min<std::int64_t>(power_of_two_from(threads), largest_power_within(block)));
    set_across(1, tiling);
  } else if (threads <= kChunkLanes) {
    teams.threads = to_int(any_order ? threads : power_of_two_from(threads));
    across = round_up(block / teams.threads, kWarpThreads);
    set_across(std::min(across, kept.size / teams.fibers_per_thread), tiling);
  } else if (!problem.normalizes || problem.has(Role::kVariance) ||
             !hold_columns(problem, platform, across, tiling)) {
    const int unit = any_order && across == kWarpThreads ? 1 : kChunkLanes;
    // Fewer than 4 columns make whole warps by their length.
    const std::int64_t whole = round_up(threads, across < 4 ? kWarpThreads : unit);
    // Large blocks leave fewer summaries to merge, but are slower with single 16-bit columns.
    const bool narrow = problem.bytes(Role::kX) * teams.fibers_per_thread < 4;
    const int room = (narrow ? block : std::min(kLargeBlock, most)) /
                     to_int(across < 4 ? across : round_up(across, 4));
    teams.threads =
        whole <= room ? to_int(whole) : std::max(largest_power_within(room), kChunkLanes);
    set_across(across, tiling);
  }
  teams.lanes = any_order ? teams.threads : std::min(teams.threads, kChunkLanes);
  teams.slots = any_order ? teams.threads : teams.cluster * teams.threads / teams.lanes;
}

int block_threads(const ReduceTiling& tiling) {
  return to_int(tiling.tile_fibers) / tiling.gpu.fibers_per_thread * tiling.gpu.threads;
}

void lay_out_shared_memory(const ReduceProblem& problem, ReduceTiling& tiling) {
  FiberTeams& teams = tiling.gpu;
  const int threads = block_threads(tiling);
  const auto takes_staging = [&](Role role) { return problem.has(role) && !teams.aligned[role]; };
  if (!teams.has_rows()) {
    const int gathered = problem.reduced.rank > 1 ? thread_values(teams.access) : 0;
    teams.mailbox = 4 * threads * (kFoldSides + gathered);
  } else if (takes_staging(Role::kX) || takes_staging(Role::kResidual) ||
             takes_staging(Role::kTotal) || (problem.normalizes && takes_staging(Role::kY))) {
    const int lanes = std::min(teams.threads, kWarpThreads);
    teams.mailbox = threads / lanes * staging_bytes(lanes, problem.bytes(Role::kX));
  }
  const int slots = teams.slots == 1 ? 0 : threads / teams.threads * teams.slots;
  teams.mailbox += kBarrierBytes;
  teams.amax_mailbox =
      to_int(round_up(teams.mailbox + slots * summary_bytes(problem.statistic), kBarrierBytes)) +
      kBarrierBytes;
  teams.shared_bytes = teams.amax_mailbox + (problem.has(Role::kScale) ? 4 * slots : 0);
}

void plan_merges(const ReduceProblem& problem, ReduceTiling& tiling) {
  const std::int64_t fibers = problem.kept.size;
  Arena arena(kPacketBytes);
  const std::int64_t line = fibers * summary_bytes(problem.statistic);
  MergeRound round{.merged = tiling.segments, .target = arena.take(tiling.segments * line)};
  while (round.merged > 1) {
    round.summaries = round.merged;
    round.source = round.target;
    // Eight neighbours' summaries fill a sector.
    const int across = to_int(power_of_two_from(std::min<std::int64_t>(fibers, kSectorBytes / 4)));
    round.threads = to_int(std::min<std::int64_t>(
        power_of_two_from(ceil_div(round.summaries, kThreadSummaries)), kMaxBlockThreads / across));
    round.fibers = std::max(across, kSmallBlock / round.threads);
    round.merged = ceil_div(round.summaries, std::int64_t{round.threads} * kThreadSummaries);
    if (round.merged > 1 || problem.normalizes) round.target = arena.take(round.merged * line);
    tiling.rounds.at(tiling.round_count++) = round;
  }
  if (problem.has(Role::kScale)) tiling.amaxes = arena.take(4 * fibers);
  tiling.workspace = arena.bytes();
}

}  // namespace

void shape_gpu_tile(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  const bool floats = is_float(problem.dtype(Role::kX));
  if (floats && problem.reduced.size <= kTinyFiber && !problem.weighs_positions()) {
    tiling.gpu.access = Access::kTinyFibers;
    set_across(std::min<std::int64_t>(problem.kept.size, kBlock), tiling);
  } else {
    (floats && tiling.layout == FiberLayout::kRows ? shape_rows : shape_columns)(problem, platform,
                                                                                 tiling);
  }
  tiling.band = problem.kept.size;
  tiling.segment = std::int64_t{tiling.gpu.threads} * thread_values(tiling.gpu.access);
}

void account_gpu(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling) {
  lay_out_shared_memory(problem, tiling);
  if (tiling.strategy == ReduceStrategy::kGroupReduce ||
      tiling.strategy == ReduceStrategy::kTwoPass) {
    plan_merges(problem, tiling);
  }
  const BlockNeeds block{.threads = block_threads(tiling),
                         .registers = registers(problem, tiling.gpu),
                         .shared_bytes = tiling.gpu.shared_bytes,
                         .cluster = tiling.gpu.cluster};
  const std::int64_t held = std::min<std::int64_t>(max_blocks_per_core(platform, block),
                                                   ceil_div(tiling.tiles(), platform.cores));
  tiling.cores = to_int(std::min<std::int64_t>(tiling.tiles(), platform.cores));
  tiling.near_bytes = held * block.threads * 4 * block.registers;
  tiling.on_chip_bytes = held * block.shared_bytes;
}

}  // namespace tilewright
