// Judges a result against a reference. docs/precision.md gives the rules.
#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "tilewright/tensor.h"

namespace tilewright {

enum class CompareStandard : std::uint8_t {
  kTight,  ///< MERE < t and MARE < 2t; an element within one ULP has no error.
  kCann,   ///< MERE < t and MARE < 10t.
};

struct CompareOptions {
  /// Tier 2 judges float32 by float16's threshold.
  int tier = 1;
  /// An element this close has no error. A tensor broadcasts to `actual`.
  std::variant<double, Tensor> atol = 0.0;
  CompareStandard standard = CompareStandard::kTight;
};

struct Comparison {
  bool passed = true;
  /// The mean and the maximum of |actual - expected| / (|expected| + 1e-7).
  double mere = 0;
  double mare = 0;
  double max_abs_error = 0;
  /// In steps of `actual`'s dtype, from `expected` rounded to that dtype.
  double max_ulp_error = 0;
  /// Elements where NaNs and infinities don't coincide. The figures above leave them out.
  std::int64_t special_mismatches = 0;
  /// The element that counts most against passing, and its two values.
  Dims worst_index;
  double worst_actual = 0;
  double worst_expected = 0;
  /// The rule that was applied, in words.
  std::string criterion;
};

/// Both tensors are on the CPU and have one shape. `actual`'s dtype selects the rule.
Comparison compare(const Tensor& actual, const Tensor& expected,
                   const CompareOptions& options = {});

std::string to_string(const Comparison& comparison);

}  // namespace tilewright
