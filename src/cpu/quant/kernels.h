// The vector loop that dequantizes and gates one contiguous segment of one row.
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

/// As RowKernels::load, for values that are dequantized and gated first.
using GatedLoop = std::uint32_t (*)(const SegmentInputs& inputs, const GateFormula& formula,
                                    std::int64_t columns, float* values);

/// For a problem that has a gate, on the best instruction set.
GatedLoop gated_loop(const QuantProblem& problem);

}  // namespace tilewright::cpu
