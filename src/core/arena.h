// Lays the parts of a workspace out, one after another.
#pragma once

#include <cstdint>
#include <utility>

#include "core/integer.h"

namespace tilewright {

/// Of each part, from the start of the workspace.
inline constexpr std::int64_t kWorkspaceAlignment = 256;

/// It only counts, since a call must know its whole workspace before it can borrow one.
class Arena {
 public:
  explicit Arena(std::int64_t alignment = kWorkspaceAlignment) : alignment_(alignment) {}

  /// Returns the new part's offset.
  std::int64_t take(std::int64_t bytes) {
    return std::exchange(bytes_, bytes_ + round_up(bytes, alignment_));
  }

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

 private:
  std::int64_t alignment_;
  std::int64_t bytes_ = 0;
};

}  // namespace tilewright
