#include "tilewright/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "tilewright/error.h"

namespace tilewright {
namespace {

// Leaves the planners room to round sizes up without overflow.
constexpr std::int64_t kMaxBytes = std::int64_t{1} << 60;

void check_rank(std::size_t rank) {
  if (rank > kMaxRank) {
    throw ArgumentError(fmt::format("a tensor has at most {} axes, got {}", kMaxRank, rank));
  }
}

void check_shape(const Dims& shape, DType dtype) {
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t size : shape) {
    if (size < 0) {
      throw ArgumentError(fmt::format("shape {} has a negative size", to_string(shape)));
    }
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes) ||
        bytes > kMaxBytes) {
      throw ArgumentError(fmt::format("shape {} is too large to address", to_string(shape)));
    }
  }
}

// A stride that is never stepped along may be anything, and becomes 0 if it is beyond any offset.
void check_strides(const Dims& shape, Dims& strides, DType dtype) {
  const std::int64_t most = kMaxBytes >> std::countr_zero(static_cast<unsigned>(size_of(dtype)));
  std::int64_t room = most;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t step = std::abs(std::max(strides[axis], -most - 1));
    std::int64_t reach = 0;
    if (!__builtin_mul_overflow(step, std::max<std::int64_t>(shape[axis] - 1, 0), &reach) &&
        step <= most && reach <= room) {
      room -= reach;
    } else if (shape[axis] == 1 || shape.product() == 0) {
      strides[axis] = 0;
    } else {
      throw ArgumentError(fmt::format("shape {} with strides {} is too large to address",
                                      to_string(shape), to_string(strides)));
    }
  }
}

}  // namespace

Dims::Dims(std::span<const std::int64_t> values) : rank_(static_cast<int>(values.size())) {
  check_rank(values.size());
  std::ranges::copy(values, values_.begin());
}

Dims Dims::zeros(int rank) {
  check_rank(rank);
  Dims dims;
  dims.rank_ = rank;
  return dims;
}

Dims Dims::slice(int first, int last) const {
  return Dims(std::span(begin() + first, begin() + last));
}

Dims Dims::append(std::int64_t value) const {
  check_rank(rank_ + 1);
  Dims longer = *this;
  longer.values_[longer.rank_++] = value;
  return longer;
}

std::int64_t Dims::product() const {
  std::int64_t result = 1;
  for (const std::int64_t value : *this) result *= value;
  return result;
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, Device device)
    : Tensor(data, dtype, shape, Dims::zeros(shape.rank()), device) {
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides_[axis] = stride;
    stride *= shape[axis];
  }
}

Tensor::Tensor(const void* data, DType dtype, const Dims& shape, const Dims& strides, Device device)
    : data_(static_cast<const std::byte*>(data)),
      shape_(shape),
      strides_(strides),
      device_(device),
      dtype_(dtype) {
  check_shape(shape, dtype);
  if (strides.rank() != shape.rank()) {
    throw ArgumentError(fmt::format("shape {} needs {} strides, got {}", to_string(shape),
                                    shape.rank(), to_string(strides)));
  }
  check_strides(shape, strides_, dtype);
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

std::string to_string(Device device) {
  return device.kind == Device::Kind::kCpu ? "cpu" : fmt::format("cuda:{}", device.index);
}

}  // namespace tilewright
