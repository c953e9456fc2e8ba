// Memory that a thread needs while it works on a call. Each thread keeps one block, and takes from
// it as from a stack, so a call doesn't go to the heap unless it needs more than the block holds.
// Scratch must be freed by the thread that took it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tilewright::cpu {

/// Aligned to a cache line. Throws std::bad_alloc.
void* take_scratch(std::size_t bytes);
void free_scratch(void* memory, std::size_t bytes) noexcept;

/// Gives this thread its block now, if there is memory for one, and not at its first need.
void prepare_scratch() noexcept;

template <class Value>
struct ScratchAllocator {
  using value_type = Value;

  static Value* allocate(std::size_t count) {
    return static_cast<Value*>(take_scratch(count * sizeof(Value)));
  }
  static void deallocate(Value* values, std::size_t count) {
    free_scratch(values, count * sizeof(Value));
  }
  bool operator==(const ScratchAllocator&) const = default;
};

template <class Value>
using ScratchVector = std::vector<Value, ScratchAllocator<Value>>;

/// Floats that are aligned and padded to kCpuStep, and not initialized.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { release(); }

  /// Grows to `count` floats if it is smaller, losing its contents. Throws std::bad_alloc.
  float* reserve(std::int64_t count) {
    if (count >= capacity_) grow(count);
    return floats_;
  }
  [[nodiscard]] float* floats() const { return floats_; }
  [[nodiscard]] std::byte* bytes() const { return reinterpret_cast<std::byte*>(floats_); }

 private:
  void grow(std::int64_t count);
  void release() const {
    if (floats_ != nullptr) free_scratch(floats_, capacity_ * sizeof(float));
  }

  float* floats_ = nullptr;
  std::int64_t capacity_ = 0;
};

}  // namespace tilewright::cpu
