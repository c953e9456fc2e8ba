// Merges summaries along the canonical tree: neighbours first, in a warp, a block or a cluster.
#pragma once

#include <cstdint>

#include "cuda/common/team_reduce.cuh"
#include "cuda/reduce/fiber_tile.cuh"
#include "numeric/reduce/statistics.h"

namespace tilewright::cuda {

/// Which of a fiber's threads need the result of a join.
enum class Audience : std::uint8_t { kLeader, kAll };

/// In a cluster, each mailbox follows a barrier that counts its bytes. Every thread calls this
/// early, and `connect_cluster` before its first join, as late as is free.
__device__ __forceinline__ void open_mailboxes(const FiberTeams& teams) {
  if (teams.cluster == 1) return;
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    mbarrier_init(shared_address(shared_memory() + teams.mailbox) - kBarrierBytes, 1);
    mbarrier_init(shared_address(shared_memory() + teams.amax_mailbox) - kBarrierBytes, 1);
  }
  cluster_arrive();
}

__device__ __forceinline__ void connect_cluster(const FiberTeams& teams) {
  if (teams.cluster > 1) cluster_wait();
}

/// Where a thread's summary goes among those of its block's fibers.
struct Post {
  int fiber;
  int fibers;
  int slot;
  int slots;
  /// This thread is number `copy` of the `copies` that have the same summary.
  int copy = 0;
  int copies = 1;
  int cluster = 1;
};

template <class Summary>
__device__ __forceinline__ void deliver(Summary summary, const Post& post, Summary* mailbox) {
  Summary* own = mailbox + post.fiber * post.slots + post.slot;
  if (post.cluster > 1) {
    const std::uint32_t barrier = shared_address(mailbox) - kBarrierBytes;
    if (threadIdx.x == 0 && threadIdx.y == 0)
      mbarrier_arrive_expect_tx(barrier, post.fibers * post.slots * sizeof summary);
#pragma unroll 1
    for (int block = post.copy; block < post.cluster; block += post.copies)
      send_summary(block, shared_address(own), barrier, summary);
    mbarrier_wait(barrier, 0);
    return;
  }
  if (post.copy == 0) *own = summary;
  __syncthreads();
}

/// Gives every thread the merge of all its fiber's slots. Every thread of the block calls it.
template <class Summary>
__device__ __forceinline__ Summary join_delivered(const Post& post, Summary* mailbox) {
  const int thread = static_cast<int>(threadIdx.x + blockDim.x * threadIdx.y);
  const int threads = static_cast<int>(blockDim.x * blockDim.y);
  // In each round, a group of up to 32 summaries takes as many lanes, and ends in its first slot.
#pragma unroll 1
  for (int count = post.slots, stride = 1; count > 1; stride *= kWarpThreads) {
    const int shift = min(32 - __clz(count - 1), 5);
    const int groups = (count + kWarpThreads - 1) / kWarpThreads;
    const int items = post.fibers * groups << shift;
#pragma unroll 1
    for (int item = thread; item - thread % kWarpThreads < items; item += threads) {
      const int fiber = groups == 1 ? item >> shift : (item >> shift) / groups;
      const int index = item - (fiber * groups << shift);
      const bool exists = item < items && index < count;
      Summary* slot = mailbox + fiber * post.slots + index * stride;
      const Summary merged = join_lanes(exists ? *slot : Summary{}, 1, 1 << shift);
      if (exists && index % kWarpThreads == 0) *slot = merged;
    }
    __syncthreads();
    count = groups;
  }
  return mailbox[post.fiber * post.slots];
}

template <class Summary>
__device__ __forceinline__ Summary join_slots(Summary summary, const Post& post, std::byte* room) {
  if (post.slots == 1) return summary;
  deliver(summary, post, reinterpret_cast<Summary*>(room));
  return join_delivered(post, reinterpret_cast<Summary*>(room));
}

}  // namespace tilewright::cuda
