// The loops of integer functions, casts and lookups. The compiler vectorizes their scalar formulas
// for each instruction set.

#include <algorithm>
#include <type_traits>

#include "cpu/elementwise/kernels.h"
#include "numeric/cast.h"
#include "numeric/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/integer_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/elementwise/steps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <Function kFunction, class Integer>
HWY_FLATTEN void apply_to_integers(const ElementStrip& strip) {
  map_strip<Integer, kInputsOf<kFunction>>(strip, [](Integer a, Integer b, Integer c) {
    return scalar::evaluate_integers<kFunction>(a, b, c);
  });
}

template <Function kFunction, class Code>
HWY_FLATTEN void apply_to_float_bits(const ElementStrip& strip) {
  const auto infinity = static_cast<Code>(scalar::infinity_of(strip.dtype));
  map_strip<Code, kInputsOf<kFunction>>(strip, [=](Code a, Code b, Code /*c*/) {
    return scalar::evaluate_float_bits<kFunction>(a, b, infinity);
  });
}

StripLoop pick_integer_loop(Lanes lanes, Function function, DType dtype) {
  StripLoop loop = nullptr;
  if (lanes == Lanes::kFloatBits) {
    with_function<Lanes::kFloatBits>(function, [&](auto constant) {
      loop = size_of(dtype) == 2 ? apply_to_float_bits<constant(), std::uint16_t>
                                 : apply_to_float_bits<constant(), std::uint32_t>;
    });
    return loop;
  }
  with_function<Lanes::kIntegers>(
      function, [&]<Function kFunction>(std::integral_constant<Function, kFunction> /*constant*/) {
        loop =
            with_unsigned_type(size_of(dtype), [&]<class Unsigned>(Unsigned /*zero*/) -> StripLoop {
              if constexpr (scalar::minds_sign(kFunction)) {
                if (is_signed_integer(dtype))
                  return apply_to_integers<kFunction, std::make_signed_t<Unsigned>>;
              }
              return apply_to_integers<kFunction, Unsigned>;
            });
      });
  return loop;
}

// A vectorizer doesn't see through the structs.
template <class Type>
auto plain(Type x) {
  if constexpr (std::is_same_v<Type, scalar::Truth>) {
    return x.byte;
  } else if constexpr (std::is_same_v<Type, scalar::OddFloat>) {
    return x.value;
  } else {
    return x;
  }
}

template <class Source, class Target>
HWY_FLATTEN void cast(const ElementStrip& strip) {
  using Stored = decltype(plain(Source{}));
  map_strip<Stored, 1>(strip, [](Stored x, Stored /*b*/, Stored /*c*/) {
    return plain(scalar::convert<Target>(Source{x}));
  });
}

StripLoop pick_cast_loop(DType source, DType target) {
  StripLoop loop = nullptr;
  scalar::with_plain_type(source, [&]<class Source>(Source /*zero*/) {
    if (scalar::is_narrow_float(target)) loop = cast<Source, scalar::OddFloat>;
    scalar::with_plain_type(target, [&]<class Target>(Target /*zero*/) {
      if constexpr (std::is_integral_v<Target> && !std::is_floating_point_v<Source>) {
        loop = cast<Source, std::make_unsigned_t<Target>>;
      } else {
        loop = cast<Source, Target>;
      }
    });
  });
  return loop;
}

// Taken as unsigned, a negative index is past the end.
template <class Index, class Element, bool kStaged>
HWY_FLATTEN void look_up(const ElementStrip& strip) {
  const LookupTable table = strip.table;
  const auto size = static_cast<std::uint64_t>(table.size);
  map_strip<Index, 1>(strip, [=](Index index, Index /*b*/, Index /*c*/) {
    const auto place = static_cast<std::uint64_t>(index);
    if constexpr (kStaged) {
      return read_element<Element>(table.data + std::min(place, size) * sizeof(Element));
    } else {
      return place < size ? read_element<Element>(table.data + index * table.stride)
                          : static_cast<Element>(table.fill);
    }
  });
}

StripLoop pick_lookup_loop(DType index, DType result, bool staged) {
  return with_unsigned_type(size_of(result), [&]<class Element>(Element /*zero*/) -> StripLoop {
    if (index == DType::kInt32)
      return staged ? look_up<std::int32_t, Element, true> : look_up<std::int32_t, Element, false>;
    return staged ? look_up<std::int64_t, Element, true> : look_up<std::int64_t, Element, false>;
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_integer_loop);
HWY_EXPORT(pick_cast_loop);
HWY_EXPORT(pick_lookup_loop);

StripLoop integer_loop(Lanes lanes, Function function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(pick_integer_loop)(lanes, function, dtype);
}
StripLoop cast_loop(DType source, DType target) {
  return HWY_DYNAMIC_DISPATCH(pick_cast_loop)(source, target);
}
StripLoop lookup_loop(DType index, DType result, bool staged) {
  return HWY_DYNAMIC_DISPATCH(pick_lookup_loop)(index, result, staged);
}

}  // namespace tilewright::cpu
#endif
