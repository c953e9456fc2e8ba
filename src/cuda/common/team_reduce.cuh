// The steps of a reduction over a team of threads: among the lanes of a warp by shuffles, and from
// a warp to the mailbox of each block in its cluster. A summary is any small struct with a `merge`.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "cuda/arch/mbarrier.cuh"
#include "cuda/arch/threads.cuh"

namespace tilewright::cuda {

/// The summary of a maximum.
template <class Unsigned>
struct Largest {
  Unsigned bits = 0;
};

template <class Unsigned>
__device__ __forceinline__ Largest<Unsigned> merge(Largest<Unsigned> a, Largest<Unsigned> b) {
  return {max(a.bits, b.bits)};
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
template <class Unsigned>
__device__ __forceinline__ Largest<Unsigned> join_lanes(Largest<Unsigned> largest, int first,
                                                        int end) {
  if (end < kWarpThreads) return join_by_shuffles(largest, first, end);
  if constexpr (sizeof(Unsigned) == 4) {
    return {__reduce_max_sync(kAllLanes, largest.bits)};
  } else {
    const unsigned high = __reduce_max_sync(kAllLanes, static_cast<unsigned>(largest.bits >> 32));
    const unsigned low = largest.bits >> 32 == high ? static_cast<unsigned>(largest.bits) : 0;
    return {Unsigned{high} << 32 | __reduce_max_sync(kAllLanes, low)};
  }
}

/// Writes a summary in `block`, whose barrier counts its bytes. The addresses are this block's own.
template <class Summary>
__device__ __forceinline__ void send_summary(unsigned block, std::uint32_t slot,
                                             std::uint32_t barrier, Summary summary) {
  const auto words = std::bit_cast<WordsOf<Summary>>(summary);
#pragma unroll
  for (unsigned i = 0; i < words.size(); ++i) st_async(block, slot + 4 * i, barrier, words[i]);
}

}  // namespace tilewright::cuda
