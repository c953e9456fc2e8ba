#include "cpu/runtime/limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>

namespace tilewright::cpu {
namespace {

namespace fs = std::filesystem;

// On a machine whose /proc/self/cgroup is `groups`, and whose /sys/fs/cgroup has `files`.
template <class Ask>
auto on_machine(const Ask& ask, const std::string& groups,
                const std::map<std::string, std::string>& files) {
  const fs::path root = fs::temp_directory_path() / ("tilewright-" + std::to_string(getpid()));
  const auto write = [](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  write(root / "proc/meminfo", "MemTotal: 99 kB\nMemAvailable: 8 kB");
  const auto answer = ask(root);
  fs::remove_all(root);
  return answer;
}

std::optional<int> quota_with(const std::string& groups,
                              const std::map<std::string, std::string>& files) {
  return on_machine(cpu_quota, groups, files);
}

TEST(FreeMemory, IsTheLeastThatAnyLimitLeaves) {
  EXPECT_EQ(on_machine(free_memory, "0::/", {{"memory.max", "max"}}), 8192);
  EXPECT_EQ(on_machine(free_memory, "0::/a",
                       {{"a/memory.max", "5000"}, {"a/memory.stat", "file 3000\nanon 1000"}}),
            4000);
  EXPECT_EQ(on_machine(free_memory, "3:memory:/",
                       {{"memory/memory.limit_in_bytes", "5000"},
                        {"memory/memory.stat", "total_rss 6000"}}),
            0);
}

TEST(ThreadLimits, AQuotaIsRoundedUp) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "200000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "250000 100000"}}), 3);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "1000 100000"}}), 1);
}

TEST(ThreadLimits, TheSmallestQuotaAboveTheProcessCounts) {
  EXPECT_EQ(quota_with("0::/pods/a:b/c", {{"pods/cpu.max", "800000 100000"},
                                          {"pods/a:b/cpu.max", "300000 100000"},
                                          {"pods/a:b/c/cpu.max", "max 100000"},
                                          {"pods/other/cpu.max", "100000 100000"}}),
            3);
}

TEST(ThreadLimits, AContainerOfVersion1SeesItsGroupAtTheTop) {
  EXPECT_EQ(quota_with("5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n0::/",
                       {{"cpu/cpu.cfs_quota_us", "400000"},
                        {"cpu/cpu.cfs_period_us", "100000"},
                        {"cpu/x/cpu.cfs_quota_us", "100000"},
                        {"cpu/x/cpu.cfs_period_us", "100000"}}),
            4);
}

TEST(ThreadLimits, ThereMayBeNoQuota) {
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(
      quota_with("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}),
      std::nullopt);
  EXPECT_EQ(quota_with("", {}), std::nullopt);
}

TEST(ThreadLimits, OnlyAPositiveCountIsTakenFromAVariable) {
  for (const char* value : {"4", " 4 ", "4,2", "+4"}) EXPECT_EQ(parse_thread_count(value), 4);
  for (const char* value : {"", "0", "-1", "four", "4x", "0.5", "1.5"})
    EXPECT_EQ(parse_thread_count(value), std::nullopt) << value;
  EXPECT_EQ(parse_thread_count(nullptr), std::nullopt);
}

}  // namespace
}  // namespace tilewright::cpu
