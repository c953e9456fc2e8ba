// The buffers that Huawei's compiler makes of each Triton kernel. It gives each load and each store
// two copies, and packs the intermediates as it can, so the counts of those are the most that it
// was seen to need. They were measured with AscendNPU IR 1.2, and `make test-triton` holds them to
// it.
#pragma once

#include <string_view>

#include "core/problems/matmul.h"
#include "core/problems/quant.h"
#include "core/problems/reduce.h"
#include "plan/ascend/elements.h"

namespace tilewright::ascend::triton {

/// The rows of a tile in the kernel that adds the slices of K.
inline constexpr std::int64_t kJoinRows = 8;

/// A product's base block must leave room for steps along K of this many elements.
inline constexpr std::int64_t kShortestStep = 64;

/// Of a row that is quantized in two passes. Their largest magnitudes are loaded at once.
inline constexpr std::int64_t kMaxSegments = 1024;

/// With `holds`, a whole row's float32 values stay in UB.
Needs row_needs(const QuantProblem& problem, TileSize tile, bool holds);
Needs fiber_needs(const ReduceProblem& problem, TileSize tile, bool has_columns);
Needs copy_needs(TileSize tile, std::int64_t element_bytes, bool transposes);
Needs map_needs(std::string_view op, const ElementTiles& tiles);
Needs product_needs(const MatmulProblem& problem, TileSize base, std::int64_t depth,
                    const Platform& platform);

}  // namespace tilewright::ascend::triton
