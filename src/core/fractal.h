// Ascend's NZ layout, in which a matrix is cut into fractals.
#pragma once

#include <cstdint>

namespace tilewright {

inline constexpr std::int64_t kFractalRows = 16;
inline constexpr std::int64_t kFractalRowBytes = 32;

}  // namespace tilewright
