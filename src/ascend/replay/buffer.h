// An allocation in a replayed core's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "tilewright/plan.h"

namespace tilewright::ascend {

/// Offsets count from the start of the copy that is in use. Each access throws ReplayError if it
/// leaves that copy, or reads a byte that wasn't written since `next`.
class Buffer {
 public:
  /// `address` is where the first copy is in its memory.
  Buffer(Allocation allocation, std::int64_t address);

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }
  [[nodiscard]] std::int64_t peak() const { return peak_; }

  /// Moves on to the next copy, and forgets what that held.
  Buffer& next();

  /// For what a copy or a vector instruction starts on.
  void check_aligned(std::int64_t offset, std::string_view what) const;

  [[nodiscard]] const std::byte* read(std::int64_t offset, std::int64_t bytes) const;
  std::byte* write(std::int64_t offset, std::int64_t bytes);

  /// The same for a vector instruction.
  [[nodiscard]] const std::byte* read_vector(std::int64_t offset, std::int64_t bytes) const;
  std::byte* write_vector(std::int64_t offset, std::int64_t bytes);
  /// Starts the next copy with this many bytes of zeros.
  std::byte* next_zeroed(std::int64_t bytes);

  template <class Value>
  [[nodiscard]] Value get(std::int64_t index, std::int64_t start = 0) const {
    return read_element<Value>(read(start + index * size<Value>(), size<Value>()));
  }
  template <class Value>
  void put(std::int64_t index, const Value& value, std::int64_t start = 0) {
    write_element(write(start + index * size<Value>(), size<Value>()), value);
  }

 private:
  template <class Value>
  static constexpr std::int64_t size() {
    return sizeof(Value);
  }

  void check_inside(std::int64_t offset, std::int64_t bytes) const;

  Allocation allocation_;
  std::int64_t address_;
  std::int64_t copy_ = 0;
  std::int64_t peak_ = 0;
  /// Only the copy in use has contents.
  std::vector<std::byte> bytes_;
  std::vector<std::uint8_t> written_;
};

}  // namespace tilewright::ascend
