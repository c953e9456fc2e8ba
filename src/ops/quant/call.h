// Builds a QuantProblem from an operator's arguments, checking each, and runs it.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "core/problems/quant.h"
#include "ops/operator_call.h"
#include "ops/transposed_inputs.h"

namespace tilewright {

/// Checks the options' numbers.
GateFormula gate_formula(const Arguments& arguments, const SwigluOptions& options,
                         Precision precision);

/// An operator calls the setters in the order they stand here, and ends with one sink.
class QuantCall final : public OperatorCall {
 public:
  QuantCall(std::string_view op, std::string_view input_name, const Tensor& x,
            std::span<const DType> allowed);

  void set_gate(const SwigluOptions& options, Precision precision);
  void set_groups(const std::optional<Tensor>& group_sizes);
  void set_block(std::optional<std::int64_t> block);
  void set_dequantization(const DequantSwigluQuantOptions& options);
  void set_smoothing(const std::optional<Tensor>& smooth_scale);
  void set_rotation(bool rotates);

  void quantize_dynamically(DType dtype);
  void quantize_statically(const NumberOrTensor& scale, const std::optional<NumberOrTensor>& offset,
                           DType dtype);
  void rescale(const NumberOrTensor& scale, const std::optional<NumberOrTensor>& offset,
               DType dtype);
  void store_floats(DType dtype);

  [[nodiscard]] std::span<const Spec> results() const override {
    return std::span(results_).first(problem_.sink == Sink::kDynamic ? 2 : 1);
  }

  /// For an operator that has this one as a step.
  [[nodiscard]] QuantProblem problem_for(Outputs outputs, TransposedInputs& transposed) const;

 private:
  using RowStrides = std::array<Dims, kQuantOperands>;

  [[nodiscard]] std::span<const std::string_view> output_names() const override;
  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override;
  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override;
  void replay(Outputs outputs, ascend::Machine& machine) const override;

  void need_last_axis() const;
  void set_sink(Sink sink, DType dtype, std::span<const DType> allowed);
  void add_per_column(QuantOperand index, std::string_view name, const Tensor& tensor,
                      std::span<const DType> allowed, std::int64_t columns);
  void add_per_row(QuantOperand index, std::string_view name, const Tensor& tensor);
  void add_broadcast(QuantOperand index, std::string_view name, const NumberOrTensor& value);

  std::string_view input_name_;
  Tensor input_;
  Dims leading_shape_;
  bool blocked_ = false;
  QuantProblem problem_;
  RowStrides row_strides_;
  std::array<Spec, 2> results_;
};

}  // namespace tilewright
