// Routing, permuting and combining on a CPU.

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cpu/runtime/scratch.h"
#include "cpu/runtime/staging.h"
#include "cpu/simd/row_kernels.h"
#include "cpu/tokens/items.h"
#include "numeric/tokens/routing.h"
#include "tilewright/error.h"

namespace tilewright::cpu {
namespace {

struct OneThread {
  static constexpr int kLanes = 1;
  int lane = 0;

  static std::uint64_t max(std::uint64_t own) { return own; }
  static std::uint64_t sum(std::uint64_t own) { return own; }
  static void sync() {}
};

// Returns each pair's place, and writes the counts.
ScratchVector<int> sort_pairs(const PermuteProblem& problem) {
  ScratchVector<int> places(problem.tokens * problem.choices);
  ScratchVector<int> next(problem.experts + 1);
  for (std::int64_t token = 0; token < problem.tokens; ++token) {
    const TokenRow row = problem.rows_of(token)[PermuteProblem::kExperts];
    for (int choice = 0; choice < problem.choices; ++choice) {
      const std::int64_t given = read_index(row.at(choice), row.dtype);
      if (given < -1 || given >= problem.experts) {
        throw ArgumentError(fmt::format("{}: experts must be from -1 to {}, got {} for token {}",
                                        problem.op, problem.experts - 1, given, token));
      }
      ++next[places[token * problem.choices + choice] = problem.expert_of(row, choice)];
    }
  }
  for (int expert = 0; expert < problem.experts; ++expert)
    write_element(problem.counts.at(expert), next[expert]);
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  for (int& place : places) place = next[place]++;
  return places;
}

}  // namespace

void run(const RouteProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  for_each_item(problem.tokens, tiling, [&](std::int64_t token) {
    Buffer room;
    scalar::Router(problem, token, room.reserve(problem.room()), OneThread{}).route();
  });
}

void run(const PermuteProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  static constexpr std::array<std::byte, sizeof(SixteenBytes)> kZeros{};
  const ScratchVector<int> sorted = sort_pairs(problem);
  for_each_item(std::ssize(sorted), tiling, [&](std::int64_t pair) {
    const auto [x, scales, experts, places] = problem.rows_of(pair / problem.choices);
    const auto choice = static_cast<int>(pair % problem.choices);
    const bool is_skipped = problem.expert_of(experts, choice) == problem.experts;
    write_element(places.at(choice), is_skipped ? -1 : sorted[pair]);
    const TokenRow target = problem.sorted.row(sorted[pair]);
    if (problem.sorted.columns > 0) {
      copy_strided(target.data, target.stride, is_skipped ? kZeros.data() : x.data,
                   is_skipped ? 0 : x.stride, problem.unit_bytes, problem.sorted.columns);
    }
    for (std::int64_t i = 0; i < problem.sorted_scales.columns; ++i)
      write_element(problem.sorted_scales.row(sorted[pair]).at(i),
                    scalar::read_float(scales.at(i), scales.dtype));
  });
}

void run(const CombineProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  constexpr std::int64_t kStrip = 1024;
  const DType dtype = problem.sorted.first.dtype;
  const int size = size_of(dtype);
  const RowKernels kernels = row_kernels(dtype, dtype);
  for_each_item(problem.tokens, tiling, [&](std::int64_t token) {
    const auto [places, weights, y] = problem.rows_of(token);
    Buffer room;
    float* sums = room.reserve(3 * kStrip);
    float* values = sums + kStrip;
    auto* staged = reinterpret_cast<std::byte*>(values + kStrip);
    for (std::int64_t first = 0; first < problem.sorted.columns; first += kStrip) {
      const std::int64_t count = std::min(kStrip, problem.sorted.columns - first);
      std::fill_n(sums, kStrip, 0.0F);
      for (int choice = 0; choice < problem.choices; ++choice) {
        const std::int64_t place = problem.place_of(places, choice);
        if (place < 0) continue;
        const TokenRow row = problem.sorted.row(place);
        if (row.stride != size) copy_strided(staged, size, row.at(first), row.stride, size, count);
        kernels.load(row.stride == size ? row.at(first) : staged, nullptr, count, values);
        const float weight = scalar::read_float(weights.at(choice), weights.dtype);
        for (std::int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
      }
      kernels.store(sums, {}, {}, count, y.stride == size ? y.at(first) : staged);
      if (y.stride != size) copy_strided(y.at(first), y.stride, staged, size, size, count);
    }
  });
}

}  // namespace tilewright::cpu
