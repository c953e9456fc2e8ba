// What a chunk of a fiber is summarized as, how two summaries merge, and what a whole fiber's
// gives. Both back ends run this code.
//
// Every `merge` gives the same bits with its arguments swapped, and a default summary, which stands
// for no elements, changes nothing.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/bytes.h"
#include "core/problems/reduce.h"
#include "numeric/scalar.h"

namespace tilewright::scalar {

struct Sum {
  float sum = 0;
};

TW_ANYWHERE Sum merge(Sum a, Sum b) { return {a.sum + b.sum}; }

/// Wraps.
struct IntegerSum {
  std::uint64_t sum = 0;
};

TW_ANYWHERE IntegerSum merge(IntegerSum a, IntegerSum b) { return {a.sum + b.sum}; }

/// The first element with the largest key. Keys order as the elements do, or in reverse for the
/// smallest, with NaN on top and both zeros equal.
struct Candidate {
  std::int64_t key = std::numeric_limits<std::int64_t>::min();
  std::int64_t index = std::numeric_limits<std::int64_t>::max();
};

TW_ANYWHERE Candidate merge(Candidate a, Candidate b) {
  return b.key > a.key || (b.key == a.key && b.index < a.index) ? b : a;
}

/// It holds the sum, not the mean, so that the mean has the bits of `mean` and keeps infinities.
///
/// That mean is rounded, so equal elements would seem to deviate from it, and a norm would magnify
/// the error. Their summary therefore has their value in place of the squares, and a negative count
/// to say so. A fourth word would be plainer, but stored Ascend plans have room for three.
struct Moments {
  float signed_count = 0;
  float sum = 0;
  float squares_or_value = 0;

  [[nodiscard]] TW_ANYWHERE bool is_constant() const { return signed_count < 0; }
  [[nodiscard]] TW_ANYWHERE float count() const { return std::fabs(signed_count); }
  /// Of the deviations from the mean.
  [[nodiscard]] TW_ANYWHERE float squares() const { return is_constant() ? 0 : squares_or_value; }
};

/// A chunk's summary. `common` is the value that all its elements have, or 0 if they differ: zeros
/// sum exactly, and need no care.
TW_ANYWHERE Moments chunk_moments(float count, float sum, float squares, float common) {
  const bool constant = common != 0 && std::isfinite(common);
  return {.signed_count = constant ? -count : count,
          .sum = sum,
          .squares_or_value = constant ? common : squares};
}

/// Welford's update, for two parts that aren't empty or marked as constant. In the tree the larger
/// count is a power of two, so the gap between the means, times the smaller count, is rounded once.
TW_ANYWHERE Moments merge_unmarked(Moments a, Moments b) {
  const bool swaps = a.signed_count < b.signed_count;
  const Moments large = swaps ? b : a;
  const Moments small = swaps ? a : b;
  const float count = a.signed_count + b.signed_count;
  const float gap =
      mul_add(large.sum, -small.signed_count * reciprocal(large.signed_count), small.sum);
  const float weight = large.signed_count * reciprocal(small.signed_count * count);
  return {.signed_count = count,
          .sum = a.sum + b.sum,
          .squares_or_value = mul_add(gap * weight, gap, a.squares_or_value + b.squares_or_value)};
}

TW_ANYWHERE Moments merge(Moments a, Moments b) {
#ifndef __CUDA_ARCH__  // A branch costs a CPU less than the selections below.
  if (a.signed_count > 0 && b.signed_count > 0) [[likely]]
    return merge_unmarked(a, b);
#endif
  const auto unmarked = [](Moments part) {
    return Moments{
        .signed_count = part.count(), .sum = part.sum, .squares_or_value = part.squares()};
  };
  const Moments merged = merge_unmarked(unmarked(a), unmarked(b));
  const bool swaps = a.count() < b.count();
  const bool is_as_large =
      (swaps ? a : b).count() == 0 ||
      (a.is_constant() && b.is_constant() && a.squares_or_value == b.squares_or_value);
  return {
      .signed_count = is_as_large ? a.signed_count + b.signed_count : merged.signed_count,
      .sum = merged.sum,
      .squares_or_value = is_as_large ? (swaps ? b : a).squares_or_value : merged.squares_or_value};
}

/// A maximum is never under this, so that a chunk of -inf sums to 0 and not to NaN.
inline constexpr float kLowestMax = std::numeric_limits<float>::lowest();

/// The sum of exp(x - maximum). A NaN goes into the sum, and not into the maximum.
struct Exponentials {
  float maximum = kLowestMax;
  float sum = 0;
};

TW_ANYWHERE Exponentials merge(Exponentials a, Exponentials b) {
  const bool swaps = a.maximum < b.maximum;
  const Exponentials high = swaps ? b : a;
  const Exponentials low = swaps ? a : b;
  return {.maximum = high.maximum,
          .sum = mul_add(low.sum, exp_of_nonpositive(low.maximum - high.maximum), high.sum)};
}

/// Calls `visit` with the statistic's summary of no elements.
template <class Visit>
auto with_summary_type(Statistic statistic, const Visit& visit) {
  switch (statistic) {
    case Statistic::kIntegerSum:
      return visit(IntegerSum{});
    case Statistic::kExtreme:
      return visit(Candidate{});
    case Statistic::kMoments:
      return visit(Moments{});
    case Statistic::kExponentials:
      return visit(Exponentials{});
    default:
      return visit(Sum{});
  }
}

/// What turns the exponentials of a chunk, which are relative to its own maximum, into
/// probabilities.
TW_ANYWHERE float softmax_scale(float chunk_max, Exponentials whole) {
  return exp_of_nonpositive(chunk_max - whole.maximum) / whole.sum;
}

/// log_softmax is (x - centre) + bias. Which zero the maximum is depends on the order of
/// comparisons.
TW_ANYWHERE float log_softmax_centre(Exponentials whole) { return whole.maximum + 0.0F; }
TW_ANYWHERE float log_softmax_bias(Exponentials whole) { return -logarithm(whole.sum); }

/// Adding 0 hides whether a chunk of negative zeros was padded.
TW_ANYWHERE float mean_of(float sum, float count) { return (sum + 0.0F) / count; }

}  // namespace tilewright::scalar
