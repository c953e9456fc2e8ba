// The summaries that any order gives alike: extremes, and sums of integers.

#include <algorithm>
#include <limits>
#include <type_traits>

#include "cpu/reduce/join.h"
#include "cpu/reduce/kernels.h"
#include "numeric/cast.h"
#include "numeric/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/ordering_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// Loads elements as signed integers of their own width, which order as Candidate's keys do.
template <class Key, bool kFloat>
class Keys {
 public:
  static constexpr hn::ScalableTag<Key> kTag{};
  static constexpr std::int64_t kCount = hn::MaxLanes(kTag);
  static constexpr Key kLowest = std::numeric_limits<Key>::min();
  static constexpr Key kHighest = std::numeric_limits<Key>::max();
  using Vector = hn::Vec<hn::ScalableTag<Key>>;

  explicit Keys(const ReduceProblem& problem) {
    const DType dtype = problem.dtype(Role::kX);
    const Key top = kFloat || is_signed_integer(dtype) ? 0 : kLowest;
    flip_ = hn::Set(kTag, static_cast<Key>(problem.smallest ? ~top : top));
    infinity_ = hn::Set(kTag, static_cast<Key>(scalar::infinity_of(dtype)));
    largest_byte_ = hn::Set(kBytes, scalar::largest_byte_of(dtype));
  }

  // Lanes past `count` have the lowest key.
  template <class Count>
  HWY_INLINE Vector load(const std::byte* line, std::int64_t column, Count count) const {
    // NOLINTNEXTLINE(misc-const-correctness): bytes change it.
    Vector bits = load_lanes(kTag, line + column * sizeof(Key), count);
    if constexpr (sizeof(Key) == 1)
      bits = hn::BitCast(kTag, hn::Min(hn::BitCast(kBytes, bits), largest_byte_));
    Vector key = bits ^ flip_;  // NOLINT(misc-const-correctness): floats change it.
    if constexpr (kFloat) {
      const Vector magnitude = bits & hn::Set(kTag, kHighest);
      const Vector sign = hn::BroadcastSignBit(key);
      key =
          hn::IfThenElse(magnitude > infinity_, hn::Set(kTag, kHighest), (magnitude ^ sign) - sign);
    }
    if constexpr (std::is_same_v<Count, Whole>) {
      return key;
    } else {
      return hn::IfThenElse(hn::FirstN(kTag, count), key, hn::Set(kTag, kLowest));
    }
  }

 private:
  static constexpr hn::ScalableTag<std::uint8_t> kBytes{};

  Vector flip_;
  Vector infinity_;
  hn::Vec<hn::ScalableTag<std::uint8_t>> largest_byte_;
};

// Finds the first chunk with the largest key, and only then the place in it. That stands for all
// the row's chunks.
template <class Keys>
HWY_FLATTEN void find_in_rows(const Piece& piece, scalar::Candidate* summaries) {
  const Keys keys(piece.problem);
  const TileView x = piece.x;
  std::fill_n(summaries + x.lines, (chunks_in(x.width) - 1) * x.lines, scalar::Candidate{});
  for (std::int64_t row = 0; row < x.lines; ++row) {
    const std::byte* line = x.line(row);
    auto best = Keys::kLowest;
    std::int64_t place = 0;
    for (std::int64_t first = 0; first < x.width; first += kChunkLength) {
      const std::int64_t length = std::min<std::int64_t>(x.width - first, kChunkLength);
      prefetch_ahead(line + first * sizeof best, length * sizeof best);
      auto maxima = hn::Set(Keys::kTag, Keys::kLowest);
      for_each_step<Keys::kCount>(length, [&](std::int64_t column, auto count) HWY_ATTR {
        maxima = hn::Max(maxima, keys.load(line, first + column, count));
      });
      if (hn::AllFalse(Keys::kTag, maxima > hn::Set(Keys::kTag, best))) continue;
      best = hn::ReduceMax(Keys::kTag, maxima);
      place = first;
    }
    for (;; place += Keys::kCount) {
      const std::int64_t rest = x.width - place;
      const auto found =
          rest >= Keys::kCount ? keys.load(line, place, Whole{}) : keys.load(line, place, rest);
      if (const auto lane = hn::FindFirstTrue(Keys::kTag, found == hn::Set(Keys::kTag, best));
          lane >= 0) {
        summaries[row] = {.key = best, .index = piece.first + place + lane};
        break;
      }
    }
  }
}

