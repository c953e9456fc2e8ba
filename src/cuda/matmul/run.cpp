// Runs the launches of a matrix product: the GEMM, and the second pass of a split K.

#include "cuda/backend.h"
#include "cuda/matmul/launch.h"
#include "cuda/runtime/clear.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {
namespace {

void multiply(const MatmulLaunch& launch, const Queue& queue) {
  if (launch.tiling.kernel == MatmulKernel::kWgmma) {
    (launch.problem.has_runs() ? launch_wgmma_runs : launch_wgmma)(launch, queue);
  } else if (launch.tiling.kernel == MatmulKernel::kWgmmaSmallM) {
    (launch.problem.has_runs() ? launch_wgmma_small_m_runs : launch_wgmma_small_m)(launch, queue);
  } else {
    launch_portable(launch, queue);
  }
}

}  // namespace

void run(const MatmulProblem& problem, const MatmulTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  std::byte* accumulators =
      static_cast<std::byte*>(queue.workspace) + tiling.gpu.accumulators_offset;
  MatmulLaunch launch{.problem = problem, .tiling = tiling, .running_accumulators = accumulators};
  if (tiling.gpu.schedules_dynamically) {
    launch.tile_counter = static_cast<unsigned*>(queue.workspace);
    clear(launch.tile_counter, sizeof *launch.tile_counter, queue);
  }
  if (!tiling.shares_slices()) {
    multiply(launch, queue);
    return;
  }

  // The first pass is a product with no epilogue, into the workspace.
  const std::int64_t row_bytes = shared_accumulators_row_bytes(problem);
  const std::int64_t slice_bytes = problem.batches * problem.m * row_bytes;
  const bool atomic = tiling.split == SplitK::kAtomic;
  std::fill(launch.problem.operands.begin() + static_cast<int>(GemmOperand::kC),
            launch.problem.operands.end(), Matrix{});
  launch.problem[GemmOperand::kC] = problem.dense(
      problem[GemmOperand::kC], accumulators, problem.accumulator_dtype(), problem.m, row_bytes);
  launch.slice_stride = atomic ? 0 : slice_bytes;
  if (atomic) clear(accumulators, slice_bytes, queue);
  multiply(launch, queue);
  launch_join(problem, accumulators, atomic ? 1 : tiling.slices, queue);
}

}  // namespace tilewright::cuda
