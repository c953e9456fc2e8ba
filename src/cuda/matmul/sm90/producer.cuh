// The warps that feed Hopper's product: one turns tiles into jobs, and the others start the loads.
#pragma once

#include <cstdint>

#include "cuda/arch/tma.cuh"
#include "cuda/matmul/sm90/pipeline.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

/// Gives a cluster the indices of its tiles. Tiles of one size go round in turn. Groups' tiles
/// differ, so each goes to the cluster that is about to run out of work: then tiles that share an
/// operand run at the same time, and it comes from memory once.
class TileScheduler {
 public:
  __device__ __forceinline__ TileScheduler(const MappedLaunch& launch, Control& control)
      : launch_(launch), control_(control), handover_(&control.handover_barriers, 1, 0, 0) {}

  [[nodiscard]] __device__ __forceinline__ std::int64_t first() const {
    return blockIdx.x >> cluster_shift();
  }
  [[nodiscard]] __device__ __forceinline__ std::int64_t clusters() const {
    return gridDim.x >> cluster_shift();
  }

  /// Waits until a job's loads are nearly all under way.
  __device__ __forceinline__ void keep_pace() {
    if (launch_.tile_counter == nullptr) return;
    mbarrier_wait(shared_address(&control_.pace_barrier), paced_jobs_++ % 2);
  }

  __device__ __forceinline__ std::int64_t next(std::int64_t index) {
    if (launch_.tile_counter == nullptr) return index + clusters();
    std::uint32_t drawn = 0;
    if (threadIdx.x % kWarpThreads == 0) drawn = (blockIdx.x & pairing()) == 0 ? draw() : receive();
    handover_.advance();
    return clusters() + __shfl_sync(kAllLanes, drawn, 0);
  }

  /// A block must outlive the other's arrival at its barrier.
  __device__ __forceinline__ void finish() const {
    if (pairing() != 0 && blockIdx.x % 2 == 0) handover_.wait_empty();
  }

 private:
  // For clusters of 1, 2 and 4.
  [[nodiscard]] __device__ __forceinline__ int cluster_shift() const {
    return launch_.tiling.cluster / 2;
  }

  // Tiles are only ever drawn for clusters of 1 and 2.
  [[nodiscard]] __device__ __forceinline__ unsigned pairing() const {
    return launch_.tiling.cluster == 2 ? 1 : 0;
  }

  // The first block of a pair draws for both.
  __device__ __forceinline__ std::uint32_t draw() const {
    const std::uint32_t drawn = atomicAdd(launch_.tile_counter, 1);
    if (pairing() != 0) {
      handover_.wait_empty();
      st_async(1, shared_address(&control_.handed_over), handover_.full(), drawn);
    }
    return drawn;
  }

  __device__ __forceinline__ std::uint32_t receive() const {
    mbarrier_arrive_expect_tx(handover_.full(), sizeof control_.handed_over);
    handover_.wait_full();
    const std::uint32_t drawn = control_.handed_over;
    mbarrier_arrive_remote(0, handover_.empty());
    return drawn;
  }

  const MappedLaunch& launch_;
  Control& control_;
  PipelineState handover_;
  unsigned paced_jobs_ = 0;
};

template <int kStepElements>
__device__ __forceinline__ void fill_job(const MappedLaunch& launch, const Block& block,
                                         const MatmulTile& tile, std::int64_t slice,
                                         bool is_last_tile, Job& job) {
  const unsigned lane = threadIdx.x % kWarpThreads;
  if (lane < kGemmOperands) {
    std::byte* origin = job.origins.of[lane] = origin_of(launch, tile, static_cast<int>(lane));
    if (lane < kMappedOperands) {
      const std::int64_t stride = tile.batch == 0 ? 0 : launch.layer_strides[lane];
      job.layers[lane] =
          stride == 0 ? 0
                      : static_cast<int>((origin - launch.problem.operands[lane].data) / stride);
    }
  }
  if (lane != 0) return;
  const MatmulTiling& tiling = launch.tiling;
  const Steps steps = steps_of<kStepElements>(launch, slice);
  const std::int64_t above = block.row_in_cluster() * tiling.tile_rows;
  job.first_row = static_cast<int>(tile.first_row + above);
  job.rows = static_cast<int>(min(tile.rows - above, tiling.tile_rows));
  job.first_column =
      static_cast<int>(tile.first_column + block.column_in_cluster() * tiling.tile_columns);
  job.first_step = static_cast<int>(steps.first);
  job.steps = tile.is_past_groups() ? 0 : static_cast<int>(steps.count);
  job.is_first_slice = slice == tile.first_slice;
  job.is_last_slice = slice + 1 >= tile.end_slice;
  job.ends_block = is_last_tile && job.is_last_slice;
}

