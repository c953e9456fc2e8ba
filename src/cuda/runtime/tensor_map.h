// Describes a tensor to Hopper's TMA.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "tilewright/dtype.h"

namespace tilewright::cuda {

struct MapAxis {
  std::int64_t size;
  std::int64_t stride;  // In bytes. The first axis is contiguous.
  std::int64_t box;
};

/// A box lands in shared memory as swizzled lines of 128 bytes.
CUtensorMap encode_tensor_map(std::byte* data, DType dtype, std::initializer_list<MapAxis> axes);

}  // namespace tilewright::cuda
