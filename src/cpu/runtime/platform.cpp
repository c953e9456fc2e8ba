#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "cpu/backend.h"
#include "cpu/runtime/instruction_sets.h"
#include "cpu/runtime/limits.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright {
namespace {

constexpr int kMaxThreads = 4096;

// Zero until the user sets it.
std::atomic<int> chosen_threads{0};

int cpus_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);  // Over 1,024 CPUs.
}

int default_threads() {
  const auto variable = [](const char* name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
    return cpu::parse_thread_count(std::getenv(name));
  };
  static const std::optional<int> asked = variable("OMP_NUM_THREADS");
  static const int limit =
      std::min(variable("OMP_THREAD_LIMIT").value_or(kMaxThreads), kMaxThreads);
  static const int quota = cpu::cpu_quota().value_or(kMaxThreads);
  return std::min(asked ? *asked : std::min(cpus_in_affinity_mask(), quota), limit);
}

std::int64_t cache_bytes(int name, std::int64_t typical) {
  const std::int64_t reported = sysconf(name);  // Zero on most Arm machines.
  return reported > 0 ? reported : typical;
}

Platform with_threads(int threads) {
  static const std::int64_t level1 = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
  static const std::int64_t level2 = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
  static const std::int64_t level3 = cache_bytes(_SC_LEVEL3_CACHE_SIZE, 16 << 20);
  return {.name = "cpu",
          .cores = threads,
          .near_bytes = level1,
          .on_chip_bytes = level2,
          .shared_cache_bytes = level3,
          .has_amx = cpu::extension() == cpu::Extension::kAmx};
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw ArgumentError(
        fmt::format("set_num_threads: count must be from 1 to {}, got {}", kMaxThreads, count));
  }
  chosen_threads = count;
}

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : default_threads();
}

Platform cpu::platform() { return with_threads(get_num_threads()); }

Platform cpu::recent_platform() { return with_threads(recent_threads()); }

int cpu::recent_threads() {
  if (const int chosen = chosen_threads; chosen > 0) return chosen;
  // The coarse clock ticks every few milliseconds, and is read without a system call.
  thread_local timespec read_at{};
  thread_local int threads = 0;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (threads == 0 || now.tv_nsec != read_at.tv_nsec || now.tv_sec != read_at.tv_sec) {
    threads = default_threads();
    read_at = now;
  }
  return threads;
}

}  // namespace tilewright
