#include "plan/tokens/tiling.h"

#include <algorithm>

#include "plan/clusters.h"
#include "plan/hardware.h"
#include "plan/schedule.h"

namespace tilewright {
namespace {

TokenTiling spread(std::int64_t items, std::int64_t tile_size, const Platform& platform) {
  constexpr std::int64_t kBlocksPerCore = 32;
  const std::int64_t tiles = ceil_div(items, tile_size);
  return {.cores = static_cast<int>(std::min<std::int64_t>(tiles, platform.cores)),
          .tiles = tiles,
          .tile_size = tile_size,
          .blocks = static_cast<int>(std::min(tiles, kBlocksPerCore * platform.cores))};
}

bool is_cpu(const Platform& platform) { return platform.kind == Device::Kind::kCpu; }

// Enough items for a CPU's thread to be worth waking.
TokenTiling spread_bytes(std::int64_t items, std::int64_t item_bytes, const Platform& platform) {
  return spread(items, ceil_div(kBytesPerThread, item_bytes + kCacheLineBytes), platform);
}

// Where rows are few, a cluster takes each, as long as its blocks get the `least` elements.
TokenTiling spread_rows(std::int64_t rows, int length, int least, const Platform& platform) {
  constexpr int kMaxCluster = 8;
  int cluster = 1;
  while (2 * cluster <= std::min({kMaxCluster, platform.max_cluster, length / least}) &&
         rows <= resident_clusters(platform, 2 * cluster))
    cluster *= 2;
  TokenTiling tiling = spread(rows, 1, platform);
  tiling.cluster = cluster;
  tiling.blocks *= cluster;
  tiling.cores *= cluster;
  return tiling;
}

std::string_view strategy_for_rows(const TokenTiling& tiling) {
  return tiling.cluster > 1 ? "split_row" : "row_per_core";
}

Plan describe(const TokenTiling& tiling, const Platform& platform, std::string_view strategy,
              std::string_view reason) {
  Plan plan;
  plan.target = platform.name;
  plan.strategy = strategy;
  plan.reason = tiling.cores > 0 ? reason : "there is nothing to do";
  plan.cores = tiling.cores;
  plan.schedule = in_sequence(tiling.tiles * tiling.cluster, tiling.cores);
  plan.tiling = {{"tile_size", tiling.tile_size}};
  if (tiling.cluster > 1) plan.tiling.emplace_back("cluster", tiling.cluster);
  return plan;
}

}  // namespace

TokenTiling plan_tokens(const SelectProblem& problem, const Platform& platform) {
  if (is_cpu(platform)) return spread_bytes(problem.runs, problem.run_bytes, platform);
  return spread(problem.runs * (problem.run_bytes / problem.unit_bytes),
                TokenTiling::kSelectThreads * TokenTiling::kSelectUnits, platform);
}

TokenTiling plan_tokens(const SampleProblem& problem, const Platform& platform) {
  if (!is_cpu(platform))
    return spread_rows(problem.rows, problem.vocabulary, 4 * TokenTiling::kMaxThreads, platform);
  TokenTiling tiling = spread(problem.rows, 1, platform);
  const std::int64_t thread_rows = ceil_div(kBytesPerThread, 16LL * problem.vocabulary);
  tiling.cores = spread(problem.rows, thread_rows, platform).cores;
  return tiling;
}

TokenTiling plan_tokens(const TopkProblem& problem, const Platform& platform) {
  const std::int64_t rows = problem.k == 0 ? 0 : problem.tokens;
  if (is_cpu(platform)) return spread_bytes(rows, 16LL * problem.length, platform);
  constexpr int kElementsPerThread = 16;
  const int kept = std::min(problem.k, TokenTiling::kTopkRound);
  // A cluster's first block sorts in what the others keep, and has no second round.
  const int least = problem.k > kept
                        ? problem.length
                        : std::max(kElementsPerThread * TokenTiling::kMaxThreads, 8 * kept);
  TokenTiling tiling = spread_rows(rows, problem.length, least, platform);
  tiling.threads = static_cast<int>(std::clamp<std::int64_t>(
      power_of_two_from(std::max(problem.length / kElementsPerThread, kept)), kWarpThreads,
      TokenTiling::kMaxThreads));
  // Slots for keys of 8 bytes, and their count. Fewer slots sort sooner, but must do so more often.
  const std::int64_t slots = std::clamp<std::int64_t>(4 * power_of_two_from(kept), kWarpThreads,
                                                      2LL * TokenTiling::kTopkRound);
  tiling.shared_bytes = static_cast<int>(8 * (slots + 1));
  return tiling;
}

TokenTiling plan_tokens(const RouteProblem& problem, const Platform& platform) {
  if (is_cpu(platform))
    return spread_bytes(problem.tokens, 16LL * problem.experts * (problem.top_k + 8), platform);
  constexpr int kWarps = 2;  // Of a token each. The most experts then fit any GPU's shared memory.
  TokenTiling tiling = spread(problem.tokens, kWarps, platform);
  tiling.threads = kWarps * kWarpThreads;
  tiling.shared_bytes = kWarps * 4 * problem.room();
  return tiling;
}

TokenTiling plan_tokens(const PermuteProblem& problem, const Platform& platform) {
  const std::int64_t pairs = std::max<std::int64_t>(problem.tokens * problem.choices, 1);
  if (is_cpu(platform))
    return spread_bytes(pairs, problem.sorted.columns * problem.unit_bytes, platform);
  // Each block counts all the pairs for itself, so there is at most one for each multiprocessor.
  constexpr int kFewestWarps = 8;
  TokenTiling tiling = spread(
      pairs, std::max<std::int64_t>(ceil_div(pairs, platform.cores), kFewestWarps), platform);
  tiling.threads = static_cast<int>(
      std::min<std::int64_t>(tiling.tile_size * kWarpThreads, TokenTiling::kMaxThreads));
  tiling.shared_bytes = 4 * (2 * (problem.experts + 1) + 2 * tiling.threads);
  return tiling;
}

TokenTiling plan_tokens(const CombineProblem& problem, const Platform& platform) {
  const std::int64_t columns = problem.sorted.columns;
  if (is_cpu(platform))
    return spread_bytes(columns == 0 ? 0 : problem.tokens,
                        4 * std::min<std::int64_t>(columns, kBytesPerThread) * problem.choices,
                        platform);
  constexpr int kThreads = 128;
  TokenTiling tiling = spread(
      problem.tokens * (columns / (problem.is_packed ? kPacketBytes / 2 : 1)), kThreads, platform);
  tiling.threads = kThreads;
  return tiling;
}

Plan describe(const SelectProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, "runs", "each index chooses whole runs of bytes");
  plan.shape = {problem.runs, problem.run_bytes};
  return plan;
}

Plan describe(const SampleProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, strategy_for_rows(tiling),
                       "a row's logits stay in cache while it is searched");
  plan.shape = {problem.rows, problem.vocabulary};
  return plan;
}

Plan describe(const TopkProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, strategy_for_rows(tiling),
                       "only values above the k-th so far are sorted");
  plan.shape = {problem.tokens, problem.length, problem.k};
  return plan;
}

Plan describe(const RouteProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, "short_rows",
                       "a token's scores stay on chip while its experts are chosen");
  plan.shape = {problem.tokens, problem.experts, problem.top_k};
  return plan;
}

Plan describe(const PermuteProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan =
      describe(tiling, platform, "counting_sort", "the experts' counts give each row its place");
  plan.shape = {problem.tokens, problem.choices, problem.sorted.columns * problem.unit_bytes};
  return plan;
}

Plan describe(const CombineProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, "gather",
                       "each result reads its own rows, so nothing is added atomically");
  plan.shape = {problem.tokens, problem.choices, problem.sorted.columns};
  return plan;
}

}  // namespace tilewright
