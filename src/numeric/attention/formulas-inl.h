// The formulas of attention and RoPE. docs/precision.md puts them together.
//
// Scores are in base 2, and their maxima are whole numbers, so that rescaling is exact.

/// The maximum of no scores, and the one that stands for a score that is NaN or too large.
inline constexpr float kNoMax = -0x1p24F;
inline constexpr float kBadMax = 0x1p24F;

/// What a row's sums of products are multiplied by. It is positive, so that a masked sum stays
/// -inf.
TW_LANES Float row_factor(Float q_scale, Float scale) {
  return at_least_or_nan(q_scale * scale, splat(0x1p-100F));
}

/// tanh, as t / (t + 2) with t = exp(2 |x|) - 1.
TW_LANES Float soft_cap(Float x) {
  const Float a = at_most_or_nan(magnitude(x), splat(9.125F));
  const Float t = exponential_less_one(a + a);
  return with_sign_of(t * reciprocal(t + splat(2.0F)), x);
}

/// A running maximum after one more score. As a multiple of 8 it seldom moves, and a kernel can
/// skip multiplying by 1.
TW_LANES Float raised_max(Float max, Float score) {
  return at_least(at_most(whole_above(score * splat(0.125F)) * splat(8.0F), splat(kBadMax)), max);
}

/// 2^(from - to) for maxima with from <= to, or 0 if that isn't normal.
TW_LANES Float rescaling(Float from, Float to) {
  return from_bits(
      shift_left<23>(bits_of(at_least(from - to, splat(-127.0F)) + splat(0x1.8p23F + 127.0F))));
}

/// A key's *weight* is 2^(score - max + 14), which float16 holds with all its bits down to 2^-28 of
/// the maximum's. This is what `weight_of` needs of a row.
struct Weighing {
  Float slope;
  Float offset;
};

TW_LANES Weighing weighing_for(Float factor, Float max) {
  return {.slope = factor * splat(0x1p-8F),
          .offset = (splat(127.0F + 14.0F) - max) * splat(0x1p-8F)};
}

/// For a score of `sum * factor`. It is exactly 0 for -inf. The polynomials are minimax among those
/// that give 1 at 0: within 1.1e-4, or 2e-3 if kForCodes, whose rounding is coarser.
template <bool kForCodes>
TW_LANES Float weight_of(Float sum, Weighing row) {
  // The weight's exponent field, over 256. A GPU clamps it for free.
#ifdef __CUDA_ARCH__
  const Float field = __saturatef(mul_add(sum, row.slope, row.offset));
#else
  const Float field =
      at_most(at_least(mul_add(sum, row.slope, row.offset), splat(0.0F)), splat(1.0F));
#endif
  // Adding this rounds to a whole number, and leaves the exponent in the low bits.
  const Float shifter = splat(0x1.8p23F - 127.0F);
  const Float shifted = mul_add(field, splat(256.0F), shifter);
  const Float f = mul_add(field, splat(256.0F), shifter - shifted);
  const Float slope =
      kForCodes ? mul_add(f, splat(0.23986432F), splat(0.70294225F))
                : mul_add(mul_add(f, splat(0.05500895F), splat(0.24221101F)), f, splat(0.6932829F));
  return from_bits(bits_of(mul_add(slope, f, splat(1.0F))) + shift_left<23>(bits_of(shifted)));
}

/// How a block's weights, times their values' scales, become codes from 0 to 255.
struct WeightScale {
  Float multiplier;
  /// What one code stands for.
  Float step;
};

TW_LANES WeightScale weight_scale(Float largest) {
  const Float top = at_least_or_nan(largest, splat(0x1p-100F));
  const Float limit = splat(0x1p120F);
  return {.multiplier = reciprocal(at_most(top, limit)) * splat(255.0F),
          .step = select(less(top, limit), top * splat(1.0F / 255.0F), splat(kNan))};
}

/// The code is the lowest byte.
TW_LANES Bits weight_code(Float weight, Float multiplier) {
  return bits_of(mul_add(weight, multiplier, splat(0x1p23F)));
}

/// What a row has seen of some keys: their scores' maximum, and the sum of their weights.
struct Seen {
  Float max = splat(kNoMax);
  Float total = splat(0.0F);
};

/// What two runs of keys' sums are multiplied by as they are joined.
struct Joining {
  Float earlier;
  Float later;
};

TW_LANES Float joined(Float earlier, Float later, Joining factors) {
  return mul_add(later, factors.later, earlier * factors.earlier);
}

/// Adds the next segment to `all`.
TW_LANES Joining join(Seen& all, Seen next) {
  const Float max = at_least(all.max, next.max);
  const Joining factors{.earlier = rescaling(all.max, max), .later = rescaling(next.max, max)};
  all = {.max = max, .total = joined(all.total, next.total, factors)};
  return factors;
}

/// Joins a sink, after all the keys. Returns what that multiplies their sums by.
TW_LANES Float add_sink(Seen& all, Float sink) {
  const Float log2_e = splat(0x1.715476p0F);
  const Float max = raised_max(splat(kNoMax), sink * log2_e);
  return join(all, {.max = max, .total = weight_of<false>(sink, weighing_for(log2_e, max))})
      .earlier;
}

/// What a row's sums of weighted values are multiplied by in the end.
TW_LANES Float final_factor(Seen all, Float kept) {
  return select(less(all.max, splat(kBadMax)), kept * reciprocal(at_least(all.total, splat(1.0F))),
                splat(kNan));
}

/// A sum that isn't finite gives NaN, and one of zeros gives +0.
TW_LANES Float final_value(Float sum, Float factor) {
  return mul_add(sum, factor, sum - sum);  // NOLINT(misc-redundant-expression)
}

/// A channel after RoPE. The first of a pair takes the sine's negative.
TW_LANES Float turned(Float x, Float partner, Float cosine, Float sine) {
  return mul_add(x, cosine, partner * sine);
}
