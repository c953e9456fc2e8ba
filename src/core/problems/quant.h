// The quantization family's one pipeline: load, dequantize, gate, smooth, rotate, and a sink.
#pragma once

#include <cstdint>

#include "core/gate.h"
#include "core/rows.h"

namespace tilewright {

enum QuantOperand : std::uint8_t {
  kX,
  kY,
  kDynamicScale,  // An output.
  kActivationScale,
  kWeightScale,
  kBias,
  kSmoothScale,
  kStaticScale,
  kStaticOffset,
  kQuantOperands,
};

/// How an output column finds its inputs in x, weight_scale and bias.
enum class Pairing : std::uint8_t {
  kNone,         // Column c reads c.
  kHalves,       // Column c reads gate_column + c and linear_column + c.
  kInterleaved,  // Column c reads 2c and 2c + 1.
};

/// What becomes of a value v.
enum class Sink : std::uint8_t {
  kDynamic,  // Quantized by its span's largest magnitude.
  kStatic,   // Quantized as v / scale + offset.
  kRescale,  // Stored as the float (v - offset) * scale.
  kFloat,    // Stored as a float.
};

/// `columns` counts y's columns.
struct QuantProblem : RowProblem<kQuantOperands> {
  Pairing pairing = Pairing::kNone;
  Sink sink = Sink::kFloat;
  GateFormula gate;
  std::int64_t gate_column = 0;
  std::int64_t linear_column = 0;
  /// The size of numeric/hadamard.h's blocks, which divides `span`. 1 changes nothing.
  int rotation = 1;

  /// Visits each pointer to a tensor.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (RowOperand& operand : operands) visit(operand.data);
    visit(groups.sizes);
  }
};

}  // namespace tilewright
