#include "outputs.h"

#include <nanobind/stl/string_view.h>

#include <array>

#include "tilewright/error.h"

namespace tilewright::python {
namespace {

// A framework's object for each of our dtypes, found at its first use. They are never released.
class DTypes {
 public:
  explicit DTypes(const char* finder) : finder_(helper(finder).release()) {}

  nb::handle operator[](DType dtype) {
    nb::handle& object = objects_.at(static_cast<int>(dtype));
    if (!object.is_valid()) object = call_helper(finder_, name_of(dtype)).release();
    return object;
  }

 private:
  nb::handle finder_;
  std::array<nb::handle, 1 << 8 * sizeof(DType)> objects_{};
};

bool is_laid_out_as(const Tensor& tensor, const Spec& spec) {
  if (tensor.dtype() != spec.dtype || tensor.shape() != spec.shape) return false;
  std::int64_t stride = 1;
  for (int axis = tensor.rank() - 1; axis >= 0; stride *= spec.shape[axis--]) {
    if (tensor.strides()[axis] != stride) return false;
  }
  return true;
}

// Most of PyTorch's time goes on parsing arguments, so it gets the forms that it parses soonest.
nb::object allocate_tensor(const FirstTensor& like, const Spec& spec) {
  static const nb::handle kTorch = nb::module_::import_("torch").release();
  static const nb::handle kTensor = nb::getattr(kTorch, "Tensor").release();
  static const nb::handle kEmptyLike = nb::getattr(kTorch, "empty_like").release();
  // A subclass may have a `new_empty` of its own.
  if (like.object.type().is(kTensor) && is_laid_out_as(like.tensor, spec))
    return call_helper(kEmptyLike, like.object);
  static DTypes dtypes("torch_dtype");
  static const nb::handle kMethod = PyUnicode_InternFromString("new_empty");
  static const nb::handle kKeywords =
      nb::make_tuple(nb::handle(PyUnicode_InternFromString("size")),
                     nb::handle(PyUnicode_InternFromString("dtype")))
          .release();
  const nb::tuple size = to_tuple(spec.shape);
  const std::array arguments = {like.object.ptr(), size.ptr(), dtypes[spec.dtype].ptr()};
  nb::object tensor = nb::steal(park_if_ended([&] {
    return PyObject_VectorcallMethod(kMethod.ptr(), arguments.data(), 1, kKeywords.ptr());
  }));
  if (!tensor.is_valid()) throw nb::python_error();
  return tensor;
}

}  // namespace

nb::object allocate(const FirstTensor& like, const Spec& spec) {
  if (is_from_pytorch(like.object)) return allocate_tensor(like, spec);
  if (nb::inst_check(like.object)) return nb::cast(DeviceArray(spec, like.tensor.device().index));
  static DTypes dtypes("numpy_dtype");
  static const nb::handle kEmpty = nb::getattr(helper("np"), "empty").release();
  return call_helper(kEmpty, to_tuple(spec.shape), dtypes[spec.dtype]);
}

nb::object lend_workspace(const FirstTensor& like, std::size_t bytes) {
  const Spec spec{.shape = {static_cast<std::int64_t>(bytes)}, .dtype = DType::kUInt8};
  if (is_from_pytorch(like.object)) return allocate(like, spec);
  // A captured graph may use it for as long as it uses `like`. Calls share it, as they would share
  // a block of PyTorch's allocator.
  const auto workspaces =
      nb::cast<nb::dict>(like.object.attr("__dict__").attr("setdefault")("workspaces", nb::dict()));
  const nb::int_ key(bytes);
  if (!workspaces.contains(key)) workspaces[key] = allocate(like, spec);
  return workspaces[key];
}

void announce_writes(std::span<const nb::object> objects) {
  for (const nb::object& object : objects) {
    if (!is_from_pytorch(object)) continue;
    if (requires_gradient(object) && is_recording_gradients())
      throw ArgumentError("out must not require a gradient: the operators are for inference");
    static const nb::handle kIncrement =
        nb::getattr(nb::module_::import_("torch.autograd.graph"), "increment_version").release();
    call_helper(kIncrement, object);
  }
}

}  // namespace tilewright::python
