#include "plan/tokens/tiling.h"

#include <algorithm>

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

Plan describe(const TokenTiling& tiling, const Platform& platform, std::string_view strategy,
              std::string_view reason) {
  Plan plan;
  plan.target = platform.name;
  plan.strategy = strategy;
  plan.reason = tiling.cores > 0 ? reason : "there is nothing to do";
  plan.cores = tiling.cores;
  plan.schedule = in_sequence(tiling.tiles, tiling.cores);
  plan.tiling = {{"tile_size", tiling.tile_size}};
  return plan;
}

}  // namespace

TokenTiling plan_tokens(const SelectProblem& problem, const Platform& platform) {
  if (platform.kind == Device::Kind::kCpu)
    return spread(problem.runs, ceil_div(kBytesPerThread, problem.run_bytes + kCacheLineBytes),
                  platform);
  return spread(problem.runs * (problem.run_bytes / problem.unit_bytes),
                TokenTiling::kSelectThreads, platform);
}

TokenTiling plan_tokens(const SampleProblem& problem, const Platform& platform) {
  TokenTiling tiling = spread(problem.rows, 1, platform);
  if (platform.kind == Device::Kind::kCpu) {
    const std::int64_t thread_rows = ceil_div(kBytesPerThread, 16LL * problem.vocabulary);
    tiling.cores = spread(problem.rows, thread_rows, platform).cores;
  }
  return tiling;
}

Plan describe(const SelectProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, "runs", "each index chooses whole runs of bytes");
  plan.shape = {problem.runs, problem.run_bytes};
  return plan;
}

Plan describe(const SampleProblem& problem, const TokenTiling& tiling, const Platform& platform) {
  Plan plan = describe(tiling, platform, "row_per_core",
                       "a row's logits stay in cache while it is searched");
  plan.shape = {problem.rows, problem.vocabulary};
  return plan;
}

}  // namespace tilewright
