#include "cpu/runtime/instruction_sets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <iterator>

#include "tilewright/error.h"
#include "tilewright/threads.h"

#if HWY_ARCH_X86_64
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif HWY_ARCH_ARM_A64
#include <sys/auxv.h>
#endif

namespace tilewright {
namespace {

using cpu::Extension;

struct InstructionSet {
  std::string name;
  std::int64_t target;
  Extension extension = Extension::kNone;
};

bool has(Extension extension) {
#if HWY_ARCH_X86_64
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  if (extension == Extension::kAvxVnni) return (features & bit_AVXVNNI) != 0;
  if ((features & bit_AVX512BF16) == 0) return false;
  if (extension != Extension::kAmx) return extension == Extension::kAvx512Bf16;
  // Linux refuses where there are no tiles, or where a signal stack has no room to save them. All
  // tiles multiply both int8 and bfloat16.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#elif HWY_ARCH_ARM_A64
  constexpr unsigned kI8mmBit = 1U << 13;
  return extension == Extension::kI8mm && (getauxval(AT_HWCAP2) & kI8mmBit) != 0;
#else
  return false;
#endif
}

// A packaged Highway that was built with old kernel headers overlooks Arm's dot products.
void tell_highway() {
#if HWY_ARCH_ARM_A64
  constexpr unsigned kAesHalvesAndDots = 1U << 3 | 1U << 10 | 1U << 20;
  constexpr unsigned kBfloat16 = 1U << 14;
  if ((getauxval(AT_HWCAP) & kAesHalvesAndDots) == kAesHalvesAndDots &&
      (getauxval(AT_HWCAP2) & kBfloat16) != 0)
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() | HWY_NEON_BF16);
#endif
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

std::vector<InstructionSet> find_sets() {
  const std::vector<InstructionSet> extended = {
      {.name = "amx", .target = HWY_AVX3_DL, .extension = Extension::kAmx},
      {.name = "avx512_bf16", .target = HWY_AVX3_DL, .extension = Extension::kAvx512Bf16},
      {.name = "avx_vnni", .target = HWY_AVX2, .extension = Extension::kAvxVnni},
      {.name = "neon_i8mm", .target = HWY_NEON_BF16, .extension = Extension::kI8mm}};
  tell_highway();
  std::vector<InstructionSet> found;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    std::ranges::copy_if(extended, std::back_inserter(found), [&](const InstructionSet& set) {
      return set.target == target && has(set.extension);
    });
    found.push_back({.name = name_of_target(target), .target = target});
  }
  return found;
}

const std::vector<InstructionSet>& sets() {
  static const std::vector<InstructionSet> found = find_sets();
  return found;
}

std::atomic<std::size_t> chosen{0};

}  // namespace

Extension cpu::extension() { return sets()[chosen].extension; }

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  std::ranges::transform(sets(), std::back_inserter(names), &InstructionSet::name);
  return names;
}

std::string get_instruction_set() { return sets()[chosen].name; }

void set_instruction_set(std::string_view name) {
  const auto found = std::ranges::find(sets(), name, &InstructionSet::name);
  if (found == sets().end()) {
    throw ArgumentError(
        fmt::format("the instruction set must be one of this machine's {}, got {:?}",
                    fmt::join(instruction_sets(), ", "), name));
  }
  chosen = found - sets().begin();
  // Lesser sets serve the kernels that aren't compiled for this one.
  std::int64_t targets = 0;
  for (auto set = found; set != sets().end(); ++set) targets |= set->target;
  hwy::SetSupportedTargetsForTest(targets);
}

}  // namespace tilewright
