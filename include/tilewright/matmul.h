// Matrix products. docs/operators.md gives each contract.
//
// `a` is [..., M, K] and `b` is [..., K, N]. A transposed operand is a strided view, and the view
// of an [N, K] weight is the fastest `b`.
#pragma once

#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/dtype.h"
#include "tilewright/quant.h"
#include "tilewright/tensor.h"

namespace tilewright {

struct MatmulOptions {
  std::optional<Tensor> bias{};
  std::optional<Tensor> add{};
  /// By default, the dtype of `a`.
  std::optional<DType> out_dtype{};
  Precision precision = Precision::kStrict;
};

struct QuantMatmulOptions {
  std::optional<NumberOrTensor> a_scale{};
  std::optional<NumberOrTensor> b_scale{};
  std::optional<Tensor> bias{};
  DType out_dtype = DType::kBFloat16;
  /// For int8 results, like `out_offset`.
  std::optional<NumberOrTensor> out_scale{};
  std::optional<NumberOrTensor> out_offset{};
};

struct GroupedMatmulOptions {
  std::optional<NumberOrTensor> a_scale{};
  std::optional<NumberOrTensor> b_scale{};
  std::optional<Tensor> bias{};
  /// By default, the dtype of `a`, or bfloat16 for int8.
  std::optional<DType> out_dtype{};
};

/// The int8 weights of a feed-forward block, stored [2I, H] and [H, I], with their rows' scales.
struct MlpWeights {
  Tensor gate_up;
  NumberOrTensor gate_up_scale;
  Tensor down;
  NumberOrTensor down_scale;
};

struct QuantMlpOptions {
  /// For int8 `x`.
  std::optional<NumberOrTensor> x_scale{};
  std::optional<Tensor> gate_up_bias{};
  std::optional<Tensor> down_bias{};
  std::optional<Tensor> smooth_scale{};
  std::optional<Tensor> group_sizes{};
  /// By default, the dtype of `x`, or bfloat16 for int8.
  std::optional<DType> out_dtype{};
  Gate gate = Gate::kFirst;
  Activation activation = Activation::kSilu;
  std::optional<float> clamp{};
  float alpha = 1.0F;
  float linear_bias = 0.0F;
};

/// a @ b + bias + add, for floats.
void matmul(const Tensor& a, const Tensor& b, const MutableTensor& y,
            const MatmulOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_matmul(const Tensor& a, const Tensor& b,
                                     const MatmulOptions& options = {});

/// float(a @ b + int32 bias) * b_scale * a_scale + float bias, for int8.
void quant_matmul(const Tensor& a, const Tensor& b, const MutableTensor& y,
                  const QuantMatmulOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_quant_matmul(const Tensor& a, const Tensor& b,
                                           const QuantMatmulOptions& options = {});

/// Multiplies each group of the rows of `a`, [M, K], by its own matrix of `b`, [G, K, N].
void grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& group_sizes,
                    const MutableTensor& y, const GroupedMatmulOptions& options = {},
                    const Context& context = {});
std::unique_ptr<Call> prepare_grouped_matmul(const Tensor& a, const Tensor& b,
                                             const Tensor& group_sizes,
                                             const GroupedMatmulOptions& options = {});

/// The W8A8 feed-forward block, from [..., H] to [..., H]: quantize, multiply by `gate_up`,
/// dequantize + SwiGLU + quantize, multiply by `down`.
void quant_mlp(const Tensor& x, const MlpWeights& weights, const MutableTensor& y,
               const QuantMlpOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const MlpWeights& weights,
                                        const QuantMlpOptions& options = {});

}  // namespace tilewright
