// A cache's memory.

#include <fmt/format.h>

#include "ops/attention/operands.h"
#include "plan/hardware.h"

namespace tilewright {
namespace {

constexpr std::string_view kOp = "KVCache";

}  // namespace

Spec KVCache::storage_for(const KVCacheSpec& spec) {
  const Arguments arguments(kOp);
  const auto check = [&](std::string_view name, std::int64_t value, std::int64_t most) {
    if (value < 1 || value > most)
      arguments.fail(name, fmt::format("be from 1 to {}", most), std::to_string(value));
  };
  check("pages", spec.pages, kMaxPositions);
  check("kv_heads", spec.kv_heads, kMaxPositions);
  check("head_dim", spec.head_dim, kMaxHeadDim);
  check("page_size", spec.page_size, kMaxPositions);
  if (spec.page_size % kStripKeys != 0)
    arguments.fail("page_size", fmt::format("be a multiple of {}", kStripKeys),
                   std::to_string(spec.page_size));
  arguments.check_dtype("dtype", spec.dtype, kCacheDTypes);
  const Spec storage{.shape = {spec.pages, spec.kv_heads, page_bytes(spec)},
                     .dtype = DType::kUInt8};
  arguments.check_size("the cache", storage);
  return storage;
}

KVCache::KVCache(const KVCacheSpec& spec, Device device)
    : spec_(spec),
      memory_(std::in_place, storage_for(spec).shape.product(), device),
      storage_(memory_->view(storage_for(spec))) {}

KVCache::KVCache(const KVCacheSpec& spec, const MutableTensor& storage)
    : spec_(spec), storage_(storage) {
  const Arguments arguments(kOp);
  const Tensor expected(storage_for(spec));
  if (storage.dtype() != expected.dtype() || storage.shape() != expected.shape()) {
    arguments.fail(
        "storage", "be uint8 of shape " + to_string(expected.shape()),
        fmt::format("{} of shape {}", name_of(storage.dtype()), to_string(storage.shape())));
  }
  for (int axis = 0; axis < storage.rank(); ++axis) {
    if (storage.shape()[axis] > 1 && storage.strides()[axis] != expected.strides()[axis])
      arguments.fail("storage", "be contiguous", "strides " + to_string(storage.strides()));
  }
  if (const auto address = reinterpret_cast<std::uintptr_t>(storage.data());
      address % kPacketBytes != 0) {
    arguments.fail("storage", fmt::format("be aligned to {} bytes", kPacketBytes),
                   fmt::format("address {:#x}", address));
  }
}

}  // namespace tilewright
