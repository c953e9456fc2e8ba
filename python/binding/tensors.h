// Borrows tensors from Python objects.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "shutdown.h"
#include "tilewright/device.h"
#include "tilewright/plan.h"
#include "tilewright/tensor.h"

namespace tilewright::python {

namespace nb = nanobind;

/// GPU memory that needs no framework, for models, the demo and the benchmark.
struct DeviceArray {
  explicit DeviceArray(const Spec& array_spec, int gpu = 0);

  [[nodiscard]] std::size_t bytes() const { return spec.shape.product() * size_of(spec.dtype); }

  /// A view with the last two axes swapped.
  [[nodiscard]] DeviceArray transposed() const;

  Spec spec;
  Dims strides;
  DeviceBuffer memory;
  /// The stream that calls on DeviceArrays use in this thread.
  static thread_local void* stream;
};

struct Borrowed {
  Tensor tensor;
  /// Keeps the memory alive if it isn't the object's own.
  nb::object owner{};
  bool writable = true;
  /// False for a Spec, and for a tensor without memory of its own. Those can only be planned for.
  bool has_data = true;
};

/// A call's first tensor, which decides the kind and the device of its results.
struct FirstTensor {
  nb::handle object;
  Tensor tensor;
};

/// A function of tilewright._arrays: the part of the exchange that is easier in Python.
nb::object helper(const char* name);

template <class... Arguments>
nb::object call_helper(nb::handle function, const Arguments&... arguments) {
  return park_if_ended([&] { return function(arguments...); });
}

/// The one place that decides whether an object's bytes may stand for its values. Nothing if it is
/// not a kind of tensor. Throws ArgumentError if it is one that no operator can take.
/// `is_fresh` skips the questions that a tensor which we have just allocated needn't be asked.
std::optional<Borrowed> borrow(nb::handle object, bool is_fresh = false);

bool is_from_pytorch(nb::handle object);

bool requires_gradient(nb::handle object);

/// Only once PyTorch has been imported.
bool is_recording_gradients();

/// The stream that the object's framework is using on `device`.
void* current_stream(nb::handle object, Device device);

/// From a name, or a NumPy or PyTorch dtype. Throws ArgumentError.
DType to_dtype(nb::handle dtype);

nb::tuple to_tuple(const Dims& dims);
nb::dict to_dict(const Plan::Fields& fields);

std::string name_of_type(nb::handle object);

}  // namespace tilewright::python
