// The loops of the elementwise functions that have a formula on floats.

#include <array>
#include <cstdint>
#include <type_traits>

#include "cpu/elementwise/kernels.h"
#include "numeric/cast.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise/function_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/elementwise/steps-inl.h"
#include "cpu/simd/bundle-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

namespace bundle {
#include "numeric/functions-inl.h"
}  // namespace bundle

namespace {

constexpr std::int64_t kStep = bundle::kVectors * kLanes;

template <DType kDType>
HWY_INLINE bundle::Float load_bundle(const std::byte* data, std::int64_t first) {
  const std::byte* from = data + first * size_of(kDType);
  bundle::Float values{};
  HWY_UNROLL(8)
  for (int i = 0; i < bundle::kVectors; ++i) {
    values.vectors[i] = load_as_float<kDType>(from + i * kLanes * size_of(kDType), Whole{});
  }
  return values;
}

template <DType kDType>
HWY_INLINE void store_bundle(const bundle::Float& values, std::byte* data, std::int64_t first) {
  std::byte* to = data + first * size_of(kDType);
  const auto& [a, b, c, d] = values.vectors;
  if constexpr (kDType == DType::kFloat8E4M3) {
    store_codes(encode_float8(a), encode_float8(b), encode_float8(c), encode_float8(d), to,
                Whole{});
  } else {
    store_float_pair<kDType>(a, b, to);
    store_float_pair<kDType>(c, d, to + 2 * kLanes * size_of(kDType));
  }
}

// Formats are branches around a bundle, which a core predicts. As template parameters they would
// multiply every function's code.
HWY_INLINE bundle::Float load_any(const std::byte* data, DType dtype, std::int64_t first) {
  if (dtype == DType::kFloat32) return load_bundle<DType::kFloat32>(data, first);
  if (dtype == DType::kFloat16) return load_bundle<DType::kFloat16>(data, first);
  return load_bundle<DType::kBFloat16>(data, first);
}

HWY_INLINE void store_any(const bundle::Float& values, std::byte* data, DType dtype,
                          std::int64_t first) {
  if (dtype == DType::kFloat32) {
    store_bundle<DType::kFloat32>(values, data, first);
  } else if (dtype == DType::kFloat16) {
    store_bundle<DType::kFloat16>(values, data, first);
  } else {
    store_bundle<DType::kBFloat16>(values, data, first);
  }
}

template <Function kFunction>
HWY_FLATTEN void apply(const ElementStrip& strip) {
  const std::array dtypes = {strip.inputs[0].dtype, strip.inputs[1].dtype, strip.inputs[2].dtype};
  const DType dtype = strip.dtype;
  for_each_step_of<kInputsOf<kFunction>>(strip, [=](StepInputs inputs, std::byte* result) {
    HWY_UNROLL(1)
    for (std::int64_t first = 0; first < kCpuStep; first += kStep) {
      const auto argument = [&](int i) {
        return i < kInputsOf<kFunction> ? load_any(inputs[i], dtypes[i], first) : bundle::splat(0);
      };
      store_any(bundle::evaluate<kFunction>(argument(0), argument(1), argument(2)), result, dtype,
                first);
    }
  });
}

// Towards zero, and NaN gives 0. The conversion saturates, and so does each narrowing.
template <class Integer>
HWY_INLINE void store_truncated(const bundle::Float& values, std::byte* data, std::int64_t first) {
  const auto whole = [&](int i) HWY_ATTR {
    const Float x = values.vectors[i];
    return hn::ConvertTo(kIntegers, hn::IfThenZeroElse(hn::IsNaN(x), x));
  };
  std::byte* to = data + first * sizeof(Integer);
  if constexpr (sizeof(Integer) == 1) {
    const auto code = [&](int i) HWY_ATTR { return hn::BitCast(kWords, whole(i)); };
    store_codes<Integer>(code(0), code(1), code(2), code(3), to, Whole{});
  } else if constexpr (sizeof(Integer) == 2) {
    const hn::ScalableTag<Integer> tag;
    store_lanes(hn::OrderedDemote2To(tag, whole(0), whole(1)), to, Whole{});
    store_lanes(hn::OrderedDemote2To(tag, whole(2), whole(3)), to + sizeof(Float), Whole{});
  } else {
    HWY_UNROLL(4)
    for (int i = 0; i < bundle::kVectors; ++i)
      store_lanes(whole(i), to + i * sizeof(Float), Whole{});
  }
}

// `Target` is an integer type, or float for any float dtype.
template <class Target>
HWY_FLATTEN void cast_floats(const ElementStrip& strip) {
  constexpr DType kFloat8 = DType::kFloat8E4M3;
  const DType source = strip.inputs[0].dtype;
  const DType target = strip.dtype;
  for_each_step_of<1>(strip, [=](StepInputs inputs, std::byte* result) {
    HWY_UNROLL(1)
    for (std::int64_t first = 0; first < kCpuStep; first += kStep) {
      const bundle::Float values = source == kFloat8 ? load_bundle<kFloat8>(inputs[0], first)
                                                     : load_any(inputs[0], source, first);
      if constexpr (std::is_integral_v<Target>) {
        store_truncated<Target>(values, result, first);
      } else if (target == kFloat8) {
        store_bundle<kFloat8>(values, result, first);
      } else {
        store_any(values, result, target, first);
      }
    }
  });
}

StripLoop pick_float_loop(Function function) {
  StripLoop loop = nullptr;
  with_function<Lanes::kFloats>(function, [&](auto constant) { loop = apply<constant()>; });
  return loop;
}

StripLoop pick_float_cast_loop(DType target) {
  StripLoop loop = cast_floats<float>;
  scalar::with_plain_type<4>(target, [&]<class Target>(Target /*zero*/) {
    if constexpr (std::is_integral_v<Target> && !std::is_same_v<Target, std::uint32_t>) {
      loop = cast_floats<Target>;
    }
  });
  return loop;
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_float_loop);
HWY_EXPORT(pick_float_cast_loop);

StripLoop float_loop(Function function) { return HWY_DYNAMIC_DISPATCH(pick_float_loop)(function); }
StripLoop float_cast_loop(DType target) {
  return HWY_DYNAMIC_DISPATCH(pick_float_cast_loop)(target);
}

}  // namespace tilewright::cpu
#endif
