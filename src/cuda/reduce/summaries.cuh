// Summarizes the chunk that a thread has a share of, on either kind of team.
#pragma once

#include <cmath>
#include <cstdint>

#include "cuda/arch/fast_math.cuh"
#include "cuda/reduce/fiber_tile.cuh"
#include "cuda/reduce/join.cuh"
#include "numeric/reduce/statistics.h"

namespace tilewright::cuda {

/// Sets the values past the fiber's end, unless the whole chunk is: its summary is dropped.
template <class Team>
__device__ __forceinline__ void pad(const Team& team, typename Team::Values& values,
                                    float padding) {
  if (team.has(Team::kValues - 1) || team.chunk_length() == 0) return;
#pragma unroll
  for (int i = 0; i < Team::kValues; ++i) {
    values[i] = team.has(i) ? values[i] : padding;
    asm volatile("" : "+f"(values[i]));  // Keeps this in a branch, which full chunks skip.
  }
}

template <class Team, class Summary>
__device__ __forceinline__ Summary unless_empty(const Team& team, Summary summary) {
  return team.chunk_length() == 0 ? Summary{} : summary;
}

template <class Team>
__device__ __forceinline__ scalar::Sum sum_of(Team& team, typename Team::Values& values) {
  pad(team, values, 0.0F);
  return unless_empty(team, scalar::Sum{team.fold([&](int i) { return values[i]; })});
}

template <class Team>
__device__ __forceinline__ scalar::Sum squares_of(Team& team, typename Team::Values& values) {
  pad(team, values, 0.0F);
  return unless_empty(team,
                      scalar::Sum{team.fold([&](int i) { return scalar::square(values[i]); })});
}

/// The value that all of this thread's elements have, or else 0. The first three usually tell.
template <class Team>
__device__ __forceinline__ float own_common_value(const Team& team,
                                                  const typename Team::Values& values) {
  bool is_same = team.has(0);
#pragma unroll
  for (int i = 0; i < Team::kValues; ++i) {
    if (i == 3 && !is_same) return 0;
    is_same &= values[i] == values[0] || !team.has(i);
  }
  return is_same ? values[0] : 0;
}

/// The same for the whole chunk, from each thread's own.
template <class Team>
__device__ __forceinline__ float common_value(Team& team, float own) {
  if (!team.any(own != 0)) return 0;
  const float highest = team.chunk_max(team.has(0) ? own : -INFINITY);
  const float lowest = -team.chunk_max(team.has(0) ? -own : -INFINITY);
  return highest == lowest ? highest : 0;
}

template <class Team>
__device__ __forceinline__ scalar::Moments moments_of(Team& team, typename Team::Values& values) {
  const float own = own_common_value(team, values);
  const float sum = sum_of(team, values).sum;
  const auto count = static_cast<float>(team.chunk_length());
  // Both are the correctly rounded quotient.
  float mean = sum * (1.0F / kChunkLength);
  if (count != kChunkLength && count != 0) mean = sum / count;
  // If the sum has overflowed, every term is infinite, and the padding must not make that NaN.
  pad(team, values, isinf(mean) ? 0.0F : mean);
  // Left to itself, the assembler finds all deviations first and runs out of registers. So after
  // each few, the mean seems to depend on the last one: threadIdx.z is always 0.
  int found = 0;
  const float squares = team.fold([&](int i) {
    const float term = scalar::square(values[i] - mean);
    if (++found % 8 == 0)
      mean = __uint_as_float(__float_as_uint(mean) | (__float_as_uint(term) & threadIdx.z));
    return term;
  });
  return unless_empty(team, scalar::chunk_moments(count, sum, squares, common_value(team, own)));
}

/// With kKeeps, the values become their exponentials.
template <bool kKeeps, class Team>
__device__ __forceinline__ scalar::Exponentials exponentials_of(Team& team,
                                                                typename Team::Values& values,
                                                                bool fast) {
  if constexpr (Team::kHasRows) {
    if (!__any_sync(kAllLanes, team.has(0))) return {};
  }
  pad(team, values, -INFINITY);
  float maxima[2] = {scalar::kLowestMax, scalar::kLowestMax};  // Two chains halve the latency.
#pragma unroll
  for (int i = 0; i < Team::kValues; ++i) maxima[i % 2] = fmaxf(maxima[i % 2], values[i]);
  const float maximum = team.chunk_max(fmaxf(maxima[0], maxima[1]));
  const auto sum_by = [&](auto exponential) {
    return team.fold([&](int i) {
      const float term = exponential(values[i] - maximum);
      if constexpr (kKeeps) values[i] = term;
      return term;
    });
  };
  const float sum = fast ? sum_by([](float x) { return fast::exp2(x * fast::kLog2E); })
                         : sum_by([](float x) { return scalar::exp_of_nonpositive(x); });
  return unless_empty(team, scalar::Exponentials{.maximum = maximum, .sum = sum});
}

/// The thread's first extreme, as a word that orders by key and then by earlier position. `start`
/// is the segment's position in the cluster.
template <class Team>
__device__ __forceinline__ Largest<unsigned long long> extreme_of(const Team& team,
                                                                  typename Team::Values& values,
                                                                  bool smallest, unsigned start) {
  if (smallest) {
#pragma unroll
    for (float& value : values) asm volatile("neg.f32 %0, %0;" : "+f"(value));
  }
  pad(team, values, -INFINITY);
  float maxima[2] = {values[0], values[1]};
#pragma unroll
  for (int i = 2; i < Team::kValues; ++i)
    maxima[i % 2] = scalar::at_least_or_nan(values[i], maxima[i % 2]);
  const float maximum = scalar::at_least_or_nan(maxima[0], maxima[1]);
  int first = 0;
  const auto find = [&](auto matches) {
#pragma unroll
    for (int i = Team::kValues - 1; i >= 0; --i) first = matches(values[i]) ? i : first;
  };
  if (isnan(maximum)) {
    find([](float value) { return isnan(value); });
    asm volatile("");
  } else {
    find([&](float value) { return value == maximum; });
  }
  // Adding 0 makes the zeros equal, and any NaN the canonical one, which is on top.
  const std::uint32_t bits = __float_as_uint(scalar::canonical(maximum + 0.0F));
  const unsigned long long key = bits >> 31 != 0 ? ~bits : bits | 0x80000000;
  return {team.has(0) ? key << 32 | ~(start + team.position(first)) : 0};
}

}  // namespace tilewright::cuda