/// The scheduling warp, which keeps all divisions and group sizes away from the others.
template <int kStepElements>
__device__ __forceinline__ void queue_jobs(const MappedLaunch& launch, const Block& block) {
  const bool is_first_lane = threadIdx.x % kWarpThreads == 0;
  PipelineState queue = block.jobs();
  const auto publish = [&] {
    mbarrier_arrive(queue.full());
    queue.advance();
  };
  const bool may_start = launch.problem.has_settled_groups && launch.tile_counter == nullptr;
  if (launch.problem.groups.present && !may_start) pdl_wait();

  TileScheduler scheduler(launch, block.control());
  TileCursor cursor(launch.problem, launch.tiling);
  MatmulTile tile;
  for (std::int64_t index = scheduler.first();; index = scheduler.next(index)) {
    const bool found = cursor.find(index, tile);
    if (index == scheduler.first()) cluster_wait();  // The barriers have been set up meanwhile.
    if (!found) break;
    std::int64_t slice = tile.first_slice;
    do {
      queue.wait_empty();
      fill_job<kStepElements>(launch, block, tile, slice,
                              index + scheduler.clusters() >= launch.tiling.tiles,
                              block.job(queue));
      publish();
      scheduler.keep_pace();
    } while (++slice < tile.end_slice);
  }
  queue.wait_empty();
  if (is_first_lane) block.job(queue).rows = 0;
  publish();
  scheduler.finish();
}

/// Calls `load(job)` for each job. One thread does, for each of A and B, since starting a copy
/// takes about as long as a narrow step does.
template <class Load>
__device__ __forceinline__ void follow_jobs(const Block& block, const Load& load) {
  pdl_wait();
  for (PipelineState queue = block.jobs();; queue.advance()) {
    queue.wait_full();
    const Job& job = block.job(queue);
    if (job.rows == 0) return;
    load(job);
    mbarrier_arrive(queue.empty());
  }
}

/// A step takes kLines lines of each row, which lie as that many tiles.
template <int kStepElements, int kLines>
__device__ __forceinline__ void produce_a(const MappedLaunch& launch, const Block& block) {
  const CUtensorMap* whole = &launch.maps[static_cast<int>(GemmOperand::kA)];
  const int copy_rows = launch.tiling.gpu.copy_rows;
  const int tile_bytes = static_cast<int>(launch.tiling.tile_rows) * kGpuStepBytes;
  // The blocks side by side take the boxes in turn, and each box goes to all.
  const int sharers = launch.tiling.cluster_columns();
  const int own_row = block.column_in_cluster() * copy_rows;
  const auto mask =
      static_cast<std::uint16_t>(((1 << sharers) - 1) << block.row_in_cluster() * sharers);
  const std::uint64_t policy = cache_policy(launch.tiling.gpu.streams_a);
  PipelineState stages = block.stages(block.layout().a);
  follow_jobs(block, [&](const Job& job) {
    // A group's last box runs on into the next group.
    int rows = launch.problem.groups.present ? copy_rows : job.rows;
    while (rows < job.rows) rows += copy_rows;
    const int first_row = job.first_row;
    const int layer = job.layer(GemmOperand::kA);
    const int end = (job.first_step + job.steps) * kStepElements;
#pragma unroll 1
    for (int k = job.first_step * kStepElements; k < end; k += kStepElements, stages.advance()) {
      stages.wait_empty();
      mbarrier_arrive_expect_tx(stages.full(), kLines * rows * kGpuStepBytes);
#pragma unroll 1
      for (int row = own_row; row < rows; row += sharers * copy_rows) {
        const CUtensorMap& map = *(row + copy_rows <= rows ? whole : &launch.last_rows);
#pragma unroll
        for (int line = 0; line < kLines; ++line) {
          const TmaTarget to{stages.slot() + line * tile_bytes + row * kGpuStepBytes,
                             stages.full()};
          const int3 at{k + line * kStepElements / kLines, first_row + row, layer};
          sharers > 1 ? tma_load_multicast(to, map, at, mask, policy)
                      : tma_load(to, map, at, policy);
        }
      }
    }
  });
  // A block must outlive the others' arrivals at its barriers.
  for (int stage = 0; launch.tiling.cluster > 1 && stage < launch.tiling.stages;
       ++stage, stages.advance()) {
    stages.wait_empty();
  }
}

