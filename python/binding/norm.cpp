// Arguments come in the order of the public signatures in tilewright/_norm.py.

#include "tilewright/norm.h"

#include "bindings.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

void bind_softmax(nb::module_& module, const char* op, decltype(prepare_softmax)* prepare) {
  define(module, op, std::function([=](handle x, handle axis, handle precision, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const SoftmaxOptions options{.axis = in.integer("axis", axis),
                                        .precision = in.precision(precision)};
           return in.finish(*prepare(input, options), out);
         }));
}

void bind_rms_norm(nb::module_& module, const char* op, decltype(prepare_rms_norm)* prepare) {
  define(module, op, std::function([=](handle x, handle weight, handle eps, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const RmsNormOptions options{.weight = in.optional_tensor("weight", weight),
                                        .eps = in.number("eps", eps)};
           return in.finish(*prepare(input, options), out);
         }));
}

nb::object layer_norm(handle x, handle weight, handle bias, handle eps, handle out) {
  Invocation in("layer_norm");
  const Tensor input = in.tensor("x", x);
  const LayerNormOptions options{.weight = in.optional_tensor("weight", weight),
                                 .bias = in.optional_tensor("bias", bias),
                                 .eps = in.number("eps", eps)};
  return in.finish(*prepare_layer_norm(input, options), out);
}

nb::object batch_norm(handle x, handle weight, handle bias, handle mean, handle var, handle eps,
                      handle out) {
  Invocation in("batch_norm");
  const Tensor input = in.tensor("x", x);
  const BatchNormOptions options{.weight = in.optional_tensor("weight", weight),
                                 .bias = in.optional_tensor("bias", bias),
                                 .mean = in.optional_tensor("mean", mean),
                                 .var = in.optional_tensor("var", var),
                                 .eps = in.number("eps", eps)};
  return in.finish(*prepare_batch_norm(input, options), out);
}

void bind_add_rms_norm(nb::module_& module, const char* op,
                       decltype(prepare_add_rms_norm)* prepare) {
  define(module, op,
         std::function([=](handle x, handle residual, handle weight, handle eps, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const Tensor addend = in.tensor("residual", residual);
           const Tensor factor = in.tensor("weight", weight);
           return in.finish(*prepare(input, addend, factor, {.eps = in.number("eps", eps)}), out);
         }));
}

nb::object add_rms_norm_quant(handle x, handle residual, handle weight, handle eps, handle bias,
                              handle smooth_scale, handle dtype, handle out) {
  Invocation in("add_rms_norm_quant");
  const Tensor input = in.tensor("x", x);
  const Tensor addend = in.tensor("residual", residual);
  const Tensor factor = in.tensor("weight", weight);
  const AddRmsNormQuantOptions options{
      .eps = in.number("eps", eps),
      .bias = in.optional_tensor("bias", bias),
      .smooth_scale = in.optional_tensor("smooth_scale", smooth_scale),
      .dtype = in.dtype(dtype)};
  return in.finish(*prepare_add_rms_norm_quant(input, addend, factor, options), out);
}

}  // namespace

void bind_norm(nb::module_& module) {
  bind_softmax(module, "softmax", prepare_softmax);
  bind_softmax(module, "log_softmax", prepare_log_softmax);
  bind_rms_norm(module, "rms_norm", prepare_rms_norm);
  bind_rms_norm(module, "rms_norm_with_rstd", prepare_rms_norm_with_rstd);
  define(module, "layer_norm", layer_norm);
  define(module, "batch_norm", batch_norm);
  bind_add_rms_norm(module, "add_rms_norm", prepare_add_rms_norm);
  bind_add_rms_norm(module, "add_rms_norm_with_rstd", prepare_add_rms_norm_with_rstd);
  define(module, "add_rms_norm_quant", add_rms_norm_quant);
}

}  // namespace tilewright::python
