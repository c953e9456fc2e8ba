// Loads and stores of one vector, in any format and at any alignment.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_MEMORY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_MEMORY_INL_H
#undef TILEWRIGHT_CPU_SIMD_MEMORY_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_MEMORY_INL_H
#endif

#include <hwy/cache_control.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/lanes-inl.h"
#include "tilewright/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// The instruction sets that have FMA convert float16 too.
inline constexpr bool kConvertsFloat16 = HWY_NATIVE_FMA != 0;

/// Hardware prefetchers stop at each page's end, so loops ask for what lies this far ahead.
inline constexpr std::int64_t kPrefetchDistance = 2048;

HWY_INLINE void prefetch_ahead(const std::byte* address, std::int64_t bytes,
                               std::int64_t distance = kPrefetchDistance) {
  for (std::int64_t line = 0; line < bytes; line += 64) hwy::Prefetch(address + distance + line);
}

/// Calls `visit` with a constant that is one of the three float dtypes.
template <class Visit>
auto with_float_type(DType dtype, const Visit& visit) {
  if (dtype == DType::kFloat16) return visit(std::integral_constant<DType, DType::kFloat16>{});
  if (dtype == DType::kBFloat16) return visit(std::integral_constant<DType, DType::kBFloat16>{});
  return visit(std::integral_constant<DType, DType::kFloat32>{});
}

/// In place of a count: all the lanes, known at compile time.
struct Whole {};

template <class Tag>
HWY_INLINE auto load_lanes(Tag tag, const std::byte* source, Whole /*count*/) {
  const hn::Repartition<std::uint8_t, Tag> bytes;
  return hn::BitCast(tag, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(source)));
}

/// Lanes from `count` on are zero, and their memory is not touched.
template <class Tag>
HWY_INLINE auto load_lanes(Tag tag, const std::byte* source, std::int64_t count) {
  const hn::Repartition<std::uint8_t, Tag> bytes;
  return hn::BitCast(tag, hn::LoadN(bytes, reinterpret_cast<const std::uint8_t*>(source),
                                    count * sizeof(hn::TFromD<Tag>)));
}

template <class Vector>
HWY_INLINE void store_lanes(Vector lanes, std::byte* target, Whole /*count*/) {
  const hn::Repartition<std::uint8_t, hn::DFromV<Vector>> bytes;
  hn::StoreU(hn::BitCast(bytes, lanes), bytes, reinterpret_cast<std::uint8_t*>(target));
}

template <class Vector>
HWY_INLINE void store_lanes(Vector lanes, std::byte* target, std::int64_t count) {
  const hn::Repartition<std::uint8_t, hn::DFromV<Vector>> bytes;
  hn::StoreN(hn::BitCast(bytes, lanes), bytes, reinterpret_cast<std::uint8_t*>(target),
             count * sizeof(hn::TFromV<Vector>));
}

template <DType kDType, class Count>
HWY_INLINE Float load_as_float(const std::byte* source, Count count) {
  const hn::Rebind<std::uint16_t, decltype(kFloats)> halves;
  if constexpr (kDType == DType::kFloat32) {
    return load_lanes(kFloats, source, count);
  } else if constexpr (kDType == DType::kInt32) {
    return to_float(load_lanes(kWords, source, count));
  } else if constexpr (kDType == DType::kBFloat16) {
    return decode_bfloat16(hn::PromoteTo(kWords, load_lanes(halves, source, count)));
  } else if constexpr (kDType == DType::kFloat16 && kConvertsFloat16) {
    const hn::Rebind<hwy::float16_t, decltype(kFloats)> narrow;
    return hn::PromoteTo(kFloats, hn::BitCast(narrow, load_lanes(halves, source, count)));
  } else if constexpr (kDType == DType::kFloat16) {
    return decode_float16(hn::PromoteTo(kWords, load_lanes(halves, source, count)));
  } else {
    const hn::Rebind<std::int8_t, decltype(kFloats)> codes;
    const Bits wide =
        hn::BitCast(kWords, hn::PromoteTo(kIntegers, load_lanes(codes, source, count)));
    return kDType == DType::kInt8 ? to_float(wide) : decode_float8(wide);
  }
}

template <DType kDType, class Count>
HWY_INLINE void store_float(Float x, std::byte* target, Count count) {
  const hn::Rebind<std::uint16_t, decltype(kFloats)> halves;
  if constexpr (kDType == DType::kFloat32) {
    store_lanes(canonical(x), target, count);
  } else if constexpr (kDType == DType::kFloat16 && kConvertsFloat16) {
    const hn::Rebind<hwy::float16_t, decltype(kFloats)> narrow;
    store_lanes(hn::BitCast(halves, hn::DemoteTo(narrow, canonical(x))), target, count);
  } else {
    const Bits codes = kDType == DType::kFloat16 ? encode_float16(x) : encode_bfloat16(x);
    store_lanes(hn::DemoteTo(halves, hn::BitCast(kIntegers, codes)), target, count);
  }
}

/// Stores two whole vectors, which for bfloat16 takes one shuffle fewer.
template <DType kDType>
HWY_INLINE void store_float_pair(Float first, Float second, std::byte* target) {
  if constexpr (kDType == DType::kBFloat16) {
    store_lanes(hn::OrderedDemote2To(hn::ScalableTag<std::uint16_t>(),
                                     hn::BitCast(kIntegers, encode_bfloat16(first)),
                                     hn::BitCast(kIntegers, encode_bfloat16(second))),
                target, Whole{});
  } else {
    store_float<kDType>(first, target, Whole{});
    store_float<kDType>(second, target + kLanes * size_of(kDType), Whole{});
  }
}

/// Stores floats past the caches, at a multiple of 16 bytes. hwy::FlushStream must follow.
template <class Vector>
HWY_INLINE void stream_floats(Vector x, std::byte* target) {
  const hn::DFromV<Vector> tag;
  if constexpr (sizeof x <= 16) {
    hn::Stream(x, tag, reinterpret_cast<float*>(target));
  } else {
    const hn::Half<decltype(tag)> half;
    stream_floats(hn::LowerHalf(half, x), target);
    stream_floats(hn::UpperHalf(half, x), target + sizeof x / 2);
  }
}

/// Stores four vectors of int32 as one of 8-bit codes, saturating.
template <class Code = std::int8_t, class Count>
HWY_INLINE void store_codes(Bits first, Bits second, Bits third, Bits fourth, std::byte* target,
                            Count count) {
  const hn::ScalableTag<std::int16_t> halves;
  const hn::ScalableTag<Code> codes;
  const auto low =
      hn::OrderedDemote2To(halves, hn::BitCast(kIntegers, first), hn::BitCast(kIntegers, second));
  const auto high =
      hn::OrderedDemote2To(halves, hn::BitCast(kIntegers, third), hn::BitCast(kIntegers, fourth));
  store_lanes(hn::OrderedDemote2To(codes, low, high), target, count);
}

/// Calls `step(first, Whole{})` for each run of kWidth columns, then `step(first, count)` for what
/// is left, so that only the tail pays for masks.
template <std::int64_t kWidth, class Step>
HWY_INLINE void for_each_step(std::int64_t columns, const Step& step) {
  std::int64_t first = 0;
  for (; first + kWidth <= columns; first += kWidth) step(first, Whole{});
  if (first < columns) step(first, columns - first);
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
