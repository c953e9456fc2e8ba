#include "cpu/matmul/kernels.h"

#include <utility>

#include "numeric/elements.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/matmul/kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/matmul/dots-inl.h"
#include "cpu/matmul/gemm-inl.h"
#include "cpu/matmul/gemv-inl.h"
#include "cpu/matmul/narrow-inl.h"
#include "cpu/simd/best_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

template <bool kInteger>
void add(const std::byte* accumulators, std::int64_t columns, std::byte* totals) {
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const Bits total = load_lanes(kWords, totals + 4 * column, count);
    const Bits sum = load_lanes(kWords, accumulators + 4 * column, count);
    store_lanes(kInteger ? total + sum : bits_of(from_bits(total) + from_bits(sum)),
                totals + 4 * column, count);
  });
}

template <Accumulation kAccumulation>
void apply(const EpilogueRow& epilogue_row, std::int64_t columns, std::byte* accumulators) {
  constexpr bool kInteger = kAccumulation == Accumulation::kInteger;
  constexpr bool kScales = kAccumulation != Accumulation::kFloat;
  const EpilogueRow operands = epilogue_row;  // The stores can't alias a copy.
  for_each_step<kLanes>(columns, [&](std::int64_t column, auto count) HWY_ATTR {
    const auto run_or = [&](const std::byte* run, float absent) HWY_ATTR {
      return run != nullptr ? load_lanes(kFloats, run + 4 * column, count) : splat(absent);
    };
    const Bits sum = load_lanes(kWords, accumulators + 4 * column, Whole{});
    const bool integer_bias = kInteger && operands.integer_bias;
    const Float bias = run_or(operands.biases, -0.0F);
    const EpilogueColumn terms{
        .integer_bias = integer_bias ? bits_of(bias) : splat_bits(0),
        .scale = run_or(kScales ? operands.column_scales : nullptr, operands.column_scale),
        .bias = integer_bias ? splat(-0.0F) : bias};
    const Float value = kScales ? scaled_epilogue<kInteger>(sum, terms, splat(operands.row_scale))
                                : float_epilogue(sum, terms) + run_or(operands.added, -0.0F);
    store_lanes(kInteger && operands.keeps_integers ? integer_epilogue(sum, terms) : bits_of(value),
                accumulators + 4 * column, Whole{});
  });
}

template <class Kernel>
MatmulKernels kernels_for(const MatmulProblem& problem, std::type_identity<Kernel> /*kernel*/) {
  using Format = Kernel::Format;
  constexpr DType kDType = Format::kElement;
  constexpr auto kPlain = Format::kIsInteger ? Accumulation::kInteger : Accumulation::kFloat;
  MatmulKernels kernels{.packed_bytes = Format::kSize * Format::kExpansion,
                        .vector_depth = kVectorBytes / Format::kSize,
                        .pack = pack<Format>,
                        .multiply = multiply<Kernel>,
                        .gemv = nullptr,
                        .dots = nullptr,
                        .narrow = nullptr,
                        .add = add<Format::kIsInteger>,
                        .apply = problem.has_runs() ? apply<Accumulation::kScaled> : apply<kPlain>};
  if constexpr (kDType != DType::kFloat8E4M3) {  // It always has runs, which these loops lack.
    kernels.gemv = gemv<typename Format::Strict>;
    kernels.dots = dots<kDType>;
    if constexpr (!Format::kIsInteger) kernels.narrow = multiply_narrow<kDType>;
  }
  return kernels;
}

MatmulKernels pick_matmul_kernels(const MatmulProblem& problem) {
  return with_factor_type(problem.dtype(), [&](auto type) {
    return with_best_kernel<type.value>(problem.is_fast_bfloat16(),
                                        [&](auto kernel) { return kernels_for(problem, kernel); });
  });
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_matmul_kernels);

MatmulKernels matmul_kernels(const MatmulProblem& problem) {
  MatmulKernels kernels = HWY_DYNAMIC_DISPATCH(pick_matmul_kernels)(problem);
  if (problem.b_in_panels) read_panels(problem, kernels);
  return kernels;
}

}  // namespace tilewright::cpu
#endif
