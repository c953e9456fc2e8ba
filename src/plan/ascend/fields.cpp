#include "plan/ascend/fields.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "plan/schedule.h"
#include "tilewright/error.h"

namespace tilewright::ascend {

Fields with_split(Fields fields, Split& split, std::string_view tiles) {
  fields.insert(fields.end(), {derived("tiles", split.tiles, tiles),
                               chosen("tiles_per_core", split.tiles_per_core, 0),
                               chosen("full_cores", split.full_cores, 0),
                               chosen("tail_core_tiles", split.tail_core_tiles, 0)});
  return fields;
}

void Needs::add(Need need) {
  need.bytes = round_up(need.bytes, need.alignment);
  if (need.bytes > 0) list_.push_back(need);
}

bool Needs::fit(const Platform& platform) const {
  return std::ranges::all_of(kMemories, [&](std::string_view memory) {
    std::int64_t total = 0;
    for (const Need& need : list_) total += need.memory == memory ? need.bytes * need.copies : 0;
    return total <= capacity_of(memory, platform);
  });
}

TilingData with_full_cores(TilingData data, const Split& split) {
  const std::int64_t each = std::max<std::int64_t>(split.tiles_per_core, 1);
  data.fields.insert(data.fields.end(), {{"fullCoreNum", split.full_cores},
                                         {"packedCoreNum", ceil_div(split.tiles, each)},
                                         {"packedTailFactor", tail_of(split.tiles, each)}});
  return data;
}

std::optional<std::int64_t> find_field(const Plan& plan, std::string_view name) {
  for (const auto& [key, value] : plan.tiling) {
    if (key == name) return value;
  }
  for (const auto& [key, value] : plan.tiling_data) {
    if (key != name) continue;
    if (value != std::trunc(value) || std::abs(value) > kLargestField)
      throw ArgumentError(fmt::format("{} must be an integer under 2^53, got {}", name, value));
    return static_cast<std::int64_t>(value);
  }
  return std::nullopt;
}

void check_range(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least || value > kLargestField)
    throw ArgumentError(fmt::format("{} must be from {} to 2^53, got {}", name, least, value));
}

void read_fields(const Plan& plan, const Fields& fields) {
  for (const Field& field : fields) {
    const std::optional<std::int64_t> value = find_field(plan, field.name);
    if (!value) throw ArgumentError(fmt::format("the tiling has no {}", field.name));
    check_range(field.name, *value, field.least);
    *field.value = *value;
  }
}

Plan assemble(const Platform& platform, const Fields& fields, const Needs& needs,
              const TilingData& data) {
  Plan plan;
  plan.target = platform.name;
  plan.for_triton = platform.ascend.for_triton;
  plan.tiling_data_name = data.name;
  plan.tiling_data.reserve(data.fields.size());
  for (const auto& [name, value] : data.fields)
    plan.tiling_data.emplace_back(name, static_cast<double>(value));
  plan.tiling.reserve(fields.size());
  for (const Field& field : fields) {
    const auto has_name = [&](const auto& entry) { return entry.first == field.name; };
    if (std::ranges::none_of(data.fields, has_name))
      plan.tiling.emplace_back(field.name, *field.value);
  }
  for (const std::string_view memory : kMemories) {
    std::int64_t total = 0;
    for (const Need& need : needs.list()) {
      if (need.memory != memory) continue;
      total += need.bytes * need.copies;
      plan.allocations.push_back({.name = std::string(need.name),
                                  .memory = std::string(memory),
                                  .bytes = need.bytes,
                                  .alignment = need.alignment,
                                  .copies = need.copies});
    }
    if (total > 0) plan.buffers.emplace_back(memory, total);
  }
  return plan;
}

void set_grid(Schedule& schedule, std::int64_t line_tiles, std::int64_t segments) {
  schedule.rows_are = "tiles of rows";
  schedule.columns_are = "segments of a row";
  schedule.rows = line_tiles;
  schedule.columns = segments;
  schedule.place = down_the_columns(schedule);
}

std::vector<std::optional<std::int64_t>> pins_for(std::string_view op, const Platform& platform,
                                                  const std::vector<std::string>& names) {
  constexpr std::int64_t kLargestPin = 1 << 20;
  std::vector<std::optional<std::int64_t>> pins(names.size());
  for (const auto& [name, value] : platform.ascend.pins) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      throw ArgumentError(
          fmt::format("{}: only {} can be pinned, got {}", op, fmt::join(names, ", "), name));
    }
    if (value < 1 || value > kLargestPin) {
      throw ArgumentError(
          fmt::format("{}: {} must be from 1 to {}, got {}", op, name, kLargestPin, value));
    }
    pins[found - names.begin()] = value;
  }
  return pins;
}

void refuse(std::string_view op, const Platform& platform, std::string_view why) {
  throw ArgumentError(fmt::format("{}: there is no plan for {}: {}", op, platform.name, why));
}

}  // namespace tilewright::ascend
