// Hopper's bulk copies of boxes between global and shared memory (TMA). Coordinates go from the
// innermost axis out. What lies outside the tensor is read as zeros, and is not written.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace tilewright::cuda {

/// Where a load lands, and the barrier that counts its bytes.
struct TmaTarget {
  std::uint32_t address;
  std::uint32_t barrier;
};

/// True for one lane of a warp. The compiler then knows that copies have a single sender.
__device__ __forceinline__ bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.b32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected != 0;
}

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

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load(TmaTarget to, const CUtensorMap& map, int3 at,
                                         std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%2, {%3, %4, %5}], [%1], %6;"
      :
      : "r"(to.address), "r"(to.barrier), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "l"(policy)
      : "memory");
}

/// For a map of five axes, whose second and third the box spans.
__device__ __forceinline__ void tma_load_5d(TmaTarget to, const CUtensorMap& map, int3 at,
                                            std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%2, {%3, 0, 0, %4, %5}], [%1], %6;"
      :
      : "r"(to.address), "r"(to.barrier), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "l"(policy)
      : "memory");
}

/// Lands in the same place in each of a cluster's `blocks`.
__device__ __forceinline__ void tma_load_multicast(TmaTarget to, const CUtensorMap& map, int3 at,
                                                   int blocks, std::uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%2, {%3, %4, %5}], [%1], %6, %7;"
      :
      : "r"(to.address), "r"(to.barrier), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z),
        "h"(static_cast<std::uint16_t>((1 << blocks) - 1)), "l"(policy)
      : "memory");
}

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
__device__ __forceinline__ void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void tma_store(std::uint32_t address, const CUtensorMap& map, int3 at) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];"
               :
               : "r"(address), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z)
               : "memory");
}

/// Makes the thread's stores since the last call, even if there are none, count as one.
__device__ __forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but the thread's last kPending stores have read their shared memory.
template <int kPending>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

}  // namespace tilewright::cuda
