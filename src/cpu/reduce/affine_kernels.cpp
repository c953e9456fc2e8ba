// The loops that write the results of softmax and norms.

#include <algorithm>
#include <array>

#include "cpu/reduce/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/affine_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// Half of the smallest L1 cache.
constexpr std::int64_t kSmallTileBytes = 16 << 10;

template <class Count>
HWY_INLINE Float load_floats(const float* values, std::int64_t column, Count count) {
  return load_lanes(kFloats, reinterpret_cast<const std::byte*>(values + column), count);
}

// Stores `value(column, count)` for contiguous columns, and asks for the target `ahead` bytes on.
template <DType kDType, class Value>
HWY_INLINE void write_line(std::byte* target, std::int64_t columns, bool streams,
                           std::int64_t ahead, const Value& value) {
  if (kDType == DType::kFloat32 && streams && columns % kLanes == 0 &&
      reinterpret_cast<std::uintptr_t>(target) % 16 == 0) {
    for (std::int64_t column = 0; column < columns; column += kLanes) {
      stream_floats(canonical(value(column, Whole{})), target + 4 * column);
    }
    return;
  }
  const std::int64_t paired = columns / (2 * kLanes) * (2 * kLanes);
  for (std::int64_t column = 0; column < paired; column += 2 * kLanes) {
    prefetch_ahead(target + column * size_of(kDType), 2 * kLanes * size_of(kDType), ahead);
    store_float_pair<kDType>(value(column, Whole{}), value(column + kLanes, Whole{}),
                             target + column * size_of(kDType));
  }
  for_each_step<kLanes>(columns - paired, [&](std::int64_t column, auto count) HWY_ATTR {
    store_float<kDType>(value(paired + column, count), target + (paired + column) * size_of(kDType),
                        count);
  });
}

template <DType kSource, DType kTarget, bool kRowWeights, bool kRowBiases>
HWY_FLATTEN void write_rows(const TileView x, const Coefficients with, const TileView y) {
  const std::int64_t step = with.scale_pitch == 0 ? x.width : kChunkLength;
  // While a small tile is written, the next one comes in.
  const std::int64_t next =
      x.lines * x.pitch <= kSmallTileBytes ? x.lines * x.pitch : kPrefetchDistance;
  for (std::int64_t row = 0; row < x.lines; ++row) {
    const Float centre = splat(with.centres[row]);
    const Float weight = splat(with.weights[row]);
    const Float bias = splat(with.biases[row]);
    for (std::int64_t first = 0; first < x.width; first += step) {
      const Float scale = splat(with.scales[first / kChunkLength * with.scale_pitch + row]);
      const std::byte* source = x.line(row) + first * size_of(kSource);
      const auto result = [&](std::int64_t column, auto count) HWY_ATTR {
        prefetch_ahead(source + column * size_of(kSource), 1, next);
        const Float value = load_as_float<kSource>(source + column * size_of(kSource), count);
        return standardize(value, centre, scale) *
                   (kRowWeights ? load_floats(with.row_weights, first + column, count) : weight) +
               (kRowBiases ? load_floats(with.row_biases, first + column, count) : bias);
      };
      write_line<kTarget>(y.line(row) + first * size_of(kTarget), std::min(step, x.width - first),
                          with.streams, kPrefetchDistance, result);
    }
  }
}

template <DType kSource, DType kTarget>
void apply_to_rows(const TileView& x, const Coefficients& with, const TileView& y) {
  if (with.row_weights == nullptr) {
    (with.row_biases == nullptr ? write_rows<kSource, kTarget, false, false>
                                : write_rows<kSource, kTarget, false, true>)(x, with, y);
  } else {
    (with.row_biases == nullptr ? write_rows<kSource, kTarget, true, false>
                                : write_rows<kSource, kTarget, true, true>)(x, with, y);
  }
}

