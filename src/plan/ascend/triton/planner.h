// Plans for the kernels of python/tilewright/_triton/kernels. They search as the other Ascend
// planners do, but against account.h, and their fields are the kernels' parameters.
#pragma once

#include <optional>
#include <string_view>

#include "plan/ascend/copies.h"
#include "plan/ascend/cube.h"
#include "plan/ascend/triton/account.h"

namespace tilewright::ascend::triton {

Plan plan_for(std::string_view op, const QuantProblem& problem, const Platform& platform);
Plan plan_for(std::string_view op, const ReduceProblem& problem, bool has_columns,
              const Platform& platform);
/// From the merged axes of a copy.
Plan plan_for(std::string_view op, const CopyTiles& axes, const Platform& platform);
/// From a product's base block and tile order. It leaves the strategy and the schedule.
Plan plan_for(std::string_view op, const MatmulProblem& problem, const CubeTiles& tiles,
              std::optional<std::int64_t> pinned_depth, const Platform& platform);

/// Adds the split to the fields. It refuses buffers that don't fit, which pins can ask for.
Plan finish(std::string_view op, Plan::Fields fields, const Split& split, const Needs& needs,
            const Platform& platform);

}  // namespace tilewright::ascend::triton
