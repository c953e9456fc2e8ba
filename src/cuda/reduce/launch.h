// The kernels of reductions and norms, which are compiled in several files.
#pragma once

#include <cstdint>

#include "cuda/backend.h"
#include "plan/reduce/tiling.h"

namespace tilewright::cuda {

/// What one launch does.
enum class Phase : std::uint8_t {
  kWhole,      // Everything: a block or cluster has whole fibers.
  kSummaries,  // Writes each segment's summary to the workspace.
  kAmaxes,     // Normalizes, only to find the largest magnitudes.
  kResults,    // Normalizes by the merged summaries, or by the given statistics.
};

void launch_reduction(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                      Phase phase);
void launch_softmax(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                    Phase phase);
void launch_norm(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                 Phase phase);

/// The last round writes a reduction's results, and leaves a norm's summaries in the workspace.
void launch_merge(const ReduceProblem& problem, const MergeRound& round, const Queue& queue);

}  // namespace tilewright::cuda
