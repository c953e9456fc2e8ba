// All that decides how a call is checked and planned: every argument, but for where tensors are.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <variant>

#include "core/bytes.h"
#include "core/overlap.h"
#include "tilewright/attention.h"
#include "tilewright/layout.h"
#include "tilewright/tensor.h"
#include "tilewright/weight.h"

namespace tilewright::python {

class Signature {  // NOLINT(*-member-init): only what has been added is read.
 public:
  struct Place {
    const std::byte* data;
    Extent extent;
  };

  /// False if it has no room, or if a tensor is on a GPU, is empty, or overlaps another without
  /// starting where that does. Whether such a call is valid may depend on the addresses.
  [[nodiscard]] bool is_whole() const { return is_whole_; }
  [[nodiscard]] std::uint64_t hash() const { return hash_; }
  [[nodiscard]] std::span<const std::uint64_t> words() const { return {words_.data(), count_}; }
  /// Of all the tensors' elements.
  [[nodiscard]] double bytes() const { return bytes_; }
  /// Of each tensor, in the order that they were added.
  [[nodiscard]] std::span<const Place> places() const { return {places_.data(), tensors_}; }

  template <class Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  void add(Number number) {
    const std::uint64_t word{std::bit_cast<UnsignedOf<sizeof number>>(number)};
    hash_ = (hash_ ^ word) * 0x9E3779B97F4A7C15;
    if (count_ == words_.size()) {
      is_whole_ = false;
    } else {
      words_[count_++] = word;
    }
  }

  void add(const Dims& dims) {
    add(dims.rank());
    for (const std::int64_t value : dims) add(value);
  }

  void add(BlockShape block) { add(Dims{block.height, block.width}); }

  void add(const Tensor& tensor) {
    const std::int64_t size = tensor.size();
    if (tensor.device() != Device::cpu() || size == 0 || tensors_ == places_.size())
      is_whole_ = false;
    if (!is_whole_) return;
    const Place place{.data = tensor.data(), .extent = extent_of(tensor)};
    // The first tensor that starts where this one does, which may be itself.
    std::size_t twin = tensors_;
    for (std::size_t other = tensors_; other-- > 0;) {
      if (places_[other].data == place.data) {
        twin = other;
      } else if (places_[other].extent.meets(place.extent)) {
        is_whole_ = false;
      }
    }
    places_[tensors_++] = place;
    bytes_ += static_cast<double>(size * size_of(tensor.dtype()));
    // A CPU's plan for a small result looks at no more of an address than this.
    const std::uint64_t misalignment = reinterpret_cast<std::uintptr_t>(place.data) % 16;
    add(twin << 16 | misalignment << 8 | static_cast<std::uint64_t>(tensor.dtype()));
    add(tensor.shape());
    for (const std::int64_t stride : tensor.strides()) add(stride);
  }

  void add(WeightBlock block) { add(Dims{block.rows, block.columns}); }

  void add(const Weight& weight) {
    const auto& [shape, format, block, rotated, has_zero, scale_dtype] = weight.spec();
    add(shape);
    add(format);
    add(block);
    add(rotated);
    add(has_zero);
    add(scale_dtype);
    add(weight.storage());
  }

  void add(const KVCache& cache) {
    add(cache.spec().head_dim);
    add(cache.spec().dtype);
    add(cache.spec().page_size);
    add(cache.storage());
  }

  template <class Value>
  void add(const std::optional<Value>& value) {
    add(value.has_value());
    if (value) add(*value);
  }

  template <class... Values>
  void add(const std::variant<Values...>& value) {
    add(value.index());
    std::visit([this](const auto& held) { add(held); }, value);
  }

 private:
  std::array<std::uint64_t, 128> words_;
  std::array<Place, 16> places_;
  std::size_t count_ = 0;
  std::size_t tensors_ = 0;
  std::uint64_t hash_ = 0;
  double bytes_ = 0;
  bool is_whole_ = true;
};

}  // namespace tilewright::python
