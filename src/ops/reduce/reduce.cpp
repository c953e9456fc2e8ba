// Each reduction, as a statistic and the results that are taken from it.

#include "tilewright/reduce.h"

#include <array>

#include "core/bytes.h"
#include "ops/reduce/call.h"

namespace tilewright {
namespace {

constexpr std::array kOrderedDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                       DType::kInt8,    DType::kInt16,   DType::kInt32,
                                       DType::kInt64,   DType::kUInt8,   DType::kUInt16,
                                       DType::kUInt32,  DType::kUInt64,  DType::kBool};

std::optional<Dims> as_axes(std::optional<std::int64_t> axis) {
  return axis ? std::optional(Dims{*axis}) : std::nullopt;
}

std::unique_ptr<ReduceCall> prepare_extreme(std::string_view op, const Tensor& x, Extreme extreme,
                                            const ReduceOptions& options) {
  auto call = std::make_unique<ReduceCall>(op, x, kOrderedDTypes);
  call->find(extreme, options.axis);
  call->add_fiber_result(Role::kY, "out", x.dtype(), options.keepdims);
  return call;
}

std::unique_ptr<Call> prepare_index(std::string_view op, const Tensor& x, Extreme extreme,
                                    const IndexOptions& options) {
  auto call = std::make_unique<ReduceCall>(op, x, kOrderedDTypes);
  call->find(extreme, as_axes(options.axis));
  call->add_fiber_result(Role::kIndex, "out", DType::kInt64, options.keepdims);
  return call;
}

std::unique_ptr<Call> prepare_with_index(std::string_view op, const Tensor& x, Extreme extreme,
                                         const IndexOptions& options) {
  auto call = prepare_extreme(op, x, extreme,
                              {.axis = as_axes(options.axis), .keepdims = options.keepdims});
  call->add_fiber_result(Role::kIndex, "the indices in out", DType::kInt64, options.keepdims);
  return call;
}

std::unique_ptr<ReduceCall> prepare_variance(std::string_view op, const Tensor& x,
                                             const VarianceOptions& options) {
  auto call = std::make_unique<ReduceCall>(op, x, kFloatDTypes);
  call->reduce(Statistic::kMoments, options.axis);
  call->divide_by_count(options.correction);
  call->add_fiber_result(Role::kY, "out", x.dtype(), options.keepdims);
  return call;
}

}  // namespace

std::unique_ptr<Call> prepare_sum(const Tensor& x, const ReduceOptions& options) {
  auto call = std::make_unique<ReduceCall>("sum", x, kOrderedDTypes);
  const bool floats = is_float(x.dtype());
  call->reduce(floats ? Statistic::kSum : Statistic::kIntegerSum, options.axis);
  call->add_fiber_result(Role::kY, "out", floats ? x.dtype() : DType::kInt64, options.keepdims);
  return call;
}

std::unique_ptr<Call> prepare_mean(const Tensor& x, const ReduceOptions& options) {
  auto call = std::make_unique<ReduceCall>("mean", x, kFloatDTypes);
  call->reduce(Statistic::kSum, options.axis);
  call->divide_by_count();
  call->add_fiber_result(Role::kY, "out", x.dtype(), options.keepdims);
  return call;
}

std::unique_ptr<Call> prepare_max(const Tensor& x, const ReduceOptions& options) {
  return prepare_extreme("max", x, Extreme::kLargest, options);
}

std::unique_ptr<Call> prepare_min(const Tensor& x, const ReduceOptions& options) {
  return prepare_extreme("min", x, Extreme::kSmallest, options);
}

std::unique_ptr<Call> prepare_var(const Tensor& x, const VarianceOptions& options) {
  return prepare_variance("var", x, options);
}

std::unique_ptr<Call> prepare_var_mean(const Tensor& x, const VarianceOptions& options) {
  auto call = prepare_variance("var_mean", x, options);
  call->add_fiber_result(Role::kMean, "the mean in out", x.dtype(), options.keepdims);
  return call;
}

std::unique_ptr<Call> prepare_argmax(const Tensor& x, const IndexOptions& options) {
  return prepare_index("argmax", x, Extreme::kLargest, options);
}

std::unique_ptr<Call> prepare_argmin(const Tensor& x, const IndexOptions& options) {
  return prepare_index("argmin", x, Extreme::kSmallest, options);
}

std::unique_ptr<Call> prepare_max_with_index(const Tensor& x, const IndexOptions& options) {
  return prepare_with_index("max_with_index", x, Extreme::kLargest, options);
}

std::unique_ptr<Call> prepare_min_with_index(const Tensor& x, const IndexOptions& options) {
  return prepare_with_index("min_with_index", x, Extreme::kSmallest, options);
}

void sum(const Tensor& x, const MutableTensor& y, const ReduceOptions& options,
         const Context& context) {
  prepare_sum(x, options)->run({&y, 1}, context);
}

void mean(const Tensor& x, const MutableTensor& y, const ReduceOptions& options,
          const Context& context) {
  prepare_mean(x, options)->run({&y, 1}, context);
}

void max(const Tensor& x, const MutableTensor& y, const ReduceOptions& options,
         const Context& context) {
  prepare_max(x, options)->run({&y, 1}, context);
}

void min(const Tensor& x, const MutableTensor& y, const ReduceOptions& options,
         const Context& context) {
  prepare_min(x, options)->run({&y, 1}, context);
}

void var(const Tensor& x, const MutableTensor& y, const VarianceOptions& options,
         const Context& context) {
  prepare_var(x, options)->run({&y, 1}, context);
}

void var_mean(const Tensor& x, const MutableTensor& variance, const MutableTensor& mean,
              const VarianceOptions& options, const Context& context) {
  prepare_var_mean(x, options)->run(std::array{variance, mean}, context);
}

void argmax(const Tensor& x, const MutableTensor& indices, const IndexOptions& options,
            const Context& context) {
  prepare_argmax(x, options)->run({&indices, 1}, context);
}

void argmin(const Tensor& x, const MutableTensor& indices, const IndexOptions& options,
            const Context& context) {
  prepare_argmin(x, options)->run({&indices, 1}, context);
}

void max_with_index(const Tensor& x, const MutableTensor& values, const MutableTensor& indices,
                    const IndexOptions& options, const Context& context) {
  prepare_max_with_index(x, options)->run(std::array{values, indices}, context);
}

void min_with_index(const Tensor& x, const MutableTensor& values, const MutableTensor& indices,
                    const IndexOptions& options, const Context& context) {
  prepare_min_with_index(x, options)->run(std::array{values, indices}, context);
}

}  // namespace tilewright
