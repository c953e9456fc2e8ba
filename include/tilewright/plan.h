#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright {

/// A part of an Ascend core's memory.
struct Allocation {
  std::string name;
  /// "UB", "L1", "L0A", "L0B", "L0C" or "BT", the bias table.
  std::string memory;
  /// Of one copy.
  std::int64_t bytes = 0;
  std::int64_t alignment = 0;
  /// 2 if it is double-buffered.
  std::int64_t copies = 1;
};

/// Which worker takes which tile, with the tiles seen as a grid.
struct Schedule {
  enum class Dealing : std::uint8_t {
    kInRuns,    ///< Each worker takes consecutive tiles. Their counts differ by one at most.
    kInTurn,    ///< Worker w takes tiles w, w + workers, and so on.
    kOnDemand,  ///< Workers take the next tiles whenever they are free.
  };

  /// What the grid's axes stand for.
  std::string rows_are{};
  std::string columns_are{};
  std::int64_t rows = 0;
  std::int64_t columns = 1;
  std::int64_t workers = 0;
  Dealing dealing = Dealing::kOnDemand;
  /// Gives `row * columns + column` for a tile's number. Without it, the two are the same.
  std::function<std::int64_t(std::int64_t)> place{};
};

/// How one call is carried out on one platform.
struct Plan {
  using Fields = std::vector<std::pair<std::string, std::int64_t>>;

  std::string op;
  std::string target;
  std::string strategy;
  /// Why this strategy won.
  std::string reason;
  /// 1: strict. 2: hardware approximations, with an error bound.
  int tier = 1;
  /// The shape that is left after merging axes.
  Dims shape;
  /// The cores that have work.
  int cores = 0;
  /// Bytes that a core holds in each on-chip memory.
  Fields buffers;
  /// Bytes of scratch memory on the device.
  std::int64_t workspace = 0;
  /// The family's own fields.
  Fields tiling;
  Schedule schedule{};

  // Only Ascend plans have the rest.

  std::vector<Allocation> allocations{};
  /// The structure that the vendor's kernels take for this family, such as "TCubeTiling".
  std::string tiling_data_name{};
  std::vector<std::pair<std::string, double>> tiling_data{};
  /// Whether it is for Tilewright's Triton kernels.
  bool for_triton = false;
};

/// The plan, explained to a person.
std::string to_string(const Plan& plan);
/// The plan as one JSON object, with a key for each member but the schedule.
std::string to_json(const Plan& plan);

}  // namespace tilewright
