#include "cpu/runtime/staging.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/bytes.h"
#include "core/integer.h"
#include "cpu/simd/shuffle_kernels.h"
#include "plan/hardware.h"

namespace tilewright::cpu {
namespace {

// Shorter rows are copied a column at a time.
constexpr std::int64_t kShortRow = 8;
constexpr std::int64_t kPieceBytes = sizeof(SixteenBytes);
static_assert(kPieceBytes == kShortestVectorRow);
// Up to this, a call of memcpy costs more than the copy.
constexpr std::int64_t kMaxInlineBytes = 256;

// Fewer elements don't pay for a transpose's tables.
constexpr std::int64_t kFewestTransposed = 256;

// The source's rows are contiguous, and the target's columns. Returns false if no vector fits.
bool transpose(std::byte* target, std::int64_t column_stride, const std::byte* source,
               std::int64_t row_stride, int element_bytes, RowBlock block) {
  ScratchVector<std::int64_t> starts(block.rows + block.count);
  for (std::int64_t row = 0; row < block.rows; ++row) starts[row] = row * row_stride;
  for (std::int64_t i = 0; i < block.count; ++i) starts[block.rows + i] = i * column_stride;
  const Shuffle shuffle{.rows = std::span(starts).first(block.rows),
                        .columns = std::span(starts).last(block.count),
                        .bytes = element_bytes};
  const ShuffleLoop loop = block_loop(shuffle);
  if (loop != nullptr) loop(shuffle, source, target);
  return loop != nullptr;
}

}  // namespace

void copy_strided(std::byte* target, std::int64_t target_stride, const std::byte* source,
                  std::int64_t source_stride, int element_bytes, std::int64_t count) {
  if (target_stride == element_bytes && source_stride == element_bytes) {
    std::copy_n(source, count * element_bytes, target);
    return;
  }
  with_unit_type(element_bytes, [=](auto zero) {
    for (std::int64_t i = 0; i < count; ++i) {
      write_element(target + i * target_stride,
                    read_element<decltype(zero)>(source + i * source_stride));
    }
  });
}

void copy_rows(std::byte* target, RowStrides to, const std::byte* source, RowStrides from,
               int element_bytes, std::int64_t count, std::int64_t rows) {
  const std::int64_t row_bytes = count * element_bytes;
  if (from.column == 0 && to.column == element_bytes && row_bytes >= kPieceBytes) {
    with_unit_type(element_bytes, [=]<class Unit>(Unit /*zero*/) {
      for (std::int64_t row = 0; row < rows; ++row) {
        std::array<Unit, kPieceBytes / sizeof(Unit)> copies{};
        copies.fill(read_element<Unit>(source + row * from.row));
        std::byte* first = target + row * to.row;
        for (std::int64_t at = 0; at < row_bytes - kPieceBytes; at += kPieceBytes)
          write_element(first + at, copies);
        write_element(first + row_bytes - kPieceBytes, copies);
      }
    });
    return;
  }
  if (from.column == element_bytes && to.column == element_bytes && row_bytes >= kPieceBytes &&
      row_bytes <= kMaxInlineBytes) {
    const auto copy_by = [&]<class Piece>(Piece /*zero*/) {
      const std::int64_t last = row_bytes - std::int64_t{sizeof(Piece)};
      for (std::int64_t row = 0; row < rows; ++row) {
        for (std::int64_t next = 0; next < row_bytes; next += sizeof(Piece)) {
          const std::int64_t at = std::min(next, last);
          write_element(target + row * to.row + at,
                        read_element<Piece>(source + row * from.row + at));
        }
      }
    };
    row_bytes < 4 * kPieceBytes ? copy_by(SixteenBytes{}) : copy_by(std::array<SixteenBytes, 4>{});
    return;
  }
  if (count * rows >= kFewestTransposed) {
    if (from.column == element_bytes && to.row == element_bytes &&
        transpose(target, to.column, source, from.row, element_bytes,
                  {.count = count, .rows = rows}))
      return;
    if (from.row == element_bytes && to.column == element_bytes &&
        transpose(target, to.row, source, from.column, element_bytes,
                  {.count = rows, .rows = count}))
      return;
  }
  if (count < kShortRow && count < rows) {
    std::swap(count, rows);
    std::swap(to.column, to.row);
    std::swap(from.column, from.row);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    copy_strided(target + row * to.row, to.column, source + row * from.row, from.column,
                 element_bytes, count);
  }
}

void HoistedParameter::refill(const RowOperand& operand, const std::byte* first, std::int64_t count,
                              Widen widen) {
  first_ = first;
  count_ = count;
  wide_.reserve(count);
  if (size_of(operand.dtype) == 4) {
    copy_strided(wide_.bytes(), 4, first, operand.column_stride, 4, count);
    return;
  }
  if (!is_contiguous(operand)) {
    narrow_.reserve(ceil_div(count, 2));
    copy_strided(narrow_.bytes(), 2, first, operand.column_stride, 2, count);
    first = narrow_.bytes();
  }
  widen(first, operand.dtype, count, wide_.floats());
}

}  // namespace tilewright::cpu
