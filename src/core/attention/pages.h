// Where keys and values are: in a cache's pages, or in dense tensors that are seen as pages.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "tilewright/attention.h"

namespace tilewright {

/// [batch, token, head, channel], with strides in bytes.
struct Heads {
  std::byte* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t token_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t channel_stride = 0;
  DType dtype = DType::kFloat32;

  [[nodiscard]] constexpr std::byte* at(std::int64_t batch, std::int64_t token,
                                        std::int64_t head) const {
    return data + batch * batch_stride + token * token_stride + head * head_stride;
  }
};

/// int8 keys lie together in *strips* of this many, in the order that the device's products read.
/// So a page has whole strips.
inline constexpr int kStripKeys = 16;

/// An int8 key and its value each have a scale.
inline constexpr int kScaleBytes = 2 * sizeof(float);

/// Each head of a page has its keys, then its values and then, for int8, its scales. 16-bit keys
/// and values are plain rows. For int8, `at` only gives the start of a strip.
struct Pages {
  Heads keys;
  Heads values;
  /// A strip's are 16 floats for its keys, and then 16 for its values.
  Heads scales;
  std::int64_t count = 0;
  int size = 0;

  [[nodiscard]] constexpr DType dtype() const { return keys.dtype; }
  [[nodiscard]] constexpr bool is_int8() const { return dtype() == DType::kInt8; }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (Heads* part : {&keys, &values, &scales}) visit(part->data);
  }
};

/// The bytes of one head's key, or of its value, in a cache.
constexpr int stored_bytes(std::int64_t head_dim, DType dtype) {
  return static_cast<int>(round_up(head_dim * size_of(dtype), dtype == DType::kInt8 ? 32 : 16));
}

/// The bytes that each head of a page takes.
constexpr std::int64_t page_bytes(const KVCacheSpec& spec) {
  const int scales = spec.dtype == DType::kInt8 ? kScaleBytes : 0;
  return spec.page_size * (2 * stored_bytes(spec.head_dim, spec.dtype) + scales);
}

inline Pages pages_in(std::byte* storage, const KVCacheSpec& spec) {
  const int row = stored_bytes(spec.head_dim, spec.dtype);
  const auto part = [&](int index, int token_stride, DType dtype) {
    return Heads{.data = storage != nullptr ? storage + index * spec.page_size * row : nullptr,
                 .batch_stride = spec.kv_heads * page_bytes(spec),
                 .token_stride = token_stride,
                 .head_stride = page_bytes(spec),
                 .channel_stride = size_of(dtype),
                 .dtype = dtype};
  };
  return {.keys = part(0, row, spec.dtype),
          .values = part(1, row, spec.dtype),
          .scales = spec.dtype == DType::kInt8 ? part(2, kScaleBytes, DType::kFloat32) : Heads{},
          .count = spec.pages,
          .size = static_cast<int>(spec.page_size)};
}

// Where the codes of a strip's key `key` are, for keys that are stored in `width` bytes.

/// A CPU's dot products take 4 bytes of a sum from each lane.
struct CpuStrip {
  static constexpr int key_code(int key, int channel) {
    return (channel / 4 * kStripKeys + key) * 4 + channel % 4;
  }
  static constexpr int value_code(int key, int channel, int width) {
    return (key / 4 * width + channel) * 4 + key % 4;
  }
};

/// Tensor cores take 16 bytes of a sum from each of 8 lines.
struct GpuStrip {
  /// Values and scales are in the order in which a product leaves the keys' scores with its
  /// threads. So each thread's own scores are its part of the next product's operand.
  static constexpr int place(int key) { return key % 8 / 2 * 4 + key / 8 * 2 + key % 2; }

  static constexpr int key_code(int key, int channel, int width) {
    return key / 8 * 8 * width + (channel / 16 * 8 + key % 8) * 16 + channel % 16;
  }
  static constexpr int value_code(int key, int channel) {
    return channel * kStripKeys + place(key);
  }
};

}  // namespace tilewright
