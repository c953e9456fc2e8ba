// Seeded products with packed weights. Their floats take Hopper's rounding, so all devices agree.
#pragma once

#include "random_call.h"

namespace tilewright {

class RandomLinear : public RandomCall {
 public:
  static constexpr unsigned kSeeds = 300;

  RandomLinear(unsigned seed, Size size) : RandomCall(seed, size) {
    const std::int64_t n = is_large() ? std::min<std::int64_t>(model_width(), 4096) : up_to(8);
    const std::int64_t k =
        is_large() ? std::min<std::int64_t>(model_width(), 1024) : pick({1, 32, 64}) * up_to(4);
    const std::int64_t m = near_edge(up_to(is_large() ? 10 : 8));
    const Optional groups = chance(4) ? place_groups(up_to(2), m) : Optional();
    const Dims shape = (groups ? groups->spec.shape : Dims{}).append(n).append(k);
    const auto format = static_cast<WeightFormat>(chance(4) ? below(3) : 3 + below(4));
    const bool has_codes = format >= WeightFormat::kInt8;
    weights_.push_back(make_weight(shape, format));
    const DType dtype =
        has_codes ? any_float() : dtype_named(name_of(format)).value_or(DType::kFloat32);
    const Dims leading = groups || chance(2) ? Dims{m} : Dims{ceil_div(m, 2), 2};
    finish([this, groups, x = place(leading.append(k), dtype),
            bias = chance(2) ? place({n}, any_float()) : Optional(),
            activations = chance(3) ? std::nullopt : std::optional(Activations::kAuto),
            out = any_float()] {
      return prepare_linear(view(x), weight_on(view(x).device()),
                            {.bias = view(bias),
                             .activations = activations,
                             .precision = Precision::kHopper,
                             .out_dtype = out,
                             .group_sizes = view(groups)});
    });
  }

 private:
  Weight make_weight(const Dims& shape, WeightFormat format) {
    std::vector<float> values(shape.product());
    for (float& value : values) value = static_cast<float>(below(2001) - 1000) / 300;
    const bool is_integer = format == WeightFormat::kInt8 || format == WeightFormat::kInt4;
    std::optional<WeightBlock> block;
    if ((is_integer || format == WeightFormat::kFloat8E4M3) && !chance(4))
      block = {.rows = pick({1, 1, 5, 128}), .columns = pick({12, 32, 64, 128, 128, 256})};
    Weight weight = quantize_weight(Tensor(values.data(), DType::kFloat32, shape), format,
                                    {.block = block, .rotate = chance(3)});
    if (!is_integer || chance(2)) return weight;
    const UnpackedWeight parts = weight.unpack();
    std::vector<std::int8_t> zeros(parts.scale.size());
    for (std::int8_t& zero : zeros) zero = static_cast<std::int8_t>(below(17) - 8);
    return pack_weight(Tensor(parts.codes.data(), DType::kInt8, shape),
                       {.scale = Tensor(parts.scale.data(), DType::kFloat32, parts.scale_shape),
                        .zero = Tensor(zeros.data(), DType::kInt8, parts.scale_shape),
                        .format = format,
                        .block = block,
                        .rotated = weight.spec().rotated});
  }

  const Weight& weight_on(Device device) {
    if (device == Device::cpu()) return weights_.front();
    if (weights_.size() == 1) weights_.push_back(weights_.front().to(device));
    return weights_.back();
  }

  std::vector<Weight> weights_;
};

}  // namespace tilewright
