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

/// Only an integer product has scales. A float one never adds -0, so its result doesn't show the
/// sign of a sum that underflowed, which depends on whether a kernel pads K with zeros.
template <bool kInteger>
TW_LANES Float epilogue(Bits accumulator, EpilogueColumn column, [[maybe_unused]] Float row_scale) {
  if constexpr (kInteger) {
    return apply_scales(to_float(integer_epilogue(accumulator, column)), column.scale, row_scale,
                        column.bias);
  } else {
    return from_bits(accumulator) + (column.bias + splat(0.0F));
  }
}
