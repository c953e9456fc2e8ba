// Hands a call's planned steps to its device's back end, or records them in a bound call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "cpu/backend.h"
#include "cpu/runtime/scratch.h"
#include "cuda/backend.h"
#include "ops/arguments.h"
#include "tilewright/call.h"

namespace tilewright {

/// An operator says what its steps are in the same way whether it is being run or bound.
class Dispatcher {
 public:
  /// Without `bound`, each step is carried out at once. Checks the context's platform.
  Dispatcher(const Arguments& arguments, const Context& context, BoundCall* bound = nullptr);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher() = default;

  /// What to plan for: the context's platform, or else the device's own.
  [[nodiscard]] const Platform& platform() const { return *platform_; }

  /// Memory for all the steps. A call asks once.
  std::byte* workspace(std::int64_t bytes);

  /// A step that checks counts in host memory against the rows there are. It comes before any that
  /// writes. A GPU's kernels clamp the counts instead.
  void check_groups(const RowGroups& groups, std::int64_t rows);

  /// `workspace` has the bytes that the tiling asks for.
  template <class Problem, class Tiling>
  void run(const Problem& problem, const Tiling& tiling, std::byte* workspace) {
    if (tiling.cores == 0) return;
    if (!on_cpu()) {
      cuda::run(problem, tiling,
                {.device = arguments_.device().index,
                 .stream = context_.stream,
                 .workspace = workspace,
                 .recording = bound_ != nullptr ? &bound_->steps_ : nullptr});
    } else if (bound_ != nullptr) {
      cpu::prepare_threads(tiling.cores);
      const auto held = std::make_shared<Problem>(problem);
      held->for_each_address([&](auto& address) { note_address(address); });
      bound_->steps_.emplace_back([=](void* /*stream*/) { cpu::run(*held, tiling, workspace); });
    } else {
      cpu::run(problem, tiling, workspace);
    }
  }

  /// Plans a copy, and runs it.
  void copy(const CopyProblem& problem);

  /// Where a bound CPU call holds its pointers. Writing them aims it at other tensors, which is
  /// right if those have the same layout and alignment, and overlap as the first ones did.
  static std::span<const std::byte** const> addresses_of(BoundCall& bound) {
    return bound.addresses_;
  }

 private:
  template <class Byte>
  void note_address(Byte*& address) {
    // NOLINTNEXTLINE(*-const-cast): an output's is only ever replaced by another output's.
    if (address != nullptr) bound_->addresses_.push_back(const_cast<const std::byte**>(&address));
  }

  [[nodiscard]] bool on_cpu() const { return arguments_.device().kind == Device::Kind::kCpu; }

  const Arguments& arguments_;
  const Context& context_;
  BoundCall* bound_;
  Platform cpu_;
  const Platform* platform_;
  cpu::Buffer scratch_;
};

}  // namespace tilewright
