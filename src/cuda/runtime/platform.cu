// Reads a GPU's description from the driver.

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/backend.h"
#include "cuda/runtime/context.h"
#include "plan/hardware.h"
#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

// The largest cluster that Hopper can run.
constexpr int kLargestCluster = 16;

__global__ void probe() {}

// How many clusters of `size` blocks fit when each block takes a whole multiprocessor.
int clusters_that_fit(int size, int shared_bytes) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {static_cast<unsigned>(size), 1, 1};
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(size);
  config.blockDim = dim3(kWarpThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.attrs = &attribute;
  config.numAttrs = 1;
  int count = 0;
  if (cudaOccupancyMaxActiveClusters(&count, probe, &config) != cudaSuccess) cudaGetLastError();
  return count;
}

// The driver doesn't list the groups of multiprocessors (GPCs), whose sizes differ from chip to
// chip. They follow from how many clusters of each size fit, largest first.
std::vector<int> cluster_domains(int shared_bytes) {
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "probing clusters");
  check(cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
        "probing clusters");
  std::vector<int> domains;
  for (int size = kLargestCluster; size > 1; --size) {
    int unexplained = clusters_that_fit(size, shared_bytes);
    for (const int domain : domains) unexplained -= domain / size;
    for (int& domain : domains) {
      // A GPC has up to 18, which shows only in taking two clusters of 9.
      if (size == 9 && domain == kLargestCluster && unexplained > 0) {
        domain = 18;
        --unexplained;
      }
    }
    domains.insert(domains.end(), std::max(unexplained, 0), size);
  }
  return domains;
}

Platform describe_device(int device) {
  const DeviceScope scope(device);
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "reading a device's properties");
  if (properties.major < 8) {
    throw DeviceError(std::string(properties.name) + " is older than compute capability 8.0");
  }
  Platform platform{
      .name = properties.name,
      .kind = Device::Kind::kCuda,
      .cores = properties.multiProcessorCount,
      .near_bytes = 4LL * properties.regsPerMultiprocessor,
      .on_chip_bytes = static_cast<std::int64_t>(properties.sharedMemPerMultiprocessor),
      .shared_cache_bytes = properties.l2CacheSize,
      .max_blocks_per_core = properties.maxBlocksPerMultiProcessor,
      .max_threads_per_core = properties.maxThreadsPerMultiProcessor};

  // Later GPUs compile the sm_80 code, so it is the code that tells, not the device. Code that
  // was built for them has no wgmma.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, probe), "loading the kernels");
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  if (code.ptxVersion == 90 && std::getenv("TILEWRIGHT_PORTABLE_CUDA") == nullptr) {
    platform.cluster_domains = cluster_domains(static_cast<int>(properties.sharedMemPerBlockOptin));
    for (const int domain : platform.cluster_domains) {
      platform.max_cluster = std::clamp(domain, platform.max_cluster, kLargestCluster);
    }
  }
  return platform;
}

}  // namespace

int device_count() {
  static const int count = [] {
    int found = 0;
    if (cudaGetDeviceCount(&found) == cudaSuccess) return found;
    cudaGetLastError();
    return 0;
  }();
  return count;
}

const Platform& platform(int device) {
  if (device < 0 || device >= device_count()) {
    throw DeviceError("there is no device cuda:" + std::to_string(device) + ": " +
                      std::to_string(device_count()) + " GPUs were found");
  }
  struct Entry {
    std::once_flag once;
    Platform platform;
  };
  // Never destroyed, as other threads may still be in calls while the process exits.
  static auto* const entries = new Entry[device_count()];
  Entry& entry = entries[device];
  std::call_once(entry.once, [&] { entry.platform = describe_device(device); });
  return entry.platform;
}

}  // namespace tilewright::cuda
