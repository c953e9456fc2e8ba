// Gives the vector loops contiguous data, whatever an operand's strides.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/rows.h"
#include "cpu/runtime/scratch.h"

namespace tilewright::cpu {

/// Copies `count` elements of 1, 2, 4, 8 or 16 bytes. Strides are in bytes.
void copy_strided(std::byte* target, std::int64_t target_stride, const std::byte* source,
                  std::int64_t source_stride, int element_bytes, std::int64_t count);

/// Bytes along a row, and from one to the next.
struct RowStrides {
  std::int64_t column;
  std::int64_t row;
};

/// In bytes. Shorter rows are copied element by element.
inline constexpr std::int64_t kShortestVectorRow = 16;

/// As `copy_strided`, for `rows` rows.
void copy_rows(std::byte* target, RowStrides to, const std::byte* source, RowStrides from,
               int element_bytes, std::int64_t count, std::int64_t rows);

struct RowBlock {
  std::int64_t count;
  std::int64_t rows;
};

/// The most of `left` elements from `index` on that are part of a row, or whole rows of a plane.
constexpr RowBlock block_from(std::int64_t index, std::int64_t left, std::int64_t width,
                              std::int64_t height) {
  const std::int64_t count = std::min(width - index % width, left);
  return {.count = count,
          .rows = count < width ? 1 : std::min(left / width, height - index / width % height)};
}

constexpr bool is_contiguous(const RowOperand& operand) {
  return operand.column_stride == size_of(operand.dtype);
}

/// A run of a parameter's columns as contiguous float32 or int32. If that takes a copy, the copy is
/// kept for as long as rows ask for the same run.
class HoistedParameter {
 public:
  using Widen = void (*)(const std::byte* source, DType dtype, std::int64_t count, float* target);

  const std::byte* get(const RowOperand& operand, const std::byte* first, std::int64_t count,
                       Widen widen) {
    if (size_of(operand.dtype) == 4 && operand.column_stride == 4) return first;
    if (first != first_ || count != count_) refill(operand, first, count, widen);
    return wide_.bytes();
  }

 private:
  void refill(const RowOperand& operand, const std::byte* first, std::int64_t count, Widen widen);

  Buffer wide_;
  Buffer narrow_;
  const std::byte* first_ = nullptr;
  std::int64_t count_ = -1;
};

}  // namespace tilewright::cpu