template <DType kSource, DType kTarget>
HWY_FLATTEN void apply_to_columns(const TileView& x, const Coefficients& with, const TileView& y) {
  // NOLINTNEXTLINE(*-member-init): filled only for thin columns.
  std::array<std::array<float, kThinColumns * kThinRepeat>, 4> copies;
  for (std::int64_t first = 0; first < x.lines; first += kChunkLength) {
    const std::int64_t repeats =
        std::min(repeats_of(x.slice(first, kChunkLength), size_of(kSource)),
                 repeats_of(y.slice(first, kChunkLength), size_of(kTarget)));
    const TileView source = repeated(x.slice(first, kChunkLength), repeats);
    const TileView target = repeated(y.slice(first, kChunkLength), repeats);
    const auto spread = [&](const float* values, int copy) -> const float* {
      if (repeats == 1) return values;
      std::copy_n(values, x.width, copies[copy].data());
      repeat(copies[copy].data(), x.width, repeats);
      return copies[copy].data();
    };
    const float* centres = spread(with.centres, 0);
    const float* scales = spread(with.scales + first / kChunkLength * with.scale_pitch, 1);
    const float* weights = spread(with.weights, 2);
    const float* biases = spread(with.biases, 3);
    for (std::int64_t line = 0; line < source.lines; ++line) {
      const std::byte* start = source.line(line);
      write_line<kTarget>(target.line(line), source.width, with.streams, 2 * target.pitch,
                          [=](std::int64_t column, auto count) HWY_ATTR {
                            const Float value =
                                load_as_float<kSource>(start + column * size_of(kSource), count);
                            return standardize(value, load_floats(centres, column, count),
                                               load_floats(scales, column, count)) *
                                       load_floats(weights, column, count) +
                                   load_floats(biases, column, count);
                          });
    }
  }
}

template <DType kDType>
HWY_FLATTEN void add_rows(const TileView& x, const TileView& residual, const TileView& total) {
  for (std::int64_t row = 0; row < x.lines; ++row) {
    const std::byte* first = x.line(row);
    const std::byte* second = residual.line(row);
    write_line<kDType>(total.line(row), x.width, /*streams=*/false, kPrefetchDistance,
                       [=](std::int64_t column, auto count) HWY_ATTR {
                         const std::int64_t offset = column * size_of(kDType);
                         prefetch_ahead(first + offset, 1);
                         prefetch_ahead(second + offset, 1);
                         return load_as_float<kDType>(first + offset, count) +
                                load_as_float<kDType>(second + offset, count);
                       });
  }
}

HWY_FLATTEN void find_softmax_scales(const scalar::Exponentials* chunks, std::int64_t count,
                                     const scalar::Exponentials* wholes, std::int64_t fibers,
                                     float* HWY_RESTRICT scales) {
  for (std::int64_t first = 0; first < count * fibers; first += fibers) {
    for (std::int64_t i = 0; i < fibers; ++i) {
      scales[first + i] = scalar::softmax_scale(chunks[first + i].maximum, wholes[i]);
    }
  }
}

// As `scalar::log_softmax_bias`, which compilers don't vectorize.
HWY_FLATTEN void find_log_softmax_biases(const scalar::Exponentials* wholes, std::int64_t fibers,
                                         float* HWY_RESTRICT biases) {
  for (std::int64_t i = 0; i < fibers; ++i) biases[i] = wholes[i].sum;
  for_each_step<kLanes>(fibers, [&](std::int64_t first, auto count) HWY_ATTR {
    store_lanes(negate(logarithm(load_floats(biases, first, count))),
                reinterpret_cast<std::byte*>(biases + first), count);
  });
}

template <DType kSource, DType kTarget>
auto pick_layout(FiberLayout layout) {
  return layout == FiberLayout::kRows ? apply_to_rows<kSource, kTarget>
                                      : apply_to_columns<kSource, kTarget>;
}

AffineKernels pick_affine(DType own, DType source, DType target, FiberLayout layout) {
  return with_float_type(own, [&](auto dtype) {
    auto apply = pick_layout<dtype(), dtype()>(layout);
    if (source != own) apply = pick_layout<DType::kFloat32, dtype()>(layout);
    if (target != own) apply = apply_to_rows<dtype(), DType::kFloat32>;
    return AffineKernels{.apply = apply,
                         .add = add_rows<dtype()>,
                         .find_softmax_scales = find_softmax_scales,
                         .find_log_softmax_biases = find_log_softmax_biases};
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_affine);

AffineKernels affine_kernels(DType own, DType source, DType target, FiberLayout layout) {
  return HWY_DYNAMIC_DISPATCH(pick_affine)(own, source, target, layout);
}

}  // namespace tilewright::cpu
#endif
