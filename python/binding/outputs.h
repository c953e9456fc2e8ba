// Gets memory for results from the framework that the inputs came from.
#pragma once

#include <cstddef>
#include <span>

#include "tensors.h"

namespace tilewright::python {

/// Uninitialized memory of the same kind as `like`, on its device.
nb::object allocate(const FirstTensor& like, const Spec& spec);

/// Memory on the device of `like`, which may be lent again to later work on the same stream.
nb::object lend_workspace(const FirstTensor& like, std::size_t bytes);

/// Does as PyTorch's own `out=` does for those that it owns, so that autograd never uses
/// overwritten values. Throws ArgumentError if one requires a gradient.
void announce_writes(std::span<const nb::object> objects);

}  // namespace tilewright::python
