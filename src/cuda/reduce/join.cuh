// Merges summaries along the canonical tree: neighbours first, in a warp, a block or a cluster.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cuda/arch/mbarrier.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/reduce/fiber_tile.cuh"
#include "numeric/statistics.h"

namespace tilewright::cuda {

using scalar::merge;

/// A summary that is just the largest word.
template <class Word>
struct Largest {
  Word word = 0;
};

template <class Word>
__device__ __forceinline__ Largest<Word> merge(Largest<Word> a, Largest<Word> b) {
  return {max(a.word, b.word)};
}

template <class Summary>
using WordsOf = std::array<std::uint32_t, sizeof(Summary) / 4>;

/// Merges the summaries of each `end` lanes, in which runs of `first` lanes have the same one.
template <class Summary>
__device__ __forceinline__ Summary join_by_shuffles(Summary summary, int first, int end) {
#pragma unroll
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    if (distance < first) continue;
    if (distance >= end) break;
    auto other = std::bit_cast<WordsOf<Summary>>(summary);
#pragma unroll
    for (std::uint32_t& word : other) word = __shfl_xor_sync(kAllLanes, word, distance);
    summary = merge(summary, std::bit_cast<Summary>(other));
  }
  return summary;
}

template <class Summary>
__device__ __forceinline__ Summary join_lanes(Summary summary, int first, int end) {
  return join_by_shuffles(summary, first, end);
}

/// A whole warp has an instruction for this.
template <class Word>
__device__ __forceinline__ Largest<Word> join_lanes(Largest<Word> largest, int first, int end) {
  if (end < kWarpThreads) return join_by_shuffles(largest, first, end);
  if constexpr (sizeof(Word) == 4) {
    return {__reduce_max_sync(kAllLanes, largest.word)};
  } else {
    const unsigned high = __reduce_max_sync(kAllLanes, static_cast<unsigned>(largest.word >> 32));
    const unsigned low = largest.word >> 32 == high ? static_cast<unsigned>(largest.word) : 0;
    return {Word{high} << 32 | __reduce_max_sync(kAllLanes, low)};
  }
}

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
    const auto sent = std::bit_cast<WordsOf<Summary>>(summary);
#pragma unroll 1
    for (int block = post.copy; block < post.cluster; block += post.copies) {
#pragma unroll
      for (unsigned i = 0; i < sent.size(); ++i)
        st_async(block, shared_address(own) + 4 * i, barrier, sent[i]);
    }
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
