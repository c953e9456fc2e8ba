// The three steps of every operator: validate (`prepare_*` gives a Call), plan, run. To run the
// same call many times, bind it once and launch it. docs/cpp.md has examples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "tilewright/error.h"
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
  /// Strict, and products of 16-bit floats or float8 round as an H100's tensor cores do.
  kHopper,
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
  /// As `workspace`, for a CPU call: host memory, aligned to 64 bytes. Without it, a CPU call
  /// finds its own.
  std::function<void*(std::size_t bytes)> host_workspace{};
};

/// A call that has been checked and planned for fixed tensors. A launch reads whatever their memory
/// holds by then, group sizes included, and neither plans nor allocates.
///
/// The tensors' memory, and a workspace that the context lent, must outlive it. The Call and the
/// Context need not. Launches of one bound call must not overlap, as they share their outputs.
class BoundCall {
 public:
  /// On the stream of the context that it was bound with.
  void launch() const { launch(stream_); }

  /// On a cudaStream_t of the tensors' device, which may be capturing. CPU calls ignore it.
  void launch(void* stream) const {
    for (const auto& step : steps_) step(stream);
  }

 private:
  friend class Call;
  friend class Dispatcher;

  std::vector<std::function<void(void* stream)>> steps_;
  /// Where a CPU call's steps hold their pointers.
  std::vector<const std::byte**> addresses_;
  /// Empty if the context lent it.
  std::shared_ptr<void> workspace_;
  void* stream_ = nullptr;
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

  /// Checks the outputs and plans, as `run` does, but touches no data. If the context lends no
  /// workspace, the bound call allocates one now and owns it.
  [[nodiscard]] BoundCall bind(std::span<const MutableTensor> outputs,
                               const Context& context = {}) const {
    BoundCall bound;
    bound.stream_ = context.stream;
    do_bind(outputs, context, bound);
    return bound;
  }

 private:
  friend class ascend::Machine;

  [[nodiscard]] virtual Plan do_plan(const Platform& platform,
                                     std::span<const MutableTensor> outputs) const = 0;
  virtual void do_run(std::span<const MutableTensor> outputs, const Context& context) const = 0;
  /// All of the library's operators override this.
  virtual void do_bind(std::span<const MutableTensor> /*outputs*/, const Context& /*context*/,
                       BoundCall& /*bound*/) const {
    throw ArgumentError("this kind of Call can be run, but not bound");
  }
  /// For the operators that have Ascend plans.
  virtual void do_replay(std::span<const MutableTensor> /*outputs*/,
                         ascend::Machine& /*machine*/) const {}
};

}  // namespace tilewright
