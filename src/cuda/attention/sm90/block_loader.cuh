// Brings a block of keys or values to shared memory by TMA, for both of Hopper's kernels.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "cuda/arch/tma.cuh"
#include "cuda/attention/jobs.cuh"
#include "cuda/attention/launch.h"
#include "cuda/runtime/tensor_map.h"

namespace tilewright::cuda {

struct MappedAttention : AttentionLaunch {
  /// Of 16-bit keys and values, as [page, head, token, channel].
  CUtensorMap maps[2]{};

  explicit MappedAttention(const AttentionLaunch& launch) : AttentionLaunch(launch) {
    for (int i = 0; i < 2 && !problem.pages.is_int8(); ++i) {
      const Heads& heads = i == 0 ? problem.pages.keys : problem.pages.values;
      maps[i] = encode_tensor_map(
          heads.data, heads.dtype,
          {{.size = problem.head_dim, .stride = 0, .box = kSlabLine / 2},
           {.size = problem.pages.size, .stride = heads.token_stride, .box = tiling.piece_keys},
           {.size = problem.kv_heads, .stride = heads.head_stride, .box = 1},
           {.size = problem.pages.count, .stride = heads.batch_stride, .box = 1}});
    }
  }
};

/// Each lane of a warp copies one piece. A piece that no query sees may have no page, so its place
/// in shared memory keeps what it had.
template <bool kIsInt8>
class BlockLoader {
 public:
  /// Starts reading the page table.
  __device__ __forceinline__ BlockLoader(const MappedAttention& launch, const QueryTile& tile,
                                         int block, bool evict_first)
      : launch_(launch), head_(tile.kv_head), policy_(cache_policy(evict_first)) {
    const KeyRange seen = tile.any.in_block(block);
    copies_ = first_key() < seen.end && first_key() + launch.tiling.piece_keys > seen.first;
    if (copies_) slot_ = launch.problem.slot_of(tile.sequence, block * kBlockKeys + first_key());
  }

  struct Part {
    bool is_values;
    /// For int8: where both kinds of scale go, counted from the codes, or 0 for nowhere.
    int scales = 0;
    /// For 16 bits.
    int first_channel = 0;
    int slabs = 0;
  };

  /// Arrives once at the barrier.
  __device__ __forceinline__ void copy(TmaTarget to, Part part) const {
    const Pages& pages = launch_.problem.pages;
    const int piece = launch_.tiling.piece_keys;
    const auto width = static_cast<int>(pages.keys.token_stride);
    const int key_bytes =
        kIsInt8 ? width + (part.scales != 0 ? kScaleBytes : 0) : part.slabs * kSlabLine;
    const int pieces = __popc(__ballot_sync(kAllLanes, copies_));
    if (lane_in_warp() == 0) mbarrier_arrive_expect_tx(to.barrier, pieces * piece * key_bytes);
    __syncwarp();
    if (!copies_) return;
    const auto [page, token] = slot_;
    if constexpr (kIsInt8) {
      tma_load_bytes({to.address + first_key() * width, to.barrier},
                     (part.is_values ? pages.values : pages.keys).at(page, token, head_),
                     piece * width, policy_);
      if (part.scales != 0)
        tma_load_bytes({to.address + part.scales + first_key() * kScaleBytes, to.barrier},
                       pages.scales.at(page, token, head_), piece * kScaleBytes, policy_);
    } else {
      for (int slab = 0; slab < part.slabs; ++slab) {
        tma_load_4d(
            {to.address + slab * kSlabBytes + first_key() * kSlabLine, to.barrier},
            launch_.maps[part.is_values ? 1 : 0],
            {part.first_channel + slab * kSlabLine / 2, token, head_, static_cast<int>(page)},
            policy_);
      }
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int first_key() const {
    return lane_in_warp() * launch_.tiling.piece_keys;
  }

  const MappedAttention& launch_;
  int head_;
  std::uint64_t policy_;
  bool copies_;
  AttentionProblem::Slot slot_{};
};

}  // namespace tilewright::cuda
