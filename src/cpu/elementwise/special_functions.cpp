#include "cpu/elementwise/special_functions.h"

// Without the rest of Boost.
#define BOOST_MATH_STANDALONE

#include <boost/math/special_functions/bessel.hpp>
#include <cmath>

namespace tilewright::cpu {
namespace {

namespace policies = boost::math::policies;

// Errors give NaN or infinity, and doubles are not widened further.
using Policy = policies::policy<policies::domain_error<policies::ignore_error>,
                                policies::overflow_error<policies::ignore_error>,
                                policies::promote_double<false>>;

}  // namespace

float bessel_i0(float x) {
  if (!std::isfinite(x)) return std::fabs(x);
  return static_cast<float>(boost::math::cyl_bessel_i(0, double{std::fabs(x)}, Policy()));
}

}  // namespace tilewright::cpu
