// What the reduction kernels know of their plan, and which tile a block has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include "cuda/reduce/launch.h"
#include "cuda/runtime/launch.cuh"
#include "plan/reduce/tiling.h"
#include "tilewright/error.h"

namespace tilewright::cuda {

struct FiberLaunch {
  FiberLaunch(const ReduceTiling& tiling, Phase phase, void* workspace)
      : teams(tiling.gpu),
        phase(phase),
        // A cluster's blocks must be neighbours. Otherwise neighbours follow memory.
        segments_first(tiling.layout == FiberLayout::kRows || tiling.gpu.cluster > 1),
        first_tiles(segments_first ? tiling.segments : tiling.fiber_tiles),
        amaxes(
            reinterpret_cast<std::uint32_t*>(static_cast<std::byte*>(workspace) + tiling.amaxes)) {
    const bool merged = phase != Phase::kSummaries && tiling.round_count > 0;
    summaries = static_cast<std::byte*>(workspace) +
                (merged ? tiling.rounds[tiling.round_count - 1].target : 0);
  }

  FiberTeams teams;
  Phase phase;
  bool segments_first;
  Divisor first_tiles;
  /// Each segment's, or after merging each fiber's.
  std::byte* summaries;
  std::uint32_t* amaxes;
};

struct FiberTile {
  unsigned fiber_tile;
  unsigned segment;
};

/// A second reading goes backwards, so that it starts with what is still in the L2 cache.
__device__ __forceinline__ FiberTile find_tile(const FiberLaunch& launch) {
  const unsigned block = launch.phase == Phase::kResults ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const auto slow = static_cast<unsigned>(launch.first_tiles.quotient(block));
  const unsigned fast = block - slow * static_cast<unsigned>(launch.first_tiles.value());
  return launch.segments_first ? FiberTile{.fiber_tile = slow, .segment = fast}
                               : FiberTile{.fiber_tile = fast, .segment = slow};
}

/// The elements of a fiber from `first` on, as far as an int counts them safely.
__device__ __forceinline__ int length_from(const ReduceProblem& problem, std::int64_t first) {
  return static_cast<int>(min(problem.reduced.size - first, std::int64_t{1} << 30));
}

__device__ __forceinline__ std::byte* shared_memory() {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<std::byte*>(shared);
}

inline unsigned checked_blocks(std::int64_t blocks) {
  if (blocks > std::numeric_limits<int>::max()) {
    throw DeviceError(std::to_string(blocks) + " tiles are more than one launch can take");
  }
  return static_cast<unsigned>(blocks);
}

template <auto kKernel>
void launch_tiles(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                  Phase phase) {
  const FiberTeams& teams = tiling.gpu;
  const auto across = static_cast<unsigned>(tiling.tile_fibers / teams.fibers_per_thread);
  launch<kKernel>(
      {.grid = checked_blocks(tiling.tiles()),
       .block = teams.has_rows() ? dim3(teams.threads, across) : dim3(across, teams.threads),
       .cluster = teams.cluster,
       .shared_bytes = teams.shared_bytes},
      queue, FiberLaunch(tiling, phase, queue.workspace), problem);
}

}  // namespace tilewright::cuda
