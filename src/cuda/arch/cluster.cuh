// The blocks of a cluster wait for each other, and read each other's shared memory. Clusters exist
// from Hopper on, and these functions do nothing in code for earlier GPUs.
#pragma once

#include <cuda/ptx>

namespace tilewright::cuda {

namespace ptx = ::cuda::ptx;

/// A block may send only to barriers that are ready. Every thread of a cluster calls this once its
/// block's are, and `cluster_wait` before its first `st_async`.
__device__ __forceinline__ void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  __syncwarp();
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
#endif
}

__device__ __forceinline__ void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  ptx::barrier_cluster_wait();
#endif
}

__device__ __forceinline__ unsigned block_in_cluster() {
#if __CUDA_ARCH__ >= 900
  return ptx::get_sreg_cluster_ctarank();
#else
  return 0;
#endif
}

/// Unlike `cluster_arrive`, this lets the blocks read each other's earlier stores.
__device__ __forceinline__ void cluster_sync() {
#if __CUDA_ARCH__ >= 900
  __syncwarp();
  ptx::barrier_cluster_arrive();
  ptx::barrier_cluster_wait();
#endif
}

/// What `block` has at the place of `own` in shared memory.
template <class Value>
__device__ __forceinline__ Value read_remote([[maybe_unused]] unsigned block, const Value& own) {
#if __CUDA_ARCH__ >= 900
  return *static_cast<const Value*>(__cluster_map_shared_rank(&own, block));
#else
  return own;
#endif
}

}  // namespace tilewright::cuda
