// Merges the summaries that segments have left in the workspace.

#include <type_traits>

#include "cuda/reduce/fiber_tile.cuh"
#include "cuda/reduce/join.cuh"
#include "numeric/reduce/results.h"

namespace tilewright::cuda {
namespace {

template <class Summary>
__global__ void __launch_bounds__(kMaxBlockThreads)
    merge_kernel(const __grid_constant__ MergeRound round, std::byte* workspace,
                 const __grid_constant__ ReduceProblem problem) {
  const std::int64_t fibers = problem.kept.size;
  const unsigned group = blockIdx.x % static_cast<unsigned>(round.merged);
  const std::int64_t fiber =
      std::int64_t{blockIdx.x / static_cast<unsigned>(round.merged)} * blockDim.x + threadIdx.x;
  const std::int64_t first = (std::int64_t{group} * blockDim.y + threadIdx.y) * kThreadSummaries;
  const auto* source = reinterpret_cast<const Summary*>(workspace + round.source) + fiber;
  pdl_wait_and_launch_dependents();
  Summary summaries[kThreadSummaries];
#pragma unroll
  for (int i = 0; i < kThreadSummaries; ++i) {
    if (fiber < fibers && first + i < round.summaries) summaries[i] = source[(first + i) * fibers];
  }
#pragma unroll
  for (int distance = 1; distance < kThreadSummaries; distance *= 2) {
#pragma unroll
    for (int i = 0; i < kThreadSummaries; i += 2 * distance) {
      summaries[i] = merge(summaries[i], summaries[i + distance]);
    }
  }
  const Summary whole = join_slots(summaries[0],
                                   {.fiber = static_cast<int>(threadIdx.x),
                                    .fibers = round.fibers,
                                    .slot = static_cast<int>(threadIdx.y),
                                    .slots = round.threads},
                                   shared_memory());
  if (threadIdx.y != 0 || fiber >= fibers) return;
  if (round.merged > 1 || problem.normalizes) {
    reinterpret_cast<Summary*>(workspace + round.target)[group * fibers + fiber] = whole;
  } else if constexpr (!std::is_same_v<Summary, scalar::Exponentials>) {
    scalar::write_result(problem, [&](Role role) { return problem.address(role, fiber); }, whole);
  }
}

}  // namespace

void launch_merge(const ReduceProblem& problem, const MergeRound& round, const Queue& queue) {
  scalar::with_summary_type(problem.statistic, [&](auto empty) {
    launch<merge_kernel<decltype(empty)>>(
        {.grid = checked_blocks(ceil_div(problem.kept.size, round.fibers) * round.merged),
         .block = dim3(round.fibers, round.threads),
         .shared_bytes = round.fibers * round.threads * static_cast<int>(sizeof empty)},
        queue, round, static_cast<std::byte*>(queue.workspace), problem);
  });
}

}  // namespace tilewright::cuda
