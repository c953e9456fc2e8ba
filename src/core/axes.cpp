#include "core/axes.h"

#include <algorithm>
#include <utility>

namespace tilewright {

void merge_axes(Dims& shape, std::span<Dims> strides) {
  int kept = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t size = shape[axis];
    if (size == 1) continue;
    const bool fuses = kept > 0 && std::ranges::all_of(strides, [&](const Dims& operand) {
                         return operand[kept - 1] == operand[axis] * size;
                       });
    if (fuses) {
      shape[kept - 1] *= size;
    } else {
      shape[kept++] = size;
    }
    for (Dims& operand : strides) operand[kept - 1] = operand[axis];
  }
  if (kept == shape.rank()) return;
  shape = shape.slice(0, kept);
  for (Dims& operand : strides) operand = operand.slice(0, kept);
}

void follow_first_operand(Dims& shape, std::span<Dims> strides, std::span<std::int64_t> origins) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (strides.front()[axis] < 0) {
      for (std::size_t operand = 0; operand < strides.size(); ++operand) {
        origins[operand] += (shape[axis] - 1) * strides[operand][axis];
        strides[operand][axis] = -strides[operand][axis];
      }
    }
    for (int at = axis; at > 0 && strides.front()[at - 1] < strides.front()[at]; --at) {
      std::swap(shape[at - 1], shape[at]);
      for (Dims& operand : strides) std::swap(operand[at - 1], operand[at]);
    }
  }
}

std::optional<Dims> broadcast_shapes(const Dims& first, const Dims& second) {
  const auto [shorter, longer] =
      first.rank() < second.rank() ? std::pair(&first, &second) : std::pair(&second, &first);
  Dims shape = *longer;
  for (int axis = 0; axis < shorter->rank(); ++axis) {
    const std::int64_t other = (*shorter)[axis];
    std::int64_t& size = shape[shape.rank() - shorter->rank() + axis];
    if (size == 1) size = other;
    if (other != 1 && other != size) return std::nullopt;
  }
  return shape;
}

Dims byte_strides(const Tensor& tensor) {
  Dims strides = tensor.strides();
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= size_of(tensor.dtype());
  return strides;
}

std::optional<Dims> broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  const int missing = target.rank() - shape.rank();
  if (missing < 0) return std::nullopt;
  Dims result = Dims::zeros(target.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (shape[axis] != target[missing + axis]) return std::nullopt;
    result[missing + axis] = strides[axis];
  }
  return result;
}

}  // namespace tilewright
