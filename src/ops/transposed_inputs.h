// Gives an operator a contiguous copy of an input whose memory runs across the way that it reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/arena.h"
#include "core/problems/layout.h"
#include "ops/dispatcher.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

class TransposedInputs {
 public:
  /// The copies lie from `workspace` on. While planning, there is none.
  explicit TransposedInputs(const Platform& platform, std::byte* workspace = nullptr)
      : platform_(platform), workspace_(workspace) {}

  /// Returns x, or a copy whose memory runs through the axes in `order`, outermost first. It is
  /// broadcast where x is.
  Tensor arrange(const Tensor& x, const Dims& order);
  /// In C order.
  Tensor arrange(const Tensor& x);

  [[nodiscard]] const Platform& platform() const { return platform_; }
  [[nodiscard]] const std::vector<CopyProblem>& copies() const { return copies_; }
  [[nodiscard]] std::int64_t bytes() const { return arena_.bytes(); }

  void add_to(Plan& plan) const;

 private:
  const Platform& platform_;
  std::byte* workspace_;
  Arena arena_;
  std::vector<CopyProblem> copies_;
};

/// The axes of `strides` from the largest magnitude to the smallest, after those that are zero.
Dims memory_order(const Dims& strides);

/// Dispatches one problem, after the copies of its inputs that it needs. `build(transposed_inputs)`
/// gives the problem, and `plan(problem, platform)` its tiling.
template <class Build, class Planner>
void dispatch_transposing(Dispatcher& dispatcher, const Build& build, const Planner& plan) {
  TransposedInputs needed(dispatcher.platform());
  const auto problem = build(needed);
  const auto tiling = plan(problem, dispatcher.platform());
  if (tiling.cores == 0) return;
  std::byte* workspace = dispatcher.workspace(needed.bytes() + tiling.workspace);
  if (needed.bytes() == 0) {
    dispatcher.run(problem, tiling, workspace);
    return;
  }
  TransposedInputs placed(dispatcher.platform(), workspace);
  const auto on_copies = build(placed);
  for (const CopyProblem& copy : placed.copies()) dispatcher.copy(copy);
  dispatcher.run(on_copies, tiling, workspace + placed.bytes());
}

}  // namespace tilewright
