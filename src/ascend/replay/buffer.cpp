#include "ascend/replay/buffer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "plan/ascend/chip.h"
#include "tilewright/ascend.h"

namespace tilewright::ascend {

Buffer::Buffer(Allocation allocation, std::int64_t address)
    : allocation_(std::move(allocation)),
      address_(address),
      bytes_(allocation_.bytes),
      written_(allocation_.bytes) {}

Buffer& Buffer::next() {
  copy_ = (copy_ + 1) % allocation_.copies;
  std::fill_n(written_.begin(), peak_, 0);
  return *this;
}

void Buffer::check_aligned(std::int64_t offset, std::string_view what) const {
  const std::int64_t address = address_ + copy_ * allocation_.bytes + offset;
  if (address % kBlockBytes != 0) {
    throw ReplayError(fmt::format("misalignment: {} in {} starts at {} address {}, not on {} bytes",
                                  what, allocation_.name, allocation_.memory, address,
                                  kBlockBytes));
  }
}

void Buffer::check_inside(std::int64_t offset, std::int64_t bytes) const {
  if (offset < 0 || offset + bytes > allocation_.bytes) {
    throw ReplayError(fmt::format("overflow: bytes {} to {} of {}, which has {}", offset,
                                  offset + bytes, allocation_.name, allocation_.bytes));
  }
}

const std::byte* Buffer::read(std::int64_t offset, std::int64_t bytes) const {
  check_inside(offset, bytes);
  const auto first = written_.begin() + offset;
  if (const auto gap = std::find(first, first + bytes, 0); gap != first + bytes) {
    throw ReplayError(fmt::format("byte {} of {} is read but was never written",
                                  gap - written_.begin(), allocation_.name));
  }
  return bytes_.data() + offset;
}

std::byte* Buffer::write(std::int64_t offset, std::int64_t bytes) {
  check_inside(offset, bytes);
  std::fill_n(written_.begin() + offset, bytes, 1);
  peak_ = std::max(peak_, offset + bytes);
  return bytes_.data() + offset;
}

const std::byte* Buffer::read_vector(std::int64_t offset, std::int64_t bytes) const {
  check_aligned(offset, "a vector");
  return read(offset, bytes);
}

std::byte* Buffer::write_vector(std::int64_t offset, std::int64_t bytes) {
  check_aligned(offset, "a vector");
  return write(offset, bytes);
}

std::byte* Buffer::next_zeroed(std::int64_t bytes) {
  std::byte* zeros = next().write_vector(0, bytes);
  std::fill_n(zeros, bytes, std::byte{});
  return zeros;
}

}  // namespace tilewright::ascend
