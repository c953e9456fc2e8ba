// How attention, and the pass over heads before it, are spread over a device. Lengths are on the
// device, so a tiling only says how much may be asked of it, and the kernels share out the rest.
#pragma once

#include <cstdint>
#include <limits>

#include "core/problems/attention.h"
#include "plan/hardware.h"
#include "tilewright/plan.h"

namespace tilewright {

/// In shared memory, 16-bit operands are in *slabs*: 128 bytes of each of kLines rows or keys,
/// swizzled as the TMA lays them.
inline constexpr int kSlabLine = 128;
inline constexpr int kSlabBytes = kBlockKeys * kSlabLine;

template <int kLines = kBlockKeys>
constexpr int in_slabs(unsigned line, unsigned byte) {
  return static_cast<int>((byte / kSlabLine * kLines + line) * kSlabLine +
                          (byte % kSlabLine ^ line % 8 * kPacketBytes));
}

/// Hopper's kernel for sequences of many rows. A block of threads takes one tile at a time.
struct PrefillTiling {
  static constexpr int kWarpgroupRows = 64;
  /// A third warpgroup helps where the registers and shared memory have room for it. A cap or
  /// shares leave none.
  static constexpr int rows_for(DType dtype, int depth, bool has_more_to_do) {
    return depth * size_of(dtype) <= 128 && !has_more_to_do ? 3 * kWarpgroupRows
                                                            : 2 * kWarpgroupRows;
  }
  /// The channels of values that a tile has. Wider heads take two tiles.
  static constexpr int kMaxWidth = 128;

  int blocks = 0;
  /// The head's size that the kernel is built for: 128 or 256, or without a cap also 64.
  int depth = 0;
  /// Fewer than `rows_for` if that gives idle multiprocessors a tile.
  int tile_rows = 0;
  /// It takes the shares, in place of the decoding kernel. It then has two warpgroups, no cap and a
  /// depth of kMaxWidth.
  bool takes_shares = false;
};

/// Blocks of threads take equal shares of all tiles' keys, which may cut a tile.
struct Shares {
  static constexpr std::int64_t kAnyShare = std::numeric_limits<int>::max();

  int blocks = 0;
  int tile_rows = 0;
  /// Whether a second kernel follows, for tiles that were cut and for rows of padding.
  bool joins = false;
  /// There are at most this many tiles.
  std::int64_t max_tiles = 0;
  /// The segments' results that each block can leave in the workspace, and the longest share, in
  /// blocks of keys, for which that is enough. With longer shares, no tile is cut.
  int partials = 0;
  std::int64_t max_share = kAnyShare;
};

/// The kernel for sequences of few rows, and for all before Hopper. It takes shares.
struct DecodeTiling {
  static constexpr int kFewRows = 16;
  static constexpr int kManyRows = 32;
  static constexpr int kMaxSlots = 8;
  static constexpr int kControlBytes = 640;
  static constexpr int kRowStateBytes = 64;
  static constexpr int kScorePitch = kBlockKeys + 4;

  /// Whether the tensor cores must be imitated.
  bool imitates_hopper = false;

  /// Shared memory has a queue of jobs and the slots' barriers, and then these. A slot has a
  /// block's keys or values.
  struct Layout {
    int row_states = 0;
    int queries = 0;
    int scores = 0;
    int weights = 0;
    int slots = 0;
    /// Of a key, padded to mma's 32.
    int line_bytes = 0;
    /// From one row's operand to the next.
    int query_bytes = 0;
    int weight_bytes = 0;
    int slot_bytes = 0;
    int slot_count = 0;

    [[nodiscard]] constexpr int bytes() const { return slots + slot_count * slot_bytes; }
  };
  Layout layout;
};

/// A segment's result for one row is its maximum, its total and its sums, in whole pairs.
constexpr int partial_floats(int head_dim) { return head_dim + head_dim % 2 + 2; }

/// In a GPU's workspace, each share has a record of the tile that it cut.
inline constexpr int kCutRecordBytes = 128;

struct AttentionTiling {
  int cores = 0;
  std::int64_t workspace = 0;

  /// On a CPU. Tiles of up to DecodeTiling::kFewRows are cut into segments if there are threads.
  int tile_rows = 0;

  /// On a GPU, a sequence of more rows than this goes to `prefill`, and the others to `shares`.
  int max_decode_rows = 0;
  /// The keys in one of the TMA's copies, or 0 without one. It divides a page and a block.
  int piece_keys = 0;
  PrefillTiling prefill;
  DecodeTiling decode;
  Shares shares;
  /// The workspace starts with the prefill's count of tiles.
  std::int64_t records_offset = 0;
  std::int64_t partials_offset = 0;

  [[nodiscard]] constexpr bool decodes() const {
    return shares.blocks > 0 && !prefill.takes_shares;
  }
};

AttentionTiling plan_attention(const AttentionProblem& problem, const Platform& platform);
Plan describe(const AttentionProblem& problem, const AttentionTiling& tiling,
              const Platform& platform);

/// A GPU's thread takes this many neighbouring channels of a head.
inline constexpr int kThreadChannels = 16;

/// The threads that share a head: a power of two.
constexpr int lanes_for_head(int head_dim) {
  return static_cast<int>(power_of_two_from(ceil_div(std::max(head_dim, 32), kThreadChannels)));
}

/// Whether each half of a turned head is whole threads' channels.
constexpr bool has_even_halves(const HeadProblem& problem) {
  return problem.rotary_dim % (2 * kThreadChannels) == 0;
}

/// A tile is some heads of some items.
struct HeadTiling {
  int cores = 0;
  int tile_items = 0;
  int tile_heads = 0;
  std::int64_t item_tiles = 0;
  int head_tiles = 0;
};

HeadTiling plan_heads(const HeadProblem& problem, const Platform& platform);
Plan describe(const HeadProblem& problem, const HeadTiling& tiling, const Platform& platform);

}  // namespace tilewright
