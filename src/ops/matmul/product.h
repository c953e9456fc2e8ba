// Builds a MatmulProblem from an operator's arguments, checking each.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "core/problems/matmul.h"
#include "ops/arguments.h"
#include "tilewright/call.h"
#include "tilewright/quant.h"

namespace tilewright {

inline constexpr std::array kFactorDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                             DType::kInt8, DType::kFloat8E4M3};

/// 128 * 128 * 2^17 is 2^31, so a whole int32 sum must have fewer terms.
inline constexpr std::int64_t kOverflowingDepth = 1 << 17;

/// The dtype of a product's result if none is given.
constexpr DType default_result_dtype(DType a) { return size_of(a) == 1 ? DType::kBFloat16 : a; }

/// A view with the last two axes swapped.
Tensor transposed(const Tensor& matrix);

/// An argument under the name that the user knows it by.
template <class Value>
struct Named {
  std::string_view name;
  const Value& value;
};

/// An operator calls the setters in the order they stand here. They add what they are given to
/// `arguments`, to which the factors and the groups must have been added already.
class Product {
 public:
  /// `a` is [..., M, K] or [K], and `b` is [..., K, N] or [K]. With groups, they are [M, K] and
  /// [G, K, N]. float8 has runs, whether they are given or not.
  Product(Arguments& arguments, Named<Tensor> a, Named<Tensor> b, const RowGroups& groups = {},
          const Runs& runs = {});

  void set_out_dtype(DType dtype, std::span<const DType> allowed);
  void set_row_scale(std::string_view name, const std::optional<NumberOrTensor>& scale);
  /// In place of a row scale: float32 with the leading axes of `a`, and one for its blocks.
  void set_block_scale(std::string_view name, const Tensor& scale);
  void set_column_scale(std::string_view name, const std::optional<NumberOrTensor>& scale);
  void set_bias(std::string_view name, const std::optional<Tensor>& bias);
  /// For kAdd, kOutScale and kOutOffset, which broadcast to the result.
  void set_elementwise(GemmOperand operand, std::string_view name,
                       const std::optional<NumberOrTensor>& value);
  void set_precision(Precision precision);

  [[nodiscard]] const Spec& result() const { return result_; }
  /// With `keeps_rows`, no other axis takes the place of a transposed `a`'s contiguous one.
  [[nodiscard]] MatmulProblem problem_for(const Tensor& output, bool keeps_rows = false) const;

 private:
  void check_groups(Named<Tensor> a, Named<Tensor> b) const;
  void set_batches(Named<Tensor> a, Named<Tensor> b);
  /// Sets a number, or returns the tensor that there is.
  const Tensor* take(GemmOperand operand, std::string_view name,
                     const std::optional<NumberOrTensor>& value);
  void place_per_column(GemmOperand operand, std::string_view name, const Tensor& tensor);
  /// `strides` count elements, along the batch axes and then two more.
  void place(GemmOperand operand, const Tensor& tensor, const Dims& strides);
  /// The result's strides along all of `shape_`.
  [[nodiscard]] Dims along_shape(const Dims& strides) const;

  Arguments& arguments_;
  MatmulProblem problem_;
  /// The batch axes, M and N. The result lacks the groups' axis, and that of a vector.
  Dims shape_;
  Spec result_;
  Dims a_rows_;
  bool a_is_vector_;
  bool b_is_vector_;
  /// In bytes, along the batch axes and the rows.
  std::array<Dims, kGemmOperands> strides_;
};

}  // namespace tilewright
