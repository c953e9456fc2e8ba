// Turns a fiber's statistic into what the operator gives. Both back ends run this code.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "core/problems/reduce.h"
#include "numeric/elements.h"
#include "numeric/reduce/statistics.h"

namespace tilewright::scalar {

// Each `write_result` takes `place(role)`, the fiber's address in an operand.

template <class Place>
TW_ANYWHERE void write_result(const ReduceProblem& problem, const Place& place, Sum whole) {
  const float value = problem.divisor == 1 ? whole.sum + 0.0F : mean_of(whole.sum, problem.divisor);
  write_float(place(Role::kY), problem.dtype(Role::kY), value);
}

template <class Place>
TW_ANYWHERE void write_result(const ReduceProblem& /*problem*/, const Place& place,
                              IntegerSum whole) {
  write_element(place(Role::kY), whole.sum);
}

template <class Place>
TW_ANYWHERE void write_result(const ReduceProblem& problem, const Place& place, Moments whole) {
  const DType dtype = problem.dtype(Role::kY);
  write_float(place(Role::kY), dtype,
              whole.count() == 0 ? from_bits(kCanonicalNan) : whole.squares() / problem.divisor);
  if (problem.has(Role::kMean)) {
    write_float(place(Role::kMean), dtype, mean_of(whole.sum, whole.count()));
  }
}

/// The value is a copy of the element at the index.
template <class Place>
TW_ANYWHERE void write_result(const ReduceProblem& problem, const Place& place, Candidate whole) {
  if (problem.has(Role::kIndex)) write_element(place(Role::kIndex), whole.index);
  if (!problem.has(Role::kY)) return;
  const std::byte* source = place(Role::kX) + problem.reduced.offset(Role::kX, whole.index);
  std::byte* target = place(Role::kY);
  with_unsigned_type(problem.bytes(Role::kX), [&](auto zero) {
    write_element(target, read_element<decltype(zero)>(source));
  });
}

/// The arguments of `standardize` for a fiber.
struct Standard {
  float centre = 0;
  float scale = 1;
};

TW_ANYWHERE Standard standard_of(const ReduceProblem& problem, Sum squares) {
  return {.scale = inverse_deviation(squares.sum / problem.divisor, problem.epsilon)};
}

TW_ANYWHERE Standard standard_of(const ReduceProblem& problem, Moments whole) {
  return {
      .centre = whole.is_constant() ? whole.squares_or_value : mean_of(whole.sum, whole.count()),
      .scale = inverse_deviation(whole.squares() / problem.divisor, problem.epsilon)};
}

/// A fiber's value in an operand that has one for each.
TW_ANYWHERE float fiber_value(const ReduceProblem& problem, Role role, std::int64_t fiber) {
  return read_float(problem.address(role, fiber), problem.dtype(role));
}

TW_ANYWHERE Standard given_standard(const ReduceProblem& problem, std::int64_t fiber) {
  return {
      .centre = fiber_value(problem, Role::kMean, fiber),
      .scale = inverse_deviation(fiber_value(problem, Role::kVariance, fiber), problem.epsilon)};
}

}  // namespace tilewright::scalar
