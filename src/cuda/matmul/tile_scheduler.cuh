// Finds a block's tiles, from group sizes that the host never sees.
#pragma once

#include <cstdint>

#include "cuda/arch/threads.cuh"
#include "cuda/common/groups.cuh"
#include "cuda/matmul/launch.h"

namespace tilewright::cuda {

/// Follows tile indices that only go up. Whole warps use it.
class TileCursor {
 public:
  __device__ __forceinline__ TileCursor(const MatmulProblem& problem, const MatmulTiling& tiling)
      : problem_(problem), tiling_(tiling) {}

  /// False once there are no more.
  __device__ __forceinline__ bool find(std::int64_t index, MatmulTile& tile) {
    if (!problem_.groups.present) {
      if (index >= tiling_.tiles) return false;
      tile = tile_in_batches(problem_, tiling_, index);
      return true;
    }
    unsigned later = 0;
    while ((later = __ballot_sync(kAllLanes, index < end_tile_)) == 0) {
      if (first_group_ + kWarpThreads > problem_.batches) return false;
      read_next_groups();
    }
    const int lane = __ffs(static_cast<int>(later)) - 1;
    const std::int64_t rows = __shfl_sync(kAllLanes, rows_, lane);
    const RowRange range{.batch = first_group_ + lane,
                         .first = __shfl_sync(kAllLanes, end_row_, lane) - rows,
                         .count = rows};
    const std::int64_t first_tile = __shfl_sync(kAllLanes, end_tile_, lane) - tiles_of(rows);
    tile = tile_in_rows(problem_, tiling_, range, index - first_tile);
    return true;
  }

 private:
  // The sum over this lane and those before it, after the last lane's `earlier`.
  static __device__ __forceinline__ std::int64_t running_sum(std::int64_t value,
                                                             std::int64_t earlier) {
    return sum_up_to(lane_in_warp(), value) + __shfl_sync(kAllLanes, earlier, kWarpThreads - 1);
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t tiles_of(std::int64_t rows) const {
    return row_tiles_in(tiling_, rows) * tiling_.column_tiles;
  }

  // Each lane takes a group. One more group than there are has all the rows that are left.
  __device__ __forceinline__ void read_next_groups() {
    first_group_ += kWarpThreads;
    const std::int64_t group = first_group_ + lane_in_warp();
    const std::int64_t wanted = group < problem_.batches ? clamped_group_size</*kFromL2=*/true>(
                                                               problem_.groups, problem_.m, group)
                                                         : problem_.m;
    const std::int64_t end = running_sum(wanted, end_row_);
    end_row_ = min(end, problem_.m);
    rows_ = end_row_ - min(end - wanted, problem_.m);
    end_tile_ = running_sum(tiles_of(rows_), end_tile_);
  }

  const MatmulProblem& problem_;
  const MatmulTiling& tiling_;
  std::int64_t first_group_ = -kWarpThreads;
  std::int64_t rows_ = 0;
  std::int64_t end_row_ = 0;
  std::int64_t end_tile_ = 0;
};

/// Where each operand's matrix for a tile starts.
struct Origins {
  std::byte* of[kGemmOperands];

  __device__ __forceinline__ std::byte* operator[](GemmOperand operand) const {
    std::byte* origin = of[static_cast<int>(operand)];
    __builtin_assume(
        __isGlobal(origin));  // Or it could alias the shared memory that it is kept in.
    return origin;
  }
};

__device__ __forceinline__ std::byte* origin_of(const MatmulLaunch& launch, const MatmulTile& tile,
                                                int operand) {
  const Matrix& matrix = launch.problem.operands[operand];
  return matrix.data + launch.problem.offset(matrix, tile.batch) +
         (operand == static_cast<int>(GemmOperand::kC) ? tile.first_slice * launch.slice_stride
                                                       : 0);
}

struct Steps {
  std::int64_t first;
  std::int64_t count;
};

/// Where a slice lies along K, in steps of kStep elements. Slices start on a whole step.
template <std::uint64_t kStep>
__device__ __forceinline__ Steps steps_of(const MatmulLaunch& launch, std::int64_t slice) {
  const std::int64_t first = slice * launch.tiling.slice_length;
  const std::int64_t length = min(launch.tiling.slice_length, launch.problem.k - first);
  return {.first = static_cast<std::int64_t>(first / kStep),
          .count = static_cast<std::int64_t>((length + kStep - 1) / kStep)};
}

}  // namespace tilewright::cuda
