// What the quantization kernels ask of the row planner.
#pragma once

#include "core/problems/quant.h"
#include "plan/quant/tiling.h"

namespace tilewright {

/// How a GPU thread holds its part of a row. The kernels are compiled from the same figures.
struct QuantThreadShape {
  /// Neighbouring output columns whose inputs come in one request.
  int packet;
  int values;
  int registers;
};

constexpr QuantThreadShape quant_thread_shape(int element_bytes, Pairing pairing) {
  // A request is 16 bytes, or 4 for codes, whose outputs are up to four times as wide.
  const int elements = element_bytes == 1 ? 4 : 16 / element_bytes;
  // Measured on an H100: half as many threads with twice the registers are faster, as they spend
  // half as much on each row's reduction.
  const bool wide = pairing == Pairing::kNone && element_bytes < 4;
  return {.packet = pairing == Pairing::kInterleaved ? elements / 2 : elements,
          .values = wide ? 32 : 16,
          .registers = 128};
}

/// Whether a static scale or offset differs along a span, and so is hoisted like a weight scale.
constexpr bool varies_by_column(const RowOperand& operand) { return operand.column_stride != 0; }

/// A GPU thread computes this many values at a time. Options are branches around a whole chunk,
/// which costs little and keeps the number of kernels small.
inline constexpr int kChunk = 16;

/// Which of x and y have contiguous rows that aren't whole, aligned packets. A GPU warp then moves
/// its stretch of them through a staging tile in shared memory.
struct Realigning {
  explicit Realigning(const QuantProblem& problem);

  bool x = false;
  /// A thread's bytes of y's staging tile, if there is one.
  int y_bytes = 0;

  /// A warp's staging tiles are a packet longer than its stretch. This gives it room for eight.
  static constexpr int kSpareBytes = 4;

  [[nodiscard]] int thread_bytes() const { return x || y_bytes > 0 ? y_bytes + kSpareBytes : 0; }
};

RowWork quant_work(const QuantProblem& problem);

/// 2 if `platform` runs the problem with hardware approximations, else 1.
int quant_tier(const QuantProblem& problem, const Platform& platform);

}  // namespace tilewright
