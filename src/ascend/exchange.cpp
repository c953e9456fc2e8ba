// Ascend plans as users' files have them: JSON to read, and a TCubeTiling's bytes to write.

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "ascend/families.h"
#include "tilewright/ascend.h"

namespace tilewright {
namespace {

using Json = nlohmann::ordered_json;

[[noreturn]] void wrong(std::string_view name, std::string_view expected, const Json& value) {
  throw ArgumentError(
      fmt::format("{} must be {}, got {}", name, expected,
                  value.is_primitive() ? value.dump() : fmt::format("an {}", value.type_name())));
}

const Json& member(const Json& object, std::string_view owner, const char* key) {
  if (!object.is_object()) wrong(owner, "an object", object);
  if (!object.contains(key)) throw ArgumentError(fmt::format("{} has no \"{}\"", owner, key));
  return object[key];
}

std::int64_t integer(const Json& value, std::string_view name,
                     std::int64_t most = ascend::kLargestField) {
  // 128.0 is what some tools write for 128.
  const double number = value.is_number() ? value.get<double>() : 0.5;
  if (number != std::trunc(number) || std::abs(number) > static_cast<double>(most))
    wrong(name, fmt::format("an integer of at most {}", most), value);
  return static_cast<std::int64_t>(number);
}

std::string text(const Json& value, std::string_view name) {
  if (!value.is_string()) wrong(name, "a string", value);
  return value;
}

Plan::Fields fields(const Json& object, std::string_view name) {
  if (!object.is_object()) wrong(name, "an object", object);
  Plan::Fields list;
  for (const auto& [key, value] : object.items())
    list.emplace_back(key, integer(value, fmt::format("{}.{}", name, key)));
  return list;
}

Allocation allocation(const Json& entry) {
  const std::string name = text(member(entry, "an allocation", "name"), "an allocation's name");
  const auto number = [&](const char* key) {
    return integer(member(entry, name, key), fmt::format("the {} of {}", key, name));
  };
  return {.name = name,
          .memory = text(member(entry, name, "memory"), "the memory of " + name),
          .bytes = number("bytes"),
          .alignment = number("alignment"),
          .copies = number("copies")};
}

void read_tiling_data(const Json& root, Plan& plan) {
  if (!root.contains("tiling_data")) return;
  const Json& data = root["tiling_data"];
  if (!data.is_object() || data.size() > 1)
    wrong("tiling_data", "an object with one structure", data);
  for (const auto& [name, structure] : data.items()) {
    if (!structure.is_object()) wrong(name, "an object", structure);
    plan.tiling_data_name = name;
    for (const auto& [key, value] : structure.items()) {
      if (!value.is_number()) wrong(fmt::format("{}.{}", name, key), "a number", value);
      if (ascend::find_field(plan, key))
        throw ArgumentError(fmt::format("{} is both in tiling and in {}", key, name));
      plan.tiling_data.emplace_back(key, value.get<double>());
    }
  }
}

Json parse(std::string_view text) {
  // Copying a value recurses, so deep nesting would overflow the stack.
  constexpr int kMaxDepth = 64;
  // The parser searches all earlier keys for each new one. A plan has a few hundred values.
  constexpr int kMaxValues = 10'000;
  int values = 0;
  const auto limit = [&](int depth, Json::parse_event_t event, const Json& /*parsed*/) {
    using enum Json::parse_event_t;
    if (depth > kMaxDepth)
      throw ArgumentError(fmt::format("its values are nested more than {} deep", kMaxDepth));
    if (event == value || event == object_start || event == array_start) ++values;
    if (values > kMaxValues)
      throw ArgumentError(fmt::format("it has more than {} values", kMaxValues));
    return true;
  };
  try {
    return Json::parse(text, limit, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    // What follows "last read" may be any bytes.
    const std::string_view cause = message.substr(0, message.find("; last read"));
    throw ArgumentError(fmt::format("it is not JSON: {}", cause.substr(cause.find("] ") + 2)));
  }
}

}  // namespace

Plan plan_from_json(std::string_view json) {
  const Json root = parse(json);
  const auto at = [&](const char* key) -> const Json& { return member(root, "the plan", key); };
  Plan plan;
  plan.target = text(at("target"), "target");
  plan.for_triton = text(root.value("route", Json("")), "route") == "triton";
  static_cast<void>(ascend::platform_for(plan));
  const std::int64_t version = integer(root.value("format_version", Json(1)), "format_version");
  if (version != ascend::kFormatVersion) {
    throw ArgumentError(fmt::format("format_version is {}, but this release reads version {}",
                                    version, ascend::kFormatVersion));
  }
  plan.op = text(at("op"), "op");
  plan.strategy = text(root.value("strategy", Json("")), "strategy");
  plan.reason = text(root.value("reason", Json("")), "reason");
  plan.tier = static_cast<int>(integer(root.value("tier", Json(1)), "tier", 3));
  const Json shape = root.value("shape", Json::array());
  if (!shape.is_array() || shape.size() > kMaxRank)
    wrong("shape", "a list of at most 8 sizes", shape);
  for (const Json& size : shape)
    plan.shape = plan.shape.append(integer(size, "each size in shape"));
  plan.cores = static_cast<int>(integer(at("cores"), "cores", std::numeric_limits<int>::max()));
  plan.workspace = integer(at("workspace"), "workspace");
  plan.buffers = fields(at("buffers"), "buffers");
  plan.tiling = fields(at("tiling"), "tiling");
  if (!at("allocations").is_array()) wrong("allocations", "a list", at("allocations"));
  for (const Json& entry : at("allocations")) plan.allocations.push_back(allocation(entry));
  read_tiling_data(root, plan);
  return plan;
}

std::vector<std::byte> cube_tiling_bytes(const Plan& plan) {
  if (plan.tiling_data_name != ascend::kCubeTilingName) {
    throw ArgumentError(
        fmt::format("{} on {} has no TCubeTiling, which only matrix products on the 910 parts take",
                    plan.op, plan.target));
  }
  std::vector<std::byte> bytes;
  for (const std::string_view name : ascend::kCubeTilingFields) {
    const std::optional<std::int64_t> value = ascend::find_field(plan, name);
    if (!value || !std::in_range<std::int32_t>(*value))
      throw ArgumentError(fmt::format("TCubeTiling must have an int32 {}", name));
    for (int shift = 0; shift < 32; shift += 8)
      bytes.push_back(static_cast<std::byte>(*value >> shift));
  }
  return bytes;
}

}  // namespace tilewright