template <int kStepElements, int kLines, bool kTransposed, bool kMayGate>
__device__ __forceinline__ void produce_b(const MappedLaunch& launch, const Block& block) {
  const MatmulTiling& tiling = launch.tiling;
  const CUtensorMap& map = launch.maps[static_cast<int>(GemmOperand::kB)];
  const std::uint64_t policy = cache_policy(tiling.gpu.streams_b);
  const bool gated = kMayGate && launch.problem.gated;
  // The blocks above one another each load a part of the columns, for all.
  const int sharers = kTransposed ? 1 : tiling.cluster_rows;
  const int own_column = block.row_in_cluster() * block.columns() >> sharers / 2;
  const int tile_bytes = block.layout().a / kLines;
  const int own_byte = block.row_in_cluster() * tile_bytes >> sharers / 2;
  const auto mask = static_cast<std::uint16_t>(
      (sharers == 4 ? 15 : 1 | 1 << tiling.cluster_columns()) << block.column_in_cluster());
  // The map counts gated columns by 16, and 4-bit ones by 2.
  const int shift = gated ? 4 : int{launch.problem.codes != Codes::kElements};
  // Calls `copy(bytes into the stage, coordinates)` for a step's boxes.
  const auto for_each_box = [&](int k, int column, int layer, const auto& copy) {
    if constexpr (kTransposed) {
      copy(0, int3{column, k, layer});
      if (block.consumers() == 1) return;
      copy(wgmma::kWarpgroupColumns * kGpuStepBytes,
           int3{column + wgmma::kWarpgroupColumns, k, layer});
    } else {
#pragma unroll
      for (int line = 0; line < kLines; ++line)
        copy(line * tile_bytes + own_byte,
             int3{k + line * kStepElements / kLines, (column + own_column) >> shift, layer});
    }
  };

  // The first weights needn't wait for the kernel before this one, which as a rule only writes A.
  block.jobs().wait_full();
  const Job& first = block.control().jobs[0];
  const int ahead = first.rows == 0 ? 0 : min(first.steps, tiling.stages);
  for (int step = 0; step < ahead; ++step) {
    for_each_box((first.first_step + step) * kStepElements, first.first_column,
                 first.layer(GemmOperand::kB), [&](int /*offset*/, int3 at) {
                   gated ? tma_prefetch_5d(map, at, policy) : tma_prefetch(map, at, policy);
                 });
  }

  PipelineState stages = block.stages(0);
  bool holds_b = false;
  follow_jobs(block, [&](const Job& job) {
    const int column = job.first_column;
    const int layer = job.layer(GemmOperand::kB);
    const int end = (job.first_step + job.steps) * kStepElements;
    // Drawing and finding the next tile takes about this many steps.
    constexpr int kSchedulingSteps = 6;
    const int asking = end - min(job.steps, kSchedulingSteps) * kStepElements;
    const std::uint32_t pace_barrier = shared_address(&block.control().pace_barrier);
    if (job.steps == 0) mbarrier_arrive(pace_barrier);
#pragma unroll 1
    for (int k = job.first_step * kStepElements; k < end; k += kStepElements) {
      if (k == asking) mbarrier_arrive(pace_barrier);
      stages.wait_empty();
      mbarrier_arrive_expect_tx(stages.full(), holds_b ? 0 : block.layout().a);
      if (!holds_b) {
        for_each_box(k, column, layer, [&](int offset, int3 at) {
          const TmaTarget to{stages.slot() + offset, stages.full()};
          if (sharers > 1) {
            gated ? tma_load_multicast_5d(to, map, at, mask, policy)
                  : tma_load_multicast(to, map, at, mask, policy);
          } else {
            gated ? tma_load_5d(to, map, at, policy) : tma_load(to, map, at, policy);
          }
        });
      }
      stages.advance();
      if (stages.is_at_start()) holds_b = tiling.resident;
    }
  });
}

}  // namespace tilewright::cuda
