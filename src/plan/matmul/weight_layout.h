// Where a packed weight's parts are. Its memory is the codes, then the table of scales, then that
// of zero points. Both tables have an entry for each column and block, at `table_index`.
//
// A row of the weight is a column of the product. Each column's codes are a line along K, in which
// every block starts on a multiple of kShortRun. The devices arrange the lines differently:
//
//   GPU   One line after another, as the TMA loads them. Two 4-bit lines share their bytes: column
//   c
//         of each 16 has the lower halves, and column c + 8 the upper, as one thread of wgmma does.
//   CPU   Panels of kWeightPanel columns. A panel has the first word of each of its lines, then the
//         second, so a vector holds one word of neighbouring columns. A word of 4-bit codes has
//         four in its bytes' lower halves, and the next four in the upper. int8 and int4 codes
//         have their sign bit flipped, because x86 multiplies unsigned bytes by signed ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "core/problems/matmul.h"
#include "tilewright/weight.h"

namespace tilewright {

constexpr bool is_quantized(WeightFormat format) { return format >= WeightFormat::kInt8; }

/// The dtype of each format's codes, in their order. 4-bit codes count as int8.
inline constexpr std::array kFormatDTypes = {DType::kFloat32, DType::kFloat16,    DType::kBFloat16,
                                             DType::kInt8,    DType::kFloat8E4M3, DType::kInt8,
                                             DType::kInt8};

/// The format whose codes are a dtype's elements, if there is one.
constexpr std::optional<WeightFormat> format_of(DType dtype) {
  const auto* found = std::ranges::find(kFormatDTypes, dtype);
  if (found == kFormatDTypes.end()) return std::nullopt;
  return static_cast<WeightFormat>(found - kFormatDTypes.begin());
}

struct WeightLayout {
  /// For a spec that has been checked.
  explicit WeightLayout(const WeightSpec& spec)
      : groups(spec.shape.rank() == 3 ? spec.shape[0] : 1),
        n(spec.shape[spec.shape.rank() - 2]),
        k(spec.shape.back()),
        block(std::max<std::int64_t>(spec.block ? std::min(spec.block->columns, k) : k, 1)),
        blocks(std::max<std::int64_t>(ceil_div(k, block), 1)),
        block_pitch(round_up(block, kShortRun)),
        depth(blocks == 1 || block == block_pitch ? k : blocks * block_pitch),
        dtype(kFormatDTypes.at(static_cast<int>(spec.format))) {
    if (spec.format == WeightFormat::kInt4) codes = Codes::kInt4;
    if (spec.format == WeightFormat::kMxfp4) codes = Codes::kMxfp4;
    code_bits = codes == Codes::kElements ? 8 * size_of(dtype) : 4;
    line_bytes = round_up(depth, kShortRun) * code_bits / 8;
    group_bytes = round_up(n, kWeightPanel) * line_bytes;
    const std::int64_t entries = is_quantized(spec.format) ? entry(groups, 0, 0) : 0;
    scales = groups * group_bytes;
    zeros = scales + entries * size_of(spec.scale_dtype);
    bytes = zeros + (spec.has_zero ? entries : 0);
  }

  [[nodiscard]] std::int64_t entry(std::int64_t group, std::int64_t column,
                                   std::int64_t index) const {
    return table_index(n, blocks, group, column, index);
  }

  std::int64_t groups;
  std::int64_t n;
  std::int64_t k;
  /// The terms of a block, how many blocks a line has, and the terms from one to the next.
  std::int64_t block;
  std::int64_t blocks;
  std::int64_t block_pitch;
  /// K with the gaps after blocks, which activations must then have too.
  std::int64_t depth;

  DType dtype;
  Codes codes = Codes::kElements;
  int code_bits = 0;
  std::int64_t line_bytes = 0;
  std::int64_t group_bytes = 0;
  /// The tables' offsets, and the end.
  std::int64_t scales = 0;
  std::int64_t zeros = 0;
  std::int64_t bytes = 0;
};

}  // namespace tilewright
