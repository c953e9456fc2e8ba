// Finishes the tiles that shares have cut, and gives a paged call's padding its zeros.

#include "cuda/attention/jobs.cuh"
#include "cuda/attention/launch.h"
#include "cuda/runtime/launch.cuh"
#include "numeric/attention/formulas.h"

namespace tilewright::cuda {
namespace {

// A lane looks after one of each 32 segments, and one channel of them all.
__device__ __forceinline__ void join_row(const AttentionLaunch& launch, const CutRecord& record,
                                         int row, int channel) {
  constexpr int kBatch = 8;
  const AttentionProblem& problem = launch.problem;
  const int lane = lane_in_warp();
  const float* sums = launch.partials + 2 + min(channel, problem.head_dim - 1);
  scalar::Seen all;
  float sum = 0;
  for (int done = 0; done <= record.segments; done += kWarpThreads) {
    const int count = min(record.segments + 1 - done, kWarpThreads);
    // The first is this block's own. Each other is with the block whose share it starts in.
    const int segment = done + min(lane, count - 1);
    const unsigned place = record.next + (segment - 1) * kSegmentBlocks;
    const float* partial = segment == 0
                               ? launch.partial(blockIdx.x, launch.tiling.shares.partials - 1, row)
                               : launch.partial(blockIdx.x + place / record.share,
                                                place % record.share / kSegmentBlocks, row);
    const scalar::Seen own{.max = partial[0], .total = partial[1]};
    const auto offset = static_cast<int>(partial - launch.partials);
    float terms[kWarpThreads];
#pragma unroll
    for (int i = 0; i < kWarpThreads; ++i) {
      if (i % kBatch == 0 && i >= count) break;
      terms[i] = sums[__shfl_sync(kAllLanes, offset, i)];
    }
    // Maxima can be taken in any order, so each lane finds its own segment's factors.
    float max = fmaxf(own.max, all.max);
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2)
      max = fmaxf(max, __shfl_up_sync(kAllLanes, max, distance));
    const float earlier = __shfl_up_sync(kAllLanes, max, 1);
    scalar::Seen before{.max = lane > 0 ? earlier : all.max};
    const scalar::Joining factors = scalar::join(before, own);
    all.max = __shfl_sync(kAllLanes, max, kWarpThreads - 1);
#pragma unroll
    for (int i = 0; i < kWarpThreads; ++i) {
      if (i % kBatch == 0 && i >= count) break;
      const scalar::Joining next{.earlier = __shfl_sync(kAllLanes, factors.earlier, i),
                                 .later = __shfl_sync(kAllLanes, factors.later, i)};
      const float total = __shfl_sync(kAllLanes, own.total, i);
      if (i >= count) continue;
      sum = scalar::joined(sum, terms[i], next);
      all.total = scalar::joined(all.total, total, next);
    }
  }
  if (channel >= problem.head_dim) return;
  const Heads& y = problem.y;
  scalar::write_float(
      problem.address(y, record.tile, row) + channel * y.channel_stride, y.dtype,
      scalar::result_of(sum, scalar::final_factor_or_zero(problem, record.tile, row, all)));
}

// A block has some rows of one share's tile, and a thread one channel.
__global__ __launch_bounds__(kMaxHeadDim) void join_segments(
    const __grid_constant__ AttentionLaunch launch) {
  pdl_wait_and_launch_dependents();
  const AttentionProblem& problem = launch.problem;
  const CutRecord record = launch.records[blockIdx.x];
  const auto channel = static_cast<int>(threadIdx.x);
  const auto rows = static_cast<int>(gridDim.y);
  for (auto row = static_cast<int>(blockIdx.y); row < record.tile.rows; row += rows)
    join_row(launch, record, row, channel);

  const Heads& y = problem.y;
  const int heads = problem.kv_heads * problem.group_size();
  const int padding = problem.is_paged() && channel < problem.head_dim
                          ? (problem.tokens - record.used_tokens) * heads
                          : 0;
#pragma unroll 1
  for (auto i = static_cast<int>(blockIdx.x * rows + blockIdx.y); i < padding;
       i += static_cast<int>(gridDim.x) * rows)
    scalar::write_float(
        y.at(0, record.used_tokens + i / heads, i % heads) + channel * y.channel_stride, y.dtype,
        0);
}

}  // namespace

void launch_join(const AttentionLaunch& arguments, const Queue& queue) {
  const AttentionProblem& problem = arguments.problem;
  const Shares& shares = arguments.tiling.shares;
  // Beside prefills, the tiles are likely to have one token.
  const int rows = arguments.tiling.prefill.blocks > 0 && arguments.tiling.decodes()
                       ? std::min(problem.group_size(), shares.tile_rows)
                       : std::min(shares.tile_rows, PrefillTiling::kWarpgroupRows);
  launch<join_segments>(
      {.grid = {static_cast<unsigned>(shares.blocks), static_cast<unsigned>(rows)},
       .block = static_cast<unsigned>(round_up(problem.head_dim, kWarpThreads))},
      queue, arguments);
}

}  // namespace tilewright::cuda
