#include "cpu/matmul/mainloop.h"

#include <algorithm>

#include "plan/hardware.h"

namespace tilewright::cpu {
namespace {

// The bytes of a packed weight's lines, as a line of elements for each panel.
Lines as_stretches(const Lines& b, int element_bytes) {
  return {.data = b.data,
          .line_stride = kWeightPanel * b.line_stride,
          .depth_stride = element_bytes,
          .count = ceil_div(b.count, kWeightPanel),
          .depth = b.depth * b.depth_stride / element_bytes};
}

}  // namespace

Accumulators reserve_accumulators(Buffer& buffer, std::int64_t rows, std::int64_t columns) {
  // A last panel may start on any kVectorColumns. The rest keeps rows out of one cache set.
  const std::int64_t pitch = round_up(columns, kCpuStep) + kCpuStep + kVectorColumns;
  buffer.reserve(rows * pitch);
  return {.data = buffer.bytes(), .row_stride = 4 * pitch};
}

void Mainloop::multiply(const Lines& a, const Lines& b, const Summation& summation,
                        Accumulators accumulators) {
  if (tiling_.cpu.swaps_factors) {
    const Accumulators transposed = reserve_accumulators(transposed_, b.count, a.count);
    multiply_along_b(b, a, summation, transposed);  // NOLINT(readability-suspicious-call-argument)
    for (std::int64_t column = 0; column < b.count; ++column) {
      copy_strided(accumulators.from(0, column).data, accumulators.row_stride,
                   transposed.from(column, 0).data, 4, 4, a.count);
    }
  } else {
    multiply_along_b(a, b, summation, accumulators);
  }
}

// The vectors' lanes are lines of `b`.
void Mainloop::multiply_along_b(const Lines& a, const Lines& b, const Summation& summation,
                                Accumulators accumulators) {
  if (summation.problem->b_in_panels && a.count <= tiling_.cpu.unpacked_rows) {
    kernels_.gemv(a, b, summation, accumulators, scratch_);
    return;
  }
  const std::int64_t columns = b.count / kVectorColumns * kVectorColumns;
  const std::int64_t depth = b.depth / kernels_.vector_depth * kernels_.vector_depth;
  if (a.count > tiling_.cpu.unpacked_rows || columns == 0 || depth == 0) {
    multiply_packed(a, b, summation, accumulators, true);
    return;
  }
  const Lines whole = b.lines(0, columns);
  for (std::int64_t row = 0; row < a.count; row += kGemvRows) {
    kernels_.gemv(a.lines(row, kGemvRows).along(0, depth), whole.along(0, depth),
                  summation.from(row, 0, 0), accumulators.from(row, 0), scratch_);
  }
  // The last columns come last, as the rest of K spills into them.
  multiply_packed(a.along(depth, a.depth), whole.along(depth, b.depth), summation, accumulators,
                  false);
  multiply_packed(a, b.lines(columns, b.count), summation, accumulators.from(0, columns), true);
}

void Mainloop::multiply_packed(const Lines& a, const Lines& b, const Summation& summation,
                               Accumulators accumulators, bool is_first) {
  const std::int64_t step = tiling_.step_bytes / kernels_.packed_bytes;
  if (b.count == 0 || b.depth == 0) return;
  auto* excess = reinterpret_cast<std::uint32_t*>(excess_.reserve(a.count));
  std::fill_n(excess, a.count, 0);
  for (std::int64_t k = 0; k < b.depth; k += step) {
    const Lines block = b.along(k, step);
    const Summation at = summation.from(0, 0, k);
    if (!tiling_.resident || block != packed_) panels_ = kernels_.pack(packed_ = block, at, room_);
    const bool is_last = k + step >= b.depth;
    Lines next = b.along(k + step, tiling_.cpu.prefetches_b ? step : 0);
    if (at.problem->b_in_panels) next = as_stretches(next, size_of(at.problem->dtype()));
    kernels_.multiply(
        a.along(k, step), panels_, b.count, at, accumulators,
        {.is_first = is_first && k == 0, .is_last = is_last, .excess = excess, .next_b = next});
  }
}

}  // namespace tilewright::cpu
