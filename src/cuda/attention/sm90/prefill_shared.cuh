// What the warps of Hopper's prefill kernel share: their shared memory, and its barriers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/arch/tma.cuh"
#include "cuda/attention/jobs.cuh"
#include "numeric/attention/formulas.h"
#include "plan/attention/tiling.h"

namespace tilewright::cuda {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kConsumerRows = PrefillTiling::kWarpgroupRows;
inline constexpr int kScrubberThreads = 2 * kWarpThreads;
inline constexpr int kMaxSharedBytes = 227 * 1024;

/// What a row needs too seldom to keep in registers.
struct alignas(kPacketBytes) RowRecord {
  KeyRange visible;
  /// Of the segments that have been joined.
  scalar::Seen all;
};

/// A branch for soft-capping or for shares would cost the others registers.
template <DType kType, int kHeadDim, bool kHasCap, bool kTakesShares = false>
struct PrefillForm {
  static constexpr DType kDType = kType;
  static constexpr bool kIsInt8 = kDType == DType::kInt8;
  static constexpr bool kCaps = kHasCap;
  static constexpr bool kShares = kTakesShares;
  static constexpr int kDepth = kHeadDim;
  static constexpr int kWidth = std::min(kDepth, PrefillTiling::kMaxWidth);
  static constexpr int kLineBytes = kDepth * size_of(kDType);
  static constexpr int kTileRows = PrefillTiling::rows_for(kDType, kDepth, kCaps || kShares);
  static constexpr int kConsumers = kTileRows / kConsumerRows;
  static constexpr int kThreads = (kConsumers + 1) * kWarpgroupThreads;

  /// int8 keys are followed by both kinds of scale.
  static constexpr int kCodeBytes = kBlockKeys * kLineBytes;
  static constexpr int kKeyBytes = kCodeBytes + (kIsInt8 ? kBlockKeys * kScaleBytes : 0);
  static constexpr int kValueBytes = kIsInt8 ? kCodeBytes : kBlockKeys * kWidth * 2;

  /// The joined sums of a tile's earlier segments. For each 8 channels, each lane of a consumer
  /// warp has a packet. A row's record follows, and keeps the banks apart when they are read by
  /// rows.
  static constexpr int kSumPitch = (kWarpThreads + 1) * kPacketBytes;
  static constexpr int kWarpSumBytes = 16 * kSumPitch;

  /// Queries arrive in 16 bits, and int8 codes then take their place.
  static constexpr int kQueries = 1024;
  static constexpr int kConsumerQueryBytes = kConsumerRows * 2 * kDepth;
  static constexpr int kKeys = kQueries + kConsumers * kConsumerQueryBytes;
  static constexpr int kStages = std::min(
      (kMaxSharedBytes - kKeys - 4 * kConsumers * kWarpSumBytes) / (kKeyBytes + kValueBytes), 4);
  static constexpr int kValues = kKeys + kStages * kKeyBytes;
  static constexpr int kSums = kValues + kStages * kValueBytes;
  static constexpr int kBytes = kSums + 4 * kConsumers * kWarpSumBytes;

  enum Barrier : std::uint8_t {
    kKeysFull,
    kKeysEmpty,
    kValuesFull,
    kValuesEmpty,
    kValuesClean,
    kBarriers
  };

  static constexpr Barrier kValuesReady = kIsInt8 ? kValuesFull : kValuesClean;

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
  static __device__ __forceinline__ std::uint32_t queries(int consumer) {
    return start() + kQueries + consumer * kConsumerQueryBytes;
  }

  /// Of the values that a job sums.
  static __device__ __forceinline__ int first_channel(const AttentionJob& job) {
    return kDepth > kWidth ? job.part : 0;
  }

  // These take the count of the blocks of keys that came before one, in all jobs.

  static __device__ __forceinline__ std::uint32_t keys(unsigned count) {
    return start() + kKeys + count % kStages * kKeyBytes;
  }
  static __device__ __forceinline__ std::uint32_t values(unsigned count) {
    return start() + kValues + count % kStages * kValueBytes;
  }
  static __device__ __forceinline__ std::uint32_t barrier(Barrier which, unsigned count) {
    return start() + sizeof(JobQueue) + (which * kStages + count % kStages) * sizeof(std::uint64_t);
  }
  /// An empty stage is one that the block kStages earlier has left.
  static __device__ __forceinline__ void wait(Barrier which, unsigned count) {
    const bool is_empty = which == kKeysEmpty || which == kValuesEmpty;
    mbarrier_wait(barrier(which, count), (count / kStages + (is_empty ? 1 : 0)) & 1);
  }
  /// Of each warp. Where lanes read the stage themselves, as they do int8's scales, each arrives.
  static constexpr int arrivals(Barrier which) {
    return kIsInt8 && which == kKeysEmpty ? kWarpThreads : 1;
  }
  /// For the whole warp.
  static __device__ __forceinline__ void arrive(Barrier which, unsigned count) {
    __syncwarp();
    if (arrivals(which) > 1 || elect_one()) mbarrier_arrive(barrier(which, count));
  }
};

}  // namespace tilewright::cuda
