// A thread's place in its warp and its block.
#pragma once

#include "plan/hardware.h"

namespace tilewright::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int lane_in_warp() {
  return static_cast<int>(threadIdx.x % kWarpThreads);
}

__device__ __forceinline__ int thread_in_block() {
  return static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

__device__ __forceinline__ int threads_in_block() {
  return static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
}

/// Waits at one of the block's 16 numbered barriers, until `threads` have come to it.
__device__ __forceinline__ void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Tells the compiler that all lanes have the same value.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

}  // namespace tilewright::cuda
