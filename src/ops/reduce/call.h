// Builds a ReduceProblem from an operator's arguments, checking each, and runs it.
#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <string_view>

#include "core/problems/reduce.h"
#include "ops/operator_call.h"
#include "ops/transposed_inputs.h"

namespace tilewright {

enum class Extreme : std::uint8_t { kLargest, kSmallest };

/// An operator chooses its statistic and axes first, and adds its results last, in their order.
class ReduceCall final : public OperatorCall {
 public:
  ReduceCall(std::string_view op, const Tensor& x, std::span<const DType> allowed);

  /// Without `axes`, over all.
  void reduce(Statistic statistic, const std::optional<Dims>& axes);
  void reduce_last(Statistic statistic, int axes);
  void reduce_all_but_channels(Statistic statistic);
  void find(Extreme extreme, const std::optional<Dims>& axes);
  void exponentiate(std::int64_t axis, bool logarithm, Precision precision);

  void divide_by_count(double correction = 0);
  void normalize(float epsilon);
  void rotate();
  void add_residual(const Tensor& residual);
  /// It has the shape of the reduced axes or, after `reduce_all_but_channels`, of the channels.
  void add_parameter(Role role, std::string_view name, const std::optional<Tensor>& tensor);

  void add_fiber_result(Role role, std::string_view name, DType dtype, bool keepdims);
  void add_element_result(Role role, std::string_view name, DType dtype);

  [[nodiscard]] std::span<const Spec> results() const override {
    return std::span(results_).first(result_count_);
  }

 private:
  static constexpr int kMaxResults = 3;
  /// Some of x's axes.
  using Axes = std::bitset<kMaxRank>;

  [[nodiscard]] std::span<const std::string_view> output_names() const override {
    return result_names_;
  }
  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override;
  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override;
  void replay(Outputs outputs, ascend::Machine& machine) const override;

  void need_an_axis() const;
  void add_result(Role role, std::string_view name, const Spec& spec);
  [[nodiscard]] Dims sizes_of(Axes axes) const;
  [[nodiscard]] Dims byte_strides(const Tensor& tensor, Axes axes) const;
  [[nodiscard]] Dims reading_order(const Tensor& x) const;
  [[nodiscard]] ReduceProblem problem_for(Outputs outputs, TransposedInputs& transposed) const;

  Tensor x_;
  std::optional<Tensor> residual_;
  Dims shape_;
  DType dtype_;
  Axes reduced_;
  ReduceProblem problem_;
  /// In bytes, along x's axes.
  ByRole<Dims> strides_;
  std::size_t result_count_ = 0;
  std::array<Spec, kMaxResults> results_;
  std::array<Role, kMaxResults> result_roles_{};
  std::array<std::string_view, kMaxResults> result_names_;
};

}  // namespace tilewright
