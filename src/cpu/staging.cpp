#include "cpu/staging.h"

#include <algorithm>
#include <new>

#include "core/bytes.h"
#include "core/integer.h"
#include "plan/hardware.h"

namespace tilewright::cpu {

float* Buffer::reserve(std::int64_t count) {
  if (count > capacity_ || !floats_) {
    capacity_ = round_up(count + 1, kCpuStep);
    floats_ = hwy::AllocateAligned<float>(capacity_);  // NOLINT(*-avoid-c-arrays)
    if (!floats_) throw std::bad_alloc();
  }
  return floats();
}

void copy_strided(std::byte* target, std::int64_t target_stride, const std::byte* source,
                  std::int64_t source_stride, int element_bytes, std::int64_t count) {
  if (target_stride == element_bytes && source_stride == element_bytes) {
    std::copy_n(source, count * element_bytes, target);
    return;
  }
  with_word_type(element_bytes, [=](auto zero) {
    if (source_stride == 0 && target_stride == sizeof zero && count > 0) {
      const auto value = read_element<decltype(zero)>(source);
      for (std::int64_t i = 0; i < count; ++i) write_element(target + i * sizeof value, value);
      return;
    }
    for (std::int64_t i = 0; i < count; ++i) {
      write_element(target + i * target_stride,
                    read_element<decltype(zero)>(source + i * source_stride));
    }
  });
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
