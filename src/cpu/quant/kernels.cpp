#include "cpu/quant/kernels.h"

#include <algorithm>
#include <array>
#include <type_traits>

#include "plan/hardware.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/quant/kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/bundle-inl.h"
#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

static_assert(kCpuStep % (4 * kLanes) == 0);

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

// Smooths and stores a step's values, and returns the amax so far.
template <class Count>
HWY_INLINE Bits finish_step(Float value, const std::byte* smooth_scale, std::int64_t column,
                            Count count, float* values, Bits amax) {
  if (smooth_scale != nullptr)
    value = value * load_lanes(kFloats, smooth_scale + 4 * column, count);
  if constexpr (!std::is_same_v<Count, Whole>) {
    value = hn::IfThenElseZero(hn::FirstN(kFloats, count), value);
  }
  hn::Store(value, kFloats, values + column);
  return hn::Max(amax, bits_of(magnitude(value)));
}

// The part of a step of several vectors that falls in one of them.
HWY_INLINE Whole lanes_in(Whole count, int /*vector*/, int /*per_column*/ = 1) { return count; }
HWY_INLINE std::int64_t lanes_in(std::int64_t count, int vector, int per_column = 1) {
  return std::clamp<std::int64_t>(per_column * count - vector * kLanes, 0, kLanes);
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

template <DType kInput>
std::uint32_t compute_ungated(const SegmentInputs& segment, const GateFormula& /*formula*/,
                              std::int64_t columns, float* values) {
  const SegmentInputs inputs = segment;
  Bits amax = splat_bits(0);
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const std::byte* x = inputs.gate.x + column * size_of(kInput);
    prefetch_ahead(x, 1);
    amax = finish_step(load_as_float<kInput>(x, count), inputs.smooth_scale, column, count, values,
                       amax);
  });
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

template <DType kInput, Pairing kPairing>
auto pick_activation(Activation activation) {
  if (activation == Activation::kSilu) return compute_gated<kInput, kPairing, Activation::kSilu>;
  if (activation == Activation::kGelu) return compute_gated<kInput, kPairing, Activation::kGelu>;
  return compute_gated<kInput, kPairing, Activation::kGeluTanh>;
}

template <DType kInput>
auto pick_pairing(const QuantProblem& problem) {
  if (problem.pairing == Pairing::kNone) return compute_ungated<kInput>;
  const Activation activation = problem.gate.activation;
  return problem.pairing == Pairing::kHalves
             ? pick_activation<kInput, Pairing::kHalves>(activation)
             : pick_activation<kInput, Pairing::kInterleaved>(activation);
}

auto pick_compute(const QuantProblem& problem) {
  switch (problem.operands[kX].dtype) {
    case DType::kInt8:
      return compute_ungated<DType::kInt8>;
    case DType::kFloat8E4M3:
      return compute_ungated<DType::kFloat8E4M3>;
    case DType::kInt32:
      return pick_pairing<DType::kInt32>(problem);
    case DType::kFloat16:
      return pick_pairing<DType::kFloat16>(problem);
    case DType::kBFloat16:
      return pick_pairing<DType::kBFloat16>(problem);
    default:
      return pick_pairing<DType::kFloat32>(problem);
  }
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

QuantKernels pick_kernels(const QuantProblem& problem) {
  const DType output = problem.operands[kY].dtype;
  return {.compute = pick_compute(problem),
          .find_scales = find_scales,
          .encode = output == DType::kInt8 ? encode<DType::kInt8> : encode<DType::kFloat8E4M3>,
          .store =
              problem.sink == Sink::kRescale ? pick_store<true>(output) : pick_store<false>(output),
          .widen = widen};
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_kernels);

QuantKernels quant_kernels(const QuantProblem& problem) {
  return HWY_DYNAMIC_DISPATCH(pick_kernels)(problem);
}

}  // namespace tilewright::cpu
#endif
