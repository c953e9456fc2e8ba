// A thread's place in its warp and its block.
#pragma once

#include "plan/hardware.h"

namespace tilewright::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int thread_in_block() {
  return static_cast<int>(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z));
}

__device__ __forceinline__ int threads_in_block() {
  return static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
}

}  // namespace tilewright::cuda
