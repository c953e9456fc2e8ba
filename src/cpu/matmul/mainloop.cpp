#include "cpu/matmul/mainloop.h"

#include "plan/hardware.h"

namespace tilewright::cpu {

Accumulators reserve_accumulators(Buffer& buffer, std::int64_t rows, std::int64_t columns) {
  // A last panel may start on any kVectorColumns. The rest keeps rows out of one cache set.
  const std::int64_t pitch = round_up(columns, kCpuStep) + kCpuStep + kVectorColumns;
  buffer.reserve(rows * pitch);
  return {.data = buffer.bytes(), .row_stride = 4 * pitch};
}

void Mainloop::multiply(const Lines& a, const Lines& b, Accumulators accumulators) {
  if (tiling_.cpu.swaps_factors) {
    const Accumulators transposed = reserve_accumulators(transposed_, b.count, a.count);
    multiply_along_b(b, a, transposed);  // NOLINT(readability-suspicious-call-argument)
    for (std::int64_t column = 0; column < b.count; ++column) {
      copy_strided(accumulators.from(0, column).data, accumulators.row_stride,
                   transposed.from(column, 0).data, 4, 4, a.count);
    }
  } else {
    multiply_along_b(a, b, accumulators);
  }
}

// The vectors' lanes are lines of `b`.
void Mainloop::multiply_along_b(const Lines& a, const Lines& b, Accumulators accumulators) {
  const std::int64_t columns = b.count / kVectorColumns * kVectorColumns;
  const std::int64_t depth = b.depth / kernels_.vector_depth * kernels_.vector_depth;
  if (a.count > tiling_.cpu.unpacked_rows || columns == 0 || depth == 0) {
    multiply_packed(a, b, accumulators, true);
    return;
  }
  const Lines whole = b.lines(0, columns);
  for (std::int64_t row = 0; row < a.count; row += kGemvRows) {
    kernels_.gemv(a.lines(row, kGemvRows).along(0, depth), whole.along(0, depth),
                  accumulators.from(row, 0), scratch_);
  }
  // The last columns come last, as the rest of K spills into them.
  multiply_packed(a.along(depth, a.depth), whole.along(depth, b.depth), accumulators, false);
  multiply_packed(a, b.lines(columns, b.count), accumulators.from(0, columns), true);
}

void Mainloop::multiply_packed(const Lines& a, const Lines& b, Accumulators accumulators,
                               bool is_first) {
  const std::int64_t step = tiling_.step_bytes / kernels_.packed_bytes;
  for (std::int64_t k = 0; k < b.depth && b.count > 0; k += step) {
    const Lines block = b.along(k, step);
    if (!tiling_.resident || block != packed_) {
      // A step is packed in whole pieces, none of which is longer than kCpuStep.
      panels_.reserve(round_up(b.count, kCpuStep) * round_up(block.depth, kCpuStep) *
                      kernels_.packed_bytes / 4);
      kernels_.pack(packed_ = block, panels_.bytes());
    }
    kernels_.multiply(a.along(k, step), panels_.bytes(), b.count, accumulators, is_first && k == 0,
                      b.along(k + step, step));
  }
}

}  // namespace tilewright::cpu
