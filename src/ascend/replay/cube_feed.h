// Brings a replayed product's operands from global memory through L1 to L0A and L0B.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "ascend/replay/values.h"
#include "plan/ascend/cube.h"

namespace tilewright::ascend {

/// A or B on its way to L0, where it is lines along K.
class Feed {
 public:
  Feed(Core& core, const MatmulProblem& problem, const CubeTiles& tiles, GemmOperand operand)
      : core_(core),
        matrix_(problem[operand]),
        tiles_(tiles),
        side_(operand == GemmOperand::kA ? tiles.a : tiles.b),
        along_k_(tiles.runs_along_k(side_)),
        stays_(operand == GemmOperand::kB && tiles.resident_b != 0),
        l1_(core[operand == GemmOperand::kA ? "a1" : "b1"]),
        l0_(core[operand == GemmOperand::kA ? "a0" : "b0"]) {}

  /// Brings base block `block` of a slice that starts at `corner` and has `depth` elements of K.
  void bring(const std::byte* corner, std::int64_t lines, std::int64_t depth, std::int64_t block) {
    const std::int64_t bytes = tiles_.element_bytes;
    const std::int64_t step = block / side_.step_k * side_.step_k * tiles_.base_k;
    const std::int64_t held = std::min(times({side_.step_k, tiles_.base_k}), depth - step);
    const std::byte* first = corner + step * matrix_.column_stride;
    if (block % side_.step_k == 0 && (!stays_ || first != in_l1_)) {
      in_l1_ = first;
      core_.load_fractals(l1_.next(), 0, first,
                          {.count = along_k_ ? lines : held,
                           .global = along_k_ ? matrix_.row_stride : matrix_.column_stride,
                           .local = 0},
                          (along_k_ ? held : lines) * bytes);
    }
    const std::int64_t column_bytes = round_up(along_k_ ? lines : held, kFractalRows) * kBlockBytes;
    const std::int64_t start = block * tiles_.base_k - step;
    const std::int64_t length = std::min(tiles_.base_k, held - start);
    // Whole fractals move.
    if ((along_k_ ? start * bytes % kBlockBytes : start % kFractalRows) != 0)
      throw ReplayError(
          fmt::format("misalignment: a base block starts at K = {}, inside a fractal", start));
    const std::int64_t pitch = in_blocks(length * bytes);
    std::byte* target = l0_.next().write_vector(0, round_up(lines, kFractalRows) * pitch);
    const std::byte* fractals =
        l1_.read(0, ceil_div((along_k_ ? held : lines) * bytes, kBlockBytes) * column_bytes);
    for (std::int64_t line = 0; line < lines; ++line) {
      for (std::int64_t k = 0; k < length; ++k) {
        const std::int64_t row = along_k_ ? line : start + k;
        const std::int64_t byte = (along_k_ ? start + k : line) * bytes;
        std::memcpy(
            target + line * pitch + k * bytes,
            fractals + byte / kBlockBytes * column_bytes + row * kBlockBytes + byte % kBlockBytes,
            bytes);
      }
    }
  }

  /// What the cube reads from L0, as [K][lines].
  [[nodiscard]] std::vector<float> operand(std::int64_t lines, std::int64_t length) const {
    const std::int64_t bytes = tiles_.element_bytes;
    std::vector<float> values(lines * length);
    for (std::int64_t line = 0; line < lines; ++line) {
      const std::byte* own = l0_.read(line * in_blocks(length * bytes), length * bytes);
      for (std::int64_t k = 0; k < length; ++k)
        values[k * lines + line] = widen(own + k * bytes, matrix_.dtype);
    }
    return values;
  }

 private:
  Core& core_;
  const Matrix& matrix_;
  const CubeTiles& tiles_;
  const CubeSide& side_;
  bool along_k_;
  bool stays_;
  Buffer& l1_;
  Buffer& l0_;
  const std::byte* in_l1_ = nullptr;
};

}  // namespace tilewright::ascend
