// The epilogue of a matrix product, from an accumulator to a float32 result.

/// What a column brings to its results. Absent terms are 0, 1 and -0, which change no bit.
struct EpilogueColumn {
  Bits integer_bias;
  Float scale;
  Float bias;
};

/// The int32 result of an integer product. It wraps.
TW_LANES Bits integer_epilogue(Bits accumulator, EpilogueColumn column) {
  return accumulator + column.integer_bias;
}

/// Adds a run's sum to the total of those before it. An absent scale is 1.
TW_LANES Float promote(Float total, Float sum, Float weight_scale, Float activation_scale) {
  return mul_add(sum, weight_scale * activation_scale, total);
}

// A float sum meets a +0, so no result shows the sign of one that underflowed. That depends on
// whether a kernel pads K with zeros.

TW_LANES Float float_epilogue(Bits accumulator, EpilogueColumn column) {
  return from_bits(accumulator) + (column.bias + splat(0.0F));
}

/// For an int32 sum, or else the float32 total of runs.
template <bool kInteger>
TW_LANES Float scaled_epilogue(Bits accumulator, EpilogueColumn column, Float row_scale) {
  const Float sum = kInteger ? to_float(integer_epilogue(accumulator, column))
                             : from_bits(accumulator) + splat(0.0F);
  return apply_scales(sum, column.scale, row_scale, column.bias);
}
