#include "cpu/runtime/thread_limits.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <sstream>
#include <string>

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
  // Lines are "0::/path" in version 2, and such as "4:cpu,cpuacct:/path" in version 1.
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // A container may see its own group at the top, and none of the folders in the path.
    std::filesystem::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (const std::filesystem::path& name : std::filesystem::path(path)) {
      group /= name.relative_path();
      if (const auto quota = quota_in(group))
        smallest = std::min(*quota, smallest.value_or(*quota));
    }
  }
  return smallest;
}

}  // namespace tilewright::cpu
