// The summaries that are sums of floats, whose order matters.

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#include "cpu/reduce/join.h"
#include "cpu/reduce/kernels.h"
#include "numeric/reduce/results.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/fold_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/reduce/fold-inl.h"
#include "cpu/simd/bundle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// Measured on Zen 3: two streams read 7% faster than one, unless they are only pages apart.
constexpr std::int64_t kTwoStreamBytes = 64 << 10;

template <Statistic kStatistic>
using SummaryOf = std::conditional_t<
    kStatistic == Statistic::kMoments, scalar::Moments,
    std::conditional_t<kStatistic == Statistic::kExponentials, scalar::Exponentials, scalar::Sum>>;

// Writes exp(x - maximum(column)) for contiguous elements.
template <DType kDType, class Maximum>
HWY_INLINE void exponentiate(const std::byte* x, std::int64_t count, const Maximum& maximum,
                             std::byte* target) {
  const auto difference = [&](std::int64_t column, auto lanes) HWY_ATTR {
    return load_as_float<kDType>(x + column * size_of(kDType), lanes) - maximum(column);
  };
  constexpr std::int64_t kWidth = bundle::kVectors * kLanes;
  const std::int64_t bundled = count / kWidth * kWidth;
  for (std::int64_t first = 0; first < bundled; first += kWidth) {
    prefetch_ahead(x + first * size_of(kDType), kWidth * size_of(kDType));
    bundle::Float terms;
    HWY_UNROLL(8)
    for (int i = 0; i < bundle::kVectors; ++i)
      terms.vectors[i] = difference(first + i * kLanes, Whole{});
    terms = bundle::exp_of_nonpositive(terms);
    HWY_UNROLL(8)
    for (int i = 0; i < bundle::kVectors; ++i) {
      store_lanes(terms.vectors[i], target + 4 * (first + i * kLanes), Whole{});
    }
  }
  for_each_step<kLanes>(count - bundled, [&](std::int64_t column, auto lanes) HWY_ATTR {
    store_lanes(exp_of_nonpositive(difference(bundled + column, lanes)),
                target + 4 * (bundled + column), lanes);
  });
}

template <DType kDType>
HWY_INLINE float row_max(const std::byte* x, std::int64_t length) {
  const Float lowest = splat(scalar::kLowestMax);
  const auto load = [&](std::int64_t column, auto lanes) HWY_ATTR {
    return load_as_float<kDType>(x + column * size_of(kDType), lanes);
  };
  Float maximum = lowest;
  std::int64_t column = 0;
  for (; column + 4 * kLanes <= length; column += 4 * kLanes) {
    // A NaN may hide its neighbours, but then the whole result is NaN.
    const Float four =
        hn::Max(hn::Max(load(column, Whole{}), load(column + kLanes, Whole{})),
                hn::Max(load(column + 2 * kLanes, Whole{}), load(column + 3 * kLanes, Whole{})));
    maximum = at_least(four, maximum);
  }
  for (; column + kLanes <= length; column += kLanes)
    maximum = at_least(load(column, Whole{}), maximum);
  if (const std::int64_t rest = length - column; rest > 0) {
    maximum = at_least(select(hn::FirstN(kFloats, rest), load(column, rest), lowest), maximum);
  }
  return hn::ReduceMax(kFloats, maximum);
}

// Whether a row starts and ends with the same bits, other than zeros.
template <DType kDType>
HWY_INLINE bool may_be_constant(const std::byte* x, std::int64_t length) {
  const auto bits = [&](std::int64_t column) {
    return read_element<UnsignedOf<size_of(kDType)>>(x + column * size_of(kDType));
  };
  return length > 0 && bits(0) == bits(length - 1) && bits(0) != 0;
}

// The value that all of a row's elements have, or else 0. It is out of line, and calls nothing, so
// that the loop over rows keeps its vectors in registers.
template <DType kDType>
HWY_NOINLINE float common_value(const std::byte* x, std::int64_t length) {
  using Unsigned = UnsignedOf<size_of(kDType)>;
  Unsigned differences = 0;
  for (std::int64_t column = 1; column < length; ++column)
    differences |=
        read_element<Unsigned>(x) ^ read_element<Unsigned>(x + column * sizeof(Unsigned));
  return differences == 0 ? scalar::read_float(x, kDType) : 0;
}

