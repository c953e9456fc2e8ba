// The three steps of every operator: validate (`prepare_*` gives a Call), plan, run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "tilewright/plan.h"
#include "tilewright/platform.h"
#include "tilewright/tensor.h"

namespace tilewright {

namespace ascend {
class Machine;
}  // namespace ascend

enum class Precision : std::uint8_t {
  kStrict,  ///< The same bits on every device, for any thread count, batch size and layout.
  kFast,    ///< Hardware approximations are allowed.
};

/// Where and with what a call runs.
struct Context {
  /// A cudaStream_t of the tensors' device. CPU calls ignore it.
  void* stream = nullptr;
  /// Lends device memory, aligned to 16 bytes, until the stream has done the call's work. It is
  /// called at most once, and only by a CUDA call whose plan has a workspace.
  std::function<void*(std::size_t bytes)> workspace{};
  /// Plans for this platform in place of the device's own: to leave cores free, or to make a
  /// strategy run. Strict results don't change.
  const Platform* platform = nullptr;
};

/// An operator with validated inputs. It holds their views, not their memory.
class Call {
 public:
  Call() = default;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  /// The shape and dtype of each output.
  [[nodiscard]] virtual std::span<const Spec> results() const = 0;

  /// Touches no device and no data. Outputs that aren't given are taken to be contiguous.
  [[nodiscard]] Plan plan(const Platform& platform,
                          std::span<const MutableTensor> outputs = {}) const {
    return do_plan(platform, outputs);
  }

  /// Checks the outputs, plans and runs. A CUDA call only enqueues its work.
  void run(std::span<const MutableTensor> outputs, const Context& context = {}) const {
    do_run(outputs, context);
  }

 private:
  friend class ascend::Machine;

  [[nodiscard]] virtual Plan do_plan(const Platform& platform,
                                     std::span<const MutableTensor> outputs) const = 0;
  virtual void do_run(std::span<const MutableTensor> outputs, const Context& context) const = 0;
  /// For the operators that have Ascend plans.
  virtual void do_replay(std::span<const MutableTensor> /*outputs*/,
                         ascend::Machine& /*machine*/) const {}
};

}  // namespace tilewright
