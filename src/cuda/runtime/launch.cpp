#include "cuda/runtime/launch.h"

#include <array>
#include <utility>
#include <vector>

namespace tilewright::cuda {
namespace {

void raise_limits(Kernel& kernel, int device) {
  const std::uint64_t bit = device < 64 ? std::uint64_t{1} << device : 0;
  if ((kernel.prepared_devices.load() & bit) != 0) return;
  int most = 0;
  check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "reading the shared memory limit");
  check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
        "raising a kernel's shared memory limit");
  if (platform(device).has_clusters()) {
    check(cudaFuncSetAttribute(kernel.function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "allowing clusters of over 8 blocks");
  }
  kernel.prepared_devices |= bit;
}

template <class Arguments>
void enqueue(const void* function, const LaunchShape& shape, bool pdl, const Arguments& arguments,
             void* stream) {
  std::array<void*, kMaxKernelArguments> addresses{};
  for (std::size_t i = 0; i < arguments.size(); ++i)
    addresses.at(i) = const_cast<std::byte*>(arguments[i].data());  // NOLINT(*-const-cast)
  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = pdl ? 1 : 0;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {.x = static_cast<unsigned>(shape.cluster), .y = 1, .z = 1};
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = static_cast<std::size_t>(shape.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = shape.cluster > 1 ? 2U : 1U};
  check(cudaLaunchKernelExC(&config, function, addresses.data()), "launching a kernel");
}

}  // namespace

void launch_kernel(Kernel& kernel, const LaunchShape& shape, const Queue& queue,
                   std::span<const std::span<const std::byte>> arguments) {
  raise_limits(kernel, queue.device);
  const bool pdl = platform(queue.device).has_pdl();
  if (queue.recording == nullptr) {
    enqueue(kernel.function, shape, pdl, arguments, queue.stream);
    return;
  }
  std::vector<std::vector<std::byte>> copies;
  for (const auto argument : arguments) copies.emplace_back(argument.begin(), argument.end());
  queue.recording->emplace_back([function = kernel.function, shape, pdl, device = queue.device,
                                 copies = std::move(copies)](void* stream) {
    const DeviceScope scope(device);
    enqueue(function, shape, pdl, copies, stream);
  });
}

}  // namespace tilewright::cuda
