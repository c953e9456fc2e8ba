// Arguments come in the order of the public signatures in tilewright/_reduce.py.

#include "tilewright/reduce.h"

#include "bindings.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

template <class Options>
using Prepare = std::unique_ptr<Call> (*)(const Tensor&, const Options&);

void bind(nb::module_& module, const char* op, Prepare<ReduceOptions> prepare) {
  define(module, op, std::function([=](handle x, handle axis, handle keepdims, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const ReduceOptions options{.axis = in.axes(axis),
                                       .keepdims = in.flag("keepdims", keepdims)};
           return in.finish(*prepare(input, options), out);
         }));
}

void bind(nb::module_& module, const char* op, Prepare<VarianceOptions> prepare) {
  define(module, op,
         std::function([=](handle x, handle axis, handle correction, handle keepdims, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const VarianceOptions options{.axis = in.axes(axis),
                                         .correction = in.real("correction", correction),
                                         .keepdims = in.flag("keepdims", keepdims)};
           return in.finish(*prepare(input, options), out);
         }));
}

void bind(nb::module_& module, const char* op, Prepare<IndexOptions> prepare) {
  define(module, op, std::function([=](handle x, handle axis, handle keepdims, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const IndexOptions options{.axis = in.optional_integer("axis", axis),
                                      .keepdims = in.flag("keepdims", keepdims)};
           return in.finish(*prepare(input, options), out);
         }));
}

}  // namespace

void bind_reduce(nb::module_& module) {
  bind(module, "sum", prepare_sum);
  bind(module, "mean", prepare_mean);
  bind(module, "max", prepare_max);
  bind(module, "min", prepare_min);
  bind(module, "var", prepare_var);
  bind(module, "var_mean", prepare_var_mean);
  bind(module, "argmax", prepare_argmax);
  bind(module, "argmin", prepare_argmin);
  bind(module, "max_with_index", prepare_max_with_index);
  bind(module, "min_with_index", prepare_min_with_index);
}

}  // namespace tilewright::python
