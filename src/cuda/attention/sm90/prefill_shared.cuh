// What the warps of Hopper's prefill kernel share: its arguments, and its shared memory.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>

#include "cuda/attention/jobs.cuh"
#include "cuda/attention/launch.h"

namespace tilewright::cuda {

struct PrefillLaunch : AttentionLaunch {
  /// Of 16-bit keys and values, as [page, head, token, channel].
  CUtensorMap maps[2];
};

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kConsumerThreads = 2 * kWarpgroupThreads;
inline constexpr int kScrubberThreads = 2 * kWarpThreads;
/// Swizzled operands are in slabs: 128 bytes of each of a tile's rows, or of a block's keys.
inline constexpr int kSlabLine = 128;
inline constexpr int kSlabBytes = kBlockKeys * kSlabLine;
static_assert(PrefillTiling::kTileRows == kBlockKeys);

template <DType kType, int kHeadDim>
struct PrefillForm {
  static constexpr DType kDType = kType;
  static constexpr bool kIsInt8 = kDType == DType::kInt8;
  static constexpr int kDepth = kHeadDim;
  static constexpr int kWidth = std::min(kDepth, PrefillTiling::kMaxWidth);
  static constexpr int kLineBytes = kDepth * size_of(kDType);
  static constexpr int kStages = kDepth > kWidth ? 1 : kLineBytes > kSlabLine ? 2 : 4;

  /// int8 keys are followed by both kinds of scale.
  static constexpr int kCodeBytes = kBlockKeys * kLineBytes;
  static constexpr int kKeyBytes = kCodeBytes + (kIsInt8 ? kBlockKeys * 8 : 0);
  static constexpr int kValueBytes = kIsInt8 ? kCodeBytes : kBlockKeys * kWidth * 2;

  /// The joined sums of a tile's earlier segments. For each 8 channels, each lane of a consumer warp
  /// has a packet. One more keeps the banks apart when they are read by rows.
  static constexpr int kSumPitch = (kWarpThreads + 1) * kPacketBytes;
  static constexpr int kWarpSumBytes = kWidth / 8 * kSumPitch;

  static constexpr int kQueries = 1024;
  static constexpr int kKeys = kQueries + std::max(kCodeBytes, kSlabBytes);
  static constexpr int kValues = kKeys + kStages * kKeyBytes;
  static constexpr int kSums = kValues + kStages * kValueBytes;
  static constexpr int kBytes = kSums + kConsumerThreads / kWarpThreads * kWarpSumBytes;

  enum Barrier : std::uint8_t { kKeysFull, kKeysEmpty, kValuesFull, kValuesEmpty, kValuesClean, kBarriers };

  struct Control {
    JobQueue queue;
    std::uint64_t barriers[kBarriers][kStages];
  };
  static_assert(sizeof(Control) <= kQueries);

  static __device__ __forceinline__ std::uint32_t start() {
    extern __shared__ __align__(1024) std::byte prefill_shared[];
    return shared_address(prefill_shared);
  }
  static __device__ __forceinline__ JobQueue& queue() { return in_shared<Control>(start())->queue; }

  // These take the count of the blocks of keys that came before one, in all jobs.

  static __device__ __forceinline__ std::uint32_t keys(unsigned count) { return start() + kKeys + count % kStages * kKeyBytes; }
  static __device__ __forceinline__ std::uint32_t values(unsigned count) { return start() + kValues + count % kStages * kValueBytes; }
  static __device__ __forceinline__ std::uint32_t barrier(Barrier which, unsigned count) {
    return start() + sizeof(JobQueue) + (which * kStages + count % kStages) * sizeof(std::uint64_t);
  }
  /// An empty stage is one that the block kStages earlier has left.
  static __device__ __forceinline__ void wait(Barrier which, unsigned count) {
    const bool is_empty = which == kKeysEmpty || which == kValuesEmpty;
    mbarrier_wait(barrier(which, count), (count / kStages + (is_empty ? 1 : 0)) & 1);
  }
  /// For the whole warp.
  static __device__ __forceinline__ void arrive(Barrier which, unsigned count) {
    __syncwarp();
    if (lane_in_warp() == 0) mbarrier_arrive(barrier(which, count));
  }
};

}  // namespace tilewright::cuda
