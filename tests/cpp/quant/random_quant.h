// Seeded calls of the quantization family.
#pragma once

#include "random_call.h"

namespace tilewright {

class RandomQuant : public RandomCall {
 public:
  RandomQuant(unsigned seed, Size size) : RandomCall(seed, size) {
    const Dims shape = is_large() ? large_shape(2) : small_shape();
    const std::int64_t columns = shape.back();
    leading_ = shape.slice(0, shape.rank() - 1);
    const int op = pick({0, 0, 0, 1, 2, 2, 3, 4});
    if (op != 1 && op != 4 && chance(3)) groups_ = place_groups(up_to(7), leading_.product());
    if (op == 0) make_fused(columns);
    if (op == 1) make_swiglu(columns);
    if (op == 2) make_dynamic(shape);
    if (op >= 3) make_static(shape, op == 3);
  }

 private:
  Dims small_shape() {
    const std::int64_t columns = chance(2) ? 8 * up_to(10) : up_to(13);
    const Dims leading = chance(4) ? Dims{up_to(2), up_to(3)} : Dims{up_to(columns > 1000 ? 6 : 9)};
    return leading.append(columns);
  }

  Optional maybe_per_column(std::int64_t columns, DType dtype) {
    if (chance(3)) return std::nullopt;
    return place(groups_ ? Dims{groups_->spec.shape[0], columns} : Dims{columns}, dtype);
  }

  Place broadcast_operand(const Dims& shape) {
    Dims own = groups_ ? Dims{groups_->spec.shape[0]} : Dims{};
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const bool ones = chance(2) || (groups_ && axis < shape.rank() - 1 && shape.product() > 4096);
      own = own.append(ones ? 1 : shape[axis]);
    }
    return place(own, any_float());
  }

  void make_fused(std::int64_t columns) {
    const DType input = chance(2) ? DType::kInt32 : any_float();
    const Dims shape = leading_.append(columns);
    const bool is_static = chance(3);
    finish([this, x = place(leading_.append(2 * columns), input),
            weights = maybe_per_column(2 * columns, any_float()),
            rows = chance(3) ? Optional() : place({leading_.product()}, any_float()),
            bias = maybe_per_column(2 * columns, chance(2) ? input : any_float()),
            smooth = maybe_per_column(columns, any_float()), gate = gate_options(),
            scale = is_static ? broadcast_operand(shape) : Optional(),
            offset = is_static && chance(2) ? broadcast_operand(shape) : Optional(),
            dtype = any_code(), rotate = !is_static && chance(3)] {
      return prepare_dequant_swiglu_quant(view(x), {.weight_scale = view(weights),
                                                    .activation_scale = view(rows),
                                                    .bias = view(bias),
                                                    .smooth_scale = view(smooth),
                                                    .group_sizes = view(groups_),
                                                    .gate = gate.gate,
                                                    .activation = gate.activation,
                                                    .clamp = gate.clamp,
                                                    .alpha = gate.alpha,
                                                    .linear_bias = gate.linear_bias,
                                                    .scale = view(scale),
                                                    .offset = view(offset),
                                                    .dtype = dtype,
                                                    .rotate = rotate});
    });
  }

  void make_swiglu(std::int64_t columns) {
    finish([this, x = place(leading_.append(2 * columns), any_float()), gate = gate_options()] {
      return prepare_swiglu(view(x), gate);
    });
  }

  std::optional<std::int64_t> maybe_block() {
    if (chance(2)) return std::nullopt;
    return chance(2) ? pick({32, 128, 2048}) : up_to(12);
  }

  void make_dynamic(const Dims& shape) {
    finish([this, x = place(shape, any_float()),
            smooth = maybe_per_column(shape.back(), any_float()), block = maybe_block(),
            dtype = any_code(), rotate = chance(3)] {
      return prepare_dynamic_quant(view(x), {.smooth_scale = view(smooth),
                                             .group_sizes = view(groups_),
                                             .block = block,
                                             .dtype = dtype,
                                             .rotate = rotate && block.value_or(64) % 64 == 0});
    });
  }

  void make_static(const Dims& shape, bool quantizes) {
    const auto block = maybe_block();
    const Dims scales = block ? leading_.append((shape.back() + *block - 1) / *block) : shape;
    const DType codes = !quantizes && chance(4) ? DType::kInt32 : any_code();
    const DType floats = any_float();
    finish([=, this, x = place(shape, quantizes ? floats : codes),
            scale = broadcast_operand(scales),
            offset = chance(2) ? broadcast_operand(scales) : Optional(),
            smooth = chance(2) ? maybe_per_column(shape.back(), any_float()) : Optional()] {
      if (!quantizes) {
        return prepare_dequantize(view(x), view(scale),
                                  {.offset = view(offset), .block = block, .dtype = floats});
      }
      return prepare_quantize(view(x), view(scale),
                              {.offset = view(offset),
                               .smooth_scale = view(smooth),
                               .group_sizes = view(groups_),
                               .block = block,
                               .dtype = codes});
    });
  }

  Dims leading_;
  Optional groups_;
};

}  // namespace tilewright
