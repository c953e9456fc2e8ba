#include "plan/matmul/gpu_cost.h"

#include <cmath>
#include <cstdlib>

#include "plan/matmul/heuristics.h"

namespace tilewright {
namespace {

// The cost model counts nanoseconds. It was fitted to the times of some 9,000 tilings of products
// with 1 to 2,048 rows on an H200, which has an H100's multiprocessors. Memory's speed is an
// H100's.
constexpr double kClock = 0.56;
constexpr double kMemoryBytesPerNs = 3350;
constexpr double kCacheBytesPerNs = 10400;  // From L2 to all multiprocessors.
constexpr double kIdleMemoryShare = 0.2;
constexpr double kLoadLatency = 825;
constexpr double kShortestStep = 120;
// Without multicast, the chip itself merges the requests of nearby blocks for a line of A, if they
// are on the same rows. In later rounds the blocks have drifted apart.
constexpr double kNearbyBlocks = 8.8;
constexpr double kMostMerged = 2.7;
constexpr double kMergedInManyRounds = 1.3;
// A consumer's work on a step of runs, beside its wgmma. Two consumers slow each other.
constexpr double kRunStepTime = 75;
constexpr double kDecodeTime = 55;
constexpr double kDecodeToFloatsTime = 83;
constexpr double kPromoteRowTime = 0.5;
constexpr double kPromoteScaledRowTime = 1.9;
constexpr double kWaitOfTwoConsumers = 1.45;
constexpr double kTileTime = 820;
constexpr double kBulkRowTime = 1.25;
constexpr double kRowTime = 13;
constexpr double kJoinTime = 2900;
constexpr double kJoinBytesPerNs = 3800;
// Lost where a kernel can't start beside its neighbours: by the wide form, and again by a launch
// that takes most of the multiprocessors.
constexpr double kWideStart = 2100;
constexpr double kCrowdedStart = 1100;

// Two limits overlap well if one is much the longer, and badly if they are alike.
double overlapped(double one, double other) {
  return std::sqrt(std::sqrt(one * one * one * one + other * other * other * other));
}

double input_bytes(const MatmulProblem& problem, GemmOperand operand, std::int64_t rows) {
  const std::int64_t matrices = problem.distinct_matrices(problem[operand]);
  return static_cast<double>(problem.groups.present ? std::min(matrices, problem.m) : matrices) *
         static_cast<double>(rows) * static_cast<double>(problem.k) *
         (operand == GemmOperand::kA ? 8 * size_of(problem.dtype()) : problem.code_bits()) / 8;
}

// What a step takes on its own multiprocessor, and the bytes that it asks of L2.
struct Step {
  double time;
  double cache_bytes;
};

// A consumer decodes, multiplies and promotes, one after the other.
double run_step_time(const MatmulProblem& problem, const MatmulTiling& tiling, double rows,
                     double multiply) {
  const int size = size_of(problem.dtype());
  const double decode = size == 1 ? kDecodeTime : kDecodeToFloatsTime;
  const double promote =
      rows * (problem[GemmOperand::kBlockScale].present ? kPromoteScaledRowTime : kPromoteRowTime) *
      kLongRun / problem.runs.length;
  const int lines = tiling.step_bytes / (size * kGpuStepBytes);
  return (kRunStepTime + lines * ((decodes(problem) ? decode : 0) + promote) + multiply) *
         (consumers_of(tiling) == 2 ? kWaitOfTwoConsumers : 1);
}

Step wgmma_step(const MatmulProblem& problem, const MatmulTiling& tiling, bool has_one_round) {
  // Groups' tiles are on average short of full.
  const auto rows = static_cast<double>(
      std::min(tiling.tile_rows, round_up(typical_rows(problem), tiling.row_granule)));
  // An instruction takes 32 bytes, and is bound by the tensor cores or by reading shared memory.
  const double multiply = tiling.step_bytes / 32.0 * kClock * std::max(rows / 2, 16 + rows / 4);
  const double compute =
      std::max({multiply * consumers_of(tiling), kShortestStep,
                problem.has_runs() ? run_step_time(problem, tiling, rows, multiply) : 0});
  const auto row_tiles = static_cast<double>(ceil_div(typical_rows(problem), tiling.tile_rows));
  const double merged =
      has_one_round ? std::clamp(kNearbyBlocks / row_tiles, 1.0, kMostMerged) : kMergedInManyRounds;
  const double sharers = tiling.cluster_columns() > 1 ? tiling.cluster_columns() : merged;
  const double b_bytes = tiling.resident ? 0 : tiling.gpu.stage.a;
  return {.time = overlapped(compute, kLoadLatency / (tiling.stages - 1)),
          .cache_bytes = rows * tiling.step_bytes / sharers + b_bytes / tiling.cluster_rows};
}

// 128 lanes multiply, and each loads its rows and columns from shared memory.
Step portable_step(const MatmulTiling& tiling) {
  const auto rows = static_cast<double>(tiling.tile_rows);
  const auto columns = static_cast<double>(tiling.tile_columns);
  const double multiply = rows * columns / (tiling.kernel == MatmulKernel::kFma ? 4 : 16);
  return {.time = kClock * (multiply + 8 * (rows + columns) + 200), .cache_bytes = 0};
}

}  // namespace

GpuCostModel::GpuCostModel(const MatmulProblem& problem, const Platform& platform)
    : problem_(problem),
      platform_(platform),
      memory_time_((input_bytes(problem, GemmOperand::kA, problem.m) +
                    input_bytes(problem, GemmOperand::kB, problem.n)) /
                   kMemoryBytesPerNs) {}

double GpuCostModel::time_of(const MatmulTiling& tiling) const {
  const std::int64_t clusters = resident_clusters(platform_, tiling.cluster);
  const std::int64_t tiles = expected_tiles(problem_, tiling);
  const bool is_wide = tiling.kernel == MatmulKernel::kWgmma;
  const bool by_wgmma = is_wide || tiling.kernel == MatmulKernel::kWgmmaSmallM;
  const Step step =
      by_wgmma ? wgmma_step(problem_, tiling, tiles <= clusters) : portable_step(tiling);

  const bool shares = tiling.shares_slices();
  const auto steps =
      static_cast<double>(steps_in(problem_, tiling, shares ? tiling.slice_length : problem_.k));
  const bool in_bulk = tiling.gpu.stores_by_tma && tiling.split == SplitK::kNone;
  const double epilogues =
      (kTileTime + static_cast<double>(tiling.tile_rows) * (in_bulk ? kBulkRowTime : kRowTime)) *
      static_cast<double>(shares ? 1 : tiling.slices);
  const auto round_time = [&](std::int64_t running) {
    const double loads =
        step.cache_bytes * static_cast<double>(running * tiling.cluster) / kCacheBytesPerNs;
    return running == 0 ? 0 : steps * overlapped(step.time, loads) + epilogues;
  };
  const auto [rounds, rest] = std::div(tiles, clusters);
  const double own = static_cast<double>(rounds) * round_time(clusters) + round_time(rest);

  // A last round that only some blocks have doesn't keep memory as busy.
  const double idle =
      rounds == 0 || rest == 0 ? 0 : 1 - static_cast<double>(rest) / static_cast<double>(clusters);
  const double memory =
      memory_time_ * (1 + kIdleMemoryShare * idle / static_cast<double>(rounds + 1));
  const bool crowds = by_wgmma && tiles > platform_.cores / (2 * tiling.cluster);
  const auto accumulators = static_cast<double>(shared_accumulators_bytes(problem_, tiling));
  return overlapped(own, memory) + (is_wide ? kWideStart : 0) + (crowds ? kCrowdedStart : 0) +
         (shares ? kJoinTime + accumulators / kJoinBytesPerNs : 0);
}

}  // namespace tilewright
