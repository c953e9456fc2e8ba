// Barriers in shared memory, and words sent to another block of a cluster. Unlike a cluster
// barrier, these don't wait for a thread's earlier stores to reach memory. Clusters exist from
// Hopper on.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilewright::cuda {

__device__ __forceinline__ std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The inverse of `shared_address`.
__device__ __forceinline__ std::byte* in_shared(std::uint32_t address) {
  return static_cast<std::byte*>(__cvta_shared_to_generic(address));
}

__device__ __forceinline__ void mbarrier_init(std::uint32_t barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

__device__ __forceinline__ void mbarrier_arrive(std::uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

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

/// Waits for the end of the phase that has this parity.
__device__ __forceinline__ void mbarrier_wait(std::uint32_t barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done;\n"
#if __CUDA_ARCH__ >= 900
      "waiting: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
#else
      "waiting: mbarrier.test_wait.parity.shared.b64 done, [%0], %1;\n"
#endif
      "@!done bra waiting; }"
      :
      : "r"(barrier), "r"(parity)
      : "memory");
}

/// A block may send only to barriers that are ready. Every thread of a cluster calls this once its
/// block's are, and `cluster_wait` before its first `st_async`.
__device__ __forceinline__ void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;");
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
#endif
}

__device__ __forceinline__ void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
}

/// Arrives, and keeps the phase open until this many bytes have been sent.
__device__ __forceinline__ void mbarrier_arrive_expect_tx([[maybe_unused]] std::uint32_t barrier,
                                                          [[maybe_unused]] unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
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
