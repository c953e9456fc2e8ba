// numeric/hadamard.h's rotation, of a row whose packets are drawn to a team's lanes in turn.
#pragma once

#include "cuda/arch/threads.cuh"
#include "numeric/hadamard.h"

namespace tilewright::cuda {

/// Pairs of the thread's own values that are kApart apart.
template <int kApart, int kCount>
__device__ __forceinline__ void butterflies(float (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if ((i & kApart) != 0) continue;
    const float sum = values[i] + values[i | kApart];
    values[i | kApart] = values[i] - values[i | kApart];
    values[i] = sum;
  }
}

/// The stages that pair values from kApart to kEnd apart, if that is below `limit`.
template <int kApart, int kEnd, int kCount>
__device__ __forceinline__ void own_stages(float (&values)[kCount], int limit) {
  if constexpr (kApart < kEnd) {
    if (kApart >= limit) return;
    butterflies<kApart>(values);
    own_stages<2 * kApart, kEnd>(values, limit);
  }
}

/// A block of `size` is a packet's values, then the packets of up to `lanes` neighbours, and then
/// the thread's further packets, unless kTeamsSpanBlocks. `mask` has at least those neighbours.
template <int kPacket, bool kTeamsSpanBlocks, int kCount>
__device__ __forceinline__ void rotate_blocks(float (&values)[kCount], int size, int lanes,
                                              unsigned mask) {
  own_stages<1, kPacket>(values, size);
  const int sharers = kTeamsSpanBlocks ? size / kPacket : min(size / kPacket, lanes);
#pragma unroll
  for (int distance = 1; distance < kMaxRotation / kPacket; distance *= 2) {
    if (distance >= sharers) break;
    const float sign = (thread_in_block() & distance) != 0 ? -1.0F : 1.0F;
#pragma unroll
    for (float& value : values) value = fmaf(value, sign, __shfl_xor_sync(mask, value, distance));
  }
  if constexpr (!kTeamsSpanBlocks) own_stages<kPacket, kCount>(values, size >> (__ffs(lanes) - 1));
  const float factor = hadamard_factor(size);
#pragma unroll
  for (float& value : values) value *= factor;
}

/// The usual size has a copy without branches, in which the additions overlap with the shuffles.
template <int kPacket, bool kTeamsSpanBlocks, int kCount>
__device__ __forceinline__ void rotate(float (&values)[kCount], int size, int lanes,
                                       unsigned mask) {
  if (size == kMaxRotation && (kTeamsSpanBlocks || lanes * kPacket >= kMaxRotation)) {
    rotate_blocks<kPacket, true>(values, kMaxRotation, lanes, mask);
  } else {
    rotate_blocks<kPacket, kTeamsSpanBlocks>(values, size, lanes, mask);
  }
}

}  // namespace tilewright::cuda