// Each column keeps its best key and, in a lane of the same width, that key's line in the chunk.
template <class Keys>
HWY_FLATTEN void find_in_columns(const Piece& piece, scalar::Candidate* summaries) {
  using Key = std::remove_const_t<decltype(Keys::kLowest)>;
  constexpr std::int64_t kLines = 4;  // That are read at once.
  const Keys keys(piece.problem);
  const std::int64_t columns = piece.x.width;
  for (std::int64_t start = 0; start < piece.x.lines; start += kChunkLength, summaries += columns) {
    const TileView chunk = piece.x.slice(start, kChunkLength);
    const std::int64_t repeats = repeats_of(chunk, sizeof(Key));
    const TileView x = repeated(chunk, repeats);
    const std::int64_t pitch = round_up(x.width, kCpuStep);
    auto* best = reinterpret_cast<Key*>(piece.scratch.reserve(pitch * sizeof(Key) / 2));
    Key* places = best + pitch;
    std::fill_n(best, pitch, Keys::kLowest);
    std::fill_n(places, pitch, 0);
    for (std::int64_t first = 0; first < x.lines; first += kLines) {
      const std::int64_t end = std::min(first + kLines, x.lines);
      for_each_step<Keys::kCount>(x.width, [&](std::int64_t column, auto count) HWY_ATTR {
        auto maximum = hn::Load(Keys::kTag, best + column);
        auto place = hn::Load(Keys::kTag, places + column);
        HWY_UNROLL(4)
        for (std::int64_t i = 0; i < kLines; ++i) {
          const std::int64_t line = std::min(first + i, end - 1);
          const auto key = keys.load(x.line(line), column, count);
          place = hn::IfThenElse(key > maximum, hn::Set(Keys::kTag, static_cast<Key>(line)), place);
          maximum = hn::Max(maximum, key);
        }
        hn::Store(maximum, Keys::kTag, best + column);
        hn::Store(place, Keys::kTag, places + column);
      });
    }
    for (std::int64_t copy = 0; copy < repeats; ++copy) {
      for (std::int64_t i = 0; i < columns; ++i) {
        const std::int64_t line = static_cast<std::uint8_t>(places[copy * columns + i]);
        const scalar::Candidate found{.key = best[copy * columns + i],
                                      .index = piece.first + start + line * repeats + copy};
        summaries[i] = copy == 0 ? found : merge(summaries[i], found);
      }
    }
  }
}

// The compiler vectorizes these. The first chunk's summary takes the whole piece's sum.
template <class Integer, FiberLayout kLayout>
void sum_integers(const Piece& piece, scalar::IntegerSum* HWY_RESTRICT summaries) {
  constexpr bool kRows = kLayout == FiberLayout::kRows;
  const TileView x = piece.x;
  std::fill_n(summaries, kRows ? chunks_in(x.width) * x.lines : chunks_in(x.lines) * x.width,
              scalar::IntegerSum{});
  for (std::int64_t line = 0; line < x.lines; ++line) {
    for (std::int64_t i = 0; i < x.width; ++i) {
      summaries[kRows ? line : i].sum +=
          scalar::convert<std::uint64_t>(read_element<Integer>(x.line(line) + i * sizeof(Integer)));
    }
  }
}

template <class Keys>
auto pick_finder(FiberLayout layout) {
  return layout == FiberLayout::kRows ? find_in_rows<Keys> : find_in_columns<Keys>;
}

SummaryKernels<scalar::Candidate> pick_extremes(const ReduceProblem& problem, FiberLayout layout) {
  const auto summarize = with_unsigned_type(problem.bytes(Role::kX), [&](auto zero) {
    using Key = std::make_signed_t<decltype(zero)>;
    if constexpr (sizeof(Key) == 2 || sizeof(Key) == 4) {
      if (is_float(problem.dtype(Role::kX))) return pick_finder<Keys<Key, true>>(layout);
    }
    return pick_finder<Keys<Key, false>>(layout);
  });
  return {.summarize = summarize, .join = join_pairwise<scalar::Candidate>};
}

template <class Integer>
auto pick_adder(FiberLayout layout) {
  return layout == FiberLayout::kRows ? sum_integers<Integer, FiberLayout::kRows>
                                      : sum_integers<Integer, FiberLayout::kColumns>;
}

SummaryKernels<scalar::IntegerSum> pick_integer_sums(const ReduceProblem& problem,
                                                     FiberLayout layout) {
  const auto summarize = with_unsigned_type(problem.bytes(Role::kX), [&](auto zero) {
    if (problem.dtype(Role::kX) == DType::kBool) return pick_adder<scalar::Truth>(layout);
    return is_signed_integer(problem.dtype(Role::kX))
               ? pick_adder<std::make_signed_t<decltype(zero)>>(layout)
               : pick_adder<decltype(zero)>(layout);
  });
  return {.summarize = summarize, .join = join_pairwise<scalar::IntegerSum>};
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_extremes);
HWY_EXPORT(pick_integer_sums);

template <>
SummaryKernels<scalar::Candidate> summary_kernels(const ReduceProblem& problem,
                                                  FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_extremes)(problem, layout);
}

template <>
SummaryKernels<scalar::IntegerSum> summary_kernels(const ReduceProblem& problem,
                                                   FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_integer_sums)(problem, layout);
}

}  // namespace tilewright::cpu
#endif
