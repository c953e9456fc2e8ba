#include "tilewright/plan.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "plan/ascend/fields.h"

namespace tilewright {
namespace {

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / 1024);
}

nlohmann::ordered_json object_of(const Plan::Fields& fields) {
  auto object = nlohmann::ordered_json::object();
  for (const auto& [name, value] : fields) object[name] = value;
  return object;
}

constexpr std::string_view kUntried =
    "Ascend plans are checked against documented limits, and have never run on a device.";
constexpr std::string_view kIndent = "             ";

bool is_ascend(const Plan& plan) { return ascend::find_platform(plan.target).has_value(); }

bool is_whole(double value) {
  return value == std::trunc(value) && std::abs(value) <= ascend::kLargestField;
}

// An Ascend plan has too many fields for a line each.
template <class Fields>
std::string flowed(const Fields& fields) {
  constexpr std::size_t kWidth = 86;
  std::string text;
  std::size_t line_start = 0;
  for (const auto& [name, value] : fields) {
    const auto number = static_cast<double>(value);
    const std::string field = is_whole(number) ? fmt::format("{}={:.0f}", name, number)
                                               : fmt::format("{}={:g}", name, number);
    if (text.size() - line_start + field.size() >= kWidth) {
      text += fmt::format("\n{}", kIndent);
      line_start = text.size();
    }
    text += (text.size() == line_start ? "" : " ") + field;
  }
  return text;
}

}  // namespace

std::string to_string(const Plan& plan) {
  std::string text =
      fmt::format("{} on {}, as {}", plan.op, plan.target + (plan.for_triton ? " with Triton" : ""),
                  to_string(plan.shape));
  const auto line = [&](std::string_view name, const std::string& value) {
    text += fmt::format("\n  {:<10} {}", name, value);
  };
  line("strategy", fmt::format("{}: {}", plan.strategy, plan.reason));
  line("tier", plan.tier == 1 ? "1 (strict)" : fmt::format("{} (approximate)", plan.tier));
  line("cores", std::to_string(plan.cores));
  std::string_view heading = "a core";
  for (const auto& [name, bytes] : plan.buffers) {
    line(std::exchange(heading, ""), fmt::format("{:<20} {}", name, format_bytes(bytes)));
  }
  line("workspace", format_bytes(plan.workspace));
  heading = "buffers";
  for (const Allocation& each : plan.allocations) {
    line(std::exchange(heading, ""),
         fmt::format("{:<20} {} x {} in {}, aligned to {}", each.name, each.copies,
                     format_bytes(each.bytes), each.memory, each.alignment));
  }
  heading = "tiling";
  if (!is_ascend(plan)) {
    for (const auto& [name, value] : plan.tiling)
      line(std::exchange(heading, ""), fmt::format("{:<20} {}", name, value));
    return text;
  }
  line(heading, flowed(plan.tiling));
  if (!plan.tiling_data.empty())
    line("vendor",
         fmt::format("{}\n{}{}", plan.tiling_data_name, kIndent, flowed(plan.tiling_data)));
  line("note", std::string(kUntried));
  return text;
}

std::string to_json(const Plan& plan) {
  using Json = nlohmann::ordered_json;
  Json json{{"op", plan.op},
            {"target", plan.target},
            {"strategy", plan.strategy},
            {"reason", plan.reason},
            {"tier", plan.tier},
            {"shape", std::vector(plan.shape.begin(), plan.shape.end())},
            {"cores", plan.cores},
            {"buffers", object_of(plan.buffers)},
            {"workspace", plan.workspace},
            {"tiling", object_of(plan.tiling)}};
  if (!is_ascend(plan)) return json.dump();
  json["allocations"] = Json::array();
  for (const Allocation& each : plan.allocations) {
    json["allocations"].push_back({{"name", each.name},
                                   {"memory", each.memory},
                                   {"bytes", each.bytes},
                                   {"alignment", each.alignment},
                                   {"copies", each.copies}});
  }
  json["tiling_data"] = Json::object();
  for (const auto& [name, value] : plan.tiling_data) {
    json["tiling_data"][plan.tiling_data_name][name] =
        is_whole(value) ? Json(static_cast<std::int64_t>(value)) : Json(value);
  }
  if (plan.for_triton) json["route"] = "triton";
  json["format_version"] = ascend::kFormatVersion;
  json["note"] = kUntried;
  return json.dump();
}

}  // namespace tilewright
