// The strict arithmetic against float64. TILEWRIGHT_EXHAUSTIVE=1 tries every float32.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <numbers>

#include "numeric/reduce/statistics.h"

namespace tilewright::scalar {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

struct Errors {
  double relative = 0;  // Where the result is normal.
  double subnormal_steps = 0;
};

template <class Ours, class Exact>
Errors sweep(const char* name, float low, float high, Ours ours, Exact exact) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const std::uint64_t step = std::getenv("TILEWRIGHT_EXHAUSTIVE") != nullptr ? 1 : 509;
  Errors worst;
  for (std::uint64_t bits = 0; bits < (1ULL << 32); bits += step) {
    const float x = from_bits(bits);
    if (std::isnan(x) || x < low || x > high) continue;
    const double expected = exact(double{x});
    const double error = std::abs(ours(x) - expected);
    const bool normal = std::abs(expected) >= std::numeric_limits<float>::min();
    double& slot = normal ? worst.relative : worst.subnormal_steps;
    const double scaled = normal ? error / std::abs(expected) : error / 0x1p-149;
    slot = std::isnan(scaled) ? HUGE_VAL : std::max(slot, scaled);
  }
  std::cout << name << ": 2^" << std::log2(worst.relative) << " relative, " << worst.subnormal_steps
            << " subnormal steps\n";
  return worst;
}

double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double exact_gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
float silu(float x) { return activate<Activation::kSilu>(x, 1); }

TEST(Exponential, IsWithinItsBoundUpToOverflow) {
  const Errors errors =
      sweep("exp", -kLargest, 88.72F, exponential, [](double x) { return std::exp(x); });
  EXPECT_LT(errors.relative, 0x1p-23);
  EXPECT_LT(errors.subnormal_steps, 2);
}

TEST(Exponential, OfNonpositiveIsWithinItsBound) {
  const auto exact = [](double x) { return std::exp(x); };
  EXPECT_LT(sweep("softmax's exp, from -8", -8, 0, exp_of_nonpositive, exact).relative, 0x1p-23);
  const Errors errors = sweep("softmax's exp", -kLargest, -8, exp_of_nonpositive, exact);
  EXPECT_LT(errors.relative, 0x1p-21);
  EXPECT_LT(errors.subnormal_steps, 4);
  EXPECT_EQ(exp_of_nonpositive(0), 1);
  EXPECT_EQ(bits_of(exp_of_nonpositive(-kInfinity)), 0);
  EXPECT_TRUE(is_nan(exp_of_nonpositive(kNan)));
}

TEST(Exponential, HasTheRightLimits) {
  for (const float x : {88.73F, 200.0F, 1e30F, kInfinity}) EXPECT_EQ(exponential(x), kInfinity);
  EXPECT_EQ(exponential(-kInfinity), 0);
  EXPECT_EQ(exponential(0), 1);
  EXPECT_TRUE(is_nan(exponential(kNan)));
}

TEST(Sigmoid, IsWithinItsBoundEverywhere) {
  const Errors errors = sweep("sigmoid", -kInfinity, kInfinity, sigmoid, exact_sigmoid);
  EXPECT_LT(errors.relative, 0x1p-21);
  EXPECT_LT(errors.subnormal_steps, 2);
  EXPECT_EQ(sigmoid(kInfinity), 1);
  EXPECT_EQ(sigmoid(-kInfinity), 0);
  EXPECT_EQ(sigmoid(0), 0.5);
  EXPECT_TRUE(is_nan(sigmoid(kNan)));
}

TEST(Silu, IsWithinItsBoundEvenWhereTheSigmoidIsSubnormal) {
  const Errors errors =
      sweep("silu", -kLargest, kLargest, silu, [](double x) { return x * exact_sigmoid(x); });
  EXPECT_LT(errors.relative, 0x1p-21);
  EXPECT_LT(errors.subnormal_steps, 4);
}

TEST(Gelu, IsWithinItsBounds) {
  const auto gelu = [](float x) { return activate<Activation::kGelu>(x, 1); };
  EXPECT_LT(sweep("gelu", -1, kLargest, gelu, exact_gelu).relative, 0x1p-21);
  EXPECT_LT(sweep("gelu's tail", -kLargest, -1, gelu, exact_gelu).relative, 0x1p-18);
}

