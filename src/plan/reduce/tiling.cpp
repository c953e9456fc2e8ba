#include "plan/reduce/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "numeric/reduce/statistics.h"
#include "plan/hardware.h"
#include "plan/reduce/heuristics.h"
#include "plan/schedule.h"

namespace tilewright {
namespace {

// For rows, then columns, in the order of ReduceStrategy.
constexpr std::array<std::array<std::string_view, 6>, 2> kStrategyNames = {
    {{"stream", "short_rows", "row_per_core", "split_row", "group_reduce", "two_pass"},
     {"column_stream", "", "columns_per_core", "split_columns", "column_group_reduce",
      "column_two_pass"}}};

// A CPU takes such rows side by side, as copying them costs less than a vector for each.
bool fills_no_vector(const ReduceProblem& problem) {
  constexpr std::int64_t kLongest = 12;
  return problem.statistic == Statistic::kExponentials && problem.reduced.size <= kLongest &&
         problem.kept.size >= kCpuStep;
}

}  // namespace

std::string_view name_of(ReduceStrategy strategy, FiberLayout layout) {
  return kStrategyNames.at(static_cast<std::size_t>(layout)).at(static_cast<std::size_t>(strategy));
}

FiberLayout choose_layout(const ReduceProblem& problem) {
  if (problem.weighs_positions()) return FiberLayout::kRows;
  const std::int64_t across = std::abs(problem.kept.stride(Role::kX));
  const std::int64_t along = std::abs(problem.reduced.stride(Role::kX));
  return across != 0 && (along == 0 || across < along) ? FiberLayout::kColumns : FiberLayout::kRows;
}

std::pair<ReduceStrategy, std::string_view> name_strategy(const ReduceProblem& problem,
                                                          const ReduceTiling& tiling) {
  const bool rows = tiling.layout == FiberLayout::kRows;
  if (problem.has(Role::kVariance)) {
    return {ReduceStrategy::kStream, "the statistics are given, so nothing is reduced"};
  }
  if (tiling.gpu.cluster > 1) {
    return {ReduceStrategy::kCluster,
            problem.normalizes
                ? "the reduced axes fit on chip across several cores, so they are read once"
                : "there are too few outputs to give each core one, and a cluster saves a launch"};
  }
  if (tiling.segments > 1 && problem.normalizes) {
    return {ReduceStrategy::kTwoPass,
            "the reduced axes are too long to hold on chip with every core busy, so they are read "
            "once for the statistics and again for the results"};
  }
  if (tiling.segments > 1) {
    return {ReduceStrategy::kGroupReduce,
            "the reduced axes are longer than a tile, so cores share them and then merge their "
            "partial results"};
  }
  if (rows && problem.reduced.size <= kShortRow) {
    return {ReduceStrategy::kShortRows, "one row is too short to keep a core busy"};
  }
  return {ReduceStrategy::kFullLoad,
          rows ? "a row fits on one core, so it is read once"
               : "a tile of columns fits on one core, so it is read once"};
}

int summary_bytes(Statistic statistic) {
  return scalar::with_summary_type(statistic, [](auto empty) { return int{sizeof empty}; });
}

ReduceTiling plan_reduction(const ReduceProblem& problem, const Platform& platform) {
  ReduceTiling tiling;
  const std::int64_t fibers = problem.kept.size;
  const bool has_fiber_results =
      !problem.normalizes || problem.has(Role::kScale) || problem.has(Role::kRstd);
  if (fibers == 0 || (problem.reduced.size == 0 && !has_fiber_results)) {
    tiling.reason = "there is nothing to do";
    return tiling;
  }
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  tiling.layout =
      on_cpu && fills_no_vector(problem) ? FiberLayout::kColumns : choose_layout(problem);
  (on_cpu ? shape_cpu_tile : shape_gpu_tile)(problem, platform, tiling);
  tiling.fiber_tiles = fibers / tiling.band * ceil_div(tiling.band, tiling.tile_fibers);
  tiling.segments = std::max<std::int64_t>(ceil_div(problem.reduced.size, tiling.segment), 1);
  std::tie(tiling.strategy, tiling.reason) = name_strategy(problem, tiling);
  (on_cpu ? account_cpu : account_gpu)(problem, platform, tiling);
  return tiling;
}

Plan describe(const ReduceProblem& problem, const ReduceTiling& tiling, const Platform& platform) {
  Plan plan;
  plan.target = platform.name;
  plan.strategy = name_of(tiling.strategy, tiling.layout);
  plan.reason = tiling.reason;
  const std::int64_t inner = tiling.layout == FiberLayout::kColumns ? problem.kept.run() : 1;
  plan.shape = {problem.kept.size / inner, problem.reduced.size, inner};
  plan.cores = tiling.cores;
  plan.workspace = tiling.workspace;
  plan.tiling = {{"chunk", kChunkLength},
                 {"fibers_per_tile", tiling.tile_fibers},
                 {"segment", tiling.segment},
                 {"segments", tiling.segments},
                 {"tiles", tiling.tiles()}};
  plan.schedule = {.rows_are = "tiles of fibers",
                   .columns_are = "segments",
                   .rows = tiling.fiber_tiles,
                   .columns = tiling.segments,
                   .workers = plan.cores};
  if (tiling.layout == FiberLayout::kColumns && tiling.gpu.cluster == 1)
    plan.schedule.place = down_the_columns(plan.schedule);
  if (platform.kind == Device::Kind::kCpu) {
    plan.buffers = {{"l1", tiling.near_bytes}, {"l2", tiling.on_chip_bytes}};
    plan.tiling.emplace_back("streams_results", tiling.streams ? 1 : 0);
    return plan;
  }
  // CPUs have no exponential instruction, so there the strict code is the fast code too.
  plan.tier = problem.fast ? 2 : 1;
  plan.buffers = {{"registers", tiling.near_bytes}, {"shared", tiling.on_chip_bytes}};
  plan.tiling.insert(plan.tiling.end(), {{"threads_per_segment", tiling.gpu.threads},
                                         {"fibers_per_thread", tiling.gpu.fibers_per_thread},
                                         {"cluster", tiling.gpu.cluster},
                                         {"rows_prefetched", tiling.gpu.rows_ahead},
                                         {"merge_rounds", tiling.round_count}});
  return plan;
}

}  // namespace tilewright
