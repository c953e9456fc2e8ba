// Strict exp, log, sigmoid and GELU, from correctly rounded operations in a fixed order.
//
// Like every *-inl.h here, this is included inside a back end's namespace, after its lanes.
// numeric/scalar.h documents the lanes.

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// x = n ln 2 + rest, where 2^n = low * high. Two factors reach past float32's exponents, so that a
/// caller can apply the exponent last and round into the subnormals once.
struct ReducedRange {
  Float rest;
  Float low;
  Float high;
};

/// Here n is -254, which makes both factors zero.
inline constexpr float kExpUnderflow = -176.0F;

/// For x in [kExpUnderflow, 176]. |rest| is at most ln 2 / 2, give or take a rounding.
TW_LANES ReducedRange reduce_range(Float x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves n + 2 * 127 in the low bits.
  const Float shifter = splat(0x1.8p23F + 254.0F);
  const Float shifted = mul_add(x, splat(0x1.715476p0F), shifter);
  const Float n = shifted - shifter;
  // ln 2 in two parts. The first step is exact.
  const Float rest = mul_add(n, splat(0x1.05c61p-29F), mul_add(n, splat(-0x1.62e43p-1F), x));
  const Bits low = shift_left<22>(bits_of(shifted)) & splat_bits(0x7F800000);
  const Bits high = shift_left<23>(bits_of(shifted)) - low;
  return {.rest = rest, .low = from_bits(low), .high = from_bits(high)};
}

/// exp(rate * x) for |rate * x| <= 0.3467, times `scale`. Both are constant powers of two. The
/// polynomial is minimax, within 2^-28 before rounding.
TW_LANES Float exp_near_zero(Float x, float scale = 1.0F, float rate = 1.0F) {
  const float cube = rate * rate * rate;
  Float sum = mul_add(x, splat(scale * cube * cube * 0.00138208864F),
                      splat(scale * cube * rate * rate * 0.00836866908F));
  sum = mul_add(sum, x, splat(scale * cube * rate * 0.0416682623F));
  sum = mul_add(sum, x, splat(scale * cube * 0.166665211F));
  sum = mul_add(sum, x, splat(scale * rate * rate * 0.49999994F));
  sum = mul_add(sum, x, splat(scale * rate));
  return mul_add(sum, x, splat(scale));
}

/// exp(x) for softmax's x <= 0, in 12 operations. It underflows through the subnormals to zero, and
/// passes NaN on. ln 2 in one part adds an error of |x| 2^-28, less than rounding x has cost.
TW_LANES Float exp_of_nonpositive(Float x) {
  // The exponent field gets n + 159, which is 2^(n + 32), or zero at the bound.
  const Float bounded = at_least_or_nan(x, splat(-110.25F));
  const Float shifter = splat(0x1.8p23F + 159.0F);
  const Float shifted = mul_add(bounded, splat(0x1.715476p0F), shifter);
  const Float rest = mul_add(shifted - shifter, splat(-0x1.62e43p-1F), bounded);
  return exp_near_zero(rest, 0x1p-32F) * from_bits(shift_left<23>(bits_of(shifted)));
}

/// Within 2^-23 relative where the result is normal. It overflows to infinity, underflows through
/// the subnormals to zero, and passes NaN on.
TW_LANES Float exponential(Float x) {
  const ReducedRange range =
      reduce_range(at_most(at_least(x, splat(kExpUnderflow)), splat(-kExpUnderflow)));
  return select(is_nan(x), x, exp_near_zero(range.rest) * range.low * range.high);
}

/// A positive, finite x, as fraction * 2^exponent.
struct Decomposed {
  Float fraction;
  Float exponent;
};

/// The fraction is at least the float with the bits kMin, and under twice that.
template <std::uint32_t kMin>
TW_LANES Decomposed decompose(Float x) {
  const Mask subnormal = less(x, splat(0x1p-126F));
  const Bits moved =
      bits_of(select(subnormal, x * splat(0x1p23F), x)) + splat_bits(0x3F800000 - kMin);
  return {.fraction = from_bits((moved & splat_bits(0x7FFFFF)) + splat_bits(kMin)),
          .exponent =
              to_float(shift_right<23>(moved)) - select(subnormal, splat(150.0F), splat(127.0F))};
}

