// Matrix products. docs/operators.md gives each contract.
//
// `a` is [..., M, K] and `b` is [..., K, N]. A transposed operand is a strided view, and the view
// of an [N, K] weight is the fastest `b`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/dtype.h"
#include "tilewright/quant.h"
#include "tilewright/tensor.h"
#include "tilewright/weight.h"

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
  Precision precision = Precision::kStrict;
};

struct GroupedMatmulOptions {
  std::optional<NumberOrTensor> a_scale{};
  std::optional<NumberOrTensor> b_scale{};
  std::optional<Tensor> bias{};
  /// By default, the dtype of `a`, or bfloat16 for int8 and float8.
  std::optional<DType> out_dtype{};
  Precision precision = Precision::kStrict;
};

/// What floats are quantized to before they meet a weight. kAuto is float8 for a float8 weight,
/// nothing for a float one, and otherwise int8.
enum class Activations : std::uint8_t { kAuto, kInt8, kFloat8E4M3 };

struct LinearOptions {
  std::optional<Tensor> bias{};
  /// For `x` that is quantized already.
  std::optional<NumberOrTensor> x_scale{};
  /// std::nullopt keeps the floats.
  std::optional<Activations> activations = Activations::kAuto;
  Precision precision = Precision::kStrict;
  /// By default, the dtype of `x`, or bfloat16 for int8 and float8.
  std::optional<DType> out_dtype{};
  std::optional<Tensor> group_sizes{};
};

/// The int8 weights of a feed-forward block, stored [2I, H] and [H, I], with their rows' scales.
struct MlpWeights {
  Tensor gate_up;
  NumberOrTensor gate_up_scale;
  Tensor down;
  NumberOrTensor down_scale;
};

struct QuantMlpOptions {
  /// For `x` that is quantized already.
  std::optional<NumberOrTensor> x_scale{};
  std::optional<Tensor> gate_up_bias{};
  std::optional<Tensor> down_bias{};
  std::optional<Tensor> smooth_scale{};
  std::optional<Tensor> group_sizes{};
  /// By default, the dtype of `x`, or bfloat16 for int8 and float8.
  std::optional<DType> out_dtype{};
  Gate gate = Gate::kFirst;
  Activation activation = Activation::kSilu;
  std::optional<float> clamp{};
  float alpha = 1.0F;
  float linear_bias = 0.0F;
  /// As for `linear`, like `precision`.
  std::optional<Activations> activations = Activations::kAuto;
  Precision precision = Precision::kStrict;
  /// Says that MlpWeights were rotated. A Weight knows that itself.
  bool rotate = false;
};

/// a @ b + bias + add, for floats.
void matmul(const Tensor& a, const Tensor& b, const MutableTensor& y,
            const MatmulOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_matmul(const Tensor& a, const Tensor& b,
                                     const MatmulOptions& options = {});

/// float(a @ b + int32 bias) * b_scale * a_scale + float bias, for int8 or float8.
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

/// x @ weight.T + bias, from [..., K] to [..., N].
void linear(const Tensor& x, const WeightOrTensor& weight, const MutableTensor& y,
            const LinearOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_linear(const Tensor& x, const WeightOrTensor& weight,
                                     const LinearOptions& options = {});

/// The feed-forward block, from [..., H] to [..., H]: quantize, multiply by `gate_up`,
/// dequantize + SwiGLU + quantize, multiply by `down`.
void quant_mlp(const Tensor& x, const MlpWeights& weights, const MutableTensor& y,
               const QuantMlpOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const MlpWeights& weights,
                                        const QuantMlpOptions& options = {});
void quant_mlp(const Tensor& x, const Weight& gate_up, const Weight& down, const MutableTensor& y,
               const QuantMlpOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_quant_mlp(const Tensor& x, const Weight& gate_up, const Weight& down,
                                        const QuantMlpOptions& options = {});

}  // namespace tilewright
