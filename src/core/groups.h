// Reads group sizes that are in host memory.
#pragma once

#include <cstdint>

#include "core/bytes.h"
#include "core/rows.h"

namespace tilewright {

inline std::int64_t group_size(const RowGroups& groups, std::int64_t group) {
  const std::byte* address = groups.sizes + group * groups.stride;
  return groups.wide ? read_element<std::int64_t>(address) : read_element<std::int32_t>(address);
}

/// Finds each row's group. It is quickest when rows come in order.
class GroupCursor {
 public:
  static constexpr std::int64_t kNone = -1;

  explicit GroupCursor(const RowGroups& groups) : groups_(groups) {}

  /// kNone for a row past the last group.
  std::int64_t group_of(std::int64_t row) {
    if (!groups_.present) return 0;
    while (row < first_row_) first_row_ -= group_size(groups_, --group_);
    for (; group_ < groups_.count; ++group_) {
      const std::int64_t size = group_size(groups_, group_);
      if (row < first_row_ + size) return group_;
      first_row_ += size;
    }
    return kNone;
  }

 private:
  RowGroups groups_;
  std::int64_t group_ = 0;
  std::int64_t first_row_ = 0;
};

}  // namespace tilewright
