// Sums of one chunk, folded by halves, for a row or for columns.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_FOLD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_FOLD_INL_H
#undef TILEWRIGHT_CPU_FOLD_INL_H
#else
#define TILEWRIGHT_CPU_FOLD_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "cpu/memory-inl.h"
#include "cpu/strips.h"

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

/// The sum of `term` over at most a chunk of contiguous elements.
template <DType kDType, class Term>
HWY_INLINE float fold_row(const std::byte* x, std::int64_t length, const Term& term) {
  constexpr int kVectors = kChunkLength / kLanes;
  const auto whole = [&](std::int64_t vector) HWY_ATTR {
    return term(load_as_float<kDType>(x + vector * kLanes * size_of(kDType), Whole{}));
  };
  if (length == kChunkLength) return fold_lanes(fold_halves<kVectors>(whole));

  const std::int64_t vectors = length / kLanes;
  const std::int64_t rest = length % kLanes;
  Float tail = splat(0.0F);
  if (rest != 0) {
    tail = hn::IfThenElseZero(
        hn::FirstN(kFloats, rest),
        term(load_as_float<kDType>(x + vectors * kLanes * size_of(kDType), rest)));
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
void fold_lines(const Strip& x, const Term& term, float* sums, std::int64_t pitch,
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
  for_each_step<kLanes>(x.width, [&](std::int64_t column, auto lanes) HWY_ATTR {
    const Float sum = fold_halves<kFoldedLines>([&](std::int64_t line) HWY_ATTR {
      if (line >= count) return splat(0.0F);
      return term(load_as_float<kDType>(start + line * stride + column * size_of(kDType), lanes),
                  column);
    });
    hn::Store(sum, kFloats, sums + column);
  });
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
