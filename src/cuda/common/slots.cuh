// Each thread's own shared memory, filled by asynchronous copies. A thread reads only what it
// copied itself, so rows are double-buffered with no barrier.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/cp_async.cuh"
#include "cuda/arch/threads.cuh"

namespace tilewright::cuda {

/// A position in a thread's bytes. The threads of a warp are interleaved 16 bytes at a time, which
/// avoids bank conflicts and makes every offset a constant.
class Slots {
 public:
  __device__ __forceinline__ Slots(std::uint32_t shared_base, int thread_bytes) {
    const int thread = thread_in_block();
    const int lane = thread % kWarpThreads;
    address_ = shared_base + (thread - lane) * thread_bytes + lane * 16;
  }

  /// `bytes` is a multiple of 16.
  [[nodiscard]] __device__ __forceinline__ Slots skip(int bytes) const {
    Slots later = *this;
    later.address_ += bytes * kWarpThreads;
    return later;
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t address(unsigned byte) const {
    return address_ + byte / 16 * (16 * kWarpThreads) + byte % 16;
  }

  /// Where the first lane's slots are, for a warp that uses them as one stretch of memory.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t warp_address() const {
    return address_ - threadIdx.x % kWarpThreads * 16;
  }

  /// `byte` is a multiple of 16.
  template <int kWords>
  __device__ __forceinline__ void read(int byte, std::uint32_t (&words)[kWords]) const {
#pragma unroll
    for (int word = 0; word < kWords; word += 4) {
      asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[word]), "=r"(words[word + 1]), "=r"(words[word + 2]),
                     "=r"(words[word + 3])
                   : "r"(address(byte) + word * 4 * kWarpThreads));
    }
  }

  template <int kWords>
  __device__ __forceinline__ void write(const std::uint32_t (&words)[kWords]) const {
#pragma unroll
    for (int word = 0; word < kWords; word += 4) {
      asm volatile("st.shared.v4.b32 [%4], {%0, %1, %2, %3};"
                   :
                   : "r"(words[word]), "r"(words[word + 1]), "r"(words[word + 2]),
                     "r"(words[word + 3]), "r"(address(4 * word)));
    }
  }

 private:
  std::uint32_t address_;
};

}  // namespace tilewright::cuda
