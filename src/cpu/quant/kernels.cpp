#include "cpu/quant/kernels.h"

#include <algorithm>
#include <array>

#include "plan/hardware.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quant/kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/bundle-inl.h"
#include "cpu/simd/values-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <DType kInput, class Count>
HWY_INLINE Float dequantize(const InputStream& stream, bool integer_bias, Float activation_scale,
                            std::int64_t column, Count count) {
  const std::byte* x = stream.x + column * size_of(kInput);
  prefetch_ahead(x, 1);
  Float bias = splat(-0.0F);
  Float value;
  if (kInput == DType::kInt32 && integer_bias) {
    value = to_float(load_lanes(kWords, x, count) +
                     load_lanes(kWords, stream.bias + 4 * column, count));
  } else {
    value = load_as_float<kInput>(x, count);
    if (stream.bias != nullptr) bias = load_lanes(kFloats, stream.bias + 4 * column, count);
  }
  const Float weight_scale = stream.weight_scale == nullptr
                                 ? splat(1.0F)
                                 : load_lanes(kFloats, stream.weight_scale + 4 * column, count);
  return apply_scales(value, weight_scale, activation_scale, bias);
}

template <DType kInput, Pairing kPairing, Activation kActivation>
std::uint32_t compute_gated(const SegmentInputs& segment, const GateFormula& gate_formula,
                            std::int64_t columns, float* values) {
  // Copies, since a vector store could alias the originals.
  const SegmentInputs inputs = segment;
  const GateFormula formula = gate_formula;
  const Float activation_scale = splat(inputs.activation_scale);
  Bits amax = splat_bits(0);
  const auto load = [&](const InputStream& stream, std::int64_t first, auto lanes) HWY_ATTR {
    return dequantize<kInput>(stream, inputs.integer_bias, activation_scale, first, lanes);
  };
  constexpr std::int64_t kBundle = bundle::kVectors * kLanes;
  // A stretch is first dequantized, with its gates parked in `values`, and then activated. As two
  // loops, each has the registers to itself.
  HWY_ALIGN std::array<float, kCpuStep> linears;
  for (std::int64_t first = 0; first < columns; first += kCpuStep) {
    const std::int64_t length = std::min<std::int64_t>(columns - first, kCpuStep);
    for_each_step<kLanes>(length, [&](std::int64_t offset, auto count) HWY_ATTR {
      const std::int64_t column = first + offset;
      Float gate;
      Float linear;
      if constexpr (kPairing == Pairing::kHalves) {
        gate = load(inputs.gate, column, count);
        linear = load(inputs.linear, column, count);
      } else {
        const Float low = load(inputs.gate, 2 * column, lanes_in(count, 0, 2));
        const Float high = load(inputs.gate, 2 * column + kLanes, lanes_in(count, 1, 2));
        gate = hn::ConcatEven(kFloats, high, low);
        linear = hn::ConcatOdd(kFloats, high, low);
      }
      if (formula.clamps) {
        gate = clamp_gate(gate, splat(formula.clamp));
        linear = clamp_linear(linear, splat(formula.clamp));
      }
      hn::Store(gate, kFloats, values + column);
      hn::Store(linear, kFloats, linears.data() + offset);
    });
    const auto finish = [&](Float activated, std::int64_t offset, auto count) HWY_ATTR {
      const Float value = apply_gate(activated, hn::Load(kFloats, linears.data() + offset),
                                     splat(formula.linear_bias));
      amax = finish_step(value, inputs.smooth_scale, first + offset, count, values, amax);
    };
    std::int64_t done = 0;
    for (; done + kBundle <= length; done += kBundle) {
      bundle::Float gates;
      HWY_UNROLL(8)
      for (int i = 0; i < bundle::kVectors; ++i)
        gates.vectors[i] = hn::Load(kFloats, values + first + done + i * kLanes);
      gates = bundle::activate<kActivation>(gates, bundle::splat(formula.alpha));
      HWY_UNROLL(8)
      for (int i = 0; i < bundle::kVectors; ++i)
        finish(gates.vectors[i], done + i * kLanes, Whole{});
    }
    for_each_step<kLanes>(length - done, [&](std::int64_t offset, auto count) HWY_ATTR {
      const Float gate = hn::Load(kFloats, values + first + done + offset);
      finish(activate<kActivation>(gate, splat(formula.alpha)), done + offset, count);
    });
  }
  return hn::ReduceMax(kWords, amax);
}

template <DType kInput, Pairing kPairing>
auto pick_activation(Activation activation) {
  if (activation == Activation::kSilu) return compute_gated<kInput, kPairing, Activation::kSilu>;
  if (activation == Activation::kGelu) return compute_gated<kInput, kPairing, Activation::kGelu>;
  return compute_gated<kInput, kPairing, Activation::kGeluTanh>;
}

template <DType kInput>
auto pick_pairing(const QuantProblem& problem) {
  const Activation activation = problem.gate.activation;
  return problem.pairing == Pairing::kHalves
             ? pick_activation<kInput, Pairing::kHalves>(activation)
             : pick_activation<kInput, Pairing::kInterleaved>(activation);
}

GatedLoop pick_gated_loop(const QuantProblem& problem) {
  const DType input = problem.operands[kX].dtype;
  if (input == DType::kInt32) return pick_pairing<DType::kInt32>(problem);
  return with_float_type(input, [&](auto type) { return pick_pairing<type.value>(problem); });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_gated_loop);

GatedLoop gated_loop(const QuantProblem& problem) {
  return HWY_DYNAMIC_DISPATCH(pick_gated_loop)(problem);
}

}  // namespace tilewright::cpu
#endif
