// The half of the row planner that depends on the kind of processor.
#pragma once

#include <cstdint>

#include "plan/quant/tiling.h"

namespace tilewright {

/// The figures that choose a strategy, in columns.
struct RowLimits {
  /// Spans up to this are worked on many at a time.
  std::int64_t short_span = 0;
  /// The most that one core can hold.
  std::int64_t core_span = 0;
  /// How many cores can hold one span between them.
  std::int64_t max_splits = 1;
};

/// Sets the strategy, the splits and the reason.
RowTiling choose_strategy(const RowWork& work, const Platform& platform, const RowLimits& limits);
std::string_view name_of(RowStrategy strategy);

RowLimits cpu_limits(const RowWork& work, const Platform& platform);
RowLimits gpu_limits(const RowWork& work, const Platform& platform);

/// How many cores should share a span that fits on chip, from `fewest` to `most`.
std::int64_t cpu_splits(const RowWork& work, const Platform& platform, std::int64_t fewest,
                        std::int64_t most);
std::int64_t gpu_splits(const RowWork& work, const Platform& platform, std::int64_t fewest,
                        std::int64_t most);

/// Fills in a tiling that has its strategy and splits.
void fit_cpu(const RowWork& work, const Platform& platform, RowTiling& tiling);
void fit_gpu(const RowWork& work, const Platform& platform, RowTiling& tiling);

/// Cuts a span into at most `splits` even segments that start on multiples of `alignment`.
void cut_span(std::int64_t span, std::int64_t splits, std::int64_t alignment, RowTiling& tiling);

}  // namespace tilewright
