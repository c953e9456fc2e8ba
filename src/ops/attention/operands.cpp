#include "ops/attention/operands.h"

#include <fmt/format.h>

#include "plan/ascend/fields.h"

namespace tilewright {
namespace {

// Counted from the last axis. One that is absent, or has one element, has no stride.
std::int64_t byte_stride(const Tensor& tensor, int from_last) {
  const int axis = tensor.rank() - 1 - from_last;
  return axis < 0 || tensor.shape()[axis] <= 1 ? 0
                                               : tensor.strides()[axis] * size_of(tensor.dtype());
}

void add_vector(Arguments& arguments, std::string_view name, const Tensor& tensor,
                std::span<const DType> allowed, std::int64_t count, std::string_view each) {
  arguments.add(name, tensor, allowed);
  if (tensor.shape() != Dims{count}) {
    arguments.fail(name, fmt::format("have shape [{}], with one for each {}", count, each),
                   to_string(tensor.shape()));
  }
}

}  // namespace

Heads heads_of(const Tensor& tensor) {
  return {.data = writable_data(tensor),
          .batch_stride = byte_stride(tensor, 3),
          .token_stride = byte_stride(tensor, 2),
          .head_stride = byte_stride(tensor, 1),
          .channel_stride = byte_stride(tensor, 0),
          .dtype = tensor.dtype()};
}

Indices indices_of(const Tensor& tensor) {
  const bool is_table = tensor.rank() == 2;
  return {.data = tensor.data(),
          .stride = byte_stride(tensor, is_table ? 1 : 0),
          .column_stride = is_table ? byte_stride(tensor, 0) : 0,
          .wide = tensor.dtype() == DType::kInt64,
          .present = true};
}

int checked_count(const Arguments& arguments, std::string_view name, std::int64_t count,
                  std::string_view what) {
  if (count > kMaxPositions)
    arguments.fail(name, fmt::format("have at most {} {}", kMaxPositions, what),
                   std::to_string(count));
  return static_cast<int>(count);
}

int checked_head_dim(const Arguments& arguments, std::string_view name, const Tensor& tensor) {
  const std::int64_t channels = tensor.shape().back();
  if (channels < 1 || channels > kMaxHeadDim) {
    arguments.fail(name, fmt::format("have heads of 1 to {} channels", kMaxHeadDim),
                   "shape " + to_string(tensor.shape()));
  }
  return static_cast<int>(channels);
}

Indices add_indices(Arguments& arguments, std::string_view name,
                    const std::optional<Tensor>& tensor, std::int64_t count,
                    std::string_view each) {
  if (!tensor) return {};
  add_vector(arguments, name, *tensor, kIndexDTypes, count, each);
  return indices_of(*tensor);
}

Floats add_floats(Arguments& arguments, std::string_view name, const std::optional<Tensor>& tensor,
                  std::int64_t count, std::string_view each) {
  if (!tensor) return {};
  add_vector(arguments, name, *tensor, kFloatDTypes, count, each);
  return {.data = tensor->data(),
          .stride = byte_stride(*tensor, 0),
          .dtype = tensor->dtype(),
          .present = true};
}

Pages add_cache(Arguments& arguments, const KVCache& cache) {
  arguments.add("cache", cache.storage(), std::array{DType::kUInt8});
  return pages_in(writable_data(cache.storage()), cache.spec());
}

void refuse_ascend(const Arguments& arguments, const Platform& platform) {
  if (platform.is_ascend())
    ascend::refuse(arguments.op(), platform, "attention and RoPE are planned for CPUs and GPUs");
}

}  // namespace tilewright
