// Reductions and index tracking. docs/operators.md gives each contract.
//
// Each operator comes in two forms: `name` writes into the caller's outputs, and `prepare_name`
// returns a Call that also tells the outputs' shapes and the plan.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/tensor.h"

namespace tilewright {

struct ReduceOptions {
  /// The axes to reduce, such as Dims{0, -1}. By default, all.
  std::optional<Dims> axis{};
  bool keepdims = false;
};

struct VarianceOptions {
  std::optional<Dims> axis{};
  /// The sum of squared deviations is divided by the count less this.
  double correction = 0;
  bool keepdims = false;
};

struct IndexOptions {
  /// By default, the index counts through all axes in C order.
  std::optional<std::int64_t> axis{};
  bool keepdims = false;
};

/// Integers are summed as int64.
void sum(const Tensor& x, const MutableTensor& y, const ReduceOptions& options = {},
         const Context& context = {});
std::unique_ptr<Call> prepare_sum(const Tensor& x, const ReduceOptions& options = {});

/// The sum, divided by the count.
void mean(const Tensor& x, const MutableTensor& y, const ReduceOptions& options = {},
          const Context& context = {});
std::unique_ptr<Call> prepare_mean(const Tensor& x, const ReduceOptions& options = {});

/// The element that `argmax` finds.
void max(const Tensor& x, const MutableTensor& y, const ReduceOptions& options = {},
         const Context& context = {});
std::unique_ptr<Call> prepare_max(const Tensor& x, const ReduceOptions& options = {});

/// The element that `argmin` finds.
void min(const Tensor& x, const MutableTensor& y, const ReduceOptions& options = {},
         const Context& context = {});
std::unique_ptr<Call> prepare_min(const Tensor& x, const ReduceOptions& options = {});

/// The variance.
void var(const Tensor& x, const MutableTensor& y, const VarianceOptions& options = {},
         const Context& context = {});
std::unique_ptr<Call> prepare_var(const Tensor& x, const VarianceOptions& options = {});

/// The results of `var` and `mean`, from one reading of x.
void var_mean(const Tensor& x, const MutableTensor& variance, const MutableTensor& mean,
              const VarianceOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_var_mean(const Tensor& x, const VarianceOptions& options = {});

/// The int64 index of the first NaN, or else of the first largest element.
void argmax(const Tensor& x, const MutableTensor& indices, const IndexOptions& options = {},
            const Context& context = {});
std::unique_ptr<Call> prepare_argmax(const Tensor& x, const IndexOptions& options = {});

/// The int64 index of the first NaN, or else of the first smallest element.
void argmin(const Tensor& x, const MutableTensor& indices, const IndexOptions& options = {},
            const Context& context = {});
std::unique_ptr<Call> prepare_argmin(const Tensor& x, const IndexOptions& options = {});

/// The results of `max` and `argmax`.
void max_with_index(const Tensor& x, const MutableTensor& values, const MutableTensor& indices,
                    const IndexOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_max_with_index(const Tensor& x, const IndexOptions& options = {});

/// The results of `min` and `argmin`.
void min_with_index(const Tensor& x, const MutableTensor& values, const MutableTensor& indices,
                    const IndexOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_min_with_index(const Tensor& x, const IndexOptions& options = {});

}  // namespace tilewright
