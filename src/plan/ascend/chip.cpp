#include "plan/ascend/chip.h"

#include <fmt/format.h>

#include <cctype>
#include <regex>

namespace tilewright::ascend {
namespace {

struct Part {
  /// A pattern, for names in lower case after "ascend".
  std::string_view names;
  int architecture;
  int cube_cores;
  std::int64_t l2_mebibytes;
};

// The SoC names and their cores are those that AscendNPU IR 1.2 lists. It doesn't give L2's size,
// so a part has that of its series.
// NOLINTBEGIN(*-designated-initializers): a table.
constexpr auto kParts = std::to_array<Part>(
    {{"910b(1|2|2c)?|910_93([89][12])?", 2201, 24, 192},
     {"910b3|910_93[67]2", 2201, 20, 192},
     {"910b4(-1)?", 2201, 20, 96},
     {"950|910_958[19ab]|950pr_958[9a-d]|950dt_958[1-8]", kNewArchitecture, 32, 128},
     {"910_957[9bd]|950pr_957[9a-d]|950dt_957[1-8]", kNewArchitecture, 28, 128},
     {"910_9599|950pr_959[9ab]|950dt_95(9[1256]|a[12])", kNewArchitecture, 36, 128},
     {"950dt_950[xy]", kNewArchitecture, 8, 128},
     {"(910|950pr)_950z", kNewArchitecture, 4, 128}});
// NOLINTEND(*-designated-initializers)

// The last two groups of each are the cube cores and the vector cores, if the name gives them.
const std::vector<std::regex>& patterns() {
  static const auto kPatterns = [] {
    std::vector<std::regex> list;
    list.reserve(kParts.size());
    for (const Part& part : kParts)
      list.emplace_back(
          fmt::format("ascend(?:{})(?::([1-9]\\d{{0,2}})(?:/([1-9]\\d{{0,2}}))?)?", part.names));
    return list;
  }();
  return kPatterns;
}

}  // namespace

std::int64_t capacity_of(std::string_view memory, const Platform& platform) {
  if (memory == "UB") return platform.on_chip_bytes;
  if (memory == "L1") return platform.ascend.l1_bytes;
  if (memory == "L0A" || memory == "L0B") return platform.ascend.l0_bytes;
  if (memory == "L0C") return platform.ascend.l0c_bytes;
  return memory == "BT" ? platform.ascend.bias_table_bytes : 0;
}

std::optional<Platform> find_platform(std::string_view name) {
  constexpr std::size_t kLongestName = 32;
  std::string lower(name.substr(0, kLongestName));
  for (char& letter : lower)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (!lower.starts_with("ascend")) return std::nullopt;
  std::smatch match;
  const auto found = std::ranges::find_if(patterns(), [&](const std::regex& pattern) {
    return std::regex_match(lower, match, pattern);
  });
  if (found == patterns().end()) return std::nullopt;
  const Part& part = kParts.at(found - patterns().begin());
  const auto count = [&](std::size_t from_end, int otherwise) {
    const auto& digits = match[match.size() - from_end];
    return digits.matched ? std::stoi(digits) : otherwise;
  };
  const int cube_cores = count(2, part.cube_cores);
  const bool is_new = part.architecture == kNewArchitecture;
  // Nothing was measured, so the techniques are those that the vendor recommends.
  return Platform{.name = lower,
                  .cores = count(1, 2 * cube_cores),
                  .on_chip_bytes = (is_new ? 248 : 192) << 10,
                  .shared_cache_bytes = part.l2_mebibytes << 20,
                  .techniques = {.stagger = true, .atomics = true, .transpose_inputs = false},
                  .ascend = {.architecture = part.architecture,
                             .cube_cores = cube_cores,
                             .l1_bytes = 512 << 10,
                             .l0_bytes = 64 << 10,
                             .l0c_bytes = (is_new ? 256 : 128) << 10,
                             .bias_table_bytes = (is_new ? 4 : 1) << 10}};
}

std::string soc_name(const Platform& platform) {
  std::string name = platform.name.substr(0, platform.name.find(':'));
  if (name == "ascend910b") return "Ascend910B2";
  if (name == "ascend910_93") return "Ascend910_9391";
  if (name == "ascend950") return "Ascend950PR_9589";
  // A letter that ends a model's number stays in lower case.
  const std::size_t end = name.size() - (name.find('_') == std::string::npos ? 0 : 1);
  for (std::size_t at = 0; at < end; at = at == 0 ? std::size("ascend") : at + 1)
    name[at] = static_cast<char>(std::toupper(static_cast<unsigned char>(name[at])));
  return name;
}

std::string platform_names() {
  return R"("ascend910b", "ascend910b1", "ascend910b2", "ascend910b3", "ascend910b4", "ascend910_93", "ascend950", a SoC's name such as "Ascend950PR_9579", or one of those with 1 to 999 cube and vector cores, as in "ascend910b:20/40")";
}

}  // namespace tilewright::ascend
