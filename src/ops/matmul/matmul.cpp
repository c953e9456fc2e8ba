// The three operators that are one product each.

#include "tilewright/matmul.h"

#include <fmt/format.h>

#include "ascend/replay/machine.h"
#include "ops/matmul/product.h"
#include "ops/matmul/repack.h"
#include "ops/operator_call.h"
#include "plan/ascend/cube.h"
#include "plan/ascend/fields.h"
#include "plan/matmul/tiling.h"

namespace tilewright {
namespace {

constexpr std::array kQuantResultDTypes = {DType::kBFloat16, DType::kFloat16, DType::kFloat32,
                                           DType::kInt8, DType::kInt32};

class MatmulCall final : public OperatorCall {
 public:
  MatmulCall(std::string_view op, const Tensor& a, const Tensor& b, std::span<const DType> allowed,
             const Tensor* group_sizes = nullptr)
      : OperatorCall(op),
        product(arguments(), {.name = "a", .value = a}, {.name = "b", .value = b},
                add_factors(a, b, allowed, group_sizes)) {}

  [[nodiscard]] std::span<const Spec> results() const override { return {&product.result(), 1}; }

  Product product;

 private:
  RowGroups add_factors(const Tensor& a, const Tensor& b, std::span<const DType> allowed,
                        const Tensor* group_sizes) {
    arguments().add("a", a, allowed);
    if (b.dtype() != a.dtype()) {
      arguments().fail("b", fmt::format("have the dtype of a, {}", name_of(a.dtype())),
                       name_of(b.dtype()));
    }
    arguments().add("b", b, allowed);
    return group_sizes != nullptr ? arguments().add_groups(*group_sizes) : RowGroups{};
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    const MatmulProblem problem = product.problem_for(outputs[0], platform.is_ascend());
    if (platform.is_ascend() && (problem.has_runs() || problem.hopper))
      ascend::refuse(arguments().op(), platform, "use neither float8 nor precision \"hopper\"");
    return platform.is_ascend() ? ascend::plan_for(arguments().op(), problem, platform)
                                : describe(problem, plan_matmul(problem, platform), platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const MatmulProblem problem = product.problem_for(outputs[0]);
    dispatcher.check_groups(problem.groups, problem.m);
    const MatmulTiling tiling = plan_matmul(problem, dispatcher.platform());
    if (tiling.cores == 0) return;
    dispatch_product(problem, tiling, dispatcher.workspace(tiling.workspace), dispatcher);
  }

  void replay(Outputs outputs, ascend::Machine& machine) const override {
    const MatmulProblem problem = product.problem_for(outputs[0], /*keeps_rows=*/true);
    check_group_sizes(arguments().op(), problem.groups, problem.m);
    ascend::run(problem, machine.plan(), machine);
  }
};

}  // namespace

std::unique_ptr<Call> prepare_matmul(const Tensor& a, const Tensor& b,
                                     const MatmulOptions& options) {
  if (a.dtype() == DType::kInt8 || a.dtype() == DType::kFloat8E4M3) {
    Arguments("matmul").fail("a", "be float32, float16 or bfloat16",
                             fmt::format("{}, which quant_matmul takes", name_of(a.dtype())));
  }
  auto call = std::make_unique<MatmulCall>("matmul", a, b, kFloatDTypes);
  Product& product = call->product;
  product.set_out_dtype(options.out_dtype.value_or(a.dtype()), kFloatDTypes);
  product.set_bias("bias", options.bias);
  product.set_elementwise(GemmOperand::kAdd, "add", options.add);
  product.set_precision(options.precision);
  return call;
}

std::unique_ptr<Call> prepare_quant_matmul(const Tensor& a, const Tensor& b,
                                           const QuantMatmulOptions& options) {
  auto call = std::make_unique<MatmulCall>("quant_matmul", a, b, kCodeDTypes);
  Product& product = call->product;
  product.set_out_dtype(options.out_dtype, a.dtype() == DType::kInt8
                                               ? std::span<const DType>(kQuantResultDTypes)
                                               : kFloatDTypes);
  product.set_row_scale("a_scale", options.a_scale);
  product.set_column_scale("b_scale", options.b_scale);
  product.set_bias("bias", options.bias);
  if (options.out_dtype == DType::kInt8) {
    if (!options.out_scale)
      call->arguments().fail("out_scale", "be given when out_dtype is int8", "none");
  } else if (options.out_scale || options.out_offset) {
    call->arguments().fail("out_dtype", "be int8 when out_scale or out_offset is given",
                           name_of(options.out_dtype));
  }
  product.set_elementwise(GemmOperand::kOutScale, "out_scale", options.out_scale);
  product.set_elementwise(GemmOperand::kOutOffset, "out_offset", options.out_offset);
  product.set_precision(options.precision);
  return call;
}

std::unique_ptr<Call> prepare_grouped_matmul(const Tensor& a, const Tensor& b,
                                             const Tensor& group_sizes,
                                             const GroupedMatmulOptions& options) {
  auto call = std::make_unique<MatmulCall>("grouped_matmul", a, b, kFactorDTypes, &group_sizes);
  Product& product = call->product;
  if (size_of(a.dtype()) > 1 && (options.a_scale || options.b_scale))
    call->arguments().fail("a", "be int8 or float8_e4m3fn when a_scale or b_scale is given",
                           name_of(a.dtype()));
  product.set_out_dtype(
      options.out_dtype.value_or(default_result_dtype(a.dtype())),
      a.dtype() == DType::kInt8 ? std::span<const DType>(kAccumulatorDTypes) : kFloatDTypes);
  product.set_row_scale("a_scale", options.a_scale);
  product.set_column_scale("b_scale", options.b_scale);
  product.set_bias("bias", options.bias);
  product.set_precision(options.precision);
  return call;
}

void matmul(const Tensor& a, const Tensor& b, const MutableTensor& y, const MatmulOptions& options,
            const Context& context) {
  prepare_matmul(a, b, options)->run({&y, 1}, context);
}

void quant_matmul(const Tensor& a, const Tensor& b, const MutableTensor& y,
                  const QuantMatmulOptions& options, const Context& context) {
  prepare_quant_matmul(a, b, options)->run({&y, 1}, context);
}

void grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& group_sizes,
                    const MutableTensor& y, const GroupedMatmulOptions& options,
                    const Context& context) {
  prepare_grouped_matmul(a, b, group_sizes, options)->run({&y, 1}, context);
}

}  // namespace tilewright
