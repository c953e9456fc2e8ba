// The largest word among the threads that share a span: part of a warp, a block, or a cluster.
#pragma once

#include <cstdint>

#include "cuda/common/team_reduce.cuh"
#include "plan/quant/tiling.h"

namespace tilewright::cuda {

/// A reduction in two halves, `post` and `collect`, so that a warp can work on its next row while
/// the others catch up. Every thread of the block calls them in turn, at least once.
///
/// Warps meet in a mailbox with two sides, each with a barrier. A warp posts round n + 2 only after
/// all have posted round n + 1, which they do after reading round n: two sides are enough.
template <bool kWholeWarps>
class TeamMax {
 public:
  __device__ __forceinline__ TeamMax(std::uint32_t mailbox, int cluster)
      : mailbox_(mailbox), cluster_(cluster), warps_(blockDim.x / kWarpThreads * cluster) {
    if (warps_ <= 1) return;
    if (threadIdx.x == 0) {
      // In a cluster, a barrier has one arrival and then counts the bytes that come in.
      const unsigned arrivals = cluster == 1 ? blockDim.x : 1;
      mbarrier_init(mailbox, arrivals);
      mbarrier_init(mailbox + 8, arrivals);
      // A side is read four words at a time.
#pragma unroll 1
      for (unsigned padding = warps_; padding % 4 != 0; ++padding) {
        store_word(words() + 4 * padding, 0);
        store_word(words() + side_bytes() + 4 * padding, 0);
      }
    }
    if (cluster > 1) {
      cluster_arrive();
    } else {
      __syncthreads();
    }
  }

  /// Call once before the first `post`, as late as is free: it waits for the cluster's mailboxes.
  __device__ __forceinline__ void connect() const {
    if (cluster_ > 1) cluster_wait();
  }

  __device__ __forceinline__ void post(std::uint32_t word) {
    const bool is_part_of_warp = !kWholeWarps && warps_ == 0;
    const int lanes = is_part_of_warp ? static_cast<int>(blockDim.x) : kWarpThreads;
    own_ = join_lanes(Largest<std::uint32_t>{word}, 1, lanes);
    if (cluster_ > 1) {
      __syncwarp();  // A few lanes' posts speak for all the lanes' reads of the last round.
      send_to_cluster();
    } else if (warps_ > 1) {
      if (lane() == 0) store_word(words() + 4 * (threadIdx.x / kWarpThreads), own_.bits);
      mbarrier_arrive(barrier());
    }
  }

  __device__ __forceinline__ std::uint32_t collect() {
    if (warps_ <= 1) return own_.bits;
    mbarrier_wait(barrier(), round_ / 2 % 2);
    static_assert(kMaxTeamWarps <= 4 * kWarpThreads);
    uint4 four;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                 : "r"(words() + min(16 * lane(), side_bytes() - 16))
                 : "memory");
    ++round_;
    return __reduce_max_sync(kAllLanes, max(max(four.x, four.y), max(four.z, four.w)));
  }

 private:
  static __device__ __forceinline__ void store_word(std::uint32_t address, std::uint32_t word) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(word) : "memory");
  }

  static __device__ __forceinline__ unsigned lane() { return threadIdx.x % kWarpThreads; }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t barrier() const {
    return mailbox_ + round_ % 2 * 8;
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t words() const {
    return mailbox_ + kMailboxHeaderBytes + round_ % 2 * side_bytes();
  }

  [[nodiscard]] __device__ __forceinline__ unsigned side_bytes() const {
    return mailbox_side_bytes(warps_);
  }

  // Lane n sends the warp's word to block n.
  __device__ __forceinline__ void send_to_cluster() const {
    if (threadIdx.x == 0) mbarrier_arrive_expect_tx(barrier(), 4 * warps_);
    const unsigned warp = (block_in_cluster() * blockDim.x + threadIdx.x) / kWarpThreads;
    if (lane() < cluster_) send_summary(lane(), words() + 4 * warp, barrier(), own_);
  }

  std::uint32_t mailbox_;
  unsigned cluster_;
  // In the whole team: 0 if it is part of a warp.
  unsigned warps_;
  unsigned round_ = 0;
  Largest<std::uint32_t> own_;
};

}  // namespace tilewright::cuda
