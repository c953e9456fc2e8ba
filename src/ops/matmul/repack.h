#pragma once

#include <cstddef>

#include "ops/dispatcher.h"
#include "plan/matmul/tiling.h"

namespace tilewright {

/// Dispatches a planned product, after the copies that align its factors if the plan has any.
void dispatch_product(const MatmulProblem& problem, const MatmulTiling& tiling,
                      std::byte* workspace, Dispatcher& dispatcher);

}  // namespace tilewright
