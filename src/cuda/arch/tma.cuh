// Hopper's tensor memory accelerator (TMA), which copies boxes between global and shared memory.
// Coordinates go from the innermost axis out. What lies outside the tensor is read as zeros, and is
// not written.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>

#include "cuda/arch/shared.cuh"

namespace tilewright::cuda {

/// Where a load lands, and the barrier that counts its bytes.
struct TmaTarget {
  std::uint32_t address;
  std::uint32_t barrier;
};

/// True for one lane of a warp. The compiler then knows that copies have a single sender.
__device__ __forceinline__ bool elect_one() { return cute::elect_one_sync() != 0; }

/// With `evict_normal`, an H100 would no longer merge the requests of several blocks for one line.
__device__ __forceinline__ std::uint64_t cache_policy(bool evict_first) {
  std::uint64_t policy = 0;
  if (evict_first) {  // NOLINT(bugprone-branch-clone): it doesn't read PTX.
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(policy));
  }
  return policy;
}

__device__ __forceinline__ void tma_load(TmaTarget to, const CUtensorMap& map, int3 at,
                                         std::uint64_t policy) {
  cute::SM90_TMA_LOAD_3D::copy(&map, in_shared<std::uint64_t>(to.barrier), policy,
                               in_shared(to.address), at.x, at.y, at.z);
}

__device__ __forceinline__ void tma_load_4d(TmaTarget to, const CUtensorMap& map, int4 at,
                                            std::uint64_t policy) {
  cute::SM90_TMA_LOAD_4D::copy(&map, in_shared<std::uint64_t>(to.barrier), policy,
                               in_shared(to.address), at.x, at.y, at.z, at.w);
}

/// Contiguous bytes need no map. Their addresses and their count are multiples of 16.
__device__ __forceinline__ void tma_load_bytes(TmaTarget to, const std::byte* source, int bytes,
                                               std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], "
      "[%1], %2, [%3], %4;"
      :
      : "r"(to.address), "l"(source), "r"(bytes), "r"(to.barrier), "l"(policy)
      : "memory");
}

/// For a map of five axes, whose second and third the box spans.
__device__ __forceinline__ void tma_load_5d(TmaTarget to, const CUtensorMap& map, int3 at,
                                            std::uint64_t policy) {
  cute::SM90_TMA_LOAD_5D::copy(&map, in_shared<std::uint64_t>(to.barrier), policy,
                               in_shared(to.address), at.x, 0, 0, at.y, at.z);
}

/// Lands in the same place in each of a cluster's blocks that has a bit in `blocks`.
__device__ __forceinline__ void tma_load_multicast(TmaTarget to, const CUtensorMap& map, int3 at,
                                                   std::uint16_t blocks, std::uint64_t policy) {
  cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, in_shared<std::uint64_t>(to.barrier), blocks, policy,
                                         in_shared(to.address), at.x, at.y, at.z);
}

__device__ __forceinline__ void tma_load_multicast_5d(TmaTarget to, const CUtensorMap& map, int3 at,
                                                      std::uint16_t blocks, std::uint64_t policy) {
  cute::SM90_TMA_LOAD_MULTICAST_5D::copy(&map, in_shared<std::uint64_t>(to.barrier), blocks, policy,
                                         in_shared(to.address), at.x, 0, 0, at.y, at.z);
}

// CuTe's prefetches take no cache policy.

/// Brings a box into L2, which is harmless even while another kernel writes it.
__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, int3 at,
                                             std::uint64_t policy) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;"
               :
               : "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "l"(policy)
               : "memory");
}

__device__ __forceinline__ void tma_prefetch_5d(const CUtensorMap& map, int3 at,
                                                std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.5d.L2.global.L2::cache_hint [%0, {%1, 0, 0, %2, %3}], %4;"
      :
      : "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "l"(policy)
      : "memory");
}

/// Each thread calls this between its writes to shared memory and the barrier before their store.
__device__ __forceinline__ void fence_proxy_async() { cute::tma_store_fence(); }

__device__ __forceinline__ void tma_store(std::uint32_t address, const CUtensorMap& map, int3 at) {
  cute::SM90_TMA_STORE_3D::copy(&map, in_shared(address), at.x, at.y, at.z);
}

}  // namespace tilewright::cuda
