// The decoding kernel's loaders: which keys a block of threads takes, and their way to shared memory.
//
// All tiles' blocks of keys are laid end to end, and each block of threads gets an equal share. A
// segment belongs to the share that it starts in, so a tile may be cut:
//
//   tiles     | 0         | 1                             | 2     |
//   segments  |   |   |   |   |   |   |   |   |   |   |   |   |   |
//   shares    | 0                 | 1                 | 2                 |
//
// Share 0 joins its two segments of tile 1, since they come first. The others leave each of theirs in
// the workspace, and join_kernel.cu adds them in order.
#pragma once

#include <cstdint>

#include "cuda/arch/cp_async.cuh"
#include "cuda/attention/jobs.cuh"
#include "cuda/attention/launch.h"

namespace tilewright::cuda {

inline constexpr int kLoaderWarps = 4;

/// A job's `part` is this if it is a whole tile, and else the index of its first partial result.
inline constexpr int kWholeTile = -1;

struct DecodeControl {
  JobQueue queue;
  SlotBarriers slots[DecodeTiling::kMaxSlots];

  [[nodiscard]] __device__ __forceinline__ PipelineState ring(const DecodeTiling::Layout& layout) const {
    return {slots, layout.slot_count, shared_address(this) + layout.slots, static_cast<std::uint32_t>(layout.slot_bytes)};
  }
};
static_assert(sizeof(DecodeControl) <= DecodeTiling::kControlBytes);

/// The places that a sequence takes. All its tiles get the room of the longest, and at least one.
struct DecodePlaces {
  int tiles;
  int span;

  __device__ __forceinline__ DecodePlaces(const AttentionLaunch& launch, const Sequence& sequence) {
    const AttentionProblem& problem = launch.problem;
    const int rows = sequence.tokens * problem.group_size();
    const int tile_rows = launch.tiling.decode.tile_rows;
    tiles = rows > launch.tiling.max_decode_rows ? 0 : rows <= tile_rows ? min(rows, 1) : (rows + tile_rows - 1) / tile_rows;
    const KeyRange seen = problem.tile(sequence, 0, 0, kMaxPositions).any;
    span = max(min(seen.end_block() - seen.first_block(), (problem.before + problem.after + tile_rows) / kBlockKeys + 2), 1);
  }
};

/// Calls `take(job)` for each job in this block's share, and returns the block's record.
template <class Take>
__device__ __forceinline__ CutRecord for_each_decode_job(const AttentionLaunch& launch, const Take& take) {
  const AttentionProblem& problem = launch.problem;
  const DecodeTiling& decode = launch.tiling.decode;
  SequenceCursor cursor(problem, [&](const Sequence& sequence) {
    const DecodePlaces places(launch, sequence);
    return std::int64_t{places.tiles} * problem.kv_heads * places.span;
  });
  const auto [total, tokens] = cursor.count();
  // Shares of less than a segment would crowd the work into some of the multiprocessors.
  std::int64_t share = ceil_div(total, decode.blocks);
  if (total >= kSegmentBlocks * decode.max_tiles) share = max(share, std::int64_t{kSegmentBlocks});
  const bool cuts = decode.partials > 0 && share <= decode.max_share;
  const std::int64_t first = blockIdx.x * share;
  const std::int64_t end = first + share;

  CutRecord record{.tile = {}, .used_tokens = tokens, .share = share};
  Sequence sequence;
  std::int64_t start = 0;
  for (std::int64_t place = first; place < end && cursor.find(place, sequence, start);) {
    const DecodePlaces places(launch, sequence);
    const auto index = static_cast<int>((place - start) / places.span);
    start += std::int64_t{index} * places.span;
    place = start + places.span;
    AttentionJob job{.tile = problem.tile(sequence, index / places.tiles, index % places.tiles * decode.tile_rows, decode.tile_rows)};
    const int origin = job.tile.any.first_block();
    const int last = job.tile.any.end_block();
    // The first block of the first segment that starts at or after a place.
    const auto segment_from = [&](std::int64_t from) {
      return static_cast<int>(min(round_up(origin + from - start, kSegmentBlocks), std::int64_t{last}));
    };
    job.end_block = cuts ? segment_from(end) : last;
    if (start < first) {
      job.first_block = segment_from(first);
      job.part = static_cast<int>((start + job.first_block - origin - first) / kSegmentBlocks);
      if (!cuts || job.first_block >= job.end_block) continue;
    } else {
      job.first_block = origin;
      job.part = job.end_block == last ? kWholeTile : decode.partials - 1;
      if (job.end_block < last) {
        record.tile = job.tile;
        record.segments = static_cast<int>(ceil_div(last - job.end_block, kSegmentBlocks));
        record.next = start + job.end_block - origin;
      }
    }
    take(job);
  }
  return record;
}

/// Each loader warp copies two strips of every block. A slot has a block's keys, and the next its
/// values. int8 strips keep their layout, and both kinds of scale follow the values.
template <bool kIsInt8>
class DecodeLoader {
 public:
  __device__ __forceinline__ DecodeLoader(const AttentionLaunch& launch, const DecodeControl& control, int warp)
      : problem_(launch.problem), line_bytes_(launch.tiling.decode.layout.line_bytes),
        ring_(control.ring(launch.tiling.decode.layout)), first_strip_(warp * kOwnStrips) {}

