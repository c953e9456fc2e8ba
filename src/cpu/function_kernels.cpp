// The loops of the elementwise functions that have a formula on floats.

#include <array>

#include "cpu/elementwise_kernels.h"
#include "numeric/results.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/function_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/bundle-inl.h"
#include "cpu/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

namespace bundle {
#include "numeric/functions-inl.h"
}  // namespace bundle

namespace {

constexpr std::int64_t kStep = bundle::kVectors * kLanes;

template <DType kDType>
HWY_INLINE bundle::Float load_bundle(const std::byte* data, std::int64_t first, bool prefetches) {
  const std::byte* from = data + first * size_of(kDType);
  if (prefetches) prefetch_ahead(from, kStep * size_of(kDType));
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
HWY_INLINE bundle::Float load_any(const Strip::Input& input, std::int64_t first, bool prefetches) {
  if (input.dtype == DType::kFloat32)
    return load_bundle<DType::kFloat32>(input.data, first, prefetches);
  if (input.dtype == DType::kFloat16)
    return load_bundle<DType::kFloat16>(input.data, first, prefetches);
  return load_bundle<DType::kBFloat16>(input.data, first, prefetches);
}

HWY_INLINE void store_any(const bundle::Float& values, const Strip& strip, std::int64_t first) {
  if (strip.dtype == DType::kFloat32) {
    store_bundle<DType::kFloat32>(values, strip.result, first);
  } else if (strip.dtype == DType::kFloat16) {
    store_bundle<DType::kFloat16>(values, strip.result, first);
  } else {
    store_bundle<DType::kBFloat16>(values, strip.result, first);
  }
}

template <Function kFunction>
HWY_FLATTEN void apply(const Strip& shared) {
  // The result might alias the shared one, whose fields would be loaded again at every step.
  const Strip strip = shared;
  std::array<float, kMaxInputs> hoisted{};
  for (int i = 0; i < kInputsOf<kFunction>; ++i) {
    const Strip::Input& input = strip.inputs.at(i);
    if (input.repeats) hoisted.at(i) = scalar::read_float(input.data, input.dtype);
  }
  for (std::int64_t first = 0; first < strip.count; first += kStep) {
    const auto argument = [&](int i) {
      if (i >= kInputsOf<kFunction> || strip.inputs[i].repeats) return bundle::splat(hoisted[i]);
      return load_any(strip.inputs[i], first, strip.prefetches);
    };
    store_any(bundle::evaluate<kFunction>(argument(0), argument(1), argument(2)), strip, first);
  }
}

HWY_FLATTEN void cast_floats(const Strip& shared) {
  const Strip strip = shared;
  const Strip::Input& input = strip.inputs[0];
  for (std::int64_t first = 0; first < strip.count; first += kStep) {
    const bundle::Float values =
        input.dtype == DType::kFloat8E4M3
            ? load_bundle<DType::kFloat8E4M3>(input.data, first, strip.prefetches)
            : load_any(input, first, strip.prefetches);
    if (strip.dtype == DType::kFloat8E4M3) {
      store_bundle<DType::kFloat8E4M3>(values, strip.result, first);
    } else {
      store_any(values, strip, first);
    }
  }
}

StripLoop pick_float_loop(Function function) {
  StripLoop loop = nullptr;
  with_function<Lanes::kFloats>(function, [&](auto constant) { loop = apply<constant()>; });
  return loop;
}

StripLoop pick_float_cast_loop() { return cast_floats; }

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_float_loop);
HWY_EXPORT(pick_float_cast_loop);

StripLoop float_loop(Function function) { return HWY_DYNAMIC_DISPATCH(pick_float_loop)(function); }
StripLoop float_cast_loop() { return HWY_DYNAMIC_DISPATCH(pick_float_cast_loop)(); }

}  // namespace tilewright::cpu
#endif
