// The warps that feed Hopper's product: one turns tiles into jobs, and two start the loads.
#pragma once

#include <cstdint>

#include "cuda/arch/tma.cuh"
#include "cuda/matmul/sm90/pipeline.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

/// Gives a cluster the indices of its tiles. Tiles of one size go round in turn. Groups' tiles
/// differ, so each goes to the cluster that is about to run out of work: then tiles that share an
/// operand run at the same time, and it comes from memory once.
class Dealer {
 public:
  __device__ __forceinline__ Dealer(const MappedLaunch& launch, Control& control)
      : launch_(launch), control_(control), handover_(&control.handover_barriers, 1, 0, 0) {}

  [[nodiscard]] __device__ __forceinline__ std::int64_t first() const {
    return blockIdx.x >> cluster_shift();
  }
  [[nodiscard]] __device__ __forceinline__ std::int64_t clusters() const {
    return gridDim.x >> cluster_shift();
  }

  /// Waits until a job's loads are nearly all under way.
  __device__ __forceinline__ void keep_pace() {
    if (launch_.dealt_tiles == nullptr) return;
    await_barrier(shared_address(&control_.pace_barrier), paced_jobs_++ % 2);
  }

  __device__ __forceinline__ std::int64_t next(std::int64_t index) {
    if (launch_.dealt_tiles == nullptr) return index + clusters();
    std::uint32_t dealt = 0;
    if (threadIdx.x % kWarpThreads == 0) dealt = (blockIdx.x & pairing()) == 0 ? draw() : receive();
    handover_.advance();
    return clusters() + __shfl_sync(kAllLanes, dealt, 0);
  }

  /// A block must outlive the other's arrival at its barrier.
  __device__ __forceinline__ void finish() const {
    if (pairing() != 0 && blockIdx.x % 2 == 0) handover_.await_emptied();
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
    const std::uint32_t dealt = atomicAdd(launch_.dealt_tiles, 1);
    if (pairing() != 0) {
      handover_.await_emptied();
      send_word(1, shared_address(&control_.handed_over), handover_.filled(), dealt);
    }
    return dealt;
  }

  __device__ __forceinline__ std::uint32_t receive() const {
    expect_bytes(handover_.filled(), sizeof control_.handed_over);
    handover_.await_filled();
    const std::uint32_t dealt = control_.handed_over;
    arrive_in(0, handover_.emptied());
    return dealt;
  }

  const MappedLaunch& launch_;
  Control& control_;
  Ring handover_;
  unsigned paced_jobs_ = 0;
};

template <int kStepElements>
__device__ __forceinline__ void fill_job(const MappedLaunch& launch, const MatmulTile& tile,
                                         std::int64_t slice, bool is_last_tile, Job& job) {
  const unsigned lane = threadIdx.x % kWarpThreads;
  if (lane < kTerms) {
    std::byte* origin = job.origins.of[lane] = origin_of(launch, tile, static_cast<int>(lane));
    if (lane < kMappedTerms) {
      const std::int64_t stride = tile.batch == 0 ? 0 : launch.layer_strides[lane];
      job.layers[lane] =
          stride == 0 ? 0 : static_cast<int>((origin - launch.problem.terms[lane].data) / stride);
    }
  }
  if (lane != 0) return;
  const MatmulTiling& tiling = launch.tiling;
  const Steps steps = steps_of<kStepElements>(launch, slice);
  job.first_row = static_cast<int>(tile.first_row);
  job.rows = static_cast<int>(tile.rows);
  job.first_column = static_cast<int>(tile.first_column +
                                      (blockIdx.x & (tiling.cluster - 1)) * tiling.tile_columns);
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
  Ring queue = block.jobs();
  const auto publish = [&] {
    arrive(queue.filled());
    queue.advance();
  };
  if (launch.problem.groups.present) await_earlier_kernel();

  Dealer dealer(launch, block.control());
  TileCursor cursor(launch.problem, launch.tiling);
  MatmulTile tile;
  for (std::int64_t index = dealer.first();; index = dealer.next(index)) {
    const bool found = cursor.find(index, tile);
    if (index == dealer.first()) await_cluster();  // The barriers have been set up meanwhile.
    if (!found) break;
    std::int64_t slice = tile.first_slice;
    do {
      queue.await_emptied();
      fill_job<kStepElements>(launch, tile, slice, index + dealer.clusters() >= launch.tiling.tiles,
                              block.job(queue));
      publish();
      dealer.keep_pace();
    } while (++slice < tile.end_slice);
  }
  queue.await_emptied();
  if (is_first_lane) block.job(queue).rows = 0;
  publish();
  dealer.finish();
}

