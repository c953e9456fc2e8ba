// Seeded matrix products and feed-forward blocks.
#pragma once

#include "random_call.h"

namespace tilewright {

/// With kExact, products whose rounding differs between devices get small whole numbers, which
/// every order sums exactly.
template <bool kExact>
class RandomProduct : public RandomCall {
 public:
  static constexpr unsigned kSeeds = kExact ? 1200 : 400;

  RandomProduct(unsigned seed, Size size) : RandomCall(seed, size) {
    is_large() ? choose_large_sizes() : choose_small_sizes();
    const int op = pick({0, 0, 0, 1, 1, 2, 3});
    if (op >= 2 && (op == 2 || chance(3))) groups_ = place_groups(up_to(is_large() ? 2 : 6), m_);
    if (op < 2 && !is_large() && chance(3))
      batches_ = chance(2) ? Dims{up_to(2)} : Dims{up_to(1), up_to(2)};
    if (op == 0) make_float();
    if (op == 1) make_integer();
    if (op == 2) make_grouped();
    if (op == 3) make_block();
  }

 private:
  void choose_small_sizes() {
    const bool is_deep = chance(6);
    const std::int64_t granule = chance(2) ? 16 : 1;
    m_ = up_to(kExact ? 10 : 8);
    n_ = granule * up_to(granule > 1 ? 5 : 9);
    k_ = is_deep ? 4096 + granule * below(4096 / granule) : granule * up_to(granule > 1 ? 5 : 9);
    if (chance(40)) k_ = 0;
    const std::int64_t most_work = kExact ? 30'000'000 : 1'000'000;
    while (m_ * n_ * k_ > most_work) {
      std::int64_t& longer = m_ > n_ ? m_ : n_;
      longer = (longer + 1) / 2;
    }
  }

  void choose_large_sizes() {
    do {
      n_ = model_width();
      k_ = model_width();
    } while (n_ * k_ > 4'000'000);
    m_ = near_edge(std::min(up_to(12), 2'000'000 / std::max(n_, k_)));
  }

  // Some of the batch axes, as ones.
  Dims some_batches() {
    Dims own = batches_;
    for (int axis = 0; axis < own.rank(); ++axis) own[axis] = chance(3) ? 1 : own[axis];
    return own;
  }

  [[nodiscard]] Dims group_axis() const { return groups_ ? groups_->spec.shape : Dims{}; }

  // Stored by rows, or one time in `transposed_in` by columns.
  Place factor(const Dims& leading, std::int64_t rows, std::int64_t columns, DType dtype,
               unsigned transposed_in, bool fast = false) {
    const bool transposed = chance(transposed_in);
    use_whole_numbers(kExact && (dtype != DType::kFloat32 || fast));
    Place result = place(
        transposed ? leading.append(columns).append(rows) : leading.append(rows).append(columns),
        dtype);
    use_whole_numbers(false);
    if (transposed) {
      const int last = leading.rank() + 1;
      std::swap(result.spec.shape[last - 1], result.spec.shape[last]);
      std::swap(result.strides[last - 1], result.strides[last]);
    }
    return result;
  }

  Optional maybe(const Dims& shape, DType dtype) {
    return chance(3) ? Optional() : place(shape, dtype);
  }
  DType any_bias() { return chance(2) ? DType::kInt32 : any_float(); }

  void make_float() {
    const DType dtype = any_float();
    const DType out = chance(3) ? any_float() : dtype;
    const bool fast = kExact && chance(4);
    finish([this, a = factor(batches_, m_, k_, dtype, 5, fast),
            b = factor(some_batches(), k_, n_, dtype, 2, fast), bias = maybe({n_}, any_float()),
            add = chance(2)
                      ? Optional()
                      : place(some_batches().append(m_).append(n_), chance(4) ? any_float() : out),
            out, precision = fast ? Precision::kFast : Precision::kStrict] {
      return prepare_matmul(
          view(a), view(b),
          {.bias = view(bias), .add = view(add), .out_dtype = out, .precision = precision});
    });
  }

  void make_integer() {
    const DType out = chance(2) ? any_float() : pick({DType::kInt32, DType::kInt8});
    const bool scales = out != DType::kInt32;
    const bool codes = out == DType::kInt8;
    finish([this, a = factor(some_batches(), m_, k_, DType::kInt8, 5),
            b = factor(batches_, k_, n_, DType::kInt8, 2),
            rows = scales ? maybe({m_, 1}, any_float()) : Optional(),
            columns = scales ? maybe({chance(5) ? 1 : n_}, any_float()) : Optional(),
            bias = maybe({n_}, scales ? any_bias() : out),
            offset = codes ? maybe({chance(2) ? m_ : 1, n_}, any_float()) : Optional(),
            scale = codes ? std::optional<NumberOrTensor>(5000.0F) : std::nullopt, out] {
      return prepare_quant_matmul(view(a), view(b),
                                  {.a_scale = view(rows),
                                   .b_scale = view(columns),
                                   .bias = view(bias),
                                   .out_dtype = out,
                                   .out_scale = scale,
                                   .out_offset = view(offset)});
    });
  }

  void make_grouped() {
    const DType dtype = chance(2) ? DType::kInt8 : any_float();
    const bool scales = dtype == DType::kInt8;
    const Dims each = group_axis().append(n_);
    finish([this, a = factor({}, m_, k_, dtype, 5), b = factor(group_axis(), k_, n_, dtype, 2),
            rows = scales ? maybe({m_}, any_float()) : Optional(),
            columns = scales ? maybe(each, any_float()) : Optional(),
            bias = maybe(each, scales ? any_bias() : any_float()), out = any_float()] {
      return prepare_grouped_matmul(
          view(a), view(b), view(groups_.value_or(a)),
          {.a_scale = view(rows), .b_scale = view(columns), .bias = view(bias), .out_dtype = out});
    });
  }

  void make_block() {
    const bool is_quantized = chance(2);
    const Dims groups = group_axis();
    finish([this, x = place({m_, k_}, is_quantized ? DType::kInt8 : any_float()),
            gate_up = factor(groups, 2 * n_, k_, DType::kInt8, 8),
            down = factor(groups, k_, n_, DType::kInt8, 8),
            gate_up_scale = place(groups.append(2 * n_), any_float()),
            down_scale = place(groups.append(k_), any_float()),
            x_scale = is_quantized ? std::optional<NumberOrTensor>(1e-5F) : std::nullopt,
            gate_up_bias = maybe(groups.append(2 * n_), any_bias()),
            down_bias = maybe({k_}, any_bias()), smooth = maybe(groups.append(n_), any_float()),
            gate = gate_options()] {
      return prepare_quant_mlp(view(x),
                               {.gate_up = view(gate_up),
                                .gate_up_scale = view(gate_up_scale),
                                .down = view(down),
                                .down_scale = view(down_scale)},
                               {.x_scale = x_scale,
                                .gate_up_bias = view(gate_up_bias),
                                .down_bias = view(down_bias),
                                .smooth_scale = view(smooth),
                                .group_sizes = view(groups_),
                                .gate = gate.gate,
                                .activation = gate.activation,
                                .clamp = gate.clamp,
                                .alpha = gate.alpha,
                                .linear_bias = gate.linear_bias});
    });
  }

  std::int64_t m_ = 0;
  std::int64_t n_ = 0;
  std::int64_t k_ = 0;
  Dims batches_;
  Optional groups_;
};

}  // namespace tilewright
