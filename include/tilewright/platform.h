#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright {

/// What the planners may do. Each platform allows what was measured to help on it, as
/// docs/techniques.md shows. None of them moves a strict result's bits.
struct Techniques {
  // Matrix products.
  bool l2_tiles = true;
  bool serpentine = true;
  bool stagger = false;
  bool shrink_tiles = true;
  bool split_k = true;
  bool atomics = false;
  bool resident = true;
  bool multicast = true;
  bool fuse_gate = true;

  // Transposes and elementwise functions.
  bool merge_axes = true;
  bool loads_first = true;
  bool stream_results = true;

  // Transposes.
  bool plain_copy = true;
  bool n_last = true;
  bool gather = true;
  bool small_path = true;
  bool avoid_conflicts = true;
  /// Other operators transpose an input whose memory runs the wrong way.
  bool transpose_inputs = true;

  // Elementwise functions.
  bool hoist = true;
  bool on_chip_tables = true;
};

/// What an Ascend chip has beside its vector cores. Sizes are for each cube core.
struct AscendChip {
  /// 2201 or 3510, or 0 for any other machine.
  int architecture = 0;
  int cube_cores = 0;
  std::int64_t l1_bytes = 0;
  /// Of L0A, and of L0B.
  std::int64_t l0_bytes = 0;
  std::int64_t l0c_bytes = 0;
  std::int64_t bias_table_bytes = 0;

  /// Plan for Tilewright's Triton kernels, whose buffers the compiler lays out, and not for a
  /// kernel in Ascend C.
  bool for_triton = false;
  /// Tile sizes that the planner must take, by their names in a plan.
  std::vector<std::pair<std::string, std::int64_t>> pins{};
};

/// What a planner knows about a machine.
struct Platform {
  std::string name;
  /// Where its plans run. An Ascend chip's are replayed on the CPU.
  Device::Kind kind = Device::Kind::kCpu;
  /// CPU threads, GPU multiprocessors, or Ascend vector cores.
  int cores = 1;
  /// A core's fastest memory: the L1 data cache, or the register file.
  std::int64_t near_bytes = 0;
  /// A core's largest memory: the L2 cache, shared memory, or the Unified Buffer.
  std::int64_t on_chip_bytes = 0;
  /// The cache that all cores share: a CPU's L3, or else the L2.
  std::int64_t shared_cache_bytes = 0;
  Techniques techniques{};

  // These describe GPUs.

  /// Blocks that one multiprocessor can hold.
  int max_blocks_per_core = 1;
  /// Threads that one multiprocessor can hold.
  int max_threads_per_core = 1;
  /// Blocks that can reach each other's shared memory. 1 selects the path that runs before Hopper.
  int max_cluster = 1;
  /// The multiprocessors in each group that a cluster must fit inside.
  std::vector<int> cluster_domains{};

  AscendChip ascend{};

  /// A CPU multiplies int8, and fast bfloat16, with AMX.
  bool has_amx = false;

  [[nodiscard]] bool is_ascend() const { return ascend.architecture != 0; }

  // Code asks for the capability that it needs, though Hopper brought these three together.

  /// Thread block clusters, with distributed shared memory.
  [[nodiscard]] bool has_clusters() const { return kind == Device::Kind::kCuda && max_cluster > 1; }
  /// Warpgroup matrix instructions, and the TMA that feeds them.
  [[nodiscard]] bool has_wgmma() const { return has_clusters(); }
  /// Programmatic dependent launch: a kernel may start while the one before it finishes.
  [[nodiscard]] bool has_pdl() const { return has_clusters(); }
};

/// The platform of a device in this process. Throws DeviceError if there is no such device.
Platform platform_of(Device device);

/// "cpu" and "cuda" describe this machine; "h100" and those of docs/ascend.md need no device. An
/// Ascend chip's name may end in its cube and vector cores, as in "ascend910b:20/40".
Platform platform_named(std::string_view name);

/// The number of usable GPUs: 0 without a driver, or in a build without CUDA.
int cuda_device_count();

}  // namespace tilewright
