// What the rest of the library sees of the CPU back end.
#pragma once

#include <cstddef>

#include "plan/families.h"
#include "tilewright/platform.h"

namespace tilewright::cpu {

/// This machine, with the threads that a call may use now.
Platform platform();

/// The same with no system call, from an affinity mask that may be some milliseconds old.
Platform recent_platform();
int recent_threads();

/// Starts this many threads and gives them scratch, so that later runs needn't.
void prepare_threads(int threads);

// Each family's kernels. Group sizes must have been checked. The workspace has the size that the
// tiling asks for, and is aligned to a cache line.

void run(const QuantProblem& problem, const RowTiling& tiling, std::byte* workspace);
void run(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace);
void run(const MatmulProblem& problem, const MatmulTiling& tiling, std::byte* workspace);
void run(const CopyProblem& problem, const CopyTiling& tiling, std::byte* workspace);
void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling, std::byte* workspace);
void run(const SelectProblem& problem, const TokenTiling& tiling, std::byte* workspace);
void run(const SampleProblem& problem, const TokenTiling& tiling, std::byte* workspace);
void run(const TopkProblem& problem, const TokenTiling& tiling, std::byte* workspace);
void run(const RouteProblem& problem, const TokenTiling& tiling, std::byte* workspace);
void run(const CombineProblem& problem, const TokenTiling& tiling, std::byte* workspace);
/// These three check their experts, lengths, pages, slots and positions first, and throw
/// ArgumentError.
void run(const PermuteProblem& problem, const TokenTiling& tiling, std::byte* workspace);
void run(const AttentionProblem& problem, const AttentionTiling& tiling, std::byte* workspace);
void run(const HeadProblem& problem, const HeadTiling& tiling, std::byte* workspace);

}  // namespace tilewright::cpu
