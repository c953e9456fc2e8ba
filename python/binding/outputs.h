// Gets memory for results from the framework that the inputs came from.
#pragma once

#include <nanobind/ndarray.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tensors.h"

namespace tilewright::python {

/// Uninitialized memory of the same kind as `like`, on its device.
nb::object allocate(const FirstTensor& like, const Spec& spec);

/// Memory on the device of `like`, which may be lent again to later work on the same stream.
nb::object lend_workspace(const FirstTensor& like, std::size_t bytes);

/// Does as PyTorch's own `out=` does for those that it owns, so that autograd never uses
/// overwritten values. Throws ArgumentError if one requires a gradient.
void announce_writes(std::span<const nb::object> objects);

/// A NumPy array of uint8 that owns the values.
template <class Value>
nb::object to_bytes(std::vector<Value>&& values) {
  auto held = std::make_unique<std::vector<Value>>(std::move(values));
  held->reserve(1);  // NumPy needs an address.
  const nb::capsule owner(
      held.get(), [](void* vector) noexcept { delete static_cast<std::vector<Value>*>(vector); });
  std::vector<Value>& owned = *held.release();
  return nb::cast(
      nb::ndarray<nb::numpy, std::uint8_t>(owned.data(), {owned.size() * sizeof(Value)}, owner));
}

}  // namespace tilewright::python
