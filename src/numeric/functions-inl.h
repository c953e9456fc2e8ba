// The formula of each elementwise function that computes on floats and isn't a library's.

TW_LANES Float with_sign_of(Float a, Float x) {
  return from_bits(bits_of(a) | (bits_of(x) & splat_bits(0x80000000)));
}

TW_LANES Float one_if(Mask mask) { return select(mask, splat(1.0F), splat(0.0F)); }

/// IEEE 754's minimum and maximum: NaN wins, and -0 is under +0. The two orders disagree only on a
/// NaN or on zeros, and then joining their bits settles it.
TW_LANES Float smaller(Float a, Float b) {
  return from_bits(bits_of(at_most_or_nan(a, b)) | bits_of(at_most_or_nan(b, a)));
}

TW_LANES Float larger(Float a, Float b) { return negate(smaller(negate(a), negate(b))); }

/// Adding the float just under a half carries exactly those fractions that are a half or more.
TW_LANES Float whole_away(Float x) {
  return whole_inward(x + with_sign_of(splat(0x1.fffffep-2F), x));
}

/// 2^n for as much of a whole n as a normal float holds, which is taken from n.
TW_LANES Float take_power_of_two(Float& n) {
  const Float part = at_most(at_least(n, splat(-126.0F)), splat(127.0F));
  n = n - part;
  return from_bits(shift_left<23>(bits_of(part + splat(0x1.8p23F + 127.0F))));
}

/// x * 2^n, in three factors. Only the last can round a result that isn't zero.
TW_LANES Float times_power_of_two(Float x, Float n) {
  const Float last = take_power_of_two(n);
  const Float second = take_power_of_two(n);
  return x * take_power_of_two(n) * second * last;
}

/// floor(log2 |x|). It is -inf for zero and NaN, which the conversion to int32 saturates.
TW_LANES Float exponent_of(Float x) {
  const Float a = magnitude(x);
  const Float finite = decompose<0x3F800000>(a).exponent;
  return select(less(splat(0.0F), a), select(less(a, splat(kInfinity)), finite, a),
                splat(-kInfinity));
}

/// exp(x) - 1 for |x| <= 80, or NaN. The polynomial is minimax, within 2^-26 before rounding.
TW_LANES Float exponential_less_one(Float x) {
  const Float shifter = splat(0x1.8p23F + 127.0F);
  const Float shifted = mul_add(x, splat(0x1.715476p0F), shifter);
  // ln 2 in one part will do, as the callers' results flatten out where its error grows.
  const Float rest = mul_add(shifted - shifter, splat(-0x1.62e43p-1F), x);
  Float sum = mul_add(rest, splat(0.00138706551F), splat(0.00836625975F));
  sum = mul_add(sum, rest, splat(0.0416674353F));
  sum = mul_add(sum, rest, splat(0.166665465F));
  sum = mul_add(sum, rest, splat(0.49999997F));
  const Float power = from_bits(shift_left<23>(bits_of(shifted)));
  return mul_add(power, mul_add(sum * rest, rest, rest), power - splat(1.0F));
}

/// With t = exp(2 |x|) - 1, it is t / (t + 2), which doesn't cancel. Beyond 9.1 it rounds to 1.
TW_LANES Float hyperbolic_tangent(Float x) {
  const Float a = at_most_or_nan(magnitude(x), splat(9.125F));
  const Float t = exponential_less_one(a + a);
  return with_sign_of(t / (t + splat(2.0F)), x);
}

/// 1 - exp(log erfc |x|), where that logarithm is |x| times a minimax polynomial, within 2^-27 of
/// the result before rounding. Beyond 3.92 it rounds to 1.
TW_LANES Float error_function(Float x) {
  const Float a = at_most_or_nan(magnitude(x), splat(3.93F));
  Float sum = mul_add(a, splat(9.38773246e-06F), splat(-0.000118859956F));
  sum = mul_add(sum, a, splat(0.000637360499F));
  sum = mul_add(sum, a, splat(-0.00167567376F));
  sum = mul_add(sum, a, splat(0.000169503415F));
  sum = mul_add(sum, a, splat(0.0191478226F));
  sum = mul_add(sum, a, splat(-0.102776304F));
  sum = mul_add(sum, a, splat(-0.636619568F));
  sum = mul_add(sum, a, splat(-0.128379166F));
  return with_sign_of(magnitude(exponential_less_one(mul_add(sum, a, negate(a)))), x);
}

/// Gives an activation its limit at -inf, which is -0.
TW_LANES Float above_negative_infinity(Float x) {
  return at_least_or_nan(x, splat(std::numeric_limits<float>::lowest()));
}

/// A function ignores the arguments that it doesn't take. Predicates give 0 or 1.
template <Function kFunction>
TW_LANES Float evaluate(Float a, [[maybe_unused]] Float b, [[maybe_unused]] Float c) {
  using enum Function;
  // clang-format off
  if constexpr (kFunction == kAdd) return a + b;
  else if constexpr (kFunction == kSubtract) return a - b;
  else if constexpr (kFunction == kMultiply) return a * b;
  else if constexpr (kFunction == kDivide) return a / b;
  else if constexpr (kFunction == kMaximum) return larger(a, b);
  else if constexpr (kFunction == kMinimum) return smaller(a, b);
  else if constexpr (kFunction == kClip) return smaller(larger(a, b), c);
  else if constexpr (kFunction == kRelu) return select(less(a, splat(0.0F)), splat(0.0F), magnitude(a));
  else if constexpr (kFunction == kRound) return whole_nearest(a);
  else if constexpr (kFunction == kRoundAway) return whole_away(a);
  else if constexpr (kFunction == kTrunc) return whole_inward(a);
  else if constexpr (kFunction == kFloor) return whole_below(a);
  else if constexpr (kFunction == kCeil) return whole_above(a);
  else if constexpr (kFunction == kSqrt) return square_root(a);
  else if constexpr (kFunction == kReciprocal) return splat(1.0F) / a;
  else if constexpr (kFunction == kLdexp) return times_power_of_two(a, b);
  else if constexpr (kFunction == kIlogb) return exponent_of(a);
  else if constexpr (kFunction == kIsnan) return one_if(is_nan(a));
  else if constexpr (kFunction == kIsinf) return one_if(equal(magnitude(a), splat(kInfinity)));
  else if constexpr (kFunction == kSignbit) return to_float(shift_right<31>(bits_of(a)));
  else if constexpr (kFunction == kExp) return exponential(a);
  else if constexpr (kFunction == kLog) return logarithm(a);
  else if constexpr (kFunction == kSigmoid) return sigmoid(a);
  else if constexpr (kFunction == kSilu) return times_sigmoid(above_negative_infinity(a), a);
  else if constexpr (kFunction == kTanh) return hyperbolic_tangent(a);
  else if constexpr (kFunction == kErf) return error_function(a);
  else if constexpr (kFunction == kGelu) return gelu(a, at_least_or_nan(a, splat(-0.0F)));
  else if constexpr (kFunction == kGeluTanh) return times_sigmoid(above_negative_infinity(a), gelu_tanh_argument(a));
  else if constexpr (kFunction == kRsqrt) return splat(1.0F) / square_root(a);
  // clang-format on
}
