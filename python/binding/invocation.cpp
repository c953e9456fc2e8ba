#include "invocation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/float_mode.h"
#include "tilewright/error.h"

namespace tilewright::python {
namespace {

// Null unless it is one. Every array has __index__, but one of floats refuses it.
nb::object as_integer(nb::handle object) {
  auto whole = nb::steal(PyIndex_Check(object.ptr()) != 0 ? PyNumber_Index(object.ptr()) : nullptr);
  if (!whole.is_valid()) PyErr_Clear();
  return whole;
}

}  // namespace

void Invocation::wrong_type(std::string_view name, std::string_view expected,
                            nb::handle object) const {
  throw nb::type_error(
      fmt::format("{}: {} must be {}, got {}", op_, name, expected, name_of_type(object)).c_str());
}

void Invocation::fail(std::string_view problem) const {
  throw ArgumentError(fmt::format("{}: {}", op_, problem));
}

std::optional<Borrowed> Invocation::try_borrow(std::string_view name, nb::handle object,
                                               bool is_fresh) try {
  std::optional<Borrowed> borrowed = borrow(object, is_fresh);
  if (borrowed && borrowed->owner.is_valid()) keep(std::move(borrowed->owner));
  if (borrowed && !borrowed->has_data) without_data_ = {name, object};
  return borrowed;
} catch (const ArgumentError& error) {
  fail(fmt::format("{} can't be used: {}", name, error.what()));
}

std::optional<Borrowed> Invocation::try_input(std::string_view name, nb::handle object) {
  std::optional<Borrowed> borrowed = try_borrow(name, object);
  if (borrowed && !first_) first_ = {.object = object, .tensor = borrowed->tensor};
  if (borrowed && with_gradient_.empty() && requires_gradient(object)) with_gradient_ = name;
  return borrowed;
}

Tensor Invocation::tensor(std::string_view name, nb::handle object) {
  const auto borrowed = try_input(name, object);
  if (!borrowed) wrong_type(name, "a NumPy array or a tensor of PyTorch 2.11 or later", object);
  return borrowed->tensor;
}

std::optional<Tensor> Invocation::optional_tensor(std::string_view name, nb::handle object) {
  if (object.is_none()) return std::nullopt;
  return tensor(name, object);
}

NumberOrTensor Invocation::number_or_tensor(std::string_view name, nb::handle object) {
  if (!nb::isinstance<nb::float_>(object)) {
    if (const auto borrowed = try_input(name, object)) return borrowed->tensor;
  }
  double value = 0;
  if (!nb::try_cast(object, value)) wrong_type(name, "a number or a tensor", object);
  return nearest_float(value);
}

std::optional<NumberOrTensor> Invocation::optional_number_or_tensor(std::string_view name,
                                                                    nb::handle object) {
  if (object.is_none()) return std::nullopt;
  return number_or_tensor(name, object);
}

Operand Invocation::operand(std::string_view name, nb::handle object) {
  if (!nb::isinstance<nb::float_>(object) && !nb::isinstance<nb::int_>(object)) {
    if (const auto borrowed = try_input(name, object)) return borrowed->tensor;
    if (double value = 0; !nb::try_cast(object, value))
      wrong_type(name, "a number or a tensor", object);
  }
  return std::visit([](auto value) { return Operand(value); }, exact_number(name, object));
}

Number Invocation::exact_number(std::string_view name, nb::handle object) const {
  if (nb::isinstance<nb::bool_>(object)) return std::int64_t{object.is(Py_True) ? 1 : 0};
  const nb::object whole = as_integer(object);
  if (std::int64_t value = 0; whole.is_valid() && nb::try_cast(whole, value)) return value;
  if (std::uint64_t value = 0; whole.is_valid() && nb::try_cast(whole, value)) return value;
  return real(name, object);
}

double Invocation::real(std::string_view name, nb::handle object) const {
  double value = 0;
  if (!nb::try_cast(object, value)) wrong_type(name, "a number", object);
  return value;
}

float Invocation::number(std::string_view name, nb::handle object) const {
  return nearest_float(real(name, object));
}

std::optional<float> Invocation::optional_number(std::string_view name, nb::handle object) const {
  if (object.is_none()) return std::nullopt;
  return number(name, object);
}

std::int64_t Invocation::integer(std::string_view name, nb::handle object) const {
  std::int64_t value = 0;
  const nb::object whole = as_integer(object);
  if (!whole.is_valid() || nb::isinstance<nb::bool_>(object))
    wrong_type(name, "an integer", object);
  if (!nb::try_cast(whole, value)) {
    fail(fmt::format("{} must be an integer between -2^63 and 2^63, got {}", name,
                     nb::repr(object).c_str()));
  }
  return value;
}

std::optional<std::int64_t> Invocation::optional_integer(std::string_view name,
                                                         nb::handle object) const {
  if (object.is_none()) return std::nullopt;
  return integer(name, object);
}

bool Invocation::flag(std::string_view name, nb::handle object) const {
  const int truth =
      nb::hasattr(object, "__bool__") && !object.is_none() ? PyObject_IsTrue(object.ptr()) : -1;
  if (truth < 0) {
    PyErr_Clear();
    wrong_type(name, "True or False", object);
  }
  return truth != 0;
}

Dims Invocation::integers(std::string_view name, nb::handle object,
                          std::optional<std::size_t> count) const {
  const Py_ssize_t length = nb::isinstance<nb::str>(object) ? -1 : PySequence_Size(object.ptr());
  if (length < 0) {
    PyErr_Clear();
    wrong_type(name, "a sequence of integers", object);
  }
  if (count ? std::cmp_not_equal(length, *count) : length > kMaxRank) {
    fail(fmt::format("{} must have {}{} integers, got {}", name, count ? "" : "at most ",
                     count.value_or(kMaxRank), nb::repr(object).c_str()));
  }
  Dims values;
  for (const nb::handle item : object)
    values = values.append(integer(fmt::format("each of {}", name), item));
  return values;
}

std::optional<Dims> Invocation::optional_integers(std::string_view name, nb::handle object) const {
  if (object.is_none()) return std::nullopt;
  return integers(name, object);
}

BlockShape Invocation::block_shape(std::string_view name, nb::handle object) const {
  const Dims sides = integers(name, object, 2);
  return {.height = sides[0], .width = sides[1]};
}

std::optional<Dims> Invocation::axes(std::string_view name, nb::handle object) const {
  if (object.is_none()) return std::nullopt;
  if (!nb::isinstance<nb::tuple>(object) && !nb::isinstance<nb::list>(object)) {
    if (PyIndex_Check(object.ptr()) == 0)
      wrong_type(name, "None, an integer or a tuple of them", object);
    return Dims{integer(name, object)};
  }
  if (nb::len(object) > kMaxRank) {
    fail(fmt::format("axis must name each of at most {} axes once, got {}", kMaxRank,
                     nb::repr(object).c_str()));
  }
  Dims axes;
  for (const nb::handle item : object) axes = axes.append(integer("each axis", item));
  return axes;
}

DType Invocation::dtype(std::string_view name, nb::handle object) const {
  try {
    return to_dtype(object);
  } catch (const ArgumentError& error) {
    fail(fmt::format("{} can't be used: {}", name, error.what()));
  }
}

std::optional<DType> Invocation::optional_dtype(std::string_view name, nb::handle object) const {
  return object.is_none() ? std::nullopt : std::optional(dtype(name, object));
}

int Invocation::index_among(std::string_view name, nb::handle object,
                            std::span<const std::string_view> names) const {
  std::string_view text;
  const auto found = nb::try_cast(object, text) ? std::ranges::find(names, text) : names.end();
  if (found == names.end()) {
    fail(fmt::format("{} must be one of '{}', got {}", name, fmt::join(names, "', '"),
                     nb::repr(object).c_str()));
  }
  return static_cast<int>(found - names.begin());
}

MutableTensor Invocation::output(nb::handle object, bool is_fresh) {
  const auto borrowed = try_borrow("out", object, is_fresh);
  if (!borrowed) wrong_type("out", "a tensor, or a tuple with one for each result", object);
  if (!borrowed->writable) fail("out must be writable, with strides that are whole elements");
  const Tensor& view = borrowed->tensor;
  return {const_cast<std::byte*>(view.data()),  // NOLINT(*-const-cast): it is writable.
          view.dtype(), view.shape(), view.strides(), view.device()};
}

void Invocation::refuse_gradients(std::span<const Spec> results) const {
  if (with_gradient_.empty() || !is_recording_gradients()) return;
  nb::list dtypes;
  for (const Spec& result : results) dtypes.append(name_of(result.dtype));
  call_helper(helper("refuse_gradient"), op_, with_gradient_, dtypes);
}

void Invocation::require_data() const {
  const auto& [name, object] = without_data_;
  if (!object.is_valid()) return;
  if (nb::isinstance<Spec>(object))
    fail(fmt::format("{} is a Spec, which has no data: only tw.plan takes one", name));
  fail(
      fmt::format("{} is a {} with no memory of its own: it is fake, its storage was freed, or it "
                  "wraps another tensor, which can be passed in its place",
                  name, name_of_type(object)));
}

}  // namespace tilewright::python
