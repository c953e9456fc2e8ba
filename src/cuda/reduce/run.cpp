// Runs the launches of a reduction's or a norm's strategy.

#include "cuda/backend.h"
#include "cuda/reduce/launch.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {

void run(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  const auto launch = [&](Phase phase) {
    if (problem.statistic == Statistic::kExponentials) {
      launch_softmax(problem, tiling, queue, phase);
    } else {
      (problem.normalizes ? launch_norm : launch_reduction)(problem, tiling, queue, phase);
    }
  };
  if (tiling.round_count == 0) {
    launch(tiling.strategy == ReduceStrategy::kStream ? Phase::kResults : Phase::kWhole);
    return;
  }
  launch(Phase::kSummaries);
  for (int round = 0; round < tiling.round_count; ++round) {
    launch_merge(problem, tiling.rounds.at(round), queue);
  }
  if (problem.has(Role::kScale)) launch(Phase::kAmaxes);
  if (problem.normalizes) launch(Phase::kResults);
}

}  // namespace tilewright::cuda
