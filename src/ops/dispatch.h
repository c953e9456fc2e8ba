// Plans a validated problem for its device and hands it to that back end.
#pragma once

#include <span>
#include <vector>

#include "cpu/backend.h"
#include "cpu/runtime/staging.h"
#include "cuda/backend.h"
#include "ops/arguments.h"
#include "ops/transposed_inputs.h"
#include "tilewright/call.h"

namespace tilewright {

/// The platform that a call plans for: its device's, or the context's once that is checked.
class CallPlatform {
 public:
  CallPlatform(const Arguments& arguments, const Context& context);
  CallPlatform(const CallPlatform&) = delete;
  CallPlatform& operator=(const CallPlatform&) = delete;
  ~CallPlatform() = default;

  [[nodiscard]] const Platform& get() const { return *platform_; }

 private:
  Platform cpu_;
  const Platform* platform_;
};

/// Borrows `bytes` of device memory from the caller.
void* borrow_workspace(const Arguments& arguments, const Context& context, std::int64_t bytes);

/// Refuses tensors that a replay can't reach.
void check_replay(const Arguments& arguments);

/// The outputs that are given or, if there are none, contiguous ones with no data.
std::vector<MutableTensor> outputs_to_plan(std::span<const Spec> results,
                                           std::span<const MutableTensor> given);

/// Hands a planned problem to its back end. A CPU's takes its own workspace.
template <class Problem, class Tiling>
void run_planned(const Arguments& arguments, const Problem& problem, const Tiling& tiling,
                 const Context& context) {
  if (tiling.cores == 0) return;
  const Device device = arguments.device();
  if (device.kind == Device::Kind::kCpu) {
    cpu::run(problem, tiling);
    return;
  }
  cuda::run(problem, tiling,
            {.device = device.index,
             .stream = context.stream,
             .workspace = borrow_workspace(arguments, context, tiling.workspace)});
}

/// `build(transposed_inputs)` gives the problem, and `plan(problem, platform)` its tiling.
template <class Build, class Planner>
void transpose_and_run(const Arguments& arguments, const Context& context, const Build& build,
                       const Planner& plan) {
  const CallPlatform platform(arguments, context);
  TransposedInputs needed(platform.get());
  const auto problem = build(needed);
  const auto tiling = plan(problem, platform.get());
  if (needed.bytes() == 0 || tiling.cores == 0) {
    run_planned(arguments, problem, tiling, context);
    return;
  }
  cpu::Buffer own;
  void* workspace = arguments.device().kind == Device::Kind::kCpu
                        ? own.reserve(needed.bytes() / 4)
                        : borrow_workspace(arguments, context, needed.bytes() + tiling.workspace);
  auto* copies = static_cast<std::byte*>(workspace);
  TransposedInputs placed(platform.get(), copies);
  const auto on_copies = build(placed);
  for (const CopyProblem& copy : placed.copies())
    run_planned(arguments, copy, plan_copy(copy, platform.get()), context);
  run_planned(arguments, on_copies, tiling,
              {.stream = context.stream,
               .workspace = [&](std::size_t) { return copies + placed.bytes(); }});
}

}  // namespace tilewright
