// What the planners' descriptions of their schedules share.
#pragma once

#include <cstdint>
#include <functional>

#include "tilewright/plan.h"

namespace tilewright {

/// Places tiles that are numbered column by column.
inline std::function<std::int64_t(std::int64_t)> down_the_columns(const Schedule& schedule) {
  return [rows = schedule.rows, columns = schedule.columns](std::int64_t tile) {
    return tile % rows * columns + tile / rows;
  };
}

/// For tiles that are only numbered.
inline Schedule in_sequence(std::int64_t tiles, std::int64_t workers) {
  return {.rows_are = "tiles", .rows = tiles, .workers = workers};
}

}  // namespace tilewright