// The same for each column.
template <DType kDType>
void find_common_values(const TileView& x, float* values) {
  for_each_step<kLanes>(x.width, [&](std::int64_t column, auto lanes) HWY_ATTR {
    const auto load = [&](std::int64_t line) HWY_ATTR {
      return load_as_float<kDType>(x.line(line) + column * size_of(kDType), lanes);
    };
    const Float zero = splat(0.0F);
    Float common = x.lines > 0 ? load(0) : zero;
    for (std::int64_t line = 1; line < x.lines && !hn::AllTrue(kFloats, common == zero); ++line)
      common = hn::IfThenElseZero(load(line) == common, common);
    hn::Store(common, kFloats, values + column);
  });
}

template <Statistic kStatistic, DType kDType>
HWY_INLINE SummaryOf<kStatistic> summarize_row_chunk(const std::byte* x, std::int64_t length,
                                                     [[maybe_unused]] bool may_overread,
                                                     [[maybe_unused]] std::byte* exponentials) {
  const auto same = [](Float value) HWY_ATTR { return value; };
  if constexpr (kStatistic == Statistic::kExponentials) {
    const float maximum = row_max<kDType>(x, length);
    exponentiate<kDType>(
        x, length, [&](std::int64_t) HWY_ATTR { return splat(maximum); }, exponentials);
    return {.maximum = maximum,
            .sum = fold_row<DType::kFloat32>(exponentials, length, /*may_overread=*/true, same)};
  } else {
    // A float32 sum does so little that the core runs ahead by itself, and prefetches slow it.
    if (kStatistic != Statistic::kSum || kDType != DType::kFloat32 || length < kChunkLength) {
      prefetch_ahead(x, length * size_of(kDType));
    }
    if constexpr (kStatistic == Statistic::kSum) {
      return {fold_row<kDType>(x, length, may_overread, same)};
    } else if constexpr (kStatistic == Statistic::kSquares) {
      return {fold_row<kDType>(x, length, may_overread,
                               [](Float value) HWY_ATTR { return square(value); })};
    } else {
      const auto count = static_cast<float>(length);
      const float sum = fold_row<kDType>(x, length, may_overread, same);
      const Float mean = splat(sum / count);
      const float squares = fold_row<kDType>(
          x, length, may_overread, [&](Float value) HWY_ATTR { return square(value - mean); });
      if (HWY_LIKELY(!may_be_constant<kDType>(x, length)))
        return {.signed_count = count, .sum = sum, .squares_or_value = squares};
      return scalar::chunk_moments(count, sum, squares, common_value<kDType>(x, length));
    }
  }
}

// Roomy rows of kVectors vectors, for which `fold_row`'s branches would cost more than the sums.
template <DType kDType, int kVectors>
void sum_short_rows(const TileView x, scalar::Sum* summaries) {
  const Mask inside = hn::FirstN(kFloats, x.width - (kVectors - 1) * kLanes);
  for (std::int64_t row = 0; row < x.lines; ++row) {
    prefetch_ahead(x.line(row), kVectors * kLanes * size_of(kDType));
    summaries[row].sum = fold_lanes(fold_halves<kVectors>([&](int vector) HWY_ATTR {
      if (vector >= kVectors) return splat(-0.0F);
      const Float value =
          load_as_float<kDType>(x.line(row) + vector * kLanes * size_of(kDType), Whole{});
      return vector == kVectors - 1 ? hn::IfThenElseZero(inside, value) : value;
    }));
  }
}

