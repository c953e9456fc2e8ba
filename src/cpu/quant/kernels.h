// The vector loops of the quantization family. Each works on one contiguous segment of one row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problems/quant.h"

namespace tilewright::cpu {

/// One stream of inputs. Parameters are 4 bytes an element, and null if absent.
struct InputStream {
  const std::byte* x = nullptr;
  const std::byte* weight_scale = nullptr;
  const std::byte* bias = nullptr;
};

struct SegmentInputs {
  InputStream gate;
  /// Only for Pairing::kHalves.
  InputStream linear;
  const std::byte* smooth_scale = nullptr;
  float activation_scale = 1;
  bool integer_bias = false;
};

/// A static scale or offset: a float32 for each column, or else one number.
struct ColumnsOrNumber {
  const std::byte* columns = nullptr;
  float number = 0;
};

/// The loops for one problem, on the best instruction set. Arrays of floats are aligned and padded
/// to kCpuStep.
struct QuantKernels {
  /// Computes the values that go to the sink. Returns the bits of their largest magnitude, which
  /// order as magnitudes do, with NaN on top.
  std::uint32_t (*compute)(const SegmentInputs& inputs, const GateFormula& formula,
                           std::int64_t columns, float* values);
  /// Turns each amax into its scale, in place, and gives what values are multiplied by.
  void (*find_scales)(float* amaxes, float* inverses, std::int64_t count, DType dtype);
  /// The dynamic sink, for an inverse that isn't zero.
  void (*encode)(const float* values, float inverse, std::int64_t columns, std::byte* y);
  /// The other sinks.
  void (*store)(const float* values, ColumnsOrNumber scale, ColumnsOrNumber offset,
                std::int64_t columns, std::byte* y);
  /// Converts contiguous float16 or bfloat16.
  void (*widen)(const std::byte* source, DType dtype, std::int64_t count, float* target);
};

QuantKernels quant_kernels(const QuantProblem& problem);

}  // namespace tilewright::cpu
