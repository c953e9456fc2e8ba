// A thread's asynchronous copies from global to shared memory, which cuda::ptx doesn't cover.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/shared.cuh"

namespace tilewright::cuda {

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

/// Arrives at a barrier in shared memory once all of this thread's copies so far have landed.
__device__ __forceinline__ void cp_async_arrive(std::uint32_t barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Closes a batch of copies.
__device__ __forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;"); }

__device__ __forceinline__ void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Waits for all batches but the newest kPending.
template <int kPending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace tilewright::cuda
