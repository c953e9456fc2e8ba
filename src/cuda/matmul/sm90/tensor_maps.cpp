#include "cuda/matmul/sm90/tensor_maps.h"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include <initializer_list>
#include <stdexcept>

#include "cuda/runtime/context.h"
#include "plan/matmul/blocks.h"
#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

PFN_cuTensorMapEncodeTiled_v12000 encoder() {
  static void* const function = driver_function("cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

struct Axis {
  std::int64_t size;
  std::int64_t stride;  // In bytes. The first axis is contiguous.
  std::int64_t box;
};

CUtensorMapDataType element_type(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;  // Rounds as it loads.
    case DType::kFloat16:
    case DType::kBFloat16:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case DType::kInt8:
    case DType::kFloat8E4M3:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    default:
      throw std::logic_error(fmt::format("there is no tensor map for {}", name_of(dtype)));
  }
}

CUtensorMap encode(const Matrix& matrix, std::initializer_list<Axis> axes) {
  constexpr int kMaxAxes = 5;
  std::array<cuuint64_t, kMaxAxes> sizes{};
  std::array<cuuint64_t, kMaxAxes> strides{};
  std::array<cuuint32_t, kMaxAxes> box{};
  constexpr std::array<cuuint32_t, kMaxAxes> kSteps = {1, 1, 1, 1, 1};
  int rank = 0;
  for (const Axis& axis : axes) {
    sizes.at(rank) = axis.size;
    strides.at(rank) = axis.size == 1 ? kCopyAlignment : axis.stride;
    box.at(rank++) = axis.box;
  }
  CUtensorMap map{};
  const CUresult status = encoder()(
      &map, element_type(matrix.dtype), rank, matrix.data, sizes.data(), &strides[1], box.data(),
      kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("CUDA failed while describing a matrix: driver error {}",
                                  static_cast<int>(status)));
  }
  return map;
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
