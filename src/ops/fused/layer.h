// A product with a weight, and the steps that make its activations ready:
//
//   x --quantizer--> --padding--> --widening--> --product--> y
//
// The quantizer also gates, smooths and rotates, and may leave floats. Padding gives the rows the
// gaps that a weight has after odd blocks. Widening makes int8 bfloat16, which is how Hopper
// multiplies the 9 bits of an int8 code less its zero point. A layer has only the steps it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/arena.h"
#include "core/axes.h"
#include "ops/matmul/product.h"
#include "ops/quant/call.h"
#include "plan/matmul/tiling.h"
#include "plan/matmul/weight_layout.h"
#include "plan/quant/tiling.h"
#include "tilewright/matmul.h"

namespace tilewright {

/// Rows that will lie in the workspace, and have no address until there is one.
MutableTensor intermediate(const Dims& leading, std::int64_t columns, DType dtype);
std::int64_t bytes_of(const Tensor& rows);

const Dims& shape_of(const WeightOrTensor& weight);

/// The columns of activations that share a scale when they are quantized for a weight, or nothing
/// if a whole row does.
std::optional<std::int64_t> activation_block(const WeightSpec& weight);

/// A layer's steps, planned.
struct LayerSteps {
  struct Rows {
    QuantProblem problem;
    RowTiling tiling;
  };

  /// The workspace that the steps use in turn.
  [[nodiscard]] std::int64_t scratch_bytes() const;
  /// Takes room for its codes and, if it finds any, its scales.
  void plan_quantizer(const QuantCall& call, const MutableTensor& y, const MutableTensor& y_scales,
                      const Platform& platform, Arena& arena);
  /// Runs only the quantizer, if there is one, and returns where the activations are then.
  std::byte* quantize(std::byte* x, std::byte* workspace, std::byte* scratch,
                      Dispatcher& dispatcher);
  /// `x` is where the input is. The offsets below count from `workspace`.
  void dispatch(std::byte* x, std::byte* workspace, std::byte* scratch, Dispatcher& dispatcher);

  /// Into the scratch, if the quantizer's input runs the wrong way.
  std::vector<CopyProblem> transposes;
  std::int64_t transposed_bytes = 0;
  std::optional<Rows> quantizer;
  std::optional<Rows> widening;
  /// Lays the caller's scales of a block side by side, as the quantizer would.
  std::optional<CopyProblem> scale_transpose;
  MatmulProblem product;
  MatmulTiling tiling;

  struct Padding {
    CopyProblem copy;
    std::int64_t source;
    std::int64_t target;
  };
  std::vector<Padding> padding;

  std::int64_t codes = 0;
  std::int64_t scales = 0;
  std::int64_t padded = 0;
  std::int64_t widened = 0;
};

class Layer {
 public:
  struct Names {
    std::string_view weight;
    std::string_view scale;
    std::string_view bias;
  };

  struct Options {
    LinearOptions linear;
    Names names;
    /// For a weight that is a tensor.
    std::optional<NumberOrTensor> weight_scale{};
    bool rotate = false;
    /// x is then [..., 2K] of float32, and floats that are kept are rounded to `float_dtype`.
    std::optional<SwigluOptions> gate{};
    DType float_dtype = DType::kFloat32;
    std::optional<Tensor> smooth_scale{};
  };

  /// Adds all tensors but x and the group sizes to `arguments`. The weight's last axis fits x.
  Layer(Arguments& arguments, const Tensor& x, const WeightOrTensor& weight,
        const RowGroups& groups, Options options);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  ~Layer() = default;

  [[nodiscard]] const Spec& result() const { return product_.result(); }

  /// The product alone. Its factors don't depend on the output.
  [[nodiscard]] MatmulProblem product_for(const Tensor& output, const Platform& platform) const;
  /// `gated_x` stands in for x if the product before has applied the gate.
  [[nodiscard]] LayerSteps plan(const MatmulProblem& product, const Platform& platform,
                                Arena& arena, const Tensor* gated_x = nullptr) const;

 private:
  [[nodiscard]] DType choose_activations() const;
  [[nodiscard]] Runs choose_runs() const;
  [[nodiscard]] bool has_floats() const { return size_of(x_.dtype()) > 1; }
  [[nodiscard]] bool quantizes() const { return has_floats() && size_of(dtype_) == 1; }
  /// Whoever quantized x has rotated it.
  [[nodiscard]] bool has_quantizer() const {
    return quantizes() || (has_floats() && spec_.rotated) || options_.gate;
  }
  [[nodiscard]] bool scales_by_block() const;
  [[nodiscard]] bool may_widen() const;
  [[nodiscard]] bool pads() const { return layout_.depth != layout_.k || may_widen(); }
  /// What the quantizer gives, or else x.
  [[nodiscard]] MutableTensor codes() const;
  [[nodiscard]] MutableTensor scales() const;
  [[nodiscard]] Product make_product(const RowGroups& groups);
  void set_scales();
  void prepare_quantizer(std::optional<QuantCall>& place, const Tensor& x, bool gates) const;
  void plan_padding(LayerSteps& steps) const;

  Arguments& arguments_;
  Tensor x_;
  WeightOrTensor weight_;
  Options options_;
  WeightSpec spec_;
  WeightLayout layout_;
  /// Of the activations that the product reads.
  DType dtype_;
  Runs runs_;
  // Not the call's own, as the intermediates aren't its arguments.
  Arguments of_steps_;
  Product product_;
  std::optional<QuantCall> quantizer_;
};

}  // namespace tilewright
