// Contiguous bytes at any alignment, which the lanes of a warp move together in aligned packets.
// In between they lie in a staging tile in shared memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "cuda/common/slots.cuh"

namespace tilewright::cuda {

/// A thread's place among those that share a staging tile.
struct Lane {
  int index;
  int count;
};

/// The bytes from a packet's start to `address`.
__device__ __forceinline__ unsigned shift_of(const std::byte* address) {
  return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) % kPacketBytes;
}

/// The 16 bytes of shared memory that start `shift` bytes, under 16, after `aligned`.
template <int kBytes>
__device__ __forceinline__ uint4 read_shifted(const std::byte* aligned, int shift) {
  const uint4 low = reinterpret_cast<const uint4*>(aligned)[0];
  const uint4 high = reinterpret_cast<const uint4*>(aligned)[1];
  std::uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
  if constexpr (kBytes < 4) {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * shift);
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Contiguous bytes, as a head, a body of aligned 16-byte units, and a tail.
struct Parts {
  __device__ __forceinline__ Parts(const std::byte* address, unsigned bytes)
      : head(min(-static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) % 16, bytes)),
        tail(bytes - (bytes - head) % 16),
        edges(head + bytes - tail) {}

  /// The offset of the head's and the tail's bytes, counted together.
  [[nodiscard]] __device__ __forceinline__ unsigned edge(unsigned byte) const {
    return byte < head ? byte : byte - head + tail;
  }

  unsigned head;
  unsigned tail;
  unsigned edges;
};

/// A whole warp starts copying up to kUnits packets a lane, which land `shift_of(source)` into the
/// staging tile. No lane waits for memory: the first packet is read from its start, which is inside
/// the same allocation, and the last only as far as the bytes go.
template <int kUnits>
__device__ __forceinline__ void fetch_shifted(std::uint32_t staging, const std::byte* source,
                                              int bytes, int lane) {
  constexpr int kStep = kWarpThreads * kPacketBytes;
  const int shift = static_cast<int>(shift_of(source));
  const int own = lane * kPacketBytes;
  const int end = bytes == 0 ? 0 : shift + bytes;
  const int whole = end & -kPacketBytes;
  source -= shift;
#pragma unroll
  for (int byte = 0; byte < kUnits * kStep; byte += kStep) {
    cp_async<kPacketBytes>(staging + own + byte, source + own + byte, byte < whole - own);
  }
  if (lane == 0 && whole < end) cp_async_zfill(staging + whole, source + whole, end - whole);
}

/// Writes the start of a staging tile, of up to kUnits packets a lane, as elements of kBytes.
template <int kBytes, int kUnits>
__device__ __forceinline__ void store_shifted(std::byte* target, const std::byte* staging,
                                              unsigned bytes, Lane lane) {
  const Parts parts(target, bytes);
#pragma unroll
  for (int unit = 0; unit < kUnits; ++unit) {
    const unsigned byte = 16 * (lane.index + unit * lane.count);
    const uint4 four = read_shifted<kBytes>(staging + byte, static_cast<int>(parts.head));
    if (parts.head + byte < parts.tail) write_element(target + parts.head + byte, four);
  }
#pragma unroll 1
  for (unsigned edge = lane.index * kBytes; edge < parts.edges; edge += lane.count * kBytes) {
    write_element(target + parts.edge(edge),
                  read_element<UnsignedOf<kBytes>>(staging + parts.edge(edge)));
  }
}

}  // namespace tilewright::cuda
