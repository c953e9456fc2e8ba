// The chip that a plan is replayed on, and each family's kernel.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "ascend/replay/core.h"
#include "core/problems/elementwise.h"
#include "core/problems/layout.h"
#include "core/problems/matmul.h"
#include "core/problems/quant.h"
#include "core/problems/reduce.h"
#include "plan/ascend/split.h"
#include "tilewright/ascend.h"

namespace tilewright::ascend {

class Machine {
 public:
  Machine(Platform platform, const Plan& plan, std::span<const MutableTensor> outputs);

  ReplayReport replay(const Call& call);

  [[nodiscard]] const Platform& platform() const { return platform_; }
  /// The one that is being replayed.
  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// Starts a kernel, which has `cores` of the chip's at its disposal and uses no more than
  /// `workspace` bytes, however many the plan reserves.
  void launch(const Plan& plan, int cores, std::int64_t workspace);

  /// Runs a `Kernel(machine, core, arguments...)` on each core in turn, with `step` for each of the
  /// tiles that the split gives it. The cores then wait for each other.
  template <class Kernel, class... Arguments>
  void run(const Split& split, Schedule::Dealing dealing, void (Kernel::*step)(std::int64_t),
           const Arguments&... arguments) {
    for (int id = 0; id < split.cores && split.tiles > 0; ++id) {
      Kernel kernel(*this, start(id), arguments...);
      for (std::int64_t turn = 0; turn < std::min(split.count_of(id), split.tiles + 1); ++turn) {
        const bool in_turn = dealing == Schedule::Dealing::kInTurn;
        // As on a device, a number beyond the last tile lands on another.
        (kernel.*step)((in_turn ? id + turn * split.cores : split.first_of(id) + turn) %
                       split.tiles);
      }
    }
    memory_.synchronize();
  }

  [[nodiscard]] std::byte* workspace(std::int64_t offset, std::int64_t bytes) {
    return memory_.workspace(offset, bytes);
  }

 private:
  Core& start(int id);
  void note_peaks();

  Platform platform_;
  const Plan& plan_;
  std::span<const MutableTensor> outputs_;
  GlobalMemory memory_;
  ReplayReport report_;
  std::optional<Core> core_;
};

/// Each takes sizes and addresses from the problem, and all else from the plan.
void run(const QuantProblem& problem, const Plan& plan, Machine& machine);
void run(const ReduceProblem& problem, const Plan& plan, Machine& machine);
void run(const CopyProblem& problem, const Plan& plan, Machine& machine);
void run(const MatmulProblem& problem, const Plan& plan, Machine& machine);
/// `compute` carries out a problem whose operands are a tile's buffers.
void run(const ElementwiseProblem& problem, const Plan& plan, Machine& machine,
         void (*compute)(const ElementwiseProblem&));

}  // namespace tilewright::ascend
