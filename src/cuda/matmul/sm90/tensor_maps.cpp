#include "cuda/matmul/sm90/tensor_maps.h"

#include <initializer_list>

#include "cuda/runtime/tensor_map.h"
#include "plan/matmul/blocks.h"

namespace tilewright::cuda {
namespace {

using Axis = MapAxis;

CUtensorMap encode(const Matrix& matrix, std::initializer_list<Axis> axes) {
  return encode_tensor_map(matrix.data, matrix.dtype, axes);
}

}  // namespace

MappedLaunch map_operands(const MatmulLaunch& launch) {
  const MatmulProblem& problem = launch.problem;
  const MatmulTiling& tiling = launch.tiling;
  MappedLaunch mapped{launch};  // NOLINT(modernize-use-designated-initializers): it is the base.
  const auto layers = [&](GemmOperand operand) {
    const Layers found = layers_of(problem, problem[operand]);
    mapped.layer_strides.at(static_cast<int>(operand)) = found.stride;
    return Axis{.size = found.count, .stride = found.stride, .box = 1};
  };
  const auto map = [&](GemmOperand operand) -> CUtensorMap& {
    return mapped.maps.at(static_cast<int>(operand));
  };
  const auto axis = [](std::int64_t size, std::int64_t stride, std::int64_t box) {
    return Axis{.size = size, .stride = stride, .box = box};
  };
  constexpr int kSide = wgmma::kWarpgroupColumns;
  const auto along_k = [&](const Matrix& matrix) {
    return axis(problem.k, 0, kGpuStepBytes / size_of(matrix.dtype));
  };

  const Matrix& a = problem[GemmOperand::kA];
  const auto boxes_of_a = [&](std::int64_t rows) {
    return encode(a, {along_k(a), axis(problem.m, a.row_stride, rows), layers(GemmOperand::kA)});
  };
  map(GemmOperand::kA) = boxes_of_a(tiling.gpu.copy_rows);
  if (const std::int64_t rest = problem.m % tiling.gpu.copy_rows;
      rest > 0 && !problem.groups.present)
    mapped.last_rows = boxes_of_a(rest);

  const Matrix& b = problem[GemmOperand::kB];
  const Axis k = along_k(b);
  const std::int64_t columns = tiling.tile_columns / tiling.cluster_rows;
  if (problem.gated) {
    const bool even = problem.gate == Gate::kEven;
    const std::int64_t stride = (even ? 2 : 1) * b.row_stride;
    map(GemmOperand::kB) =
        encode(b, {k, axis(8, stride, 8), axis(2, (even ? 1 : problem.n / 2) * b.row_stride, 2),
                   axis(problem.n / 16, 8 * stride, columns / 16), layers(GemmOperand::kB)});
  } else if (b.has_contiguous_rows()) {
    const Axis lines = problem.code_bits() == 4
                           ? axis(round_up(problem.n, 16) / 2, b.row_stride, columns / 2)
                           : axis(problem.n, b.row_stride, columns);
    map(GemmOperand::kB) = encode(b, {k, lines, layers(GemmOperand::kB)});
  } else {
    map(GemmOperand::kB) =
        encode(b, {axis(problem.n, 0, kSide), axis(problem.k, b.column_stride, k.box),
                   layers(GemmOperand::kB)});
  }

  for (const GemmOperand operand : {GemmOperand::kC, GemmOperand::kAdd}) {
    const Matrix& matrix = problem[operand];
    if (!tiling.gpu.stores_by_tma || !matrix.present) continue;
    map(operand) = encode(matrix, {axis(problem.n, 0, kSide),
                                   axis(problem.m, matrix.row_stride, kSide), layers(operand)});
  }
  return mapped;
}

}  // namespace tilewright::cuda
