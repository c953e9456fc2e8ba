// What the process's surroundings say about the threads and the memory that it may use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tilewright::cpu {

/// The first number of an OpenMP variable such as "4" or "4,2". Nothing if `value` is null, or
/// doesn't start with a positive count.
std::optional<int> parse_thread_count(const char* value);

/// The smallest CPU quota of the process's control group and those above it, in CPUs and rounded
/// up. `root` has proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

/// The least that the system, the control groups and `ulimit -v` would still let the process have.
std::int64_t free_memory(const std::filesystem::path& root = "/");

}  // namespace tilewright::cpu
