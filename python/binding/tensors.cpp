#include "tensors.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#include "tilewright/error.h"

namespace tilewright::python {
namespace {

// What is asked of every tensor of one type. Looking for it takes longer than using it.
struct KnownType {
  nb::object type;
  // PyTorch's table of C functions, which lend a tensor in nanoseconds. Null for other types.
  const DLPackExchangeAPI* api = nullptr;
  nb::object is_negated{};
};

KnownType describe_type(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const auto* api = nb::isinstance<nb::capsule>(capsule)
                        ? static_cast<DLPackExchangeAPI*>(nb::borrow<nb::capsule>(capsule).data())
                        : nullptr;
  if (api == nullptr || api->header.version.major != DLPACK_MAJOR_VERSION ||
      api->dltensor_from_py_object_no_sync == nullptr) {
    return {.type = nb::borrow(type)};
  }
  return {.type = nb::borrow(type), .api = api, .is_negated = nb::getattr(type, "is_neg")};
}

// It lasts until Python code runs.
const KnownType& type_of(nb::handle object) {
  static auto& recent = *new std::array<KnownType, 8>;  // It may outlive the interpreter.
  static std::size_t replaced = 0;
  for (const KnownType& known : recent) {
    if (known.type.is(object.type())) return known;
  }
  KnownType found = describe_type(object.type());
  KnownType& slot = recent.at(replaced++ % recent.size());
  std::swap(slot, found);
  return slot;
}

const DLPackExchangeAPI* exchange_api(nb::handle object) { return type_of(object).api; }

DType dtype_of(DLDataType type) {
  static constexpr auto kTypes = std::to_array<std::pair<DLDataTypeCode, DType>>({
      {kDLFloat, DType::kFloat32},
      {kDLFloat, DType::kFloat16},
      {kDLFloat, DType::kFloat64},
      {kDLBfloat, DType::kBFloat16},
      {kDLInt, DType::kInt8},
      {kDLInt, DType::kInt16},
      {kDLInt, DType::kInt32},
      {kDLInt, DType::kInt64},
      {kDLUInt, DType::kUInt8},
      {kDLUInt, DType::kUInt16},
      {kDLUInt, DType::kUInt32},
      {kDLUInt, DType::kUInt64},
      {kDLFloat8_e4m3fn, DType::kFloat8E4M3},
      {kDLBool, DType::kBool},
      {kDLComplex, DType::kComplex64},
      {kDLComplex, DType::kComplex128},
  });
  for (const auto& [code, dtype] : kTypes) {
    if (type.code == code && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  throw ArgumentError("its dtype is not one that Tilewright has");
}

Device device_of(DLDevice device) {
  if (device.device_type == kDLCUDA) return Device::cuda(device.device_id);
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::cpu();
  throw ArgumentError("its device is neither the CPU nor a CUDA GPU");
}

// A wrapper subclass, a fake tensor and one whose storage was freed all lend a null address plus
// their offset. Asking for the offset takes time, so an address that no offset reaches is trusted.
bool has_memory(nb::handle object, const Tensor& view) {
  constexpr std::uintptr_t kLargestOffset = std::uintptr_t{1} << 40;
  const auto address = reinterpret_cast<std::uintptr_t>(view.data());
  if (address > kLargestOffset || view.size() == 0) return true;
  return address >
         nb::cast<std::uintptr_t>(object.attr("storage_offset")()) * size_of(view.dtype());
}

Borrowed borrow_exchanged(nb::handle object, const DLPackExchangeAPI& api, bool is_fresh) {
  DLTensor lent;
  if (api.dltensor_from_py_object_no_sync(object.ptr(), &lent) != 0) {
    const nb::python_error error;
    const std::string message = nb::str(error.value()).c_str();
    throw ArgumentError(fmt::format("PyTorch won't lend this {}: {}", name_of_type(object),
                                    message.substr(0, message.find('\n'))));
  }
  const auto rank = static_cast<std::size_t>(lent.ndim);
  const Tensor view(static_cast<std::byte*>(lent.data) + lent.byte_offset, dtype_of(lent.dtype),
                    Dims(std::span(lent.shape, rank)), Dims(std::span(lent.strides, rank)),
                    device_of(lent.device));
  if (!has_memory(object, view)) {
    return {.tensor = Tensor(nullptr, view.dtype(), view.shape(), view.strides(), view.device()),
            .has_data = false};
  }
  if (is_fresh) return {.tensor = view};
  // PyTorch puts off negating and conjugating, and DLPack doesn't tell.
  if (const nb::object is_negated = type_of(object).is_negated; is_negated(object).is(Py_True)) {
    throw ArgumentError("it is a negated view: call resolve_neg() on it first");
  }
  if (lent.dtype.code == kDLComplex && nb::cast<bool>(object.attr("is_conj")())) {
    throw ArgumentError("it is a conjugated view: call resolve_conj() on it first");
  }
  return {.tensor = view};
}

// Nothing if a stride isn't whole elements. No format is asked for, as bfloat16 has none.
std::optional<Borrowed> borrow_buffer(nb::handle object, DType dtype) {
  Py_buffer lent;
  if (PyObject_GetBuffer(object.ptr(), &lent, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&lent, PyBuffer_Release);
  const Dims shape(std::span(lent.shape, lent.ndim));
  Dims strides(std::span(lent.strides, lent.ndim));
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] % size_of(dtype) != 0) return std::nullopt;
    strides[axis] /= size_of(dtype);
  }
  return Borrowed{.tensor = Tensor(lent.buf, dtype, shape, strides),
                  .writable = lent.readonly == 0};
}

std::optional<Borrowed> borrow_numpy(nb::handle object) {
  static const nb::handle kArray = nb::getattr(helper("np"), "ndarray").release();
  static const nb::handle kNames = helper("NUMPY_NAMES").release();
  static const nb::handle kDType = PyUnicode_InternFromString("dtype");
  if (PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(kArray.ptr())) == 0)
    return std::nullopt;
  const nb::object type = object.attr(kDType);
  const nb::handle name = PyDict_GetItem(kNames.ptr(), type.ptr());
  const DType dtype = to_dtype(name.is_valid() ? name : type);
  if (!object.type().is(kArray) &&
      call_helper(helper("np").attr("ma").attr("is_masked"), object).is(Py_True)) {
    throw ArgumentError(fmt::format("this {} has masked elements: call filled() on it first",
                                    name_of_type(object)));
  }
  if (auto borrowed = borrow_buffer(object, dtype)) return borrowed;
  nb::object copy = object.attr("copy")();  // It is a field of a packed record.
  std::optional<Borrowed> borrowed = borrow_buffer(copy, dtype);
  if (borrowed) {
    borrowed->owner = std::move(copy);
    borrowed->writable = false;
  }
  return borrowed;
}

}  // namespace

