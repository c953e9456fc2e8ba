// What all planners know about CPUs and GPUs, beyond a Platform's own figures.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.h"
#include "tilewright/platform.h"

namespace tilewright {

/// The widest CPU step: buffers are padded to it, and segments start on it.
inline constexpr int kCpuStep = 64;
/// Input that takes a Zen 3 core about 20 us, the price of waking a thread.
inline constexpr std::int64_t kBytesPerThread = 256 << 10;
/// A CPU tile's input. Large enough to hide claiming it, small enough to even out the threads.
inline constexpr std::int64_t kTileBytes = 128 << 10;
/// The rows of the CPU's micro-kernel, and the longest step along K that its panel of A holds.
inline constexpr int kBaseRows = 6;
inline constexpr int kMaxCpuStepBytes = 2048;
/// The rows of the micro-kernel with AMX.
inline constexpr int kAmxRows = 32;
/// A CPU's cache line.
inline constexpr int kCacheLineBytes = 64;

/// Whether results of this size would leave a CPU's L3 before anyone read them. The L3 that is
/// reported may be a whole host's, so a core's share is guessed from its L2, up to 8 MB.
inline bool outgrows_caches(std::int64_t bytes, const Platform& platform) {
  constexpr int kLevel2Caches = 16;
  constexpr std::int64_t kLargestShare = 8 << 20;
  return bytes > platform.cores * std::min(kLevel2Caches * platform.on_chip_bytes, kLargestShare);
}

// CUDA's limits.
inline constexpr int kPacketBytes = 16;  // A thread's widest load or store.
inline constexpr int kSectorBytes = 32;  // To write part of one, memory must first read it.
inline constexpr int kWarpThreads = 32;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxClusterBlocksPerCore = 8;
inline constexpr int kReservedSharedBytes = 1024;  // The driver's, in each block.
inline constexpr int kSharedGranule = 128;
inline constexpr int kSchedulers = 4;  // In a multiprocessor. Each has its own warps and registers.

/// The threads whose registers fit in a multiprocessor.
inline std::int64_t threads_by_registers(const Platform& platform, int registers) {
  constexpr std::int64_t kRound = std::int64_t{kSchedulers} * kWarpThreads;
  return platform.near_bytes / (4 * kRound * registers) * kRound;
}

/// What one block of a kernel takes.
struct BlockNeeds {
  int threads;
  int registers;  // For each thread.
  int shared_bytes;
  int cluster;
};

inline int max_blocks_per_core(const Platform& platform, const BlockNeeds& block) {
  const auto blocks = std::min<std::int64_t>(
      {platform.on_chip_bytes / round_up(block.shared_bytes + kReservedSharedBytes, kSharedGranule),
       threads_by_registers(platform, block.registers) / block.threads,
       platform.max_threads_per_core / block.threads,
       block.cluster > 1 ? kMaxClusterBlocksPerCore : platform.max_blocks_per_core});
  return std::max(static_cast<int>(blocks), 1);
}

}  // namespace tilewright
