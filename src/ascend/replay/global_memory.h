// Watches what a replay's cores do to the outputs and the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright::ascend {

/// Each member throws ReplayError at an access that would be a bug on a device.
class GlobalMemory {
 public:
  explicit GlobalMemory(std::span<const MutableTensor> outputs);

  /// Gives a kernel a workspace of which nothing is written.
  void reserve_workspace(std::int64_t bytes);
  [[nodiscard]] std::byte* workspace(std::int64_t offset, std::int64_t bytes);

  /// All cores wait for each other.
  void synchronize() { ++phase_; }

  /// Workspace must have been written by this core, or before the cores last waited.
  void note_read(const std::byte* address, std::int64_t bytes, int core) const;
  void note_write(const std::byte* address, std::int64_t bytes, int core);
  /// An atomic update needs a value to start from, but cores may make theirs in any order.
  void note_update(const std::byte* address, std::int64_t bytes, int core);

  void check_all_written() const;

 private:
  struct Output {
    MutableTensor tensor;
    const std::byte* lowest;
    std::vector<bool> written;
  };
  struct Stamp {
    /// 0 if it was never written.
    std::uint8_t phase = 0;
    std::uint8_t core = 0;
    bool is_atomic = false;
  };

  /// The offset in the workspace, or -1.
  [[nodiscard]] std::int64_t find(const std::byte* address) const;
  void check_ordered(std::int64_t offset, int core, bool is_atomic) const;

  std::vector<Output> outputs_;
  std::vector<std::byte> workspace_;
  std::vector<Stamp> stamps_;
  std::uint8_t phase_ = 1;
};

}  // namespace tilewright::ascend
