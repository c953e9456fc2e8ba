// Arguments come in the order of the public signatures in tilewright/_elementwise.py and _math.py.

#include "tilewright/elementwise.h"

#include <array>
#include <string>

#include "bindings.h"
#include "core/functions.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

nb::object apply(Invocation& in, Function function, std::initializer_list<handle> objects,
                 handle out, Precision precision = Precision::kStrict) {
  const FunctionInfo& info = info_of(function);
  std::array<Operand, kMaxInputs> operands = {0.0, 0.0, 0.0};
  std::size_t count = 0;
  for (const handle object : objects) {
    const std::string_view name = info.arguments.at(count);
    operands.at(count++) = name == "x" ? in.tensor(name, object) : in.operand(name, object);
  }
  return in.finish(
      *prepare_elementwise(function, std::span(operands).first(count), {.precision = precision}),
      out);
}

template <class... Handles>
void bind(nb::module_& module, Function function) {
  const std::string_view op = info_of(function).name;
  define(module, std::string(op).c_str(), std::function([=](Handles... objects, handle out) {
           Invocation in(op);
           return apply(in, function, {objects...}, out);
         }));
}

void bind_with_precision(nb::module_& module, Function function) {
  const std::string_view op = info_of(function).name;
  define(module, std::string(op).c_str(),
         std::function([=](handle x, handle precision, handle out) {
           Invocation in(op);
           return apply(in, function, {x}, out, in.precision(precision));
         }));
}

nb::object gelu(handle x, handle approximate, handle precision, handle out) {
  static constexpr std::array<std::string_view, 2> kNames = {"none", "tanh"};
  Invocation in("gelu");
  const bool by_tanh =
      in.choice<Approximation>("approximate", approximate, kNames) == Approximation::kTanh;
  return apply(in, by_tanh ? Function::kGeluTanh : Function::kGelu, {x}, out,
               in.precision(precision));
}

nb::object cast(handle x, handle dtype, handle out) {
  Invocation in("cast");
  const Tensor input = in.tensor("x", x);
  return in.finish(*prepare_cast(input, in.dtype(dtype)), out);
}

nb::object take(handle table, handle index, handle fill, handle out) {
  Invocation in("take");
  const Tensor values = in.tensor("table", table);
  const Tensor indices = in.tensor("index", index);
  return in.finish(*prepare_take(values, indices, {.fill = in.exact_number("fill", fill)}), out);
}

}  // namespace

void bind_elementwise(nb::module_& module) {
  for (std::size_t index = 0; index < kFunctions.size(); ++index) {
    const auto function = static_cast<Function>(index);
    if (function == Function::kGelu || function == Function::kGeluTanh) continue;
    if (function >= Function::kExp && function <= Function::kRsqrt) {
      bind_with_precision(module, function);
    } else {
      std::array{bind<handle>, bind<handle, handle>, bind<handle, handle, handle>}.at(
          info_of(function).inputs() - 1)(module, function);
    }
  }
  define(module, "gelu", gelu);
  define(module, "cast", cast);
  define(module, "take", take);
}

}  // namespace tilewright::python
