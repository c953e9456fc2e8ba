#include "plan/ascend/chip.h"

#include <fmt/format.h>

namespace tilewright::ascend {
namespace {

struct Part {
  std::string_view name;
  int architecture;
  int cube_cores;
  std::int64_t l2_mebibytes;
};

// NOLINTBEGIN(*-designated-initializers): a table.
constexpr auto kParts = std::to_array<Part>({{"ascend910b", 2201, 24, 192},
                                             {"ascend910b1", 2201, 24, 192},
                                             {"ascend910b2", 2201, 24, 192},
                                             {"ascend910b3", 2201, 20, 192},
                                             {"ascend910b4", 2201, 20, 96},
                                             {"ascend910_93", 2201, 24, 192},
                                             {"ascend950", kNewArchitecture, 32, 128}});
// NOLINTEND(*-designated-initializers)

}  // namespace

std::int64_t capacity_of(std::string_view memory, const Platform& platform) {
  if (memory == "UB") return platform.on_chip_bytes;
  if (memory == "L1") return platform.ascend.l1_bytes;
  if (memory == "L0A" || memory == "L0B") return platform.ascend.l0_bytes;
  if (memory == "L0C") return platform.ascend.l0c_bytes;
  return memory == "BT" ? platform.ascend.bias_table_bytes : 0;
}

std::optional<Platform> find_platform(std::string_view name) {
  const auto* part = std::ranges::find(kParts, name, &Part::name);
  if (part == kParts.end()) return std::nullopt;
  const bool is_new = part->architecture == kNewArchitecture;
  // Nothing was measured, so the techniques are those that the vendor recommends.
  return Platform{.name = std::string(name),
                  .cores = 2 * part->cube_cores,
                  .on_chip_bytes = (is_new ? 248 : 192) << 10,
                  .shared_cache_bytes = part->l2_mebibytes << 20,
                  .techniques = {.stagger = true, .atomics = true, .transpose_inputs = false},
                  .ascend = {.architecture = part->architecture,
                             .cube_cores = part->cube_cores,
                             .l1_bytes = 512 << 10,
                             .l0_bytes = 64 << 10,
                             .l0c_bytes = (is_new ? 256 : 128) << 10,
                             .bias_table_bytes = (is_new ? 4 : 1) << 10}};
}

std::string platform_names() {
  std::string names;
  for (const Part& part : kParts)
    names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", part.name);
  return names;
}

}  // namespace tilewright::ascend
