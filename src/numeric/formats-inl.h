// Conversions between float32 and the narrow formats, whose codes sit in a lane's low bits. All
// round half to even. A back end may use an instruction that gives the same code instead.

/// The one NaN that arithmetic yields, in any format, has every bit set but the sign. NVIDIA GPUs
/// produce it natively.
inline constexpr std::uint32_t kCanonicalNan = 0x7FFFFFFF;

inline constexpr float kInt8Limit = 127.0F;
inline constexpr float kFloat8Limit = 448.0F;

TW_LANES Float canonical(Float x) {
  return select(is_nan(x), from_bits(splat_bits(kCanonicalNan)), x);
}

TW_LANES Bits sign_of(Float x) { return bits_of(x) & splat_bits(0x80000000); }

/// The code of a magnitude that is in range, in a format with subnormals.
template <int kMantissaBits, int kBias>
TW_LANES Bits encode_magnitude(Float a) {
  const Bits smallest_normal = splat_bits((128 - kBias) << 23);
  const Bits exponent = bits_of(at_least(a, from_bits(smallest_normal))) & splat_bits(0x7F800000);
  // Next to this power of two, float32's steps are the format's steps at a.
  const Bits shifter = exponent + splat_bits((23 - kMantissaBits) << 23);
  const Bits steps = bits_of(a + from_bits(shifter)) - shifter;
  return shift_right<23 - kMantissaBits>(exponent - smallest_normal) + steps;
}

/// The inverse of encode_magnitude. No step has a float32 subnormal, which some CPUs are slow on.
template <int kMantissaBits, int kBias>
TW_LANES Float decode_magnitude(Bits code) {
  const Float smallest_normal = from_bits(splat_bits((128 - kBias) << 23));
  const Float a = from_bits(shift_left<23 - kMantissaBits>(code) + splat_bits((127 - kBias) << 23));
  return select(less(a, smallest_normal), (a + a) - smallest_normal, a);
}

/// For x that rounds into [-128, 127]. The code is sign-extended.
TW_LANES Bits encode_int8_in_range(Float x) {
  const Float shifter = splat(0x1.8p23F);
  return bits_of(x + shifter) - bits_of(shifter);
}

/// Saturates. NaN gives 0.
TW_LANES Bits encode_int8(Float x) {
  const Float clipped = at_most(at_least(x, splat(-128.0F)), splat(kInt8Limit));
  return encode_int8_in_range(select(is_nan(x), splat(0.0F), clipped));
}

/// float8_e4m3fn. Saturates at 448, infinities too. The code is sign-extended.
TW_LANES Bits encode_float8(Float x) {
  // 480 is the value that NaN's code would otherwise have.
  const Float a = select(is_nan(x), splat(480.0F), at_most(magnitude(x), splat(kFloat8Limit)));
  return encode_magnitude<3, 7>(a) - shift_right<24>(sign_of(canonical(x)));
}

TW_LANES Float decode_float8(Bits code) {
  const Float a = decode_magnitude<3, 7>(code & splat_bits(0x7F));
  const Float value = from_bits(bits_of(a) | (shift_left<24>(code) & splat_bits(0x80000000)));
  return select(less(splat(kFloat8Limit), a), from_bits(splat_bits(kCanonicalNan)), value);
}

TW_LANES Bits encode_float16(Float x) {
  // 65536 and 131008 are the values that the codes of infinity and NaN would otherwise have.
  const Float a = select(is_nan(x), splat(131008.0F), at_most(magnitude(x), splat(65536.0F)));
  return encode_magnitude<10, 15>(a) | shift_right<16>(sign_of(canonical(x)));
}

TW_LANES Float decode_float16(Bits code) {
  const Float a = decode_magnitude<10, 15>(code & splat_bits(0x7FFF));
  const Float special = from_bits(bits_of(a) | splat_bits(0x7F800000));
  return from_bits(bits_of(select(less(a, splat(65536.0F)), a, special)) |
                   (shift_left<16>(code) & splat_bits(0x80000000)));
}

TW_LANES Bits encode_bfloat16(Float x) {
  const Bits odd = shift_right<16>(bits_of(x)) & splat_bits(1);
  const Float rounded = from_bits(bits_of(x) + splat_bits(0x7FFF) + odd);
  return shift_right<16>(bits_of(select(is_nan(x), from_bits(splat_bits(kCanonicalNan)), rounded)));
}

TW_LANES Float decode_bfloat16(Bits code) { return from_bits(shift_left<16>(code)); }
