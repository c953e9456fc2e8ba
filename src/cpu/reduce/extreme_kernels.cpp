// The loops of `max` and `min`, which need no index.

#include <algorithm>
#include <limits>
#include <type_traits>

#include "cpu/reduce/kernels.h"
#include "numeric/cast.h"
#include "numeric/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/extreme_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// Maps elements one to one onto signed integers, of which the extreme is the largest.
template <class Rank, bool kFloat>
class Ranking {
 public:
  static constexpr hn::ScalableTag<Rank> kTag{};
  static constexpr std::int64_t kCount = hn::MaxLanes(kTag);
  using Vector = hn::Vec<hn::ScalableTag<Rank>>;

  explicit Ranking(const ReduceProblem& problem) {
    const DType dtype = problem.dtype(Role::kX);
    const Rank top = kFloat || is_signed_integer(dtype) ? 0 : kLowest;
    flip_ = hn::Set(kTag, static_cast<Rank>(problem.smallest ? ~top : top));
    nans_ = hn::Set(kTag, static_cast<Rank>(kFloat ? kHighest - scalar::infinity_of(dtype) : 0));
  }

  static void raise_rows(const ReduceProblem& problem, const TileView& x, std::byte* ranks) {
    const Ranking ranking(problem);
    for (std::int64_t row = 0; row < x.lines; ++row) {
      const std::byte* line = x.line(row);
      std::byte* rank = ranks + row * sizeof(Rank);
      Vector best = hn::Set(kTag, read_element<Rank>(rank));
      std::int64_t first = 0;
      for (; first + 4 * kCount <= x.width; first += 4 * kCount) {
        const auto two = [&](std::int64_t at) HWY_ATTR {
          return hn::Max(ranking.load(line, at, Whole{}), ranking.load(line, at + kCount, Whole{}));
        };
        best = hn::Max(best, hn::Max(two(first), two(first + 2 * kCount)));
      }
      for_each_step<kCount>(x.width - first, [&](std::int64_t column, auto count) HWY_ATTR {
        best = hn::Max(best, ranking.load(line, first + column, count));
      });
      write_element(rank, hn::ReduceMax(kTag, best));
    }
  }

  static void raise_columns(const ReduceProblem& problem, const TileView& all, std::byte* ranks) {
    const Ranking ranking(problem);
    // Thin columns go side by side with copies of themselves.
    const std::int64_t copies =
        all.lines >= kChunkLength ? repeats_of(all.slice(0, kThinRepeat), sizeof(Rank)) : 1;
    if (copies == 1) return ranking.raise_lines(all, ranks);
    std::array<Rank, kThinColumns * kThinRepeat> wide;  // NOLINT(*-member-init)
    std::fill_n(wide.begin(), all.width * copies, kLowest);
    const std::int64_t whole = all.lines / copies * copies;
    ranking.raise_lines(repeated(all.slice(0, whole), copies), reinterpret_cast<std::byte*>(&wide));
    ranking.raise_lines(all.slice(whole, copies), ranks);
    for (std::int64_t copy = 0; copy < copies; ++copy)
      merge(reinterpret_cast<const std::byte*>(&wide[copy * all.width]), all.width, ranks);
  }

  static void clear(std::int64_t count, std::byte* ranks) {
    for (std::int64_t i = 0; i < count; ++i) write_element(ranks + i * sizeof(Rank), kLowest);
  }

  static void merge(const std::byte* others, std::int64_t count, std::byte* ranks) {
    for_each_step<kCount>(count, [&](std::int64_t first, auto lanes) HWY_ATTR {
      const std::int64_t at = first * sizeof(Rank);
      store_lanes(
          hn::Max(load_lanes(kTag, ranks + at, lanes), load_lanes(kTag, others + at, lanes)),
          ranks + at, lanes);
    });
  }

  static bool to_elements(const ReduceProblem& problem, std::int64_t count, std::byte* ranks) {
    const Ranking ranking(problem);
    auto doubtful = hn::MaskFalse(kTag);
    for_each_step<kCount>(count, [&](std::int64_t first, auto lanes) HWY_ATTR {
      std::byte* place = ranks + first * sizeof(Rank);
      const Vector rank = load_lanes(kTag, place, lanes);
      const Vector bits = in_order((rank + ranking.nans_) ^ ranking.flip_);
      store_lanes(bits, place, lanes);
      const Vector magnitude = bits & hn::Set(kTag, kHighest);
      const auto is_special =
          hn::Or(magnitude == hn::Zero(kTag), magnitude > hn::Set(kTag, kHighest) - ranking.nans_);
      doubtful =
          hn::Or(doubtful, hn::And(is_special, hn::FirstN(kTag, std::min(count - first, kCount))));
    });
    return kFloat && !hn::AllFalse(kTag, doubtful);
  }

 private:
  static constexpr Rank kLowest = std::numeric_limits<Rank>::min();
  static constexpr Rank kHighest = std::numeric_limits<Rank>::max();

  // From sign and magnitude to an order like two's complement, or back.
  static HWY_INLINE Vector in_order(Vector bits) {
    return kFloat ? bits ^ (hn::BroadcastSignBit(bits) & hn::Set(kTag, kHighest)) : bits;
  }

  // NaNs lie at both ends of that order. The subtraction wraps the lower ones round to the top.
  template <class Count>
  HWY_INLINE Vector load(const std::byte* line, std::int64_t column, Count count) const {
    const Vector ordered = in_order(load_lanes(kTag, line + column * sizeof(Rank), count)) ^ flip_;
    const Vector rank = kFloat ? ordered - nans_ : ordered;
    if constexpr (std::is_same_v<Count, Whole>) {
      return rank;
    } else {
      return hn::IfThenElse(hn::FirstN(kTag, count), rank, hn::Set(kTag, kLowest));
    }
  }

  HWY_INLINE void raise_lines(const TileView x, std::byte* ranks) const {
    for (std::int64_t first = 0; first < x.lines; first += 4) {
      for_each_step<kCount>(x.width, [&](std::int64_t column, auto count) HWY_ATTR {
        const auto line = [&](int i) HWY_ATTR {
          return load(x.line(std::min(first + i, x.lines - 1)), column, count);
        };
        std::byte* place = ranks + column * sizeof(Rank);
        const Vector four = hn::Max(hn::Max(line(0), line(1)), hn::Max(line(2), line(3)));
        store_lanes(hn::Max(load_lanes(kTag, place, count), four), place, count);
      });
    }
  }

  Vector flip_;
  Vector nans_;
};

template <class Ranking>
ExtremeKernels kernels_of(FiberLayout layout) {
  return {.clear = Ranking::clear,
          .raise = layout == FiberLayout::kRows ? Ranking::raise_rows : Ranking::raise_columns,
          .merge = Ranking::merge,
          .to_elements = Ranking::to_elements};
}

ExtremeKernels pick_extreme_kernels(DType dtype, FiberLayout layout) {
  return with_unsigned_type(size_of(dtype), [&](auto zero) {
    using Rank = std::make_signed_t<decltype(zero)>;
    if constexpr (sizeof(Rank) == 2 || sizeof(Rank) == 4) {
      if (is_float(dtype)) return kernels_of<Ranking<Rank, true>>(layout);
    }
    return kernels_of<Ranking<Rank, false>>(layout);
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_extreme_kernels);

ExtremeKernels extreme_kernels(DType dtype, FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_extreme_kernels)(dtype, layout);
}

}  // namespace tilewright::cpu
#endif
