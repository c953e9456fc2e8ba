// The platforms' halves of the matrix planner, and the reasoning that they share.
#pragma once

#include <cstdint>

#include "plan/matmul/tiling.h"

namespace tilewright {

/// The tiles that a cost model should expect: with groups, fewer than `tiling.tiles`.
std::int64_t expected_tiles(const MatmulProblem& problem, const MatmulTiling& tiling);

/// The rows of a matrix, or of an average group.
std::int64_t typical_rows(const MatmulProblem& problem);

/// Sets the slices of a tiling that stays on one core, and counts its tiles.
void keep_k_together(const MatmulProblem& problem, MatmulTiling& tiling);

/// Shares K among the cores that a tiling from `keep_k_together` leaves idle. Returns false, and
/// changes nothing, if there are none or the order over K doesn't allow it.
bool share_k(const MatmulProblem& problem, const Platform& platform, MatmulTiling& tiling);

/// The workspace for the accumulators of slices that cores share.
std::int64_t shared_accumulators_bytes(const MatmulProblem& problem, const MatmulTiling& tiling);

TileOrder choose_order(const MatmulProblem& problem, const MatmulTiling& tiling,
                       const Platform& platform);

Schedule schedule_of(const MatmulProblem& problem, const MatmulTiling& tiling,
                     Schedule::Dealing dealing);

/// Each sets all but the order.
MatmulTiling fit_matmul_to_cpu(const MatmulProblem& problem, const Platform& platform);
MatmulTiling fit_matmul_to_gpu(const MatmulProblem& problem, const Platform& platform);

Plan::Fields cpu_matmul_buffers(const MatmulTiling& tiling);
Plan::Fields gpu_matmul_buffers(const MatmulTiling& tiling);

}  // namespace tilewright
