// Checks and replays of plans for Ascend chips, which docs/ascend.md describes. They follow the
// documented limits. No plan has run on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/call.h"
#include "tilewright/plan.h"

namespace tilewright {

struct Violation {
  /// A short name, such as "l0c_capacity".
  std::string rule;
  /// What is wrong, with the numbers.
  std::string message;
};

/// The rules that an Ascend plan breaks. Throws ArgumentError for another target's, or if a field
/// is missing or out of range.
std::vector<Violation> check_plan(const Plan& plan);

/// Reads what `to_json` wrote for an Ascend plan. Comments are allowed. Throws ArgumentError.
Plan plan_from_json(std::string_view json);

/// A product's TCubeTiling as little-endian int32. Throws ArgumentError if the plan has none.
std::vector<std::byte> cube_tiling_bytes(const Plan& plan);

/// A plan that can't be carried out. The outputs may be partly written.
class ReplayError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct ReplayReport {
  /// Between global memory, the workspace included, and the cores.
  std::int64_t bytes_loaded = 0;
  std::int64_t bytes_stored = 0;
  std::int64_t copy_instructions = 0;
  /// Single elements that the scalar unit moved.
  std::int64_t scalar_accesses = 0;
  /// For each power of two, how many bursts had that many bytes or more, but not twice as many.
  std::vector<std::int64_t> bursts;
  std::int64_t shortest_burst = 0;
  std::int64_t longest_burst = 0;
  double mean_burst = 0;
  /// The most bytes that any core wrote in one copy of each buffer.
  Plan::Fields buffer_peaks;
  /// The bytes that each of the chip's cores moved, of the kind that the plan uses.
  std::vector<std::int64_t> core_bytes;
  /// Their mean over their maximum.
  double balance = 1;
};

/// Carries an Ascend plan of the call out on the host, core by core and tile by tile, through
/// buffers of the plan's sizes. It proves the plan's data movement, not a device's bits.
ReplayReport replay(const Call& call, std::span<const MutableTensor> outputs, const Plan& plan);

}  // namespace tilewright
