#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tilewright {

/// Element types. Each operator says which it takes.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUInt8:
    case DType::kFloat8E4M3:
      return 1;
    case DType::kInt16:
    case DType::kUInt16:
    case DType::kFloat16:
    case DType::kBFloat16:
      return 2;
    case DType::kInt32:
    case DType::kUInt32:
    case DType::kFloat32:
      return 4;
    case DType::kInt64:
    case DType::kUInt64:
    case DType::kFloat64:
    case DType::kComplex64:
      return 8;
    case DType::kComplex128:
      break;
  }
  return 16;
}

/// The name that NumPy and PyTorch use, such as "bfloat16" or "float8_e4m3fn".
std::string_view name_of(DType dtype);

/// The inverse of `name_of`.
std::optional<DType> dtype_named(std::string_view name);

}  // namespace tilewright