template <Statistic kStatistic, DType kDType>
HWY_FLATTEN void summarize_rows(const Piece& piece, SummaryOf<kStatistic>* summaries) {
  const TileView x = piece.x;
  const TileView exponentials = piece.exponentials;
  // Dense rows run on into the next ones.
  const bool dense = x.width > 0 && x.pitch == x.width * size_of(kDType);
  const std::int64_t overreading_rows = dense ? x.lines - ceil_div(kLanes, x.width) : 0;
  const auto summarize = [&](std::int64_t row, std::int64_t chunk, std::int64_t length) HWY_ATTR {
    const std::int64_t first = chunk * kChunkLength;
    summaries[chunk * x.lines + row] = summarize_row_chunk<kStatistic, kDType>(
        x.line(row) + first * size_of(kDType), length, row < overreading_rows,
        kStatistic == Statistic::kExponentials ? exponentials.line(row) + 4 * first : nullptr);
  };
  std::int64_t row = 0;
  if constexpr (kStatistic == Statistic::kSum) {
    constexpr std::array kShortLoops = {sum_short_rows<kDType, 1>, sum_short_rows<kDType, 2>,
                                        sum_short_rows<kDType, 3>, sum_short_rows<kDType, 4>};
    if (const std::size_t vectors = ceil_div(x.width, kLanes);
        overreading_rows > 0 && vectors <= kShortLoops.size()) {
      kShortLoops.at(vectors - 1)(x.slice(0, overreading_rows), summaries);
      row = overreading_rows;
    }
  }
  const std::int64_t whole = x.width / kChunkLength;
  const std::int64_t rest = x.width % kChunkLength;
  // The piece's two halves take turns, chunk by chunk, if they are far enough apart.
  const std::int64_t chunks = chunks_in(x.width);
  const std::int64_t total = (x.lines - row) * chunks;
  const bool two_streams = kStatistic != Statistic::kExponentials && whole > 0 &&
                           x.lines * x.width * size_of(kDType) >= kTwoStreamBytes;
  const std::int64_t half = two_streams ? (total + 1) / 2 : 0;
  std::int64_t chunk = 0;
  std::int64_t other_row = row + half / chunks;
  std::int64_t other_chunk = half % chunks;
  for (std::int64_t done = 0; done < total; ++done) {
    if (chunk < whole) {
      summarize(row, chunk, kChunkLength);
    } else {
      summarize(row, chunk, rest);
    }
    if (++chunk == chunks) {
      chunk = 0;
      ++row;
    }
    if (two_streams) {
      std::swap(row, other_row);
      std::swap(chunk, other_chunk);
    }
  }
}

template <DType kDType>
void find_column_maxima(const TileView& x, float* maxima) {
  std::fill_n(maxima, round_up(x.width, kLanes), scalar::kLowestMax);
  for (std::int64_t first = 0; first < x.lines; first += kFoldedLines) {
    const TileView some = x.slice(first, kFoldedLines);
    for_each_step<kLanes>(x.width, [&](std::int64_t column, auto lanes) HWY_ATTR {
      Float maximum = hn::Load(kFloats, maxima + column);
      for (std::int64_t line = 0; line < some.lines; ++line) {
        maximum = at_least(load_as_float<kDType>(some.line(line) + column * size_of(kDType), lanes),
                           maximum);
      }
      hn::Store(maximum, kFloats, maxima + column);
    });
  }
}

template <Statistic kStatistic, DType kDType>
void summarize_column_chunk(const TileView& chunk, [[maybe_unused]] const TileView& exponentials,
                            Buffer& scratch, SummaryOf<kStatistic>* summaries) {
  const std::int64_t columns = chunk.width;
  const std::int64_t repeats = repeats_of(chunk, size_of(kDType));
  const TileView x = repeated(chunk, repeats);
  const std::int64_t pitch = round_up(x.width, kCpuStep);
  // What is subtracted from each column: its mean or its maximum.
  float* centres = scratch.reserve((1 + kFoldDepth) * pitch);
  float* sums = centres + pitch;
  const auto centre = [centres](std::int64_t column)
                          HWY_ATTR { return hn::Load(kFloats, centres + column); };
  const auto same = [](Float value, std::int64_t) HWY_ATTR { return value; };

  if constexpr (kStatistic == Statistic::kExponentials) {
    find_column_maxima<kDType>(x, centres);
    for (std::int64_t i = x.width - 1; i >= columns; --i) {
      centres[i - columns] = std::max(centres[i - columns], centres[i]);
    }
    repeat(centres, columns, repeats);
    const TileView terms = repeated(exponentials, repeats);
    for (std::int64_t line = 0; line < x.lines; ++line) {
      exponentiate<kDType>(x.line(line), x.width, centre, terms.line(line));
    }
    fold_lines<DType::kFloat32>(terms, same, sums, pitch);
    fold_repeats(sums, columns, repeats);
    for (std::int64_t i = 0; i < columns; ++i)
      summaries[i] = {.maximum = centres[i], .sum = sums[i]};
  } else {
    fold_lines<kDType>(x, same, sums, pitch);
    fold_repeats(sums, columns, repeats);
    for (std::int64_t i = 0; i < columns; ++i) summaries[i].sum = sums[i];
  }
  if constexpr (kStatistic == Statistic::kMoments) {
    const auto count = static_cast<float>(chunk.lines);
    for (std::int64_t i = 0; i < round_up(columns, kLanes); ++i) centres[i] = sums[i] / count;
    repeat(centres, columns, repeats);
    fold_lines<kDType>(
        x,
        [centre](Float value, std::int64_t column)
            HWY_ATTR { return square(value - centre(column)); },
        sums, pitch);
    fold_repeats(sums, columns, repeats);
    float* commons = centres;
    find_common_values<kDType>(chunk, commons);
    for (std::int64_t i = 0; i < columns; ++i)
      summaries[i] = scalar::chunk_moments(count, summaries[i].sum, sums[i], commons[i]);
  }
}

