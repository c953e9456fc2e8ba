// The transpose through shared memory, for any size of unit and any alignment.

#include "cuda/layout/gather_rows.cuh"
#include "cuda/layout/gather_runs.cuh"
#include "cuda/layout/launch.h"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {
namespace {

template <class Unit, bool kAligned>
__global__ __launch_bounds__(kCopyThreads,
                             4) void gather_tiles(const __grid_constant__ GatherLaunch launch) {
  alignas(128) extern __shared__ uint4 shared[];
  const GatherTile tile(launch, reinterpret_cast<std::byte*>(shared));
  const RowLoader<Unit> rows(tile);
  const RunWriter<Unit> runs(tile);
  rows.fill_rows();
  runs.fill_table();
  runs.fill_records();
  __syncthreads();
  pdl_wait_and_launch_dependents();
  if constexpr (kAligned) {
    rows.load_aligned_rows();
  } else if (launch.layout.source_step != sizeof(Unit)) {
    rows.load_units();
  } else if (!rows.template load_rows<false>()) {
    static_cast<void>(rows.template load_rows<true>());
  }
  __syncthreads();
  runs.store_segments();
  runs.store_edges();
}

}  // namespace

void launch_gather(const std::byte* source, std::byte* target, const CopyTiling& tiling,
                   const Queue& queue) {
  const LaunchShape shape{.grid = static_cast<unsigned>(tiling.tiles),
                          .block = kCopyThreads,
                          .shared_bytes = static_cast<int>(tiling.on_chip_bytes)};
  const auto split_packet = [](const std::byte* end) -> std::uint32_t {
    const auto address = reinterpret_cast<std::uintptr_t>(end);
    return address % kPacketBytes == 0 ? 1 : address / kPacketBytes * kPacketBytes;
  };
  const std::byte* first = source + tiling.extent.first;
  const std::byte* end = source + tiling.extent.end;
  const GatherLaunch arguments{.source = source,
                               .target = target,
                               .first = first,
                               .end = end,
                               .end_packets = {split_packet(first), split_packet(end)},
                               .layout = tiling.gather};
  with_unit_type(tiling.unit_bytes, [&]<class Unit>(Unit /*zero*/) {
    if (tiling.gather.has_aligned_rows) {
      launch<gather_tiles<Unit, true>>(shape, queue, arguments);
    } else {
      launch<gather_tiles<Unit, false>>(shape, queue, arguments);
    }
  });
}

}  // namespace tilewright::cuda
