// Functions that the C library lacks, or has no vector form of. Each is computed in double, and
// rounded once. Those that are inline have no branch, so that loops over them vectorize.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>

#include "numeric/library.h"

namespace tilewright::cpu {

float bessel_i0(float x);

/// The highest power comes first.
template <std::size_t kCount>
[[gnu::always_inline]] inline double polynomial(const std::array<double, kCount>& terms, double x) {
  double sum = terms[0];
#pragma GCC unroll 32
  for (std::size_t i = 1; i < kCount; ++i) sum = sum * x + terms[i];
  return sum;
}

/// erfinv(x) / x is smooth in w = -log(1 - x²), as Giles noted. This is a Chebyshev fit in
/// sqrt(w + 4) for all of float32's w, which is under 16. It is within 0.07 ULP.
[[gnu::always_inline]] inline float inverse_error_function(float x) {
  constexpr std::array kTerms = {4.322573272573e-05, -4.489039396019e-05, -3.225489014440e-04,
                                 4.872856257229e-04, 7.883702956842e-04,  -2.142300397640e-03,
                                 5.021513487444e-04, 3.946538896809e-03,  -7.117001321985e-03,
                                 3.206730262769e-03, 1.107233735273e-02,  -2.888564635290e-02,
                                 3.282564263705e-02, -5.518584979238e-03, -6.931579542221e-02,
                                 1.251262971213e+00, 2.396715699918e+00};
  const double rest = 1 - double{x} * x;
  // The library would take a logarithm of 0 or less by itself, and slowly.
  const double root = std::sqrt(4 - std::log(std::fabs(rest) + 0x1p-100));
  const double beyond = rest == 0 ? std::numeric_limits<double>::infinity()
                                  : std::numeric_limits<double>::quiet_NaN();
  return static_cast<float>(x * (polynomial(kTerms, root - 3.25) + (rest > 0 ? 0 : beyond)));
}

/// Stirling's series, after the recurrence has brought the argument to 8 or more. Negative
/// arguments are reflected.
[[gnu::always_inline]] inline float log_gamma(float argument) {
  constexpr double kHalfLogOfTwoPi = 0.91893853320467274;
  constexpr std::array kStirling = {1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12};
  constexpr std::array kSine = {-1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                1.0 / 120,       -1.0 / 6,     1.0};
  const double x = argument;
  const double y = x < 0 ? 1 - x : x;
  const double z = y + (y < 8 ? 8 : 0);
  const double inverse = 1 / z;
  const double stirling = (z - 0.5) * std::log(z) - z + kHalfLogOfTwoPi +
                          inverse * polynomial(kStirling, inverse * inverse);
  // y (y + 1) ... (y + 7), by pairs from the outside in.
  const double ends = y * (y + 7);
  const double rising = y < 8 ? ends * (ends + 6) * (ends + 10) * (ends + 12) : 1;
  // |sin(πx)|, from that of half the angle.
  const double half = std::numbers::pi / 2 * std::fabs(x - std::nearbyint(x));
  const double sine = half * polynomial(kSine, half * half);
  const double reflection = std::numbers::pi / 2 / (sine * std::sqrt(1 - sine * sine));
  const double logarithm = std::log(rising * (x < 0 ? reflection : 1));
  const double far = x < 0 ? logarithm - stirling : stirling - logarithm;

  // Those two cancel near the zeros at 1 and 2, where Taylor's series in zeta(k) / k serves.
  constexpr std::array kNearOne = {0.27058080842778455, -0.40068563438653143, 0.82246703342411322,
                                   -std::numbers::egamma};
  const double t = x - (x < 1.5 ? 1 : 2);
  constexpr std::array kLog1p = {-1.0 / 4, 1.0 / 3, -1.0 / 2, 1.0};
  const double near = t * (polynomial(kNearOne, t) + (x < 1.5 ? 0 : polynomial(kLog1p, t))) + 0.0;
  const double finite = std::fabs(t) < 0x1p-9 ? near : far;
  return static_cast<float>(std::fabs(x) > std::numeric_limits<float>::max() ? std::fabs(x)
                                                                             : finite);
}

}  // namespace tilewright::cpu