TEST(Gelu, TanhFormIsWithinItsBounds) {
  const auto ours = [](float x) { return activate<Activation::kGeluTanh>(x, 1); };
  const auto exact = [](double x) {
    return x * exact_sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  };
  EXPECT_LT(sweep("gelu_tanh", -1, kLargest, ours, exact).relative, 0x1p-21);
  // The argument's three roundings are magnified by its size, which is up to 90.
  EXPECT_LT(sweep("gelu_tanh's tail", -kLargest, -1, ours, exact).relative, 3 * 90 * 0x1p-24);
}

TEST(Activations, KeepSignsAndLimits) {
  for (const auto function : {activate<Activation::kSilu>, activate<Activation::kGelu>,
                              activate<Activation::kGeluTanh>}) {
    for (const float x : {-0.0F, -200.0F, -1e30F, -kLargest}) {
      EXPECT_EQ(bits_of(function(x, 1)), bits_of(-0.0F)) << x;
    }
    for (const float x : {0.0F, 30.0F, 1e30F, kLargest, kInfinity}) {
      EXPECT_EQ(bits_of(function(x, 1)), bits_of(x)) << x;
    }
    EXPECT_TRUE(is_nan(function(kNan, 1)));
    EXPECT_TRUE(is_nan(function(-kInfinity, 1)));  // -inf * 0, as the formula has it.
  }
}

TEST(DynamicScale, IsACorrectlyRoundedDivisionForEveryMantissa) {
  for (const float power : {0x1p-100F, 1.0F, 0x1p127F}) {
    for (Bits mantissa = 0; mantissa < (1U << 23); ++mantissa) {
      const float amax = from_bits(bits_of(power) | mantissa);
      ASSERT_EQ(dynamic_scale(amax, DType::kInt8).scale, amax / 127) << amax;
      ASSERT_EQ(dynamic_scale(amax, DType::kFloat8E4M3).scale, amax / 448) << amax;
    }
  }
}

// Each code decodes to its defined value and encodes back, and ties go to the even neighbour.
void check_format(int mantissa_bits, int bias, Bits largest, Bits sign, float (*decode)(Bits),
                  Bits (*encode)(float)) {
  const Bits mask = 2 * sign - 1;
  for (Bits code = 0; code <= largest; ++code) {
    const int exponent = static_cast<int>(code >> mantissa_bits);
    const Bits mantissa = code % (1U << mantissa_bits) + (exponent > 0 ? 1U << mantissa_bits : 0);
    const float value =
        std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
    ASSERT_EQ(bits_of(decode(code | sign)), bits_of(-value));
    ASSERT_EQ(encode(-value) & mask, code | sign);
    if (code == largest) break;
    const float middle = value + (decode(code + 1) - value) / 2;
    ASSERT_EQ(encode(middle), code + code % 2);
    ASSERT_EQ(encode(std::nextafter(middle, 0.0F)), code);
    ASSERT_EQ(encode(std::nextafter(middle, kInfinity)), code + 1);
  }
  EXPECT_EQ(encode(-kNan), sign - 1);
  EXPECT_TRUE(is_nan(decode(sign - 1)));
}

TEST(Formats, RoundHalfToEven) {
  check_format(3, 7, 0x7E, 0x80, decode_float8, encode_float8);
  check_format(10, 15, 0x7BFF, 0x8000, decode_float16, encode_float16);
  check_format(7, 127, 0x7F7F, 0x8000, decode_bfloat16, encode_bfloat16);
}

TEST(Formats, OverflowAsEachDefines) {
  EXPECT_EQ(decode_float8(encode_float8(kInfinity)), 448);
  EXPECT_EQ(decode_float16(encode_float16(65519.9F)), 65504);
  EXPECT_EQ(decode_float16(encode_float16(-65520)), -kInfinity);
  EXPECT_EQ(decode_bfloat16(encode_bfloat16(kLargest)), kInfinity);
  EXPECT_EQ(to_float(encode_int8(-kInfinity)), -128);
  EXPECT_EQ(to_float(encode_int8(127.5F)), 127);
  EXPECT_EQ(to_float(encode_int8(kNan)), 0);
}

}  // namespace
}  // namespace tilewright::scalar
