// Weights between Python and C++. Python's Weight is its storage and a tuple that describes it.
#pragma once

#include <memory>
#include <optional>

#include "invocation.h"
#include "tilewright/matmul.h"

namespace tilewright::python {

/// The products' `precision` has one more name than the other operators'.
using ProductPrecision = Precision;

/// Python has one `quant_mlp` for both of C++'s forms.
std::unique_ptr<Call> prepare_quant_mlp(const Invocation& in, const Tensor& x,
                                        const WeightOrTensor& gate_up,
                                        const std::optional<NumberOrTensor>& gate_up_scale,
                                        const std::optional<WeightOrTensor>& down,
                                        const std::optional<NumberOrTensor>& down_scale,
                                        const QuantMlpOptions& options);

}  // namespace tilewright::python
