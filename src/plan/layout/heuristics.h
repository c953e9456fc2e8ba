// The parts of the transposes' planner.
#pragma once

#include <cstdint>

#include "plan/layout/tiling.h"

namespace tilewright {

/// Orders the axes as the target has them, and merges them.
void set_axes(const CopyProblem& problem, const Techniques& techniques, CopyTiling& tiling);

/// The axis along which the source's stride is least but not zero, or -1.
int innermost_in_source(const CopyTiling& tiling);

/// The axes that continue one another in the source, and in the target, from the innermost on.
Dims source_chain(const CopyTiling& tiling);
Dims target_chain(const CopyTiling& tiling);

/// Where no tile is worth it.
void give_up_tiles(CopyTiling& tiling);

/// Sets each axis's tile, the box and the number of tiles, or gives up. A tile has at most `bytes`,
/// and its rows and runs are grown to at most `longest` units.
void shape_box(std::int64_t bytes, std::int64_t longest, CopyTiling& tiling);

/// Each gets a tiling with its axes and strategy, and fills in the rest.
void fit_copy_to_cpu(const Platform& platform, CopyTiling& tiling);
void fit_copy_to_gpu(const CopyProblem& problem, const Platform& platform, CopyTiling& tiling);

}  // namespace tilewright