  __device__ __forceinline__ void load(const AttentionJob& job) {
    const QueryTile& tile = job.tile;
    AttentionProblem::Slot own{};
    for (int block = job.first_block; block < job.end_block; ++block) {
      // Each lane finds one strip of the segment.
      if (block == job.first_block || block % kSegmentBlocks == 0) {
        const int key = block / kSegmentBlocks * kSegmentKeys + lane_in_warp() * kStripKeys;
        own = problem_.slot_of(tile.sequence, bounded(key, tile.any.first & -kStripKeys, (tile.any.end - 1) & -kStripKeys));
      }
      const KeyRange seen = tile.any.in_block(block);
#pragma unroll 1
      for (int is_values = 0; is_values < 2; ++is_values) {
        const Heads& source = is_values != 0 ? problem_.pages.values : problem_.pages.keys;
        ring_.wait_empty();
#pragma unroll
        for (int i = 0; i < kOwnStrips; ++i) {
          const int strip = first_strip_ + i;
          const int lane = block % kSegmentBlocks * kBlockStrips + strip;
          const int page = __shfl_sync(kAllLanes, static_cast<int>(own.page), lane);
          const int token = __shfl_sync(kAllLanes, own.token, lane);
          const std::byte* first = source.at(page, token, tile.kv_head);
          if constexpr (kIsInt8) {
            if ((strip + 1) * kStripKeys <= seen.first || strip * kStripKeys >= seen.end) continue;
            copy_codes(first, strip, is_values != 0 ? problem_.pages.scales.at(page, token, tile.kv_head) : nullptr);
          } else {
            copy_floats(first, source.token_stride, strip, seen);
          }
        }
        cp_async_arrive(ring_.full());
        ring_.advance();
      }
    }
  }

 private:
  static constexpr int kBlockStrips = kBlockKeys / kStripKeys;
  static constexpr int kOwnStrips = kBlockStrips / kLoaderWarps;
  static_assert(kSegmentBlocks * kBlockStrips == kWarpThreads);

  __device__ __forceinline__ void copy_codes(const std::byte* codes, int strip, const std::byte* scales) const {
    constexpr int kScaleBytes = 2 * kStripKeys * sizeof(float);
    const int bytes = kStripKeys * (line_bytes_ - kPacketBytes);
    const int own = lane_in_warp() * kPacketBytes;
#pragma unroll 4
    for (int byte = 0; byte < bytes; byte += kWarpThreads * kPacketBytes)
      cp_async<kPacketBytes>(ring_.slot() + strip * bytes + own + byte, codes + own + byte);
    cp_async<kPacketBytes>(ring_.slot() + kBlockStrips * bytes + strip * kScaleBytes + own, scales + own,
                           scales != nullptr && own < kScaleBytes);
  }

  // Keys that no query sees, and channels that pad a line, arrive as zeros.
  __device__ __forceinline__ void copy_floats(const std::byte* first, std::int64_t stride, int strip, KeyRange seen) const {
    const int line = line_bytes_ - kPacketBytes;
    const int shift = 32 - __clz(line / kPacketBytes - 1);
    const int byte = (lane_in_warp() & ((1 << shift) - 1)) * kPacketBytes;
    if (byte >= line) return;
    const int bytes = bounded(2 * problem_.head_dim - byte, 0, kPacketBytes);
#pragma unroll 4
    for (int row = lane_in_warp() >> shift; row < kStripKeys; row += kWarpThreads >> shift) {
      const int key = strip * kStripKeys + row;
      const bool reads = seen.has(key) && bytes > 0;
      cp_async_zfill(ring_.slot() + key * line_bytes_ + byte, reads ? first + row * stride + byte : first, reads ? bytes : 0);
    }
  }

  const AttentionProblem& problem_;
  int line_bytes_;
  PipelineState ring_;
  int first_strip_;
};

}  // namespace tilewright::cuda
