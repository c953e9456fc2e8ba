// Runs the launches of a matrix product: repack, multiply, join.

#include "cuda/backend.h"
#include "cuda/matmul/launch.h"
#include "cuda/runtime/clear.h"
#include "cuda/runtime/context.h"
#include "plan/layout/tiling.h"

namespace tilewright::cuda {
namespace {

// Matrices of `rows` contiguous rows, one after another. Those that `like` repeats are stored once.
Matrix dense(const MatmulProblem& problem, const Matrix& like, std::byte* data, DType dtype,
             std::int64_t rows, std::int64_t row_bytes) {
  Matrix matrix{.data = data,
                .row_stride = row_bytes,
                .column_stride = size_of(dtype),
                .dtype = dtype,
                .present = true};
  std::int64_t stride = rows * row_bytes;
  for (int axis = problem.batch_rank - 1; axis >= 0; --axis) {
    if (like.batch_strides.at(axis) == 0) continue;
    matrix.batch_strides.at(axis) = stride;
    stride *= problem.batch_sizes.at(axis);
  }
  return matrix;
}

void repack(MatmulProblem& problem, GemmOperand operand, std::int64_t rows, const Repack& copy,
            const Queue& queue) {
  if (!copy.needed) return;
  const Matrix source = problem[operand];
  problem[operand] = dense(problem, source, static_cast<std::byte*>(queue.workspace) + copy.offset,
                           source.dtype, rows, copy.row_bytes);
  const Matrix& target = problem[operand];
  CopyProblem transpose{.source = source.data,
                        .target = target.data,
                        .element_bytes = size_of(source.dtype),
                        .shape = {rows, problem.k},
                        .source_strides = {source.row_stride, source.column_stride},
                        .target_strides = {target.row_stride, target.column_stride}};
  for (int axis = 0; axis < problem.batch_rank; ++axis) {
    if (source.batch_strides.at(axis) == 0) continue;
    transpose.shape = transpose.shape.append(problem.batch_sizes.at(axis));
    transpose.source_strides = transpose.source_strides.append(source.batch_strides.at(axis));
    transpose.target_strides = transpose.target_strides.append(target.batch_strides.at(axis));
  }
  run(transpose, plan_copy(transpose, platform(queue.device)), queue);
}

void multiply(const MatmulLaunch& launch, const Queue& queue) {
  if (launch.tiling.kernel == MatmulKernel::kWgmma) {
    launch_wgmma(launch, queue);
  } else if (launch.tiling.kernel == MatmulKernel::kWgmmaSmallM) {
    launch_wgmma_small_m(launch, queue);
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
  repack(launch.problem, GemmOperand::kA, problem.m, tiling.gpu.a, queue);
  repack(launch.problem, GemmOperand::kB, problem.n, tiling.gpu.b, queue);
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
  launch.problem[GemmOperand::kC] =
      dense(problem, problem[GemmOperand::kC], accumulators,
            problem.is_integer() ? DType::kInt32 : DType::kFloat32, problem.m, row_bytes);
  launch.slice_stride = atomic ? 0 : slice_bytes;
  if (atomic) clear(accumulators, slice_bytes, queue);
  multiply(launch, queue);
  launch_join(problem, accumulators, atomic ? 1 : tiling.slices, queue);
}

}  // namespace tilewright::cuda
