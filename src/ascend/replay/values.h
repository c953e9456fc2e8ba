// Elements as a replayed kernel computes on them, with the arithmetic of every back end.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ascend/replay/core.h"
#include "numeric/elements.h"

namespace tilewright::ascend {

/// For the three floats, codes and int32.
inline float widen(const std::byte* element, DType dtype) {
  if (dtype == DType::kInt8) return read_element<std::int8_t>(element);
  if (dtype == DType::kInt32) return scalar::to_float(read_element<std::uint32_t>(element));
  if (dtype == DType::kFloat8E4M3)
    return scalar::decode_float8(read_element<std::uint8_t>(element));
  return scalar::read_float(element, dtype);
}

/// For the three floats and codes.
inline void narrow(std::byte* element, DType dtype, float value) {
  if (size_of(dtype) > 1) {
    scalar::write_float(element, dtype, value);
  } else {
    *element = static_cast<std::byte>(dtype == DType::kInt8 ? scalar::encode_int8(value)
                                                            : scalar::encode_float8(value));
  }
}

/// Orders as the magnitudes do, with NaN on top.
inline std::uint32_t magnitude_bits(float value) { return scalar::bits_of(value) & 0x7FFFFFFF; }

inline void narrow_dynamically(std::byte* code, DType dtype, float value,
                               const scalar::DynamicScale& found) {
  narrow(code, dtype, found.inverse == 0 ? 0 : value * found.inverse);
}

/// A run of a parameter's values, which stays in its buffer until another is asked for.
class Resident {
 public:
  /// A line is `offset` bytes into the buffer of this name.
  Resident(Core& core, std::string_view name, DType dtype, float absent, std::int64_t offset = 0)
      : core_(core), name_(name), dtype_(dtype), number_(absent), offset_(offset) {}

  /// Without a stride it is one number, which the scalar unit reads.
  void fetch(std::byte* address, std::int64_t stride, std::int64_t count) {
    if (address == address_ && count == count_) return;
    address_ = address;
    count_ = count;
    if (stride == 0 && !is_word()) {
      if (count > 0) number_ = widen(core_.read_scalar(address, size_of(dtype_)), dtype_);
      return;
    }
    buffer_ = &core_[name_];
    core_.load_elements(*buffer_,
                        {.count = count,
                         .bytes = size_of(dtype_),
                         .offset = offset_,
                         .address = [=](std::int64_t i) { return address + i * stride; }});
  }

  [[nodiscard]] bool is_word() const { return dtype_ == DType::kInt32; }
  /// An int32 bias, or else 0.
  [[nodiscard]] std::uint32_t word(std::int64_t index) const {
    return is_word() ? buffer_->get<std::uint32_t>(index, offset_) : 0;
  }
  /// A float parameter, or else the value that stands for none.
  [[nodiscard]] float operator[](std::int64_t index) const {
    if (buffer_ == nullptr || is_word()) return number_;
    return widen(buffer_->read(offset_ + index * size_of(dtype_), size_of(dtype_)), dtype_);
  }

 private:
  Core& core_;
  std::string_view name_;
  DType dtype_;
  float number_;
  std::int64_t offset_;
  Buffer* buffer_ = nullptr;
  const std::byte* address_ = nullptr;
  std::int64_t count_ = -1;
};

}  // namespace tilewright::ascend
