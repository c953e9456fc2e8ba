// Seeded calls of the reductions, softmax and the norms.
#pragma once

#include "random_call.h"

namespace tilewright {

class RandomReduction : public RandomCall {
 public:
  RandomReduction(unsigned seed, Size size) : RandomCall(seed, size), shape_(random_shape()) {
    const int op = pick({0, 0, 1, 1, 2, 2, 3, 3, 3, 4, 5, 6, 6, 7, 8});
    const DType dtype = (op == 0 || op == 2) && chance(4) ? any_integer() : any_float();
    const Place x = place(shape_, dtype, chance(5));
    if (chance(5)) make_constant(x, pick({300U, 10'000U, 1'000'000U}));
    if (chance(4)) over_.push_back(x);
    if (op <= 2) make_reduction(x, op);
    if (op == 3) make_softmax(x);
    if (op == 4 || op == 5) make_layer_norm(x, op == 5);
    if (op == 6) make_batch_norm(x);
    if (op >= 7) make_add_norm(x, op == 8);
  }

 private:
  // Any axis may be the long one.
  Dims random_shape() {
    if (is_large()) return large_shape(pick({2, 2, 2, 3, 4}));
    Dims shape = Dims::zeros(pick({2, 2, 2, 3, 3, 4}));
    const int longest = chance(3) ? shape.rank() - 1 : static_cast<int>(below(shape.rank()));
    std::int64_t room = std::int64_t{1} << pick({8, 12, 15, 16, 17});
    const bool round = chance(2);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      shape[axis] = round && chance(2) ? 8 * up_to(4) : up_to(shape.rank() == 2 ? 8 : 4);
      if (axis != longest) room /= shape[axis];
    }
    shape[longest] = round ? 8 * (1 + below(room / 8 + 1)) : 1 + below(room + 1);
    return shape;
  }

  DType any_integer() {
    return pick({DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64, DType::kUInt8,
                 DType::kUInt16, DType::kUInt32, DType::kUInt64, DType::kBool});
  }

  Optional maybe(const Dims& shape) { return chance(4) ? Optional() : place(shape, any_float()); }

  void make_reduction(const Place& x, int op) {
    Dims axes;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (chance(2)) axes = axes.append(axis);
    }
    finish([=, this, keepdims = chance(2), form = below(4), axis = below(shape_.rank())] {
      if (op == 0) return prepare_sum(view(x), {.axis = axes, .keepdims = keepdims});
      if (op == 1)
        return prepare_var_mean(view(x), {.axis = axes, .correction = 1, .keepdims = keepdims});
      if (form == 0) return prepare_argmin(view(x), {.keepdims = keepdims});
      if (form == 1) return prepare_max(view(x), {.axis = axes, .keepdims = keepdims});
      return (form == 2 ? prepare_max_with_index : prepare_min_with_index)(
          view(x), {.axis = axis, .keepdims = keepdims});
    });
  }

  void make_softmax(const Place& x) {
    finish([=, this, prepare = chance(2) ? prepare_softmax : prepare_log_softmax,
            axis = chance(4) ? below(shape_.rank())
                             : std::ranges::max_element(shape_) -
                                   shape_.begin()] { return prepare(view(x), {.axis = axis}); },
           over_);
  }

  // In rows of one element, a row's scale or rstd would look like a result that may be in place.
  void keep_row_results_apart() {
    if (shape_.back() == 1) over_.clear();
  }

  void make_layer_norm(const Place& x, bool rms) {
    if (rms) keep_row_results_apart();
    const Dims normalized =
        shape_.slice(shape_.rank() - (rms || !chance(3) ? 1 : 2), shape_.rank());
    finish(
        [=, this, weight = maybe(normalized), bias = maybe(normalized),
         prepare_rms = chance(2) ? prepare_rms_norm : prepare_rms_norm_with_rstd] {
          return rms ? prepare_rms(view(x), {.weight = view(weight)})
                     : prepare_layer_norm(view(x), {.weight = view(weight), .bias = view(bias)});
        },
        over_);
  }

  void make_batch_norm(const Place& x) {
    const Dims channels{shape_[1]};
    const auto given = [&, gives = chance(3)] {
      return gives ? place(channels, any_float()) : Optional();
    };
    finish(
        [=, this, weight = maybe(channels), bias = maybe(channels), mean = given(), var = given()] {
          return prepare_batch_norm(
              view(x),
              {.weight = view(weight), .bias = view(bias), .mean = view(mean), .var = view(var)});
        },
        over_);
  }

  void make_add_norm(const Place& x, bool quantizes) {
    const Place residual = place(shape_, x.spec.dtype);
    if (chance(3)) over_.push_back(residual);
    keep_row_results_apart();
    finish(
        [=, this, weight = place({shape_.back()}, any_float()), smooth = maybe({shape_.back()}),
         dtype = any_code(), bias = chance(2) ? maybe({shape_.back()}) : Optional(),
         rotate = chance(3),
         prepare = chance(2) ? prepare_add_rms_norm : prepare_add_rms_norm_with_rstd] {
          if (!quantizes) return prepare(view(x), view(residual), view(weight), {});
          return prepare_add_rms_norm_quant(
              view(x), view(residual), view(weight),
              {.bias = view(bias), .smooth_scale = view(smooth), .dtype = dtype, .rotate = rotate});
        },
        over_);
  }

  Dims shape_;
  std::vector<Place> over_;
};

}  // namespace tilewright