/// Calls `load(job)` for each job. One thread does, for each of A and B, since starting a copy
/// takes about as long as a narrow step does.
template <class Load>
__device__ __forceinline__ void follow_jobs(const Block& block, const Load& load) {
  await_earlier_kernel();
  for (Ring queue = block.jobs();; queue.advance()) {
    queue.await_filled();
    const Job& job = block.job(queue);
    if (job.rows == 0) return;
    load(job);
    arrive(queue.emptied());
  }
}

template <int kStepElements>
__device__ __forceinline__ void produce_a(const MappedLaunch& launch, const Block& block) {
  const CUtensorMap& map = launch.maps[static_cast<int>(Term::kA)];
  const int copy_rows = launch.tiling.gpu.copy_rows;
  const int cluster = launch.tiling.cluster;
  // The blocks of a cluster take the boxes in turn, and each box goes to all.
  const int own_row = static_cast<int>(blockIdx.x & (cluster - 1)) * copy_rows;
  const std::uint64_t policy = cache_policy(launch.tiling.gpu.streams_a);
  Ring stages = block.stages(block.b_bytes());
  prefetch_map(map);
  follow_jobs(block, [&](const Job& job) {
    int rows = copy_rows;
    while (rows < job.rows) rows += copy_rows;
    const int first_row = job.first_row;
    const int layer = job.layer(Term::kA);
    const int end = (job.first_step + job.steps) * kStepElements;
#pragma unroll 1
    for (int k = job.first_step * kStepElements; k < end; k += kStepElements, stages.advance()) {
      stages.await_emptied();
      expect_bytes(stages.filled(), rows * kGpuStepBytes);
#pragma unroll 1
      for (int row = own_row; row < rows; row += cluster * copy_rows) {
        const Landing to{stages.slot() + row * kGpuStepBytes, stages.filled()};
        if (cluster > 1) {
          load_box_for_cluster(to, map, {k, first_row + row, layer}, cluster, policy);
        } else {
          load_box(to, map, {k, first_row + row, layer}, policy);
        }
      }
    }
  });
  // A block must outlive the others' arrivals at its barriers.
  for (int stage = 0; cluster > 1 && stage < launch.tiling.stages; ++stage, stages.advance()) {
    stages.await_emptied();
  }
}

template <int kStepElements, bool kTransposed>
__device__ __forceinline__ void produce_b(const MappedLaunch& launch, const Block& block) {
  const CUtensorMap& map = launch.maps[static_cast<int>(Term::kB)];
  const std::uint64_t policy = cache_policy(launch.tiling.gpu.streams_b);
  const bool gated = kStepElements == kGpuStepBytes && launch.problem.gated;
  // Calls `copy(bytes into the stage, coordinates)` for a step's boxes.
  const auto for_each_box = [&](int k, int column, int layer, const auto& copy) {
    if constexpr (kTransposed) {
      copy(0, int3{column, k, layer});
      if (block.consumers() == 1) return;
      copy(wgmma::kWarpgroupColumns * kGpuStepBytes,
           int3{column + wgmma::kWarpgroupColumns, k, layer});
    } else {
      copy(0, int3{k, gated ? column / 16 : column, layer});
    }
  };

  // The first weights needn't wait for the kernel before this one, which as a rule only writes A.
  prefetch_map(map);
  block.jobs().await_filled();
  const Job& first = block.control().jobs[0];
  const int ahead = first.rows == 0 ? 0 : min(first.steps, launch.tiling.stages);
  for (int step = 0; step < ahead; ++step) {
    for_each_box((first.first_step + step) * kStepElements, first.first_column,
                 first.layer(Term::kB), [&](int /*offset*/, int3 at) {
                   gated ? prefetch_deep_box(map, at, policy) : prefetch_box(map, at, policy);
                 });
  }

  Ring stages = block.stages(0);
  bool holds_b = false;
  follow_jobs(block, [&](const Job& job) {
    const int column = job.first_column;
    const int layer = job.layer(Term::kB);
    const int end = (job.first_step + job.steps) * kStepElements;
    // Drawing and finding the next tile takes about this many steps.
    constexpr int kDealingSteps = 6;
    const int asking = end - min(job.steps, kDealingSteps) * kStepElements;
    const std::uint32_t pace_barrier = shared_address(&block.control().pace_barrier);
    if (job.steps == 0) arrive(pace_barrier);
#pragma unroll 1
    for (int k = job.first_step * kStepElements; k < end; k += kStepElements) {
      if (k == asking) arrive(pace_barrier);
      stages.await_emptied();
      expect_bytes(stages.filled(), holds_b ? 0 : block.b_bytes());
      if (!holds_b) {
        for_each_box(k, column, layer, [&](int offset, int3 at) {
          const Landing to{stages.slot() + offset, stages.filled()};
          gated ? load_deep_box(to, map, at, policy) : load_box(to, map, at, policy);
        });
      }
      stages.advance();
      if (stages.is_at_start()) holds_b = launch.tiling.resident;
    }
  });
}

}  // namespace tilewright::cuda
