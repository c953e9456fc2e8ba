// The steps that the softmax and norm kernels share.
#pragma once

#include <cstdint>

#include "cuda/reduce/summaries.cuh"
#include "cuda/reduce/teams.cuh"
#include "numeric/reduce/results.h"

namespace tilewright::cuda {

template <class Team>
__device__ __forceinline__ void load_values(const Team& team, typename Team::Values& values) {
  typename Team::Words words;
  team.fetch(Role::kX, words);
  if constexpr (Team::kHasRows) team.prefetch_ahead();
  team.widen(words, 0, values);
}

/// Finds the summary of the whole fiber. In the first of two passes it leaves the segment's in the
/// workspace, and returns false. `summarize` gives the chunk's.
template <class Team, class Summarize, class Summary>
__device__ __forceinline__ bool find_whole(const ReduceProblem& problem, const FiberLaunch& launch,
                                           const Team& team, const Summarize& summarize,
                                           Summary& whole) {
  auto* summaries = reinterpret_cast<Summary*>(launch.summaries) + team.fiber();
  if (launch.phase > Phase::kSummaries) {
    if (team.exists()) whole = *summaries;
    return true;
  }
  const Summary chunk = summarize();
  connect_cluster(launch.teams);
  whole = team.template join<Audience::kAll>(chunk, launch.teams.mailbox);
  if (launch.phase == Phase::kWhole) return true;
  if (team.leads()) summaries[team.segment() * problem.kept.size] = whole;
  return false;
}

template <int kSize, class Team>
__device__ __forceinline__ void write_values(const ReduceProblem& problem, const Team& team,
                                             const typename Team::Values& values) {
  std::uint32_t words[Team::kValues * kSize / 4];
  if constexpr (kSize == 4) {
    // Each value has just come from arithmetic, so a NaN is the canonical one.
#pragma unroll
    for (int i = 0; i < Team::kValues; ++i) words[i] = __float_as_uint(values[i]);
  } else {
    pack<kSize>(values, problem.dtype(Role::kY), words);
  }
  team.template store<kSize>(Role::kY, words);
}

}  // namespace tilewright::cuda
