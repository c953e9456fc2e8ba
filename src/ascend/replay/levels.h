// Nested loops over two layouts of the same points.
#pragma once

#include <cstdint>
#include <span>

namespace tilewright::ascend {

/// An axis of a copy. Strides are in bytes.
struct Level {
  std::int64_t count;
  std::int64_t global;
  std::int64_t local;
};

/// Calls `visit(global, local)` with the offsets of each point. The first level is the innermost.
template <class Visit>
void for_each_point(std::span<const Level> levels, const Visit& visit) {
  std::int64_t points = 1;
  for (const Level& level : levels) points *= level.count;
  for (std::int64_t point = 0; point < points; ++point) {
    std::int64_t global = 0;
    std::int64_t local = 0;
    std::int64_t rest = point;
    for (const Level& level : levels) {
      global += rest % level.count * level.global;
      local += rest % level.count * level.local;
      rest /= level.count;
    }
    visit(global, local);
  }
}

}  // namespace tilewright::ascend
