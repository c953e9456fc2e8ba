#include "ops/matmul/repack.h"

#include "core/problems/layout.h"

namespace tilewright {
namespace {

// Points the factor at its copy in the workspace, and returns how to make that copy.
CopyProblem repack(MatmulProblem& problem, GemmOperand factor, const Repack& plan,
                   std::byte* workspace) {
  const std::int64_t rows = factor == GemmOperand::kA ? problem.m : problem.n;
  const Matrix source = problem[factor];
  const Matrix& target = problem[factor] =
      problem.dense(source, workspace + plan.offset, source.dtype, rows, plan.row_bytes);
  CopyProblem copy{.source = source.data,
                   .target = target.data,
                   .element_bytes = size_of(source.dtype),
                   .shape = {rows, problem.k},
                   .source_strides = {source.row_stride, source.column_stride},
                   .target_strides = {target.row_stride, target.column_stride}};
  for (int axis = 0; axis < problem.batch_rank; ++axis) {
    if (source.batch_strides.at(axis) == 0) continue;
    copy.shape = copy.shape.append(problem.batch_sizes.at(axis));
    copy.source_strides = copy.source_strides.append(source.batch_strides.at(axis));
    copy.target_strides = copy.target_strides.append(target.batch_strides.at(axis));
  }
  return copy;
}

}  // namespace

void dispatch_product(const MatmulProblem& problem, const MatmulTiling& tiling,
                      std::byte* workspace, Dispatcher& dispatcher) {
  const GpuMatmulTiling& gpu = tiling.gpu;
  if (tiling.cores == 0 || (!gpu.a.needed && !gpu.b.needed)) {
    dispatcher.run(problem, tiling, workspace);
    return;
  }
  MatmulProblem aligned = problem;
  if (gpu.a.needed) dispatcher.copy(repack(aligned, GemmOperand::kA, gpu.a, workspace));
  if (gpu.b.needed) dispatcher.copy(repack(aligned, GemmOperand::kB, gpu.b, workspace));
  dispatcher.run(aligned, tiling, workspace);
}

}  // namespace tilewright
