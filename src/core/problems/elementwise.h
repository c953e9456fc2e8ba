// An elementwise function, cast or lookup over operands that are broadcast to one shape.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/functions.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// The result comes first, then the inputs.
inline constexpr int kMaxOperands = 1 + kMaxInputs;

/// What `take` looks in. Its elements have the result's dtype.
struct LookupTable {
  const std::byte* data = nullptr;
  std::int64_t size = 0;
  std::int64_t stride = 0;  // In bytes.
  /// The bits of the result for a missing index.
  std::uint64_t fill = 0;
};

struct ElementwiseProblem {
  struct Operand {
    /// While planning, there may be none.
    std::byte* data = nullptr;
    DType dtype = DType::kFloat32;
    /// In bytes, and zero where it is broadcast.
    Dims strides{};
    /// There is no tensor, and every element has these bits.
    bool is_number = false;
    std::uint64_t bits = 0;
  };

  Lanes lanes = Lanes::kFloats;
  /// For all but kCast and kLookup.
  Function function = Function::kAdd;
  /// Hardware approximations may stand in for the strict function.
  bool fast = false;
  int inputs = 1;
  Dims shape;
  std::array<Operand, kMaxOperands> operands{};
  LookupTable table;

  /// Visits each pointer to a tensor.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (Operand& operand : operands) visit(operand.data);
    visit(table.data);
  }
};

}  // namespace tilewright
