// Arguments come in the order of the public signatures in tilewright/_matmul.py.

#include "tilewright/matmul.h"

#include "bindings.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

nb::object matmul(handle a, handle b, handle bias, handle add, handle out_dtype, handle precision,
                  handle out) {
  Invocation in("matmul");
  const Tensor left = in.tensor("a", a);
  const Tensor right = in.tensor("b", b);
  const MatmulOptions options{.bias = in.optional_tensor("bias", bias),
                              .add = in.optional_tensor("add", add),
                              .out_dtype = in.optional_dtype(out_dtype),
                              .precision = in.precision(precision)};
  return in.finish(*prepare_matmul(left, right, options), out);
}

nb::object quant_matmul(handle a, handle b, handle a_scale, handle b_scale, handle bias,
                        handle out_dtype, handle out_scale, handle out_offset, handle out) {
  Invocation in("quant_matmul");
  const Tensor left = in.tensor("a", a);
  const Tensor right = in.tensor("b", b);
  const QuantMatmulOptions options{
      .a_scale = in.optional_number_or_tensor("a_scale", a_scale),
      .b_scale = in.optional_number_or_tensor("b_scale", b_scale),
      .bias = in.optional_tensor("bias", bias),
      .out_dtype = in.optional_dtype(out_dtype).value_or(QuantMatmulOptions{}.out_dtype),
      .out_scale = in.optional_number_or_tensor("out_scale", out_scale),
      .out_offset = in.optional_number_or_tensor("out_offset", out_offset)};
  return in.finish(*prepare_quant_matmul(left, right, options), out);
}

nb::object grouped_matmul(handle a, handle b, handle group_sizes, handle a_scale, handle b_scale,
                          handle bias, handle out_dtype, handle out) {
  Invocation in("grouped_matmul");
  const Tensor left = in.tensor("a", a);
  const Tensor right = in.tensor("b", b);
  const Tensor sizes = in.tensor("group_sizes", group_sizes);
  const GroupedMatmulOptions options{.a_scale = in.optional_number_or_tensor("a_scale", a_scale),
                                     .b_scale = in.optional_number_or_tensor("b_scale", b_scale),
                                     .bias = in.optional_tensor("bias", bias),
                                     .out_dtype = in.optional_dtype(out_dtype)};
  return in.finish(*prepare_grouped_matmul(left, right, sizes, options), out);
}

nb::object quant_mlp(handle x, handle gate_up, handle gate_up_scale, handle down, handle down_scale,
                     handle x_scale, handle gate_up_bias, handle down_bias, handle smooth_scale,
                     handle group_sizes, handle out_dtype, handle gate, handle activation,
                     handle clamp, handle alpha, handle linear_bias, handle out) {
  Invocation in("quant_mlp");
  const Tensor input = in.tensor("x", x);
  const MlpWeights weights{.gate_up = in.tensor("gate_up", gate_up),
                           .gate_up_scale = in.number_or_tensor("gate_up_scale", gate_up_scale),
                           .down = in.tensor("down", down),
                           .down_scale = in.number_or_tensor("down_scale", down_scale)};
  const QuantMlpOptions options{.x_scale = in.optional_number_or_tensor("x_scale", x_scale),
                                .gate_up_bias = in.optional_tensor("gate_up_bias", gate_up_bias),
                                .down_bias = in.optional_tensor("down_bias", down_bias),
                                .smooth_scale = in.optional_tensor("smooth_scale", smooth_scale),
                                .group_sizes = in.optional_tensor("group_sizes", group_sizes),
                                .out_dtype = in.optional_dtype(out_dtype),
                                .gate = in.gate(gate),
                                .activation = in.activation(activation),
                                .clamp = in.optional_number("clamp", clamp),
                                .alpha = in.number("alpha", alpha),
                                .linear_bias = in.number("linear_bias", linear_bias)};
  return in.finish(*prepare_quant_mlp(input, weights, options), out);
}

}  // namespace

void bind_matmul(nb::module_& module) {
  define(module, "matmul", matmul);
  define(module, "quant_matmul", quant_matmul);
  define(module, "grouped_matmul", grouped_matmul);
  define(module, "quant_mlp", quant_mlp);
}

}  // namespace tilewright::python