nb::object helper(const char* name) {
  static const nb::handle module = nb::module_::import_("tilewright._arrays").release();
  return module.attr(name);
}

thread_local void* DeviceArray::stream = nullptr;

DeviceArray::DeviceArray(const Spec& array_spec, int gpu)
    : spec(array_spec), strides(Tensor(spec).strides()), memory(bytes(), Device::cuda(gpu)) {}

DeviceArray DeviceArray::transposed() const {
  const int last = spec.shape.rank() - 1;
  if (last < 1) throw ArgumentError("only a matrix can be transposed");
  DeviceArray view = *this;
  std::swap(view.spec.shape[last - 1], view.spec.shape[last]);
  std::swap(view.strides[last - 1], view.strides[last]);
  return view;
}

std::optional<Borrowed> borrow(nb::handle object, bool is_fresh) {
  if (const DLPackExchangeAPI* api = exchange_api(object))
    return borrow_exchanged(object, *api, is_fresh);
  if (auto borrowed = borrow_numpy(object); borrowed || !nb::inst_check(object)) return borrowed;
  if (nb::isinstance<Spec>(object)) {
    return Borrowed{.tensor = Tensor(nb::cast<const Spec&>(object)), .has_data = false};
  }
  if (nb::isinstance<DeviceArray>(object)) {
    const auto& array = nb::cast<const DeviceArray&>(object);
    return Borrowed{.tensor = Tensor(array.memory.data(), array.spec.dtype, array.spec.shape,
                                     array.strides, array.memory.device())};
  }
  return std::nullopt;
}

bool is_from_pytorch(nb::handle object) { return exchange_api(object) != nullptr; }

bool requires_gradient(nb::handle object) {
  static const nb::handle kName = PyUnicode_InternFromString("requires_grad");
  return is_from_pytorch(object) && nb::getattr(object, kName, nb::none()).is(Py_True);
}

void* current_stream(nb::handle object, Device device) {
  if (device.kind == Device::Kind::kCpu) return nullptr;
  const DLPackExchangeAPI* api = exchange_api(object);
  if (api == nullptr) return DeviceArray::stream;
  void* stream = nullptr;
  if (api->current_work_stream(kDLCUDA, device.index, &stream) != 0) throw nb::python_error();
  return stream;
}

bool is_recording_gradients() {
  static const nb::handle kIsEnabled =
      nb::getattr(nb::module_::import_("torch"), "is_grad_enabled").release();
  return kIsEnabled().is(Py_True);
}

DType to_dtype(nb::handle dtype) {
  static const nb::handle kNameOf = helper("dtype_name").release();
  const nb::object name =
      nb::isinstance<nb::str>(dtype) ? nb::borrow(dtype) : call_helper(kNameOf, dtype);
  const auto text = nb::cast<std::string_view>(name);
  if (const auto known = dtype_named(text)) return *known;
  throw ArgumentError(fmt::format("Tilewright has no dtype {}", text));
}

nb::tuple to_tuple(const Dims& dims) {
  auto sizes = nb::steal<nb::tuple>(PyTuple_New(dims.rank()));
  if (!sizes.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.rank(); ++axis)
    PyTuple_SetItem(sizes.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  return sizes;
}

nb::dict to_dict(const Plan::Fields& fields) {
  nb::dict dict;
  for (const auto& [name, value] : fields) dict[name.c_str()] = value;
  return dict;
}

std::string name_of_type(nb::handle object) { return nb::type_name(object.type()).c_str(); }

}  // namespace tilewright::python
