// Reasoning about shapes and strides.
#pragma once

#include <optional>
#include <span>

#include "tilewright/tensor.h"

namespace tilewright {

/// Drops axes of size 1 and fuses neighbours that are contiguous in every one of `strides`.
/// Elements keep their C order. A single element is left with no axes.
void merge_axes(Dims& shape, std::span<Dims> strides);

/// Reorders the axes by the first of `strides`, largest first, and turns round those along which it
/// is negative. `origins` move to each operand's new first element.
void follow_first_operand(Dims& shape, std::span<Dims> strides, std::span<std::int64_t> origins);

/// The shape that both broadcast to by NumPy's rule, if there is one.
std::optional<Dims> broadcast_shapes(const Dims& first, const Dims& second);

/// A tensor's strides in bytes.
Dims byte_strides(const Tensor& tensor);

/// The strides that show a tensor of `shape` and `strides` as one of `target` by NumPy's rule, or
/// nothing if it doesn't broadcast.
std::optional<Dims> broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

}  // namespace tilewright
