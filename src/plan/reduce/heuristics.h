// The half of the reduction planner that depends on the kind of processor.
#pragma once

#include <utility>

#include "plan/reduce/tiling.h"

namespace tilewright {

/// Rows up to this length are worked on many at a time. A GPU warp holds as many elements.
inline constexpr int kShortRow = kWarpThreads * kThreadValues;

int summary_bytes(Statistic statistic);

FiberLayout choose_layout(const ReduceProblem& problem);
/// The strategy that a tiling's layout, segments and cluster come to, and the reason for it.
std::pair<ReduceStrategy, std::string_view> name_strategy(const ReduceProblem& problem,
                                                          const ReduceTiling& tiling);
std::string_view name_of(ReduceStrategy strategy, FiberLayout layout);

/// Given the layout, chooses the tile: its fibers, band and segment, and on a GPU its teams.
void shape_cpu_tile(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling);
void shape_gpu_tile(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling);

/// Given the strategy too, counts cores and memory.
void account_cpu(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling);
void account_gpu(const ReduceProblem& problem, const Platform& platform, ReduceTiling& tiling);

}  // namespace tilewright
