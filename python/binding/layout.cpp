// Arguments come in the order of the public signatures in tilewright/_layout.py.

#include "tilewright/layout.h"

#include "bindings.h"
#include "invocation.h"

namespace tilewright::python {
namespace {

using nb::handle;

nb::object transpose(handle x, handle perm, handle out) {
  Invocation in("transpose");
  const Tensor input = in.tensor("x", x);
  const TransposeOptions options{.perm = perm.is_none() ? std::nullopt
                                                        : std::optional(in.integers("perm", perm))};
  return in.finish(*prepare_transpose(input, options), out);
}

void bind_images(nb::module_& module, const char* op,
                 std::unique_ptr<Call> (*prepare)(const Tensor&, BlockShape)) {
  define(module, op, std::function([=](handle x, handle block, handle out) {
           Invocation in(op);
           const Tensor input = in.tensor("x", x);
           const Dims sides = in.integers("block", block, 2);
           return in.finish(*prepare(input, {.height = sides[0], .width = sides[1]}), out);
         }));
}

nb::object to_nz(handle x, handle out) {
  Invocation in("to_nz");
  return in.finish(*prepare_to_nz(in.tensor("x", x)), out);
}

nb::object from_nz(handle x, handle shape, handle out) {
  Invocation in("from_nz");
  const Tensor input = in.tensor("x", x);
  return in.finish(*prepare_from_nz(input, in.integers("shape", shape)), out);
}

}  // namespace

void bind_layout(nb::module_& module) {
  define(module, "transpose", transpose);
  bind_images(module, "batch_to_space", prepare_batch_to_space);
  bind_images(module, "space_to_batch", prepare_space_to_batch);
  define(module, "to_nz", to_nz);
  define(module, "from_nz", from_nz);
}

}  // namespace tilewright::python
