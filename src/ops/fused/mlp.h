// The feed-forward block: two layers, whose intermediates share one workspace.
//
//   x --quantize--> codes --gate_up--> values --SwiGLU, quantize--> codes --down--> y
//
// On Hopper, the epilogue of a first product that is plain int8 applies SwiGLU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/axes.h"
#include "ops/fused/layer.h"

namespace tilewright {

struct ScaledWeight {
  WeightOrTensor weight;
  std::optional<NumberOrTensor> scale{};
};

/// A block's steps, planned.
struct MlpSteps {
  void dispatch(std::byte* x, std::byte* memory, Dispatcher& dispatcher);
  /// All but the operator's name.
  [[nodiscard]] Plan describe(const Platform& platform) const;

  LayerSteps gate_up;
  LayerSteps down;
  /// Where in the workspace the first product's results are, and then what the steps use in turn.
  std::int64_t values = 0;
  std::int64_t scratch = 0;
  std::int64_t workspace = 0;
  /// The rows, H and I.
  Dims shape;
};

class Mlp {
 public:
  /// Adds all its tensors to `arguments`. Inner values that stay floats are rounded to `floats`.
  Mlp(Arguments& arguments, const Tensor& x, const ScaledWeight& gate_up, const ScaledWeight& down,
      const QuantMlpOptions& options, DType floats);

  [[nodiscard]] const Spec& result() const { return down_.result(); }
  [[nodiscard]] const RowGroups& groups() const { return groups_; }
  [[nodiscard]] MlpSteps plan(const Tensor& output, const Platform& platform) const;

 private:
  /// The first product's results, with 2 or, after the gate, 1 for each inner column.
  [[nodiscard]] MutableTensor values(int each) const {
    return {nullptr, DType::kFloat32, leading_axes(x_).append(each * inner_size_)};
  }
  RowGroups add_input(const std::optional<Tensor>& group_sizes);
  /// Returns I.
  [[nodiscard]] std::int64_t check_shapes(const Dims& gate_up, const Dims& down) const;

  Arguments& arguments_;
  Tensor x_;
  SwigluOptions gate_;
  RowGroups groups_;
  std::int64_t inner_size_;
  Layer gate_up_;
  Layer down_;
};

}  // namespace tilewright
