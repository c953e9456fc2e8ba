// The targets that can be planned for.

#include "tilewright/platform.h"

#include <fmt/format.h>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "plan/ascend/chip.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

// The SXM part. The domains were read from one chip, and others may differ a little.
Platform h100() {
  return {.name = "h100",
          .kind = Device::Kind::kCuda,
          .cores = 132,
          .near_bytes = 256 << 10,
          .on_chip_bytes = 228 << 10,
          .shared_cache_bytes = 50 << 20,
          .max_blocks_per_core = 32,
          .max_threads_per_core = 2048,
          .max_cluster = 16,
          .cluster_domains = {18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2}};
}

}  // namespace

Platform platform_of(Device device) {
  return device.kind == Device::Kind::kCpu ? cpu::platform() : cuda::platform(device.index);
}

Platform platform_named(std::string_view name) {
  if (name == "cpu") return platform_of(Device::cpu());
  if (name == "cuda") return platform_of(Device::cuda());
  if (name == "h100") return h100();
  if (const auto platform = ascend::find_platform(name)) return *platform;
  throw ArgumentError(fmt::format(R"(target must be one of "cpu", "cuda", "h100", {}, got "{}")",
                                  ascend::platform_names(), name));
}

int cuda_device_count() { return cuda::device_count(); }

}  // namespace tilewright
