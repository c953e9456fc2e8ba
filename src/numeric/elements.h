// Single floats in memory, of float32, float16 or bfloat16.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "numeric/scalar.h"

namespace tilewright::scalar {

TW_ANYWHERE float read_float(const std::byte* address, DType dtype) {
  if (dtype == DType::kFloat32) return read_element<float>(address);
  const auto code = read_element<std::uint16_t>(address);
  return dtype == DType::kFloat16 ? decode_float16(code) : decode_bfloat16(code);
}

TW_ANYWHERE void write_float(std::byte* address, DType dtype, float value) {
  if (dtype == DType::kFloat32) {
    write_element(address, canonical(value));
  } else {
    const Bits code = dtype == DType::kFloat16 ? encode_float16(value) : encode_bfloat16(value);
    write_element(address, static_cast<std::uint16_t>(code));
  }
}

}  // namespace tilewright::scalar
