// Checks the operands of elementwise functions, casts and lookups, and broadcasts them.

#include "tilewright/elementwise.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <optional>

#include "ascend/replay/machine.h"
#include "core/axes.h"
#include "core/bytes.h"
#include "cpu/backend.h"
#include "ops/elementwise/numbers.h"
#include "ops/operator_call.h"
#include "ops/transposed_inputs.h"
#include "plan/ascend/elements.h"
#include "plan/elementwise/tiling.h"
#include "tilewright/device.h"

namespace tilewright {
namespace {

constexpr std::array kIntegerDTypes = {DType::kInt8,   DType::kInt16, DType::kInt32,
                                       DType::kInt64,  DType::kUInt8, DType::kUInt16,
                                       DType::kUInt32, DType::kUInt64};
constexpr std::array kNumberDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                      DType::kInt8,    DType::kInt16,   DType::kInt32,
                                      DType::kInt64,   DType::kUInt8,   DType::kUInt16,
                                      DType::kUInt32,  DType::kUInt64};
constexpr std::array kRealDTypes = {
    DType::kFloat64, DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat8E4M3,
    DType::kInt8,    DType::kInt16,   DType::kInt32,   DType::kInt64,    DType::kUInt8,
    DType::kUInt16,  DType::kUInt32,  DType::kUInt64,  DType::kBool};

class ElementwiseCall final : public OperatorCall {
 public:
  explicit ElementwiseCall(std::string_view op) : OperatorCall(op) { problem_.inputs = 0; }

  [[nodiscard]] ElementwiseProblem& problem() { return problem_; }

  void add_tensor(std::string_view name, const Tensor& tensor, std::span<const DType> allowed) {
    arguments().add(name, tensor, allowed);
    arguments().allow_in_place();
    const std::optional<Dims> shape = broadcast_shapes(result_.shape, tensor.shape());
    if (!shape) {
      arguments().fail(name, fmt::format("broadcast with shape {}", to_string(result_.shape)),
                       "shape " + to_string(tensor.shape()));
    }
    result_.shape = *shape;
    tensors_.at(problem_.inputs++) = tensor;
  }

  void add_number(DType dtype, std::uint64_t bits) {
    problem_.operands.at(++problem_.inputs) = {.dtype = dtype, .is_number = true, .bits = bits};
  }

  /// In place of the second.
  void repeat_first_input() { tensors_[1] = tensors_[0]; }

  void set_result(Lanes lanes, DType dtype) {
    problem_.lanes = lanes;
    problem_.shape = result_.shape;
    result_.dtype = dtype;
    arguments().check_size("out", result_);
    for (const std::optional<Tensor>& tensor : tensors_) {
      if (tensor && size_of(tensor->dtype()) > size_of(dtype)) {
        arguments().check_size("each broadcast operand",
                               {.shape = result_.shape, .dtype = tensor->dtype()});
      }
    }
  }

  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 private:
  [[nodiscard]] ElementwiseProblem problem_for(const Tensor& y,
                                               TransposedInputs& transposed) const {
    const auto operand_of = [](const Tensor& tensor) -> ElementwiseProblem::Operand {
      return {
          .data = writable_data(tensor), .dtype = tensor.dtype(), .strides = byte_strides(tensor)};
    };
    const Dims& shape = result_.shape;
    ElementwiseProblem problem = problem_;
    problem.operands[0] = operand_of(y);
    // signbit reads only the top bit, and widening float16 may lose a NaN's.
    const bool reads_sign =
        problem.lanes == Lanes::kFloats && problem.function == Function::kSignbit;
    const Dims order = memory_order(y.strides());
    for (int index = 0; index < problem.inputs; ++index) {
      ElementwiseProblem::Operand& operand = problem.operands.at(index + 1);
      const std::optional<Tensor>& tensor = tensors_.at(index);
      if (!tensor) {
        operand.strides = Dims::zeros(shape.rank());
        continue;
      }
      const Dims strides =
          broadcast_strides(tensor->shape(), tensor->strides(), shape).value_or(Dims());
      const DType dtype =
          reads_sign && tensor->dtype() == DType::kFloat16 ? DType::kBFloat16 : tensor->dtype();
      operand =
          operand_of(transposed.arrange(Tensor(tensor->data(), dtype, shape, strides), order));
    }
    return problem;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    TransposedInputs transposed(platform);
    const ElementwiseProblem problem = problem_for(outputs[0], transposed);
    if (platform.is_ascend()) return ascend::plan_for(arguments().op(), problem, platform);
    Plan plan = describe(problem, plan_elementwise(problem, platform), platform);
    transposed.add_to(plan);
    return plan;
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    dispatch_transposing(
        dispatcher,
        [&](TransposedInputs& transposed) { return problem_for(outputs[0], transposed); },
        plan_elementwise);
  }

  void replay(Outputs outputs, ascend::Machine& machine) const override {
    TransposedInputs none(machine.platform());
    ascend::run(problem_for(outputs[0], none), machine.plan(), machine,
                [](const ElementwiseProblem& tile) {
                  Platform one_core = cpu::recent_platform();
                  one_core.cores = 1;
                  const ElementwiseTiling tiling = plan_elementwise(tile, one_core);
                  const DeviceBuffer workspace(tiling.workspace, Device::cpu());
                  cpu::run(tile, tiling, workspace.data());
                });
  }