/// Within 1 ULP. The polynomial is minimax from sqrt(1/2) to sqrt(2), within 2^-27 before rounding.
TW_LANES Float logarithm(Float x) {
  const Decomposed parts = decompose<0x3F3504F3>(x);
  const Float f = parts.fraction - splat(1.0F);
  Float sum = mul_add(f, splat(-0.0762317032F), splat(0.129147291F));
  sum = mul_add(sum, f, splat(-0.132475004F));
  sum = mul_add(sum, f, splat(0.141805962F));
  sum = mul_add(sum, f, splat(-0.166084304F));
  sum = mul_add(sum, f, splat(0.200020134F));
  sum = mul_add(sum, f, splat(-0.250016093F));
  sum = mul_add(sum, f, splat(0.333333254F));
  sum = mul_add(sum, f, splat(-0.499999881F));
  const Float finite = mul_add(parts.exponent, splat(0x1.62e43p-1F), mul_add(sum * f, f, f));
  return select(less(splat(0.0F), x), select(less(x, splat(kInfinity)), finite, x),
                select(equal(x, splat(0.0F)), splat(-kInfinity), splat(kNan)));
}

/// factor * sigmoid(x), within 2^-21 relative where the result is normal, even if sigmoid(x) isn't.
/// A NaN in x alone is lost: callers derive x from the factor.
TW_LANES Float times_sigmoid(Float factor, Float x) {
  // Beyond 18, sigmoid(x) rounds to 1.
  const ReducedRange range = reduce_range(at_most(at_least(x, splat(kExpUnderflow)), splat(18.0F)));
  // sigmoid(x) = 2^n / (2^n + exp(-rest)), whose divisor is in [0.7, 2^27] for every x.
  const Float divisor = mul_add(range.low, range.high, exp_near_zero(negate(range.rest)));
  return factor * (reciprocal(divisor) * range.low) * range.high;
}

TW_LANES Float sigmoid(Float x) { return select(is_nan(x), x, times_sigmoid(splat(1.0F), x)); }

/// The tanh form of GELU is x * sigmoid of this: 2 sqrt(2 / pi) (x + 0.044715 x^3).
TW_LANES Float gelu_tanh_argument(Float x) {
  return x * mul_add(x * x, splat(0.0713548163F), splat(1.59576912F));
}

/// The normal distribution's tail beyond a, divided by exp(-a^2 / 2), is a polynomial in
/// a / (a + kTailPole).
inline constexpr float kTailPole = 2.5F;
/// Here exp(-a^2 / 2) is 2^-159, and the tail is zero.
inline constexpr float kTailEnd = 14.85F;

/// That polynomial: minimax for a in [0, 15], within 2^-25 near 0 and 2^-20 relative throughout.
TW_LANES Float normal_tail_factor(Float ratio) {
  Float sum = mul_add(ratio, splat(-0.0362987891F), splat(0.1051213F));
  sum = mul_add(sum, ratio, splat(-0.0633211732F));
  sum = mul_add(sum, ratio, splat(-0.0142460512F));
  sum = mul_add(sum, ratio, splat(-0.109874718F));
  sum = mul_add(sum, ratio, splat(0.0508951657F));
  sum = mul_add(sum, ratio, splat(0.565075338F));
  sum = mul_add(sum, ratio, splat(-0.997354209F));
  return mul_add(sum, ratio, splat(0.5F));
}

/// x for positive x, and otherwise a zero of x's sign. Negative infinity gives NaN.
TW_LANES Float positive_part(Float x) {
  return x * select(less(splat(0.0F), x), splat(1.0F), splat(0.0F));
}

/// x * Phi(x), as max(x, 0) - |x| * tail(|x|), which doesn't cancel. Within 2^-21 relative for
/// x > -1, and 2^-18 in the rest of the negative tail while the result is normal. `positive` is
/// that maximum, or NaN.
TW_LANES Float gelu(Float x, Float positive) {
  const Float a = at_most(magnitude(x), splat(kTailEnd));
  const Float factor = normal_tail_factor(a * reciprocal(a + splat(kTailPole)));
  // As in exp_of_nonpositive, the exponent field gets n + 159.
  const Float shifter = splat(0x1.8p23F + 159.0F);
  const Float shifted = mul_add(a * splat(-0x1.715476p-1F), a, shifter);
  const Float n = shifted - shifter;
  // -a^2 - n ln 4. Rounding a^2 would be magnified by its size, so the first product is exact.
  const Float rest =
      mul_add(n, splat(-0x1.7f7d1cp-19F), mul_add(negate(a), a, n * splat(-0x1.62e4p0F)));
  const Float scaled_tail = factor * exp_near_zero(rest, 0x1p-32F, 0.5F);
  return mul_add(negate(a) * from_bits(shift_left<23>(bits_of(shifted))), scaled_tail, positive);
}

template <Activation kActivation>
TW_LANES Float activate(Float gate, [[maybe_unused]] Float alpha) {
  if constexpr (kActivation == Activation::kSilu) {
    return times_sigmoid(gate, alpha * gate);
  } else if constexpr (kActivation == Activation::kGeluTanh) {
    return times_sigmoid(gate, gelu_tanh_argument(gate));
  } else {
    return gelu(gate, positive_part(gate));
  }
}
