// The transposes that need no shared memory: line by line, and unit by unit.

#include "core/bytes.h"
#include "cuda/layout/launch.h"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {
namespace {

struct UnitLaunch {
  const std::byte* source;  // Null for zeros.
  std::byte* target;
  std::int64_t units;
  Walk<2> walk;
};

template <class Unit, class Index, int kEach>
__global__ __launch_bounds__(kCopyThreads) void copy_units(
    const __grid_constant__ UnitLaunch launch) {
  std::array<Index, kEach> indices{};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    indices[i] = (static_cast<Index>(blockIdx.x) * kEach + i) * kCopyThreads + threadIdx.x;
  }
  const auto offsets = launch.walk.at(indices);
  pdl_wait_and_launch_dependents();
  Unit units[kEach]{};
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (indices[i] < launch.units && launch.source != nullptr) {
      units[i] = read_element<Unit>(launch.source + offsets[i][0]);
    }
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (indices[i] < launch.units) write_element(launch.target + offsets[i][1], units[i]);
  }
}

struct LineLaunch {
  const std::byte* source;
  std::byte* target;
  GpuLines lines;
};

// Chunks start at a sector's edge, which may be a packet before their line does.
template <int kEach>
__global__ __launch_bounds__(kCopyThreads) void copy_lines(
    const __grid_constant__ LineLaunch launch) {
  const GpuLines& lines = launch.lines;
  const std::byte* sources[kEach];
  std::byte* targets[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const std::int64_t index = (std::int64_t{blockIdx.x} * kEach + i) * kCopyThreads + threadIdx.x;
    const std::int64_t chunk = lines.chunk_packets.quotient(index);
    const auto [source, target, first] = lines.chunks.at(chunk);
    const auto lead = static_cast<int>(reinterpret_cast<std::uintptr_t>(launch.target + target) %
                                       kSectorBytes / kPacketBytes);
    const std::int64_t packet =
        first + static_cast<int>(index - chunk * lines.chunk_packets.value()) - lead;
    const std::int64_t run = lines.run_packets.quotient(packet);
    sources[i] = launch.source + source + lines.runs.at(run)[0] +
                 (packet - run * lines.run_packets.value()) * kPacketBytes;
    const bool wanted = index < lines.packets && packet >= 0 && packet < lines.line_packets;
    targets[i] = wanted ? launch.target + target + packet * kPacketBytes : nullptr;
  }
  pdl_wait_and_launch_dependents();
  uint4 values[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (targets[i] != nullptr) values[i] = read_element<uint4>(sources[i]);
  }
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (targets[i] != nullptr) write_element(targets[i], values[i]);
  }
}

}  // namespace

void run(const CopyProblem& problem, const CopyTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  const std::byte* source = problem.clears ? nullptr : problem.source + tiling.source_origin;
  std::byte* target = problem.target + tiling.target_origin;
  const LaunchShape shape{.grid = static_cast<unsigned>(tiling.tiles), .block = kCopyThreads};
  if (tiling.goes_by_units()) {
    const UnitLaunch arguments{
        .source = source, .target = target, .units = tiling.units(), .walk = tiling.unit_walk()};
    with_unit_type(tiling.unit_bytes, [&]<class Unit>(Unit /*zero*/) {
      if (tiling.units_per_tile == kCopyThreads) {
        launch<copy_units<Unit, int, 1>>(shape, queue, arguments);
      } else {
        launch<copy_units<Unit, std::int64_t, kUnitsPerThread>>(shape, queue, arguments);
      }
    });
  } else if (tiling.goes_by_lines()) {
    const LineLaunch arguments{.source = source, .target = target, .lines = tiling.lines};
    if (tiling.lines.packets_per_thread == 1) {
      launch<copy_lines<1>>(shape, queue, arguments);
    } else {
      launch<copy_lines<2>>(shape, queue, arguments);
    }
  } else {
    launch_gather(source, target, tiling, queue);
  }
}

}  // namespace tilewright::cuda
