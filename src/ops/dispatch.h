// Plans a validated problem for its device and hands it to that back end.
#pragma once

#include <span>
#include <vector>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "ops/arguments.h"
#include "tilewright/call.h"

namespace tilewright {

/// Checks that a device whose platform is `own` can run plans for the context's.
void check_platform(const Arguments& arguments, const Platform& chosen, const Platform& own);

/// Borrows `bytes` of device memory from the caller.
void* borrow_workspace(const Arguments& arguments, const Context& context, std::int64_t bytes);

/// The outputs that are given or, if there are none, contiguous ones with no data.
std::vector<MutableTensor> outputs_to_plan(std::span<const Spec> results,
                                           std::span<const MutableTensor> given);

/// `plan` turns a platform into the problem's tiling.
template <class Problem, class Planner>
void plan_and_run(const Arguments& arguments, const Problem& problem, const Context& context,
                  const Planner& plan) {
  const auto plan_for = [&](const Platform& own) {
    if (context.platform == nullptr) return plan(own);
    check_platform(arguments, *context.platform, own);
    return plan(*context.platform);
  };
  const Device device = arguments.device();
  if (device.kind == Device::Kind::kCpu) {
    const auto tiling = plan_for(cpu::platform());
    if (tiling.cores > 0) cpu::run(problem, tiling);
    return;
  }
  const auto tiling = plan_for(cuda::platform(device.index));
  if (tiling.cores == 0) return;
  cuda::run(problem, tiling,
            {.device = device.index,
             .stream = context.stream,
             .workspace = borrow_workspace(arguments, context, tiling.workspace)});
}

}  // namespace tilewright
