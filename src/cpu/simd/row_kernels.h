// The vector loops that take a contiguous row to float32 values, and those to codes or floats.
// The quantizers, the norms and the products' epilogue share them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilewright/dtype.h"

namespace tilewright::cpu {

/// A static scale or offset: a float32 for each column, or else one number.
struct ColumnsOrNumber {
  const std::byte* columns = nullptr;
  float number = 0;
};

/// Arrays of floats are aligned and padded to kCpuStep.
struct RowKernels {
  /// Converts x, and multiplies it by float32 `smooth_scale` unless that is null. Returns the bits
  /// of the amax, which order as magnitudes do, with NaN on top.
  std::uint32_t (*load)(const std::byte* x, const std::byte* smooth_scale, std::int64_t columns,
                        float* values);
  /// Rotates whole blocks of `size` in place, as numeric/hadamard.h says. Returns as `load` does.
  std::uint32_t (*rotate)(float* values, std::int64_t columns, int size);
  /// Turns each amax into its scale, in place, and gives what values are multiplied by.
  void (*find_scales)(float* amaxes, float* inverses, std::int64_t count, DType dtype);
  /// Quantizes dynamically, by an inverse that isn't zero.
  void (*encode)(const float* values, float inverse, std::int64_t columns, std::byte* y);
  /// Quantizes statically, or else stores floats.
  void (*store)(const float* values, ColumnsOrNumber scale, ColumnsOrNumber offset,
                std::int64_t columns, std::byte* y);
  /// Converts contiguous float16 or bfloat16.
  void (*widen)(const std::byte* source, DType dtype, std::int64_t count, float* target);
};

/// On the best instruction set. With `rescales`, floats are stored as (value - offset) * scale.
RowKernels row_kernels(DType input, DType output, bool rescales = false);

}  // namespace tilewright::cpu
