// Arguments come in the order of the public signatures in tilewright/_quant.py.

#include "tilewright/quant.h"

#include "bindings.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

nb::object swiglu(handle x, handle gate, handle activation, handle clamp, handle alpha,
                  handle linear_bias, handle out) {
  Invocation in("swiglu");
  const Tensor input = in.tensor("x", x);
  const SwigluOptions options{.gate = in.gate(gate),
                              .activation = in.activation(activation),
                              .clamp = in.optional_number("clamp", clamp),
                              .alpha = in.number("alpha", alpha),
                              .linear_bias = in.number("linear_bias", linear_bias)};
  return in.finish(*prepare_swiglu(input, options), out);
}

nb::object dequant_swiglu_quant(handle x, handle weight_scale, handle activation_scale, handle bias,
                                handle smooth_scale, handle group_sizes, handle gate,
                                handle activation, handle clamp, handle alpha, handle linear_bias,
                                handle scale, handle offset, handle dtype, handle precision,
                                handle out) {
  Invocation in("dequant_swiglu_quant");
  const Tensor input = in.tensor("x", x);
  const DequantSwigluQuantOptions options{
      .weight_scale = in.optional_tensor("weight_scale", weight_scale),
      .activation_scale = in.optional_tensor("activation_scale", activation_scale),
      .bias = in.optional_tensor("bias", bias),
      .smooth_scale = in.optional_tensor("smooth_scale", smooth_scale),
      .group_sizes = in.optional_tensor("group_sizes", group_sizes),
      .gate = in.gate(gate),
      .activation = in.activation(activation),
      .clamp = in.optional_number("clamp", clamp),
      .alpha = in.number("alpha", alpha),
      .linear_bias = in.number("linear_bias", linear_bias),
      .scale = in.optional_number_or_tensor("scale", scale),
      .offset = in.optional_number_or_tensor("offset", offset),
      .dtype = in.dtype(dtype),
      .precision = in.precision(precision)};
  return in.finish(*prepare_dequant_swiglu_quant(input, options), out);
}

nb::object dynamic_quant(handle x, handle smooth_scale, handle group_sizes, handle block,
                         handle dtype, handle out) {
  Invocation in("dynamic_quant");
  const Tensor input = in.tensor("x", x);
  const DynamicQuantOptions options{
      .smooth_scale = in.optional_tensor("smooth_scale", smooth_scale),
      .group_sizes = in.optional_tensor("group_sizes", group_sizes),
      .block = in.optional_integer("block", block),
      .dtype = in.dtype(dtype)};
  return in.finish(*prepare_dynamic_quant(input, options), out);
}

nb::object quantize(handle x, handle scale, handle offset, handle smooth_scale, handle group_sizes,
                    handle block, handle dtype, handle out) {
  Invocation in("quantize");
  const Tensor input = in.tensor("x", x);
  const NumberOrTensor divisor = in.number_or_tensor("scale", scale);
  const QuantizeOptions options{.offset = in.optional_number_or_tensor("offset", offset),
                                .smooth_scale = in.optional_tensor("smooth_scale", smooth_scale),
                                .group_sizes = in.optional_tensor("group_sizes", group_sizes),
                                .block = in.optional_integer("block", block),
                                .dtype = in.dtype(dtype)};
  return in.finish(*prepare_quantize(input, divisor, options), out);
}

nb::object dequantize(handle q, handle scale, handle offset, handle block, handle dtype,
                      handle out) {
  Invocation in("dequantize");
  const Tensor input = in.tensor("q", q);
  const NumberOrTensor factor = in.number_or_tensor("scale", scale);
  const DequantizeOptions options{.offset = in.optional_number_or_tensor("offset", offset),
                                  .block = in.optional_integer("block", block),
                                  .dtype = in.dtype(dtype)};
  return in.finish(*prepare_dequantize(input, factor, options), out);
}

}  // namespace

void bind_quant(nb::module_& module) {
  define(module, "swiglu", swiglu);
  define(module, "dequant_swiglu_quant", dequant_swiglu_quant);
  define(module, "dynamic_quant", dynamic_quant);
  define(module, "quantize", quantize);
  define(module, "dequantize", dequantize);
}

}  // namespace tilewright::python
