// Reasoning about shapes and strides.
#pragma once

#include <optional>
#include <span>

#include "core/walk.h"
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

/// All but the last.
inline Dims leading_axes(const Dims& shape) { return shape.slice(0, shape.rank() - 1); }
inline Dims leading_axes(const Tensor& tensor) { return leading_axes(tensor.shape()); }

/// Takes the axes from the last to the first. None may be empty.
template <std::size_t kOperands>
Walk<kOperands> walk_of(const Dims& shape, const std::array<Dims, kOperands>& strides) {
  Walk<kOperands> walk;
  for (int axis = shape.rank(); axis-- > 0;) {
    typename Walk<kOperands>::Offsets along{};
    for (std::size_t i = 0; i < kOperands; ++i) along.at(i) = strides.at(i)[axis];
    walk.append(shape[axis], along);
  }
  return walk;
}

}  // namespace tilewright
