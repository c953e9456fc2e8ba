// The formulas of the quantization family.

/// An absent scale is 1 and an absent bias is -0, which change no bit, so a kernel may skip them.
TW_LANES Float apply_scales(Float x, Float weight_scale, Float activation_scale, Float bias) {
  return mul_add(x * weight_scale, activation_scale, bias);
}

/// NaN passes through both.
TW_LANES Float clamp_gate(Float gate, Float limit) { return at_most_or_nan(gate, limit); }
TW_LANES Float clamp_linear(Float linear, Float limit) {
  return at_least_or_nan(at_most_or_nan(linear, limit), negate(limit));
}

TW_LANES Float apply_gate(Float activated, Float linear, Float linear_bias) {
  return activated * (linear + linear_bias);
}

struct DynamicScale {
  Float scale;
  /// What values are multiplied by. Zero means that all codes are 0, whatever the values.
  Float inverse;
};

/// `amax` is a span's largest magnitude, or NaN if it has one.
TW_LANES DynamicScale dynamic_scale(Float amax, DType codes) {
  // amax / limit, correctly rounded by one correction. A test tries every mantissa.
  const bool is_int8 = codes == DType::kInt8;
  const Float minus_limit = splat(is_int8 ? -kInt8Limit : -kFloat8Limit);
  const Float per_code = splat(is_int8 ? 1 / kInt8Limit : 1 / kFloat8Limit);
  const Float estimate = amax * per_code;
  const Float scale = mul_add(mul_add(minus_limit, estimate, amax), per_code, estimate);

  const Float zero = splat(0.0F);
  const Mask finite = less(amax, splat(kInfinity));
  const Mask tiny = less(amax, splat(0x1p-100F));
  return {.scale = select(tiny, zero, select(finite, scale, from_bits(splat_bits(kCanonicalNan)))),
          .inverse = select(tiny, zero, select(finite, reciprocal(scale), zero))};
}

TW_LANES Float scale_statically(Float v, Float scale, Float offset) { return v / scale + offset; }

TW_LANES Float rescale(Float q, Float scale, Float offset) { return (q - offset) * scale; }
