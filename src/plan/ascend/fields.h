// How an Ascend tiling becomes a Plan, and comes back from one. The checker and the replay see only
// what a Plan holds, so a user's own tiling is treated as the planners' are.
//
// Each family's tiling has a Split, and these members:
//   fields()       lists its numbers by name;
//   derive(...)    sets the derived ones from the others;
//   needs(...)     gives the buffers that its kernel takes;
//   workspace()    gives its bytes of workspace;
//   tiling_data()  gives the same numbers under the vendor's names.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plan/ascend/chip.h"
#include "plan/ascend/split.h"
#include "tilewright/plan.h"

namespace tilewright::ascend {

/// Of a plan's JSON.
inline constexpr int kFormatVersion = 1;
/// Far beyond any tensor, and small enough for a double and for sums of a few.
inline constexpr std::int64_t kLargestField = std::int64_t{1} << 53;

struct Field {
  enum class Kind : std::uint8_t {
    kGiven,    // It describes the problem.
    kChosen,   // The planner is free to choose it.
    kDerived,  // It follows from the others.
  };

  std::string name;
  std::int64_t* value;
  Kind kind;
  std::int64_t least = 0;
  /// For a derived one, in words.
  std::string_view formula{};
};
using Fields = std::vector<Field>;

inline Field given(std::string name, std::int64_t& value, std::int64_t least = 0) {
  return {.name = std::move(name), .value = &value, .kind = Field::Kind::kGiven, .least = least};
}
inline Field chosen(std::string name, std::int64_t& value, std::int64_t least = 1) {
  return {.name = std::move(name), .value = &value, .kind = Field::Kind::kChosen, .least = least};
}
inline Field derived(std::string name, std::int64_t& value, std::string_view formula) {
  return {
      .name = std::move(name), .value = &value, .kind = Field::Kind::kDerived, .formula = formula};
}

/// Adds the split's fields. `tiles` says how they are counted.
Fields with_split(Fields fields, Split& split, std::string_view tiles);

/// An Allocation, without the cost of its strings.
struct Need {
  std::string_view name;
  std::int64_t bytes = 0;
  std::int64_t copies = 1;
  std::string_view memory = "UB";
  std::int64_t alignment = kBlockBytes;
};

class Needs {
 public:
  Needs() { list_.reserve(kUsualCount); }

  /// Rounds it up to its alignment. One of no bytes is left out.
  void add(Need need);
  /// A buffer in UB.
  void add(std::string_view name, std::int64_t bytes, std::int64_t copies = 1) {
    add({.name = name, .bytes = bytes, .copies = copies});
  }

  /// Whether each memory holds its buffers.
  [[nodiscard]] bool fit(const Platform& platform) const;
  [[nodiscard]] const std::vector<Need>& list() const { return list_; }

 private:
  static constexpr int kUsualCount = 16;

  std::vector<Need> list_;
};

struct TilingData {
  std::string_view name;
  Plan::Fields fields;
};

/// Adds what a kernel needs beside `blkFactor` and `blkTailFactor`: how many cores take the first,
/// and the counts for a kernel in which only the last core takes fewer.
TilingData with_full_cores(TilingData data, const Split& split);

/// A number in the plan's tiling, or else in its tiling data.
std::optional<std::int64_t> find_field(const Plan& plan, std::string_view name);

/// Throws ArgumentError unless the value is from `least` to kLargestField.
void check_range(std::string_view name, std::int64_t value, std::int64_t least);

/// Throws ArgumentError if one is missing or out of range.
void read_fields(const Plan& plan, const Fields& fields);

template <class Tiling>
Tiling read_tiling(const Plan& plan) {
  Tiling tiling;
  tiling.split.cores = plan.cores;
  // Some fields say how many others there are.
  for (std::size_t known = 0; known != tiling.fields().size();) {
    const Fields fields = tiling.fields();
    read_fields(plan, fields);
    known = fields.size();
  }
  return tiling;
}

/// Sets a plan's target, tiling, buffers and tiling data. A field that the tiling data has under
/// the same name stands only there.
Plan assemble(const Platform& platform, const Fields& fields, const Needs& needs,
              const TilingData& data);

/// Everything of a Plan but the operator, the strategy, the shape and the schedule's grid.
template <class Tiling>
Plan to_plan(Tiling tiling, const Needs& needs, const Platform& platform) {
  Plan plan = assemble(platform, tiling.fields(), needs, tiling.tiling_data(platform));
  plan.cores = static_cast<int>(tiling.split.cores);
  plan.workspace = tiling.workspace();
  plan.schedule = {.workers = plan.cores, .dealing = Schedule::Dealing::kInRuns};
  return plan;
}

template <class Tiling>
Plan to_plan(const Tiling& tiling, const Platform& platform) {
  return to_plan(tiling, tiling.needs(platform), platform);
}

/// For tiles that go down the lines of one segment after another.
void set_grid(Schedule& schedule, std::int64_t line_tiles, std::int64_t segments);

/// The platform's pins for these fields, in their order. Throws ArgumentError if it has any other,
/// or one that is out of range.
std::vector<std::optional<std::int64_t>> pins_for(std::string_view op, const Platform& platform,
                                                  const std::vector<std::string>& names);

/// Refuses a problem that has no plan on this chip.
[[noreturn]] void refuse(std::string_view op, const Platform& platform, std::string_view why);

}  // namespace tilewright::ascend
