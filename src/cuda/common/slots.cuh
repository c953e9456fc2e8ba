// Each thread's own shared memory, filled by asynchronous copies. A thread reads only what it
// copied itself, so rows are double-buffered with no barrier.
#pragma once

#include <cstddef>
#include <cstdint>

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

/// The condition is a predicate, because the assembler pads a copy that follows a branch. Only with
/// kShared, for what other threads will copy too, does a whole packet stay in the L1 cache.
template <int kBytes, bool kShared = false>
__device__ __forceinline__ void cp_async(std::uint32_t target, const std::byte* source,
                                         bool wanted = true) {
  const int condition = wanted ? 1 : 0;
  if constexpr (kBytes == 16 && !kShared) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
        :
        : "r"(target), "l"(source), "r"(condition));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], %3; }"
        :
        : "r"(target), "l"(source), "r"(condition), "n"(kBytes));
  }
}

/// Copies the first `bytes` of a packet, and fills the rest with zeros.
__device__ __forceinline__ void cp_async_zfill(std::uint32_t target, const std::byte* source,
                                               int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(bytes));
}

/// Closes a batch of copies.
__device__ __forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;"); }

__device__ __forceinline__ void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Waits for all batches but the newest.
__device__ __forceinline__ void cp_async_wait_older() {
  asm volatile("cp.async.wait_group 1;" ::: "memory");
}

}  // namespace tilewright::cuda
