#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <functional>
#include <iterator>
#include <numeric>

#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright {
namespace {

std::atomic<std::size_t> chosen{0};

const std::vector<std::int64_t>& targets() {
  static const std::vector<std::int64_t> found = hwy::SupportedAndGeneratedTargets();
  return found;
}

// Highway's own names for these would tell a user little.
std::string name_of_target(std::int64_t target) {
  if (target == HWY_AVX3_DL) return "avx512_vnni";
  if (target == HWY_AVX3) return "avx512";
  if (target == HWY_NEON_BF16) return "neon_dot";
  if (target == HWY_NEON_WITHOUT_AES) return "neon";
  std::string name = hwy::TargetName(target);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  std::ranges::transform(targets(), std::back_inserter(names), name_of_target);
  return names;
}

std::string get_instruction_set() { return name_of_target(targets()[chosen]); }

void set_instruction_set(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, name_of_target);
  if (found == targets().end()) {
    throw ArgumentError(
        fmt::format("the instruction set must be one of this machine's {}, got {:?}",
                    fmt::join(instruction_sets(), ", "), name));
  }
  chosen = found - targets().begin();
  // Lesser sets have higher bits. They serve the kernels that aren't compiled for this one.
  hwy::SetSupportedTargetsForTest(
      std::reduce(found, targets().end(), std::int64_t{0}, std::bit_or()));
}

}  // namespace tilewright
