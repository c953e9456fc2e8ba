#include "cpu/simd/row_kernels.h"

#include <array>
#include <utility>

#include "core/integer.h"
#include "numeric/hadamard.h"
#include "plan/hardware.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/row_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

static_assert(kCpuStep % (4 * kLanes) == 0);

template <DType kInput>
std::uint32_t load_values(const std::byte* first, const std::byte* smooth_scale,
                          std::int64_t columns, float* values) {
  Bits amax = splat_bits(0);
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const std::byte* x = first + column * size_of(kInput);
    prefetch_ahead(x, 1);
    amax = finish_step(load_as_float<kInput>(x, count), smooth_scale, column, count, values, amax);
  });
  return hn::ReduceMax(kWords, amax);
}

std::uint32_t rotate(float* values, std::int64_t columns, int size) {
  static_assert(kCpuStep % kMaxRotation == 0);
  constexpr int kVectors = kMaxRotation / kLanes;
  const Bits lanes = hn::Iota(kWords, 0);
  const Float factor = splat(hadamard_factor(size));
  Bits amax = splat_bits(0);
  std::fill(values + columns, values + round_up(columns, kMaxRotation), 0.0F);
  for (float* first = values; first < values + columns; first += kMaxRotation) {
    std::array<Float, kVectors> held{};
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i) held[i] = hn::Load(kFloats, first + i * kLanes);
    HWY_UNROLL(4)
    for (unsigned distance = 1; distance < kLanes; distance *= 2) {
      if (std::cmp_greater_equal(distance, size)) break;
      const auto partners = hn::IndicesFromVec(kFloats, lanes ^ splat_bits(distance));
      const Bits signs = (lanes & splat_bits(distance)) * splat_bits(0x80000000 / distance);
      HWY_UNROLL(16)
      for (Float& own : held)
        own = hn::TableLookupLanes(own, partners) + from_bits(bits_of(own) ^ signs);
    }
    HWY_UNROLL(4)
    for (int apart = 1; apart < kVectors; apart *= 2) {
      if (apart * kLanes >= size) break;
      HWY_UNROLL(16)
      for (int i = 0; i < kVectors; ++i) {
        if ((i & apart) != 0) continue;
        const Float sum = held[i] + held[i + apart];
        held[i + apart] = held[i] - held[i + apart];
        held[i] = sum;
      }
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kVectors; ++i)
      amax = finish_step(held[i] * factor, nullptr, i * kLanes, Whole{}, first, amax);
  }
  return hn::ReduceMax(kWords, amax);
}

void find_scales(float* amaxes, float* inverses, std::int64_t count, DType dtype) {
  for (std::int64_t first = 0; first < count; first += kLanes) {
    const DynamicScale found = dynamic_scale(hn::Load(kFloats, amaxes + first), dtype);
    hn::Store(found.scale, kFloats, amaxes + first);
    hn::Store(found.inverse, kFloats, inverses + first);
  }
}

template <DType kOutput>
void encode(const float* values, float inverse, std::int64_t columns, std::byte* y) {
  const auto code = [values, factor = splat(inverse)](std::int64_t column) HWY_ATTR {
    const Float scaled = hn::Load(kFloats, values + column) * factor;
    return kOutput == DType::kInt8 ? encode_int8_in_range(scaled) : encode_float8(scaled);
  };
  for_each_step<4 * kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    store_codes(code(column), code(column + kLanes), code(column + 2 * kLanes),
                code(column + 3 * kLanes), y + column, count);
  });
}

template <class Count>
HWY_INLINE Float load_operand(ColumnsOrNumber operand, std::int64_t column, Count count) {
  if (operand.columns == nullptr) return splat(operand.number);
  return load_lanes(kFloats, operand.columns + 4 * column, count);
}

template <DType kOutput>
void store_static(const float* values, ColumnsOrNumber scale, ColumnsOrNumber offset,
                  std::int64_t columns, std::byte* y) {
  for_each_step<4 * kLanes>(columns, [&](std::int64_t first, auto count) HWY_ATTR {
    const auto code = [&](int vector) HWY_ATTR {
      const std::int64_t column = first + vector * kLanes;
      const auto lanes = lanes_in(count, vector);
      const Float scaled =
          scale_statically(hn::Load(kFloats, values + column), load_operand(scale, column, lanes),
                           load_operand(offset, column, lanes));
      return kOutput == DType::kInt8 ? encode_int8(scaled) : encode_float8(scaled);
    };
    store_codes(code(0), code(1), code(2), code(3), y + first, count);
  });
}

template <DType kOutput, bool kRescales>
void store_floats(const float* values, ColumnsOrNumber scale, ColumnsOrNumber offset,
                  std::int64_t columns, std::byte* y) {
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const Float value = hn::Load(kFloats, values + column);
    store_float<kOutput>(kRescales ? rescale(value, load_operand(scale, column, count),
                                             load_operand(offset, column, count))
                                   : value,
                         y + column * size_of(kOutput), count);
  });
}

void widen(const std::byte* source, DType dtype, std::int64_t columns, float* target) {
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const std::byte* first = source + 2 * column;
    hn::Store(dtype == DType::kFloat16 ? load_as_float<DType::kFloat16>(first, count)
                                       : load_as_float<DType::kBFloat16>(first, count),
              kFloats, target + column);
  });
}

auto pick_load(DType input) {
  if (input == DType::kInt8) return load_values<DType::kInt8>;
  if (input == DType::kFloat8E4M3) return load_values<DType::kFloat8E4M3>;
  if (input == DType::kInt32) return load_values<DType::kInt32>;
  return with_float_type(input, [](auto type) { return load_values<type.value>; });
}

template <bool kRescales>
auto pick_store(DType output) {
  switch (output) {
    case DType::kInt8:
      return store_static<DType::kInt8>;
    case DType::kFloat8E4M3:
      return store_static<DType::kFloat8E4M3>;
    case DType::kFloat16:
      return store_floats<DType::kFloat16, kRescales>;
    case DType::kBFloat16:
      return store_floats<DType::kBFloat16, kRescales>;
    default:
      return store_floats<DType::kFloat32, kRescales>;
  }
}

RowKernels pick_row_kernels(DType input, DType output, bool rescales) {
  return {.load = pick_load(input),
          .rotate = rotate,
          .find_scales = find_scales,
          .encode = output == DType::kInt8 ? encode<DType::kInt8> : encode<DType::kFloat8E4M3>,
          .store = rescales ? pick_store<true>(output) : pick_store<false>(output),
          .widen = widen};
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_row_kernels);

RowKernels row_kernels(DType input, DType output, bool rescales) {
  return HWY_DYNAMIC_DISPATCH(pick_row_kernels)(input, output, rescales);
}

}  // namespace tilewright::cpu
#endif