  ElementwiseProblem problem_;
  std::array<std::optional<Tensor>, kMaxInputs> tensors_;
  Spec result_;
};

Number number_of(const Operand& operand) {
  if (const auto* whole = std::get_if<std::int64_t>(&operand)) return *whole;
  if (const auto* large = std::get_if<std::uint64_t>(&operand)) return *large;
  return std::get<double>(operand);
}

// The dtype that the function computes in, which its tensors decide. Floats that
// differ give float32, unless their bits are worked on.
DType common_dtype(const Arguments& arguments, const FunctionInfo& info,
                   std::span<const Operand> operands) {
  std::optional<DType> common;
  std::string_view first_name;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const auto* tensor = std::get_if<Tensor>(&operands[index]);
    if (tensor == nullptr) continue;
    const std::string_view name = info.arguments.at(index);
    const DType dtype = tensor->dtype();
    arguments.check_dtype(
        name, dtype, info.takes_integers ? std::span<const DType>(kNumberDTypes) : kFloatDTypes);
    if (!common) {
      common = dtype;
      first_name = name;
    } else if (dtype != *common) {
      if (!is_float(dtype) || !is_float(*common) || info.floats == Lanes::kFloatBits) {
        arguments.fail(name,
                       fmt::format("have the dtype of {}, {}, or be cast to it first", first_name,
                                   name_of(*common)),
                       name_of(dtype));
      }
      common = DType::kFloat32;
    }
  }
  if (!common) {
    arguments.fail(
        fmt::format("{}", fmt::join(std::span(info.arguments).first(operands.size()), " or ")),
        "be a tensor", operands.size() == 1 ? "a number" : "only numbers");
  }
  return *common;
}

}  // namespace

std::unique_ptr<Call> prepare_elementwise(Function function, std::span<const Operand> operands,
                                          const ElementwiseOptions& options) {
  const FunctionInfo& info = info_of(function);
  auto call = std::make_unique<ElementwiseCall>(info.name);
  const Arguments& arguments = call->arguments();
  if (std::ssize(operands) != info.inputs()) {
    arguments.fail("the operands", fmt::format("number {}", info.inputs()),
                   std::to_string(operands.size()));
  }
  const bool has_exponent = function == Function::kLdexp;
  const DType dtype = common_dtype(arguments, info, has_exponent ? operands.first(1) : operands);
  Lanes lanes = is_float(dtype) ? info.floats : Lanes::kIntegers;
  // Floats are computed in float32, and so a number is rounded no further.
  const DType of_numbers =
      lanes == Lanes::kFloats || lanes == Lanes::kLibrary ? DType::kFloat32 : dtype;
  for (int index = 0; index < info.inputs(); ++index) {
    const std::string_view name = info.arguments.at(index);
    const bool is_exponent = has_exponent && index == 1;
    if (const auto* tensor = std::get_if<Tensor>(&operands[index])) {
      call->add_tensor(name, *tensor,
                       is_exponent ? std::span<const DType>(kIntegerDTypes) : kNumberDTypes);
      continue;
    }
    const Number number = number_of(operands[index]);
    if (is_exponent) bits_of_number(arguments, name, number, DType::kInt64);
    if (function == Function::kClip && index > 0 && is_integer(dtype)) {
      call->add_number(dtype, bits_of_bound(arguments, name, number, dtype, index == 2));
    } else {
      call->add_number(of_numbers, bits_of_number(arguments, name, number, of_numbers));
    }
  }
  // The commonest power is exact as a product, and many times quicker.
  if (function == Function::kPow && !std::holds_alternative<Tensor>(operands[1]) &&
      equals(number_of(operands[1]), 2)) {
    call->repeat_first_input();
    function = Function::kMultiply;
    lanes = Lanes::kFloats;
  }
  call->problem().function = function;
  call->problem().fast = options.precision == Precision::kFast && info.has_fast_form;
  call->set_result(lanes, info.result.value_or(dtype));
  return call;
}

std::unique_ptr<Call> prepare_gelu(const Tensor& x, const GeluOptions& options) {
  const bool by_tanh = options.approximate == Approximation::kTanh;
  return prepare_elementwise(by_tanh ? Function::kGeluTanh : Function::kGelu,
                             std::array<Operand, 1>{x}, {.precision = options.precision});
}

std::unique_ptr<Call> prepare_cast(const Tensor& x, DType dtype) {
  auto call = std::make_unique<ElementwiseCall>("cast");
  call->add_tensor("x", x, kRealDTypes);
  call->arguments().check_dtype("dtype", dtype, kRealDTypes);
  call->set_result(Lanes::kCast, dtype);
  return call;
}

std::unique_ptr<Call> prepare_take(const Tensor& table, const Tensor& index,
                                   const TakeOptions& options) {
  auto call = std::make_unique<ElementwiseCall>("take");
  Arguments& arguments = call->arguments();
  arguments.add("table", table, kRealDTypes);
  if (table.rank() != 1)
    arguments.fail("table", "have one axis", "shape " + to_string(table.shape()));
  call->add_tensor("index", index, kIntegerDTypes);
  const DType dtype = table.dtype();
  call->problem().table = {.data = table.data(),
                           .size = table.size(),
                           .stride = byte_strides(table)[0],
                           .fill = bits_of_fill(arguments, options.fill, dtype)};
  call->set_result(Lanes::kLookup, dtype);
  return call;
}

void elementwise(Function function, std::initializer_list<Operand> operands, const MutableTensor& y,
                 const ElementwiseOptions& options, const Context& context) {
  prepare_elementwise(function, operands, options)->run({&y, 1}, context);
}

void gelu(const Tensor& x, const MutableTensor& y, const GeluOptions& options,
          const Context& context) {
  prepare_gelu(x, options)->run({&y, 1}, context);
}

void cast(const Tensor& x, const MutableTensor& y, const Context& context) {
  prepare_cast(x, y.dtype())->run({&y, 1}, context);
}

void take(const Tensor& table, const Tensor& index, const MutableTensor& y,
          const TakeOptions& options, const Context& context) {
  prepare_take(table, index, options)->run({&y, 1}, context);
}

}  // namespace tilewright
