// The call that every elementwise function shares. tilewright/function.h names them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <variant>

#include "tilewright/call.h"
#include "tilewright/tensor.h"

namespace tilewright {

enum class Function : std::uint8_t;

/// A tensor that broadcasts by NumPy's rule, or a number, which leaves the result's dtype to the
/// tensors.
using Operand = std::variant<Tensor, double, std::int64_t, std::uint64_t>;

struct ElementwiseOptions {
  Precision precision = Precision::kStrict;
};

/// Any function, of as many operands as it takes. At least one is a tensor.
void elementwise(Function function, std::initializer_list<Operand> operands, const MutableTensor& y,
                 const ElementwiseOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_elementwise(Function function, std::span<const Operand> operands,
                                          const ElementwiseOptions& options = {});

}  // namespace tilewright
