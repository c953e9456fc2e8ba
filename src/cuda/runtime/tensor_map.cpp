#include "cuda/runtime/tensor_map.h"

#include <cudaTypedefs.h>
#include <fmt/format.h>

#include <array>
#include <stdexcept>

#include "cuda/runtime/context.h"
#include "plan/hardware.h"
#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

PFN_cuTensorMapEncodeTiled_v12000 encoder() {
  static void* const function = driver_function("cuTensorMapEncodeTiled");
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
}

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

}  // namespace

CUtensorMap encode_tensor_map(std::byte* data, DType dtype, std::initializer_list<MapAxis> axes) {
  constexpr int kMaxAxes = 5;
  std::array<cuuint64_t, kMaxAxes> sizes{};
  std::array<cuuint64_t, kMaxAxes> strides{};
  std::array<cuuint32_t, kMaxAxes> box{};
  constexpr std::array<cuuint32_t, kMaxAxes> kSteps = {1, 1, 1, 1, 1};
  int rank = 0;
  for (const MapAxis& axis : axes) {
    sizes.at(rank) = axis.size;
    strides.at(rank) = axis.size == 1 ? kPacketBytes : axis.stride;
    box.at(rank++) = axis.box;
  }
  CUtensorMap map{};
  const CUresult status =
      encoder()(&map, element_type(dtype), rank, data, sizes.data(), &strides[1], box.data(),
                kSteps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("CUDA failed while describing a tensor: driver error {}",
                                  static_cast<int>(status)));
  }
  return map;
}

}  // namespace tilewright::cuda
