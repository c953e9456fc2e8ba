// What the warps of Hopper's product share: a queue of jobs, and a ring of stages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/threads.cuh"
#include "cuda/common/pipeline_state.cuh"
#include "cuda/matmul/sm90/tensor_maps.h"
#include "cuda/matmul/tile_scheduler.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/matmul/blocks.h"

namespace tilewright::cuda {

/// One slice of one block's tile. A job of no rows is the last.
struct Job {
  Origins origins;
  int layers[kMappedOperands];
  int first_row;
  int rows;
  int first_column;
  int first_step;
  /// None for rows past the last group.
  int steps;
  bool is_first_slice;
  bool is_last_slice;
  /// Whether it is known to be the last that has rows.
  bool ends_block;

  [[nodiscard]] __device__ __forceinline__ int layer(GemmOperand operand) const {
    return layers[static_cast<int>(operand)];
  }
};

/// Where K is short, the loads are several tiles ahead.
inline constexpr int kQueuedJobs = 4;

struct Control {
  float row_scales[wgmma::kConsumers][wgmma::kMaxRows];
  Job jobs[kQueuedJobs];
  /// The index of a tile, on its way from one block of a pair to the other.
  std::uint32_t handed_over;
  SlotBarriers handover_barriers;
  /// Completes when a job's loads are nearly all under way.
  std::uint64_t pace_barrier;
  std::uint64_t add_barriers[wgmma::kConsumers];
  SlotBarriers job_barriers[kQueuedJobs];
  SlotBarriers stage_barriers[wgmma::kMaxStages];
};
static_assert(sizeof(Control) <= wgmma::kControlBytes);

/// A block's shared memory: the control, the stages, and each consumer's
/// slots for results. All are aligned to the 1,024 bytes of a swizzle.
class Block {
 public:
  __device__ __forceinline__ Block(const MatmulTiling& tiling, std::byte* shared)
      : tiling_(tiling), shared_(shared) {}

  [[nodiscard]] __device__ __forceinline__ Control& control() const {
    return *reinterpret_cast<Control*>(shared_);
  }
  [[nodiscard]] __device__ __forceinline__ PipelineState jobs() const {
    return {control().job_barriers, kQueuedJobs, 0, sizeof(Job)};
  }
  [[nodiscard]] __device__ __forceinline__ Job& job(const PipelineState& queue) const {
    return *reinterpret_cast<Job*>(shared_ + offsetof(Control, jobs) + queue.slot());
  }
  /// Its slots are addresses, `offset` into each stage, in units of kUnit bytes.
  template <unsigned kUnit = 1>
  [[nodiscard]] __device__ __forceinline__ PipelineState stages(int offset) const {
    // An address also holds the block's rank in its cluster, which wgmma has no room for.
    const std::uint32_t first = (stage(0) + offset) & (kUnit == 1 ? ~0U : 0x3FFFFU);
    return {control().stage_barriers, tiling_.stages, first / kUnit,
            static_cast<std::uint32_t>(layout().bytes) / kUnit};
  }

  [[nodiscard]] __device__ __forceinline__ int columns() const {
    return static_cast<int>(tiling_.tile_columns);
  }
  [[nodiscard]] __device__ __forceinline__ int consumers() const {
    return columns() > wgmma::kWarpgroupColumns ? 2 : 1;
  }
  [[nodiscard]] __device__ __forceinline__ const StageLayout& layout() const {
    return tiling_.gpu.stage;
  }

  /// This block's place in its cluster, whose blocks are numbered row by row.
  [[nodiscard]] __device__ __forceinline__ int column_in_cluster() const {
    return static_cast<int>(blockIdx.x) & (tiling_.cluster_columns() - 1);
  }
  [[nodiscard]] __device__ __forceinline__ int row_in_cluster() const {
    return (static_cast<int>(blockIdx.x) & (tiling_.cluster - 1)) >> tiling_.cluster_columns() / 2;
  }

  /// Tells every block of the cluster, which may have loaded into a stage, that this warp has read
  /// it.
  __device__ __forceinline__ void release(std::uint32_t empty) const {
    const int lane = lane_in_warp();
    if (lane < tiling_.cluster) mbarrier_arrive_remote(lane, empty);
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t results(int consumer) const {
    return stage(tiling_.stages) + consumer * wgmma::kResultSlots * wgmma::kResultSlotBytes;
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::uint32_t stage(int index) const {
    return shared_address(shared_) + wgmma::kControlBytes + index * layout().bytes;
  }

  const MatmulTiling& tiling_;
  std::byte* shared_;
};

}  // namespace tilewright::cuda
