// Which keys each block of threads takes, in the decoding kernel and in a prefill that is cut.
//
// All tiles' blocks of keys are laid end to end, and each block of threads gets an equal share. A
// segment belongs to the share that it starts in, so a tile may be cut:
//
//   tiles     | 0         | 1                             | 2     |
//   segments  |   |   |   |   |   |   |   |   |   |   |   |   |   |
//   shares    | 0                 | 1                 | 2                 |
//
// Share 0 joins its two segments of tile 1, since they come first. The others leave each of theirs
// in the workspace, and join_kernel.cu adds them in order.
#pragma once

#include <cstdint>

#include "cuda/attention/jobs.cuh"
#include "cuda/attention/launch.h"

namespace tilewright::cuda {

/// A job's `part` is this if it is a whole tile, and else the index of its first partial result.
inline constexpr int kWholeTile = -1;

/// The places that a sequence takes. All its tiles get the room of the longest, and at least one.
struct Places {
  int tiles;
  int span;

  __device__ __forceinline__ Places(const AttentionLaunch& launch, const Sequence& sequence) {
    const AttentionProblem& problem = launch.problem;
    const int rows = sequence.tokens * problem.group_size();
    const int tile_rows = launch.tiling.shares.tile_rows;
    tiles = rows <= tile_rows ? min(rows, 1) : (rows + tile_rows - 1) / tile_rows;
    if (rows > launch.tiling.max_decode_rows) tiles = 0;
    const KeyRange seen = problem.tile(sequence, 0, 0, kMaxPositions).any;
    span = max(min(seen.end_block() - seen.first_block(),
                   (problem.before + problem.after + tile_rows) / kBlockKeys + 2),
               1);
  }
};

/// Calls `take(job)` for each job in this block's share, and returns the block's record.
template <class Take>
__device__ __forceinline__ CutRecord for_each_job_in_share(const AttentionLaunch& launch,
                                                           const Take& take) {
  const AttentionProblem& problem = launch.problem;
  const Shares& shares = launch.tiling.shares;
  SequenceCursor cursor(problem, [&](const Sequence& sequence) {
    const Places places(launch, sequence);
    return std::int64_t{places.tiles} * problem.kv_heads * places.span;
  });
  const auto [total, tokens] = cursor.count();
  // Shares of less than a segment would crowd the work into some of the multiprocessors.
  std::int64_t share = total <= shares.blocks ? 1 : ceil_div(total, shares.blocks);
  if (total >= kSegmentBlocks * shares.max_tiles) share = max(share, std::int64_t{kSegmentBlocks});
  const bool cuts = shares.partials > 0 && share <= shares.max_share;
  const std::int64_t first = blockIdx.x * share;
  const std::int64_t end = first + share;

  CutRecord record{.tile = {}, .used_tokens = tokens, .share = static_cast<unsigned>(share)};
  Sequence sequence;
  std::int64_t start = 0;
  for (std::int64_t place = first; place < end && cursor.find(place, sequence, start);) {
    const Places places(launch, sequence);
    const auto index = static_cast<int>(quick_quotient(place - start, places.span));
    start += std::int64_t{index} * places.span;
    place = start + places.span;
    const int head = places.tiles == 1 ? index : index / places.tiles;
    AttentionJob job{.tile = problem.tile(sequence, head,
                                          (index - head * places.tiles) * shares.tile_rows,
                                          shares.tile_rows)};
    const int origin = job.tile.any.first_block();
    const int last = job.tile.any.end_block();
    // The first block of the first segment that starts at or after a place.
    const auto segment_from = [&](std::int64_t from) {
      return static_cast<int>(
          min(round_up(origin + from - start, kSegmentBlocks), std::int64_t{last}));
    };
    job.end_block = cuts ? segment_from(end) : last;
    if (start < first) {
      job.first_block = segment_from(first);
      job.part = static_cast<int>((start + job.first_block - origin - first) / kSegmentBlocks);
      if (!cuts || job.first_block >= job.end_block) continue;
    } else {
      job.first_block = origin;
      job.part = job.end_block == last ? kWholeTile : shares.partials - 1;
      if (job.end_block < last) {
        record.tile = job.tile;
        record.segments = static_cast<int>(ceil_div(last - job.end_block, kSegmentBlocks));
        record.next = static_cast<unsigned>(start + job.end_block - origin - first);
      }
    }
    take(job);
  }
  return record;
}

}  // namespace tilewright::cuda
