// exp, log, sine and cosine in float64, for RoPE's table. A system's own differ in their last bits
// from machine to machine. These are plain series, within a few ULP.
#pragma once

#include <cmath>
#include <numbers>

namespace tilewright::doubles {

/// For |x| under 700.
inline double exp(double x) {
  const double exponent = std::round(x * std::numbers::log2e);
  // ln 2 in two parts, of which the first has a product that is exact.
  const double rest = x - exponent * 0x1.62e42feep-1 - exponent * 0x1.a39ef35793c76p-33;
  double sum = 1;
  for (int term = 16; term > 0; --term) sum = 1 + sum * rest / term;
  return std::ldexp(sum, static_cast<int>(exponent));
}

/// For a positive, finite x. log((1 + s) / (1 - s)) is twice the sum of s^n / n over odd n.
inline double log(double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  const double s = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int n = 25; n > 0; n -= 2) sum = sum * s * s + 1.0 / n;
  return exponent * std::numbers::ln2 + 2 * s * sum;
}

struct CosineAndSine {
  double cosine;
  double sine;
};

/// Of a finite angle in radians, whose own rounding is the larger part of the error.
inline CosineAndSine cosine_and_sine(double angle) {
  const double quarters = angle * (2 * std::numbers::inv_pi);
  const double whole = std::round(quarters);
  const double x = (quarters - whole) * (std::numbers::pi / 2);
  CosineAndSine near{.cosine = 1, .sine = 1};
#pragma GCC unroll 8
  for (int n = 16; n > 0; n -= 2) {
    near.cosine = 1 - near.cosine * (x * x * (1.0 / (n * (n - 1))));
    near.sine = 1 - near.sine * (x * x * (1.0 / (n * (n + 1))));
  }
  near.sine *= x;
  const auto quadrant = static_cast<int>(whole - 4 * std::floor(whole / 4));
  if (quadrant % 2 == 1) near = {.cosine = -near.sine, .sine = near.cosine};
  return quadrant < 2 ? near : CosineAndSine{.cosine = -near.cosine, .sine = -near.sine};
}

}  // namespace tilewright::doubles