template <Statistic kStatistic, DType kDType>
void summarize_columns(const Piece& piece, SummaryOf<kStatistic>* summaries) {
  for (std::int64_t chunk = 0; chunk < chunks_in(piece.x.lines); ++chunk) {
    summarize_column_chunk<kStatistic, kDType>(
        piece.x.slice(chunk * kChunkLength, kChunkLength),
        piece.exponentials.slice(chunk * kChunkLength, kChunkLength), piece.scratch,
        summaries + chunk * piece.x.width);
  }
}

template <class Summary>
HWY_FLATTEN void join(Summary* summaries, std::int64_t count, std::int64_t fibers,
                      std::int64_t pitch) {
  join_pairwise(summaries, count, fibers, pitch);
}

HWY_FLATTEN void store_sums(const ReduceProblem& problem, const scalar::Sum* wholes,
                            std::int64_t count, std::byte* y) {
  const float divisor = problem.divisor;
  with_float_type(problem.dtype(Role::kY), [&](auto dtype) HWY_ATTR {
    for_each_step<kLanes>(count, [&](std::int64_t first, auto lanes) HWY_ATTR {
      const Float sum =
          load_lanes(kFloats, reinterpret_cast<const std::byte*>(wholes + first), lanes) +
          splat(0.0F);
      store_float<dtype()>(divisor == 1 ? sum : hn::Div(sum, splat(divisor)),
                           y + first * size_of(dtype()), lanes);
    });
  });
}

template <Statistic kStatistic>
SummaryKernels<SummaryOf<kStatistic>> pick(const ReduceProblem& problem, FiberLayout layout) {
  const auto summarize = with_float_type(problem.dtype(Role::kX), [&](auto dtype) {
    if constexpr (kStatistic != Statistic::kSquares) {  // Only rows have it.
      if (layout == FiberLayout::kColumns) return summarize_columns<kStatistic, dtype()>;
    }
    return summarize_rows<kStatistic, dtype()>;
  });
  return {.summarize = summarize, .join = join<SummaryOf<kStatistic>>};
}

SummaryKernels<scalar::Sum> pick_sums(const ReduceProblem& problem, FiberLayout layout) {
  return problem.statistic == Statistic::kSum ? pick<Statistic::kSum>(problem, layout)
                                              : pick<Statistic::kSquares>(problem, layout);
}

SummaryKernels<scalar::Moments> pick_moments(const ReduceProblem& problem, FiberLayout layout) {
  return pick<Statistic::kMoments>(problem, layout);
}

SummaryKernels<scalar::Exponentials> pick_exponentials(const ReduceProblem& problem,
                                                       FiberLayout layout) {
  return pick<Statistic::kExponentials>(problem, layout);
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_sums);
HWY_EXPORT(pick_moments);
HWY_EXPORT(pick_exponentials);
HWY_EXPORT(store_sums);

void write_sums(const ReduceProblem& problem, const scalar::Sum* wholes, std::int64_t count,
                std::byte* y) {
  HWY_DYNAMIC_DISPATCH(store_sums)(problem, wholes, count, y);
}

template <>
SummaryKernels<scalar::Sum> summary_kernels(const ReduceProblem& problem, FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_sums)(problem, layout);
}

template <>
SummaryKernels<scalar::Moments> summary_kernels(const ReduceProblem& problem, FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_moments)(problem, layout);
}

template <>
SummaryKernels<scalar::Exponentials> summary_kernels(const ReduceProblem& problem,
                                                     FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_exponentials)(problem, layout);
}

}  // namespace tilewright::cpu
#endif
