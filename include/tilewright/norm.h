// Softmax and the norms. docs/operators.md gives each contract.
//
// Each operator comes in two forms: `name` writes into the caller's outputs, and `prepare_name`
// returns a Call that also tells the outputs' shapes and the plan. An output may be the very view
// that x or residual is.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/dtype.h"
#include "tilewright/tensor.h"

namespace tilewright {

struct SoftmaxOptions {
  std::int64_t axis = -1;
  Precision precision = Precision::kStrict;
};

struct RmsNormOptions {
  std::optional<Tensor> weight{};
  float eps = 1e-6F;
};

struct LayerNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  float eps = 1e-5F;
};

struct BatchNormOptions {
  std::optional<Tensor> weight{};
  std::optional<Tensor> bias{};
  /// Both or neither. By default, the batch's own.
  std::optional<Tensor> mean{};
  std::optional<Tensor> var{};
  float eps = 1e-5F;
};

struct AddRmsNormOptions {
  float eps = 1e-6F;
};

struct AddRmsNormQuantOptions {
  float eps = 1e-6F;
  std::optional<Tensor> bias{};
  std::optional<Tensor> smooth_scale{};
  DType dtype = DType::kInt8;
  /// As for `dynamic_quant`.
  bool rotate = false;
};

/// exp(x) / sum(exp(x)) along one axis.
void softmax(const Tensor& x, const MutableTensor& y, const SoftmaxOptions& options = {},
             const Context& context = {});
std::unique_ptr<Call> prepare_softmax(const Tensor& x, const SoftmaxOptions& options = {});

/// x - log(sum(exp(x))) along one axis.
void log_softmax(const Tensor& x, const MutableTensor& y, const SoftmaxOptions& options = {},
                 const Context& context = {});
std::unique_ptr<Call> prepare_log_softmax(const Tensor& x, const SoftmaxOptions& options = {});

/// x / sqrt(mean(x^2) + eps) * weight, over the last axis.
void rms_norm(const Tensor& x, const MutableTensor& y, const RmsNormOptions& options = {},
              const Context& context = {});
std::unique_ptr<Call> prepare_rms_norm(const Tensor& x, const RmsNormOptions& options = {});

/// `rms_norm`, and each row's 1 / sqrt(mean(x^2) + eps) as float32 [..., 1].
void rms_norm_with_rstd(const Tensor& x, const MutableTensor& y, const MutableTensor& rstd,
                        const RmsNormOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_rms_norm_with_rstd(const Tensor& x,
                                                 const RmsNormOptions& options = {});

/// (x - mean) / sqrt(var + eps) * weight + bias, over the weight's axes, or else the last.
void layer_norm(const Tensor& x, const MutableTensor& y, const LayerNormOptions& options = {},
                const Context& context = {});
std::unique_ptr<Call> prepare_layer_norm(const Tensor& x, const LayerNormOptions& options = {});

/// The same for each channel, which is axis 1, over all other axes.
void batch_norm(const Tensor& x, const MutableTensor& y, const BatchNormOptions& options = {},
                const Context& context = {});
std::unique_ptr<Call> prepare_batch_norm(const Tensor& x, const BatchNormOptions& options = {});

/// total = x + residual, rounded to x's dtype, and y = rms_norm(total).
void add_rms_norm(const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const MutableTensor& y, const MutableTensor& total,
                  const AddRmsNormOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_add_rms_norm(const Tensor& x, const Tensor& residual,
                                           const Tensor& weight,
                                           const AddRmsNormOptions& options = {});

/// `add_rms_norm`, and the `rstd` of `rms_norm_with_rstd`.
void add_rms_norm_with_rstd(const Tensor& x, const Tensor& residual, const Tensor& weight,
                            const MutableTensor& y, const MutableTensor& total,
                            const MutableTensor& rstd, const AddRmsNormOptions& options = {},
                            const Context& context = {});
std::unique_ptr<Call> prepare_add_rms_norm_with_rstd(const Tensor& x, const Tensor& residual,
                                                     const Tensor& weight,
                                                     const AddRmsNormOptions& options = {});

/// `add_rms_norm`, whose float32 result plus `bias` goes to `dynamic_quant` without being rounded.
void add_rms_norm_quant(const Tensor& x, const Tensor& residual, const Tensor& weight,
                        const MutableTensor& y, const MutableTensor& scale,
                        const MutableTensor& total, const AddRmsNormQuantOptions& options = {},
                        const Context& context = {});
std::unique_ptr<Call> prepare_add_rms_norm_quant(const Tensor& x, const Tensor& residual,
                                                 const Tensor& weight,
                                                 const AddRmsNormQuantOptions& options = {});

}  // namespace tilewright
