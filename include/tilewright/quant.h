// The quantization family. docs/operators.md gives each contract.
//
// Each operator comes in two forms: `name` writes into the caller's outputs, and `prepare_name`
// returns a Call that also tells the outputs' shapes and the plan.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "tilewright/call.h"
#include "tilewright/dtype.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// Which columns of a row hold the gate. The others are the linear term.
enum class Gate : std::uint8_t { kFirst, kSecond, kEven };

enum class Activation : std::uint8_t { kSilu, kGelu, kGeluTanh };

/// A static scale or offset: one number, or a tensor that broadcasts.
using NumberOrTensor = std::variant<float, Tensor>;

struct SwigluOptions {
  Gate gate = Gate::kFirst;
  Activation activation = Activation::kSilu;
  std::optional<float> clamp{};
  /// SiLU's slope, in g * sigmoid(alpha * g). The GELUs have none.
  float alpha = 1.0F;
  float linear_bias = 0.0F;
};

struct DequantSwigluQuantOptions {
  std::optional<Tensor> weight_scale{};
  std::optional<Tensor> activation_scale{};
  std::optional<Tensor> bias{};
  std::optional<Tensor> smooth_scale{};
  std::optional<Tensor> group_sizes{};
  Gate gate = Gate::kFirst;
  Activation activation = Activation::kSilu;
  std::optional<float> clamp{};
  float alpha = 1.0F;
  float linear_bias = 0.0F;
  /// Makes the quantization static.
  std::optional<NumberOrTensor> scale{};
  std::optional<NumberOrTensor> offset{};
  DType dtype = DType::kInt8;
  Precision precision = Precision::kStrict;
  /// As for `dynamic_quant`. Not with a static scale.
  bool rotate = false;
};

struct DynamicQuantOptions {
  std::optional<Tensor> smooth_scale{};
  std::optional<Tensor> group_sizes{};
  std::optional<std::int64_t> block{};
  DType dtype = DType::kInt8;
  /// Multiplies the smoothed row by the Hadamard matrix that a rotated Weight was multiplied by.
  bool rotate = false;
};

struct QuantizeOptions {
  std::optional<NumberOrTensor> offset{};
  std::optional<Tensor> smooth_scale{};
  std::optional<Tensor> group_sizes{};
  std::optional<std::int64_t> block{};
  DType dtype = DType::kInt8;
};

struct DequantizeOptions {
  std::optional<NumberOrTensor> offset{};
  std::optional<std::int64_t> block{};
  DType dtype = DType::kFloat32;
};

/// [..., 2H] to [..., H]: activation(gate) * (linear + linear_bias).
void swiglu(const Tensor& x, const MutableTensor& y, const SwigluOptions& options = {},
            const Context& context = {});
std::unique_ptr<Call> prepare_swiglu(const Tensor& x, const SwigluOptions& options = {});

/// Dequantizes [..., 2H], applies SwiGLU and quantizes to [..., H], with a scale for each row.
void dequant_swiglu_quant(const Tensor& x, const MutableTensor& y, const MutableTensor& scale,
                          const DequantSwigluQuantOptions& options = {},
                          const Context& context = {});
/// The static form, for `options.scale`.
void dequant_swiglu_quant(const Tensor& x, const MutableTensor& y,
                          const DequantSwigluQuantOptions& options, const Context& context = {});
std::unique_ptr<Call> prepare_dequant_swiglu_quant(const Tensor& x,
                                                   const DequantSwigluQuantOptions& options = {});

/// Quantizes each row, or each block of columns, by its own largest magnitude.
void dynamic_quant(const Tensor& x, const MutableTensor& y, const MutableTensor& scale,
                   const DynamicQuantOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_dynamic_quant(const Tensor& x,
                                            const DynamicQuantOptions& options = {});

/// Rounds x * smooth_scale / scale + offset half to even, and saturates.
void quantize(const Tensor& x, const NumberOrTensor& scale, const MutableTensor& y,
              const QuantizeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_quantize(const Tensor& x, const NumberOrTensor& scale,
                                       const QuantizeOptions& options = {});

/// (q - offset) * scale.
void dequantize(const Tensor& q, const NumberOrTensor& scale, const MutableTensor& y,
                const DequantizeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_dequantize(const Tensor& q, const NumberOrTensor& scale,
                                         const DequantizeOptions& options = {});

}  // namespace tilewright
