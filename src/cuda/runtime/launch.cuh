// Launches a kernel as its plan says.
#pragma once

#include <array>
#include <span>
#include <type_traits>

#include "cuda/runtime/launch.h"

namespace tilewright::cuda {

/// With programmatic dependent launch (PDL), a kernel may start while the one before it in the
/// stream is finishing, which hides the launch. This waits for that one's writes.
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

template <auto kKernel, class... Parameters>
void launch_as(void (* /*signature*/)(Parameters...), const LaunchShape& shape, const Queue& queue,
               const std::type_identity_t<Parameters>&... arguments) {
  static Kernel kernel{.function = reinterpret_cast<const void*>(kKernel)};
  static_assert(sizeof...(arguments) <= kMaxKernelArguments);
  launch_kernel(kernel, shape, queue,
                std::array{std::as_bytes(std::span<const Parameters>(&arguments, 1))...});
}

/// Enqueues the kernel, or records it if the queue does that. The device must be current.
template <auto kKernel, class... Arguments>
void launch(const LaunchShape& shape, const Queue& queue, const Arguments&... arguments) {
  launch_as<kKernel>(decltype(kKernel){}, shape, queue, arguments...);
}

}  // namespace tilewright::cuda
