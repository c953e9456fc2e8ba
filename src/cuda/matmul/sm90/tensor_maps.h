// Describes a product's operands to Hopper's copy engine.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

#include "cuda/matmul/launch.h"

namespace tilewright::cuda {

/// kA, kB, kC and kAdd.
inline constexpr int kMappedOperands = 4;

/// The maps' axes are an operand's columns, rows and layers. A transposed B has N, K and layers. A
/// gated B has K, 8 columns, the 2 halves, groups of 8, and layers.
struct MappedLaunch : MatmulLaunch {
  /// Zero where there is no map.
  std::array<std::int64_t, kMappedOperands> layer_strides{};
  std::array<CUtensorMap, kMappedOperands> maps{};
  /// A again, with a box of just the rows that whole boxes leave over. TMA fills in a row past the
  /// end much more slowly than it loads one.
  CUtensorMap last_rows{};
};

MappedLaunch map_operands(const MatmulLaunch& launch);

}  // namespace tilewright::cuda
