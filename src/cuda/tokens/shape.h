// The launch that a token problem's tiling asks for.
#pragma once

#include "cuda/runtime/launch.h"
#include "plan/tokens/tiling.h"

namespace tilewright::cuda {

inline LaunchShape shape_of(const TokenTiling& tiling) {
  return {.grid = static_cast<unsigned>(tiling.blocks),
          .block = static_cast<unsigned>(tiling.threads),
          .cluster = tiling.cluster,
          .shared_bytes = tiling.shared_bytes};
}

}  // namespace tilewright::cuda
