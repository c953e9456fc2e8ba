// Softmax and each norm, as a statistic that scales the elements it came from.

#include "tilewright/norm.h"

#include <array>

#include "ops/reduce/call.h"

namespace tilewright {
namespace {

std::unique_ptr<Call> prepare_exponentials(std::string_view op, const Tensor& x,
                                           const SoftmaxOptions& options, bool logarithm) {
  auto call = std::make_unique<ReduceCall>(op, x, kFloatDTypes);
  call->exponentiate(options.axis, logarithm, options.precision);
  call->add_element_result(Role::kY, "out", x.dtype());
  return call;
}

std::unique_ptr<ReduceCall> prepare_squares(std::string_view op, const Tensor& x,
                                            const std::optional<Tensor>& weight, float eps) {
  auto call = std::make_unique<ReduceCall>(op, x, kFloatDTypes);
  call->reduce_last(Statistic::kSquares, 1);
  call->normalize(eps);
  call->add_parameter(Role::kWeight, "weight", weight);
  return call;
}

std::unique_ptr<ReduceCall> prepare_rms(std::string_view op, const Tensor& x,
                                        const RmsNormOptions& options) {
  auto call = prepare_squares(op, x, options.weight, options.eps);
  call->add_element_result(Role::kY, "out", x.dtype());
  return call;
}

std::unique_ptr<ReduceCall> prepare_add_rms(std::string_view op, const Tensor& x,
                                            const Tensor& residual, const RmsNormOptions& options) {
  auto call = prepare_rms(op, x, options);
  call->add_residual(residual);
  call->add_element_result(Role::kTotal, "the total in out", x.dtype());
  return call;
}

std::unique_ptr<Call> with_rstd(std::unique_ptr<ReduceCall> call) {
  call->add_fiber_result(Role::kRstd, "the rstd in out", DType::kFloat32, /*keepdims=*/true);
  return call;
}

}  // namespace

std::unique_ptr<Call> prepare_softmax(const Tensor& x, const SoftmaxOptions& options) {
  return prepare_exponentials("softmax", x, options, /*logarithm=*/false);
}

std::unique_ptr<Call> prepare_log_softmax(const Tensor& x, const SoftmaxOptions& options) {
  return prepare_exponentials("log_softmax", x, options, /*logarithm=*/true);
}

std::unique_ptr<Call> prepare_rms_norm(const Tensor& x, const RmsNormOptions& options) {
  return prepare_rms("rms_norm", x, options);
}

std::unique_ptr<Call> prepare_rms_norm_with_rstd(const Tensor& x, const RmsNormOptions& options) {
  return with_rstd(prepare_rms("rms_norm_with_rstd", x, options));
}

std::unique_ptr<Call> prepare_layer_norm(const Tensor& x, const LayerNormOptions& options) {
  auto call = std::make_unique<ReduceCall>("layer_norm", x, kFloatDTypes);
  const std::optional<Tensor>& parameter = options.weight ? options.weight : options.bias;
  call->reduce_last(Statistic::kMoments, parameter ? parameter->rank() : 1);
  call->normalize(options.eps);
  call->add_parameter(Role::kWeight, "weight", options.weight);
  call->add_parameter(Role::kBias, "bias", options.bias);
  call->add_element_result(Role::kY, "out", x.dtype());
  return call;
}

std::unique_ptr<Call> prepare_batch_norm(const Tensor& x, const BatchNormOptions& options) {
  auto call = std::make_unique<ReduceCall>("batch_norm", x, kFloatDTypes);
  call->reduce_all_but_channels(Statistic::kMoments);
  call->normalize(options.eps);
  if (options.mean.has_value() != options.var.has_value()) {
    call->arguments().fail("mean and var", "be given together",
                           options.mean ? "only mean" : "only var");
  }
  call->add_parameter(Role::kWeight, "weight", options.weight);
  call->add_parameter(Role::kBias, "bias", options.bias);
  call->add_parameter(Role::kMean, "mean", options.mean);
  call->add_parameter(Role::kVariance, "var", options.var);
  call->add_element_result(Role::kY, "out", x.dtype());
  return call;
}

std::unique_ptr<Call> prepare_add_rms_norm(const Tensor& x, const Tensor& residual,
                                           const Tensor& weight, const AddRmsNormOptions& options) {
  return prepare_add_rms("add_rms_norm", x, residual, {.weight = weight, .eps = options.eps});
}

std::unique_ptr<Call> prepare_add_rms_norm_with_rstd(const Tensor& x, const Tensor& residual,
                                                     const Tensor& weight,
                                                     const AddRmsNormOptions& options) {
  return with_rstd(prepare_add_rms("add_rms_norm_with_rstd", x, residual,
                                   {.weight = weight, .eps = options.eps}));
}

std::unique_ptr<Call> prepare_add_rms_norm_quant(const Tensor& x, const Tensor& residual,
                                                 const Tensor& weight,
                                                 const AddRmsNormQuantOptions& options) {
  auto call = prepare_squares("add_rms_norm_quant", x, weight, options.eps);
  call->add_residual(residual);
  call->add_parameter(Role::kBias, "bias", options.bias);
  call->add_parameter(Role::kSmoothScale, "smooth_scale", options.smooth_scale);
  if (options.rotate) call->rotate();
  call->arguments().check_dtype("dtype", options.dtype, kCodeDTypes);
  call->add_element_result(Role::kY, "out", options.dtype);
  call->add_fiber_result(Role::kScale, "the scale in out", DType::kFloat32, /*keepdims=*/true);
  call->add_element_result(Role::kTotal, "the total in out", x.dtype());
  return call;
}

void softmax(const Tensor& x, const MutableTensor& y, const SoftmaxOptions& options,
             const Context& context) {
  prepare_softmax(x, options)->run({&y, 1}, context);
}

void log_softmax(const Tensor& x, const MutableTensor& y, const SoftmaxOptions& options,
                 const Context& context) {
  prepare_log_softmax(x, options)->run({&y, 1}, context);
}

void rms_norm(const Tensor& x, const MutableTensor& y, const RmsNormOptions& options,
              const Context& context) {
  prepare_rms_norm(x, options)->run({&y, 1}, context);
}

void rms_norm_with_rstd(const Tensor& x, const MutableTensor& y, const MutableTensor& rstd,
                        const RmsNormOptions& options, const Context& context) {
  prepare_rms_norm_with_rstd(x, options)->run(std::array{y, rstd}, context);
}

void layer_norm(const Tensor& x, const MutableTensor& y, const LayerNormOptions& options,
                const Context& context) {
  prepare_layer_norm(x, options)->run({&y, 1}, context);
}

void batch_norm(const Tensor& x, const MutableTensor& y, const BatchNormOptions& options,
                const Context& context) {
  prepare_batch_norm(x, options)->run({&y, 1}, context);
}

void add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const MutableTensor& y, const MutableTensor& total,
                  const AddRmsNormOptions& options, const Context& context) {
  prepare_add_rms_norm(x, residual, weight, options)->run(std::array{y, total}, context);
}

void add_rms_norm_with_rstd(const Tensor& x, const Tensor& residual, const Tensor& weight,
                            const MutableTensor& y, const MutableTensor& total,
                            const MutableTensor& rstd, const AddRmsNormOptions& options,
                            const Context& context) {
  prepare_add_rms_norm_with_rstd(x, residual, weight, options)
      ->run(std::array{y, total, rstd}, context);
}

void add_rms_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& weight,
                        const MutableTensor& y, const MutableTensor& scale,
                        const MutableTensor& total, const AddRmsNormQuantOptions& options,
                        const Context& context) {
  prepare_add_rms_norm_quant(x, residual, weight, options)
      ->run(std::array{y, scale, total}, context);
}

}  // namespace tilewright
