#include "tilewright/dtype.h"

#include <algorithm>
#include <array>

namespace tilewright {
namespace {

// In the order of DType.
constexpr auto kNames = std::to_array<std::string_view>(
    {"bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
     "float8_e4m3fn", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"});

}  // namespace

std::string_view name_of(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<DType>(found - kNames.begin());
}

}  // namespace tilewright
