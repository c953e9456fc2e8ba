// Launches a kernel as its plan says.
#pragma once

#include <atomic>
#include <cstdint>

#include "cuda/backend.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {

/// On Hopper a kernel may start while the one before it in the stream is finishing, which hides the
/// launch. This waits for that one's writes.
__device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel start early in turn.
__device__ __forceinline__ void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// A kernel calls this, or its first half, before it touches global memory.
__device__ __forceinline__ void pdl_wait_and_launch_dependents() {
  pdl_wait();
  pdl_launch_dependents();
}

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int cluster = 1;
  int shared_bytes = 0;
};

/// The device must be current.
template <auto kKernel, class... Arguments>
void launch(const LaunchShape& shape, const Queue& queue, const Arguments&... arguments) {
  const Platform& device = platform(queue.device);
  static std::atomic<std::uint64_t> prepared_devices{0};
  const std::uint64_t bit = queue.device < 64 ? std::uint64_t{1} << queue.device : 0;
  if ((prepared_devices.load() & bit) == 0) {
    int most = 0;
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, queue.device),
          "reading the shared memory limit");
    check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "raising a kernel's shared memory limit");
    if (device.max_cluster > 1) {
      check(cudaFuncSetAttribute(kKernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "allowing clusters of over 8 blocks");
    }
    prepared_devices |= bit;
  }

  cudaLaunchAttribute attributes[2]{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = device.max_cluster > 1 ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  cudaLaunchConfig_t config{};
  config.gridDim = shape.grid;
  config.blockDim = shape.block;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = static_cast<cudaStream_t>(queue.stream);
  config.attrs = attributes;
  config.numAttrs = shape.cluster > 1 ? 2 : 1;
  check(cudaLaunchKernelEx(&config, kKernel, arguments...), "launching a kernel");
}

}  // namespace tilewright::cuda
