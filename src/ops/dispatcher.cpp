#include "ops/dispatcher.h"

#include <fmt/format.h>

#include <memory>

#include "plan/hardware.h"
#include "plan/layout/tiling.h"
#include "tilewright/device.h"

namespace tilewright {

Dispatcher::Dispatcher(const Arguments& arguments, const Context& context, BoundCall* bound)
    : arguments_(arguments),
      context_(context),
      bound_(bound),
      cpu_(on_cpu() ? cpu::recent_platform() : Platform{}),
      platform_(on_cpu() ? &cpu_ : &cuda::platform(arguments.device().index)) {
  if (context.platform == nullptr) return;
  const Platform& own = *platform_;
  const Platform& chosen = *context.platform;
  if (chosen.kind != own.kind || chosen.is_ascend() || chosen.cores < 1 || chosen.max_cluster < 1 ||
      chosen.max_cluster > own.max_cluster) {
    arguments.fail("the context's platform", fmt::format("be one that {} can run", own.name),
                   fmt::format("\"{}\" with {} cores and clusters of {}", chosen.name, chosen.cores,
                               chosen.max_cluster));
  }
  platform_ = &chosen;
}

std::byte* Dispatcher::workspace(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const auto& lend = on_cpu() ? context_.host_workspace : context_.workspace;
  if (!lend && bound_ != nullptr) {
    const auto owned = std::make_shared<DeviceBuffer>(bytes, arguments_.device());
    bound_->workspace_ = owned;
    return owned->data();
  }
  if (!lend && on_cpu()) {
    scratch_.reserve(ceil_div(bytes, sizeof(float)));
    return scratch_.bytes();
  }
  void* memory = lend ? lend(bytes) : nullptr;
  if (memory == nullptr)
    arguments_.fail("the context", fmt::format("lend a workspace of {} bytes", bytes), "none");
  const int alignment = on_cpu() ? kCacheLineBytes : kPacketBytes;
  if (reinterpret_cast<std::uintptr_t>(memory) % alignment != 0) {
    arguments_.fail("the context's workspace", fmt::format("be aligned to {} bytes", alignment),
                    fmt::format("address {}", memory));
  }
  return static_cast<std::byte*>(memory);
}

void Dispatcher::check_groups(const RowGroups& groups, std::int64_t rows) {
  if (!groups.present || !on_cpu()) return;
  if (bound_ == nullptr) {
    check_group_sizes(arguments_.op(), groups, rows);
    return;
  }
  const auto held = std::make_shared<RowGroups>(groups);
  note_address(held->sizes);
  bound_->steps_.emplace_back(
      [op = arguments_.op(), held, rows](void* /*stream*/) { check_group_sizes(op, *held, rows); });
}

void Dispatcher::copy(const CopyProblem& problem) {
  run(problem, plan_copy(problem, platform()), nullptr);
}

}  // namespace tilewright
