#include "ops/dispatch.h"

#include <fmt/format.h>

namespace tilewright {

CallPlatform::CallPlatform(const Arguments& arguments, const Context& context)
    : platform_(context.platform) {
  const Device device = arguments.device();
  const Platform& own =
      device.kind == Device::Kind::kCpu ? cpu_ = cpu::platform() : cuda::platform(device.index);
  if (platform_ == nullptr) {
    platform_ = &own;
    return;
  }
  const Platform& chosen = *platform_;
  if (chosen.kind != own.kind || chosen.is_ascend() || chosen.cores < 1 || chosen.max_cluster < 1 ||
      chosen.max_cluster > own.max_cluster) {
    arguments.fail("the context's platform", fmt::format("be one that {} can run", own.name),
                   fmt::format("\"{}\" with {} cores and clusters of {}", chosen.name, chosen.cores,
                               chosen.max_cluster));
  }
}

void* borrow_workspace(const Arguments& arguments, const Context& context, std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = context.workspace ? context.workspace(bytes) : nullptr;
  if (memory == nullptr) {
    arguments.fail("the context", fmt::format("lend a workspace of {} bytes", bytes), "none");
  }
  return memory;
}

void check_replay(const Arguments& arguments) {
  if (arguments.device().kind != Device::Kind::kCpu)
    arguments.fail("a replay's tensors", "be on the CPU", to_string(arguments.device()));
}

std::vector<MutableTensor> outputs_to_plan(std::span<const Spec> results,
                                           std::span<const MutableTensor> given) {
  std::vector<MutableTensor> outputs(given.begin(), given.end());
  if (!given.empty()) return outputs;
  for (const Spec& spec : results) outputs.emplace_back(nullptr, spec.dtype, spec.shape);
  return outputs;
}

}  // namespace tilewright
