// The attention family's kernels, as the host starts them.
#pragma once

#include <cstdint>

#include "core/problems/attention.h"
#include "cuda/backend.h"
#include "plan/attention/tiling.h"

namespace tilewright::cuda {

/// What a block that takes a share tells the kernel that follows it.
struct CutRecord {
  /// The tile that it started and left to later blocks, which have `segments` of it. It has no rows
  /// if there is none.
  QueryTile tile;
  int segments = 0;
  /// In a paged call, the tokens from here on are padding.
  int used_tokens = 0;
  /// In blocks of keys: how far into its share those segments start, and the length of a share.
  unsigned next = 0;
  unsigned share = 0;
};
static_assert(sizeof(CutRecord) <= kCutRecordBytes);

struct AttentionLaunch {
  AttentionProblem problem;
  AttentionTiling tiling;
  unsigned* tile_counter = nullptr;
  CutRecord* records = nullptr;
  float* partials = nullptr;

  /// One row of a block's result for a segment. The start of the tile that the block cut
  /// has the last index.
  [[nodiscard]] constexpr float* partial(std::int64_t block, std::int64_t index, int row) const {
    const Shares& shares = tiling.shares;
    return partials + ((block * shares.partials + index) * shares.tile_rows + row) *
                          partial_floats(problem.head_dim);
  }
};

void launch_prefill_int8(const AttentionLaunch& arguments, const Queue& queue);
void launch_prefill_floats(const AttentionLaunch& arguments, const Queue& queue);
void launch_decode_sm90(const AttentionLaunch& arguments, const Queue& queue);
void launch_decode_portable(const AttentionLaunch& arguments, const Queue& queue);
void launch_join(const AttentionLaunch& arguments, const Queue& queue);

}  // namespace tilewright::cuda
