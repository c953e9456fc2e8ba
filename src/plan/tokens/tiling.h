// How selecting, sampling and routing are spread over a device.
#pragma once

#include <cstdint>

#include "core/problems/tokens.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

/// A tile is some runs, units, tokens or pairs.
struct TokenTiling {
  static constexpr int kSelectThreads = 256;
  static constexpr int kSelectUnits = 4;
  static constexpr int kMaxThreads = 1024;
  /// A GPU finds a larger k in rounds of this many.
  static constexpr int kTopkRound = 2048;

  int cores = 0;
  std::int64_t tiles = 0;
  std::int64_t tile_size = 1;
  /// A GPU's blocks of threads, which take the tiles in turn.
  int blocks = 0;
  /// This many of them share a tile, which is then one long row.
  int cluster = 1;
  int threads = 0;
  int shared_bytes = 0;
};

TokenTiling plan_tokens(const SelectProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const SampleProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const TopkProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const RouteProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const PermuteProblem& problem, const Platform& platform);
TokenTiling plan_tokens(const CombineProblem& problem, const Platform& platform);

Plan describe(const SelectProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const SampleProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const TopkProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const RouteProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const PermuteProblem& problem, const TokenTiling& tiling, const Platform& platform);
Plan describe(const CombineProblem& problem, const TokenTiling& tiling, const Platform& platform);

}  // namespace tilewright
