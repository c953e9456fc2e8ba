// Finishes the tiles that the decoding kernel cut, and gives a paged call's padding its zeros.

#include "cuda/attention/launch.h"
#include "cuda/runtime/launch.cuh"
#include "numeric/attention/formulas.h"

namespace tilewright::cuda {
namespace {

// The segments whose loads are in flight together.
constexpr int kBatch = 16;

// A block has one row of one decoding block's tile, and a thread one channel.
__global__ __launch_bounds__(kMaxHeadDim) void join_segments(const __grid_constant__ AttentionLaunch launch) {
  pdl_wait_and_launch_dependents();
  const AttentionProblem& problem = launch.problem;
  const CutRecord record = launch.records[blockIdx.x];
  const auto row = static_cast<int>(blockIdx.y);
  const auto channel = static_cast<int>(threadIdx.x);
  const Heads& y = problem.y;

  const int heads = problem.kv_heads * problem.group_size();
  const int padding = problem.is_paged() ? (problem.tokens - record.used_tokens) * heads : 0;
  for (auto i = static_cast<int>(blockIdx.x * gridDim.y) + row; i < padding; i += static_cast<int>(gridDim.x * gridDim.y))
    scalar::write_float(y.at(0, record.used_tokens + i / heads, i % heads) + channel * y.channel_stride, y.dtype, 0);
  if (record.segments == 0 || row >= record.tile.rows) return;

  const float* first = launch.partial(blockIdx.x, launch.tiling.decode.partials - 1, row);
  scalar::Seen all{.max = first[0], .total = first[1]};
  float sum = first[2 + channel];
  // Each segment is with the block whose share it starts in.
  std::int64_t block = blockIdx.x;
  std::int64_t place = record.next - block * record.share;
  for (int done = 0; done < record.segments; done += kBatch) {
    scalar::Seen seen[kBatch];
    float sums[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i, place += kSegmentBlocks) {
      for (; place >= record.share; place -= record.share) ++block;
      const float* next = launch.partial(block, place / kSegmentBlocks, row);
      const bool exists = done + i < record.segments;
      seen[i] = exists ? scalar::Seen{.max = next[0], .total = next[1]} : scalar::Seen{};
      sums[i] = exists ? next[2 + channel] : 0;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) sum = scalar::joined(sum, sums[i], scalar::join(all, seen[i]));
  }
  scalar::write_float(problem.address(y, record.tile, row) + channel * y.channel_stride, y.dtype,
                      scalar::result_of(sum, scalar::final_factor(problem, record.tile, row, all)));
}

}  // namespace

void launch_join(const AttentionLaunch& arguments, const Queue& queue) {
  const DecodeTiling& tiling = arguments.tiling.decode;
  launch<join_segments>({.grid = {static_cast<unsigned>(tiling.blocks), static_cast<unsigned>(tiling.tile_rows)},
                         .block = static_cast<unsigned>(arguments.problem.head_dim)},
                        queue, arguments);
}

}  // namespace tilewright::cuda
