// How selecting and sampling are spread over a device.
#pragma once

#include <cstdint>

#include "core/problems/tokens.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

/// A tile is some runs on a CPU, some units on a GPU, or one row of logits.
struct TokenTiling {
  static constexpr int kSelectThreads = 256;
  static constexpr int kSampleThreads = 1024;

  int cores = 0;
  std::int64_t tiles = 0;
  std::int64_t tile_size = 1;
  /// A GPU's blocks of threads, which take the tiles in turn.
  int blocks = 0;
};

TokenTiling plan_tokens(const SelectProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const SampleProblem& problem, const Platform& platform);

Plan describe(const SelectProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const SampleProblem& problem, const TokenTiling& tiling, const Platform& platform);

}  // namespace tilewright
