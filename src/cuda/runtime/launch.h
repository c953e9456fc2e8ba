// The host's side of a launch, which is the same code for every kernel.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "cuda/backend.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {

inline constexpr int kMaxKernelArguments = 8;

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int cluster = 1;
  int shared_bytes = 0;
};

struct Kernel {
  const void* function;
  /// A bit for each device on which its limits have been raised.
  std::atomic<std::uint64_t> prepared_devices{0};
};

/// `arguments` has the bytes of each of the kernel's parameters.
void launch_kernel(Kernel& kernel, const LaunchShape& shape, const Queue& queue,
                   std::span<const std::span<const std::byte>> arguments);

}  // namespace tilewright::cuda
