// Sums of one chunk, folded by halves, for a row or for columns.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_REDUCE_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_REDUCE_FOLD_INL_H
#undef TILEWRIGHT_CPU_REDUCE_FOLD_INL_H
#else
#define TILEWRIGHT_CPU_REDUCE_FOLD_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/reduce/tile_view.h"
#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

template <class Vector>
HWY_INLINE float fold_lanes(Vector sums) {
  if constexpr (HWY_MAX_LANES_V(Vector) == 1) {
    return hn::GetLane(sums);
  } else {
    const hn::Half<hn::DFromV<Vector>> half;
    return fold_lanes(hn::LowerHalf(half, sums) + hn::UpperHalf(half, sums));
  }
}

/// The sum of `term` over at most a chunk of contiguous elements, folded by halves:
///
///   a b c d | e f g h   ->   a+e b+f | c+g d+h   ->   (a+e)+(c+g) | (b+f)+(d+h)   ->   the sum
///
/// The first halvings add whole vectors, and the last ones the halves of one vector, so the order
/// is the same for any vector width. With `may_overread`, the tensor goes on past this row, so its
/// last vector is read whole and then masked, which is faster than a partial load.
template <DType kDType, class Term>
HWY_INLINE float fold_row(const std::byte* x, std::int64_t length, bool may_overread,
                          const Term& term) {
  constexpr int kVectors = kChunkLength / kLanes;
  const auto whole = [&](std::int64_t vector) HWY_ATTR {
    return term(load_as_float<kDType>(x + vector * kLanes * size_of(kDType), Whole{}));
  };
  if (length == kChunkLength) {
    // Loads in the order of memory keep the hardware's prefetchers going: a tenth faster on Zen 3.
    std::array<Float, kVectors / 2> sums;
    HWY_UNROLL(32)
    for (int i = 0; i < kVectors / 2; ++i) sums[i] = whole(i);
    HWY_FENCE;
    HWY_UNROLL(32)
    for (int i = 0; i < kVectors / 2; ++i) sums[i] = sums[i] + whole(kVectors / 2 + i);
    HWY_FENCE;
    return fold_lanes(fold_halves<kVectors / 2>([&](int i) HWY_ATTR { return sums[i]; }));
  }

  const std::int64_t vectors = length / kLanes;
  const std::int64_t rest = length % kLanes;
  Float tail = splat(0.0F);
  if (rest != 0) {
    const Float last =
        may_overread ? whole(vectors)
                     : term(load_as_float<kDType>(x + vectors * kLanes * size_of(kDType), rest));
    tail = hn::IfThenElseZero(hn::FirstN(kFloats, rest), last);
  }
  const auto padded = [&](std::int64_t vector) HWY_ATTR {
    if (vector < vectors) return whole(vector);
    return vector == vectors ? tail : splat(0.0F);
  };
  // Levels that would only add padding are left out.
  if (length <= 4 * kLanes) return fold_lanes(fold_halves<4>(padded));
  if (length <= kChunkLength / 2) return fold_lanes(fold_halves<kVectors / 2>(padded));
  return fold_lanes(fold_halves<kVectors>(padded));
}

/// The lines that `fold_lines` reads at once, and the lines of `sums` that it uses for a chunk.
inline constexpr int kFoldedLines = 8;
inline constexpr int kFoldDepth = 6;
static_assert(kFoldedLines << (kFoldDepth - 1) == kChunkLength);

/// For each column, the sum of `term(value, column)` over every `step`-th line from `first`.
template <DType kDType, class Term>
// NOLINTNEXTLINE(misc-no-recursion): at most kFoldDepth deep.
void fold_lines(const TileView& x, const Term& term, float* sums, std::int64_t pitch,
                std::int64_t first = 0, std::int64_t step = 1) {
  const std::int64_t count = ceil_div(x.lines - first, step);
  if (count > kFoldedLines) {
    fold_lines<kDType>(x, term, sums, pitch, first, 2 * step);
    fold_lines<kDType>(x, term, sums + pitch, pitch, first + step, 2 * step);
    for (std::int64_t column = 0; column < x.width; column += kLanes) {
      hn::Store(hn::Load(kFloats, sums + column) + hn::Load(kFloats, sums + pitch + column),
                kFloats, sums + column);
    }
    return;
  }
  const std::byte* start = x.line(first);
  const std::int64_t stride = step * x.pitch;
  // The hardware's prefetcher doesn't follow lines this short. If they lie one after another, each
  // step asks for its share of the next chunk.
  const bool prefetches = x.pitch == x.width * size_of(kDType) && x.pitch < kPrefetchDistance;
  const std::byte* next = x.line(x.lines + first * kFoldedLines);
  const auto fold = [&, width = x.width](auto lines) HWY_ATTR {
    for_each_step<kLanes>(width, [&](std::int64_t column, auto lanes) HWY_ATTR {
      if (prefetches)
        prefetch_ahead(next + column * kFoldedLines * size_of(kDType),
                       kFoldedLines * kLanes * size_of(kDType), 0);
      const Float sum = fold_halves<kFoldedLines>([&](std::int64_t line) HWY_ATTR {
        if (line >= lines) return splat(0.0F);
        return term(load_as_float<kDType>(start + line * stride + column * size_of(kDType), lanes),
                    column);
      });
      hn::Store(sum, kFloats, sums + column);
    });
  };
  if (count == kFoldedLines) {
    fold(std::integral_constant<std::int64_t, kFoldedLines>());
  } else {
    fold(count);
  }
}

/// Finishes the fold of a chunk whose columns were repeated.
HWY_INLINE void fold_repeats(float* sums, std::int64_t columns, std::int64_t repeats) {
  for (std::int64_t half = repeats / 2 * columns; half >= columns; half /= 2) {
    for (std::int64_t i = 0; i < half; ++i) sums[i] += sums[half + i];
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
