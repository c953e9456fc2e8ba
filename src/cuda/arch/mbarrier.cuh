// Barriers in shared memory (mbarrier), and words sent to another block of a cluster. Unlike a
// cluster barrier, these don't wait for a thread's earlier stores to reach memory.
#pragma once

#include <cstdint>
#include <cuda/ptx>

#include "cuda/arch/cluster.cuh"
#include "cuda/arch/shared.cuh"

namespace tilewright::cuda {

__device__ __forceinline__ void mbarrier_init(std::uint32_t barrier, unsigned arrivals) {
  ptx::mbarrier_init(in_shared<std::uint64_t>(barrier), arrivals);
}

__device__ __forceinline__ void mbarrier_arrive(std::uint32_t barrier) {
  ptx::mbarrier_arrive(in_shared<std::uint64_t>(barrier));
}

/// Whether the phase that has this parity has ended.
__device__ __forceinline__ bool mbarrier_test(std::uint32_t barrier, unsigned parity) {
  return ptx::mbarrier_test_wait_parity(in_shared<std::uint64_t>(barrier), parity);
}

__device__ __forceinline__ void mbarrier_wait(std::uint32_t barrier, unsigned parity) {
#if __CUDA_ARCH__ >= 900
  while (!ptx::mbarrier_try_wait_parity(in_shared<std::uint64_t>(barrier), parity)) {
  }
#else
  while (!mbarrier_test(barrier, parity)) {
  }
#endif
}

/// Arrives, and keeps the phase open until this many bytes have been sent.
__device__ __forceinline__ void mbarrier_arrive_expect_tx([[maybe_unused]] std::uint32_t barrier,
                                                          [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                 in_shared<std::uint64_t>(barrier), bytes);
#endif
}

// The next two are PTX because cuda::ptx has no `mapa`, and its remote arrival releases at the
// cluster's scope, which is a fence on all of the thread's stores.

/// Arrives at the same barrier in another block of the cluster, or in this one.
__device__ __forceinline__ void mbarrier_arrive_remote([[maybe_unused]] unsigned block,
                                                       [[maybe_unused]] std::uint32_t barrier) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .b32 barrier;\n"
      "mapa.shared::cluster.u32 barrier, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [barrier]; }"
      :
      : "r"(barrier), "r"(block)
      : "memory");
#endif
}

/// Writes a word in `block`, whose barrier counts it. The addresses are this block's own.
__device__ __forceinline__ void st_async([[maybe_unused]] unsigned block,
                                         [[maybe_unused]] std::uint32_t address,
                                         [[maybe_unused]] std::uint32_t barrier,
                                         [[maybe_unused]] std::uint32_t word) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .b32 word, barrier;\n"
      "mapa.shared::cluster.u32 word, %0, %2;\n"
      "mapa.shared::cluster.u32 barrier, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [word], %3, [barrier]; }"
      :
      : "r"(address), "r"(barrier), "r"(block), "r"(word)
      : "memory");
#endif
}

}  // namespace tilewright::cuda
