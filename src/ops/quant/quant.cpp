// Each operator of the quantization family, as stages of one pipeline.

#include "tilewright/quant.h"

#include "ops/quant/call.h"

namespace tilewright {

std::unique_ptr<Call> prepare_swiglu(const Tensor& x, const SwigluOptions& options) {
  auto call = std::make_unique<QuantCall>("swiglu", "x", x, kFloatDTypes);
  call->set_gate(options, Precision::kStrict);
  call->store_floats(x.dtype());
  return call;
}

std::unique_ptr<Call> prepare_dequant_swiglu_quant(const Tensor& x,
                                                   const DequantSwigluQuantOptions& options) {
  auto call = std::make_unique<QuantCall>("dequant_swiglu_quant", "x", x, kAccumulatorDTypes);
  call->set_gate({.gate = options.gate,
                  .activation = options.activation,
                  .clamp = options.clamp,
                  .alpha = options.alpha,
                  .linear_bias = options.linear_bias},
                 options.precision);
  call->set_groups(options.group_sizes);
  call->set_dequantization(options);
  call->set_smoothing(options.smooth_scale);
  call->set_rotation(options.rotate);
  if (options.scale) {
    if (options.rotate)
      call->arguments().fail("rotate", "come with dynamic scales", "a static scale");
    call->quantize_statically(*options.scale, options.offset, options.dtype);
  } else if (options.offset) {
    call->arguments().fail("offset", "come with a static scale", "no scale");
  } else {
    call->quantize_dynamically(options.dtype);
  }
  return call;
}

std::unique_ptr<Call> prepare_dynamic_quant(const Tensor& x, const DynamicQuantOptions& options) {
  auto call = std::make_unique<QuantCall>("dynamic_quant", "x", x, kFloatDTypes);
  call->set_groups(options.group_sizes);
  call->set_block(options.block);
  call->set_smoothing(options.smooth_scale);
  call->set_rotation(options.rotate);
  call->quantize_dynamically(options.dtype);
  return call;
}

std::unique_ptr<Call> prepare_quantize(const Tensor& x, const NumberOrTensor& scale,
                                       const QuantizeOptions& options) {
  auto call = std::make_unique<QuantCall>("quantize", "x", x, kFloatDTypes);
  call->set_groups(options.group_sizes);
  call->set_block(options.block);
  call->set_smoothing(options.smooth_scale);
  call->quantize_statically(scale, options.offset, options.dtype);
  return call;
}

std::unique_ptr<Call> prepare_dequantize(const Tensor& q, const NumberOrTensor& scale,
                                         const DequantizeOptions& options) {
  auto call = std::make_unique<QuantCall>(
      "dequantize", "q", q, std::array{DType::kInt8, DType::kFloat8E4M3, DType::kInt32});
  call->set_block(options.block);
  call->rescale(scale, options.offset, options.dtype);
  return call;
}

void swiglu(const Tensor& x, const MutableTensor& y, const SwigluOptions& options,
            const Context& context) {
  prepare_swiglu(x, options)->run({&y, 1}, context);
}

void dequant_swiglu_quant(const Tensor& x, const MutableTensor& y, const MutableTensor& scale,
                          const DequantSwigluQuantOptions& options, const Context& context) {
  prepare_dequant_swiglu_quant(x, options)->run(std::array{y, scale}, context);
}

void dequant_swiglu_quant(const Tensor& x, const MutableTensor& y,
                          const DequantSwigluQuantOptions& options, const Context& context) {
  prepare_dequant_swiglu_quant(x, options)->run({&y, 1}, context);
}

void dynamic_quant(const Tensor& x, const MutableTensor& y, const MutableTensor& scale,
                   const DynamicQuantOptions& options, const Context& context) {
  prepare_dynamic_quant(x, options)->run(std::array{y, scale}, context);
}

void quantize(const Tensor& x, const NumberOrTensor& scale, const MutableTensor& y,
              const QuantizeOptions& options, const Context& context) {
  prepare_quantize(x, scale, options)->run({&y, 1}, context);
}

void dequantize(const Tensor& q, const NumberOrTensor& scale, const MutableTensor& y,
                const DequantizeOptions& options, const Context& context) {
  prepare_dequantize(q, scale, options)->run({&y, 1}, context);
}

}  // namespace tilewright
