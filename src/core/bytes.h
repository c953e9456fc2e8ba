// Single elements in memory. On the host they may have any alignment; a GPU's are always aligned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "tilewright/dtype.h"

#ifdef __CUDACC__
#define TW_ANYWHERE __host__ __device__ __forceinline__
#else
#define TW_ANYWHERE inline
#endif

namespace tilewright {

template <class Value>
TW_ANYWHERE Value read_element(const std::byte* address) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Value*>(address);
#else
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
#endif
}

template <class Value>
TW_ANYWHERE void write_element(std::byte* address, Value value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<Value*>(address) = value;
#else
  std::memcpy(address, &value, sizeof value);
#endif
}

template <int kBytes>
using UnsignedOf =
    std::conditional_t<(kBytes < 4), std::conditional_t<kBytes == 1, std::uint8_t, std::uint16_t>,
                       std::conditional_t<kBytes == 4, std::uint32_t, std::uint64_t>>;

/// Calls `visit` with a zero of the unsigned type that has 1, 2, 4 or 8 bytes.
template <class Visit>
constexpr auto with_unsigned_type(int bytes, const Visit& visit) {
  if (bytes == 1) return visit(std::uint8_t{});
  if (bytes == 2) return visit(std::uint16_t{});
  return bytes == 4 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

struct alignas(16) SixteenBytes {
  std::uint64_t low;
  std::uint64_t high;
};

/// The same for 1, 2, 4, 8 or 16 bytes, of which the last can only be copied.
template <class Visit>
constexpr auto with_unit_type(int bytes, const Visit& visit) {
  return bytes == 16 ? visit(SixteenBytes{}) : with_unsigned_type(bytes, visit);
}

constexpr bool is_float(DType dtype) {
  return dtype >= DType::kFloat8E4M3 && dtype <= DType::kFloat64;
}

constexpr bool is_integer(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }

constexpr bool is_signed_integer(DType dtype) {
  return dtype >= DType::kInt8 && dtype <= DType::kInt64;
}

}  // namespace tilewright
