// Transposes and changes of layout. docs/operators.md gives each contract.
//
// They take any dtype, and keep every bit. Each comes in two forms: `name` writes into the caller's
// output, and `prepare_name` returns a Call that also tells the output's shape and the plan.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/tensor.h"

namespace tilewright {

struct TransposeOptions {
  /// The axis of x that each axis of the result is. By default, they are reversed.
  std::optional<Dims> perm{};
};

/// The pixels that come from one pixel of each of several images.
struct BlockShape {
  std::int64_t height = 1;
  std::int64_t width = 1;
};

/// A copy of x with its axes in another order.
void transpose(const Tensor& x, const MutableTensor& y, const TransposeOptions& options = {},
               const Context& context = {});
std::unique_ptr<Call> prepare_transpose(const Tensor& x, const TransposeOptions& options = {});

/// [height * width * N, H, W, C] to [N, H * height, W * width, C], in TensorFlow's order.
void batch_to_space(const Tensor& x, BlockShape block, const MutableTensor& y,
                    const Context& context = {});
std::unique_ptr<Call> prepare_batch_to_space(const Tensor& x, BlockShape block);

/// The inverse of `batch_to_space`.
void space_to_batch(const Tensor& x, BlockShape block, const MutableTensor& y,
                    const Context& context = {});
std::unique_ptr<Call> prepare_space_to_batch(const Tensor& x, BlockShape block);

/// [..., M, K] to Ascend's fractal layout, [..., K / c0, M / 16, 16, c0], where c0 elements are 32
/// bytes. M and K are padded with zeros.
void to_nz(const Tensor& x, const MutableTensor& y, const Context& context = {});
std::unique_ptr<Call> prepare_to_nz(const Tensor& x);

/// The inverse of `to_nz`. `shape` is the result's, or only its [M, K].
void from_nz(const Tensor& x, const Dims& shape, const MutableTensor& y,
             const Context& context = {});
std::unique_ptr<Call> prepare_from_nz(const Tensor& x, const Dims& shape);

}  // namespace tilewright
