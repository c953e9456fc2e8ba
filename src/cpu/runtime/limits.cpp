#include "cpu/runtime/limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "core/integer.h"

namespace tilewright::cpu {
namespace {

// Version 2 of control groups has both numbers in one file. No limit is "max" there, and -1 in
// version 1.
std::optional<int> quota_in(const std::filesystem::path& group) {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(
      std::min<std::int64_t>(ceil_div(quota, period), std::numeric_limits<int>::max()));
}

// The folders of the process's control group, and of those above it.
std::vector<std::filesystem::path> groups_of(const std::string& controller,
                                             const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  // Lines are "0::/path" in version 2, and such as "4:cpu,cpuacct:/path" in version 1.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos)
      continue;
    // A container may see its own group at the top, and none of the folders in the path.
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    for (const std::filesystem::path& name : std::filesystem::path(path))
      folders.push_back(group /= name.relative_path());
  }
  return folders;
}

std::optional<std::int64_t> number_after(std::string_view name, const std::filesystem::path& file) {
  std::ifstream text(file);
  for (std::string word; text >> word;) {
    if (std::int64_t number = 0; word == name && text >> number) return number;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> parse_thread_count(const char* value) {
  std::istringstream text(value == nullptr ? "" : value);
  int count = 0;
  char next = ',';
  if (text >> count) text >> next;
  return count > 0 && next == ',' ? std::optional(count) : std::nullopt;
}

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  std::optional<int> smallest;
  for (const std::filesystem::path& group : groups_of("cpu", root)) {
    if (const auto quota = quota_in(group)) smallest = std::min(*quota, smallest.value_or(*quota));
  }
  return smallest;
}

std::int64_t free_memory(const std::filesystem::path& root) {
  constexpr std::int64_t kNoLimit = std::int64_t{1} << 50;
  constexpr std::int64_t kKibibyte = 1024;
  std::int64_t bytes =
      kKibibyte * number_after("MemAvailable:", root / "proc/meminfo").value_or(kNoLimit);
  for (const std::filesystem::path& group : groups_of("memory", root)) {
    // Cached files don't count, as the system drops them when it must.
    std::int64_t limit = 0;
    if (std::ifstream(group / "memory.max") >> limit) {
      bytes = std::min(bytes, limit - number_after("anon", group / "memory.stat").value_or(0));
    } else if (std::ifstream(group / "memory.limit_in_bytes") >> limit) {
      bytes = std::min(bytes, limit - number_after("total_rss", group / "memory.stat").value_or(0));
    }
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < kNoLimit) {
    bytes = std::min(
        bytes, static_cast<std::int64_t>(limit.rlim_cur) -
                   kKibibyte * number_after("VmSize:", root / "proc/self/status").value_or(0));
  }
  return std::max<std::int64_t>(bytes, 0);
}

}  // namespace tilewright::cpu
