// The transposes' kernel that has a file of its own. Pointers are to the first unit.
#pragma once

#include <cstddef>

#include "cuda/backend.h"
#include "plan/layout/tiling.h"

namespace tilewright::cuda {

void launch_gather(const std::byte* source, std::byte* target, const CopyTiling& tiling,
                   const Queue& queue);

}  // namespace tilewright::cuda
