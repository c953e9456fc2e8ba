#include "cpu/runtime/scratch.h"

#include <pthread.h>

#include <array>
#include <functional>
#include <new>
#include <utility>

#include "core/integer.h"
#include "plan/hardware.h"

namespace tilewright::cpu {
namespace {

constexpr std::align_val_t kAlignment{kCacheLineBytes};

// Tiles are sized for the L2 cache, and this is several of the largest. Pages that are never
// touched cost nothing. AddressSanitizer can only watch the heap's own allocations.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kBlockBytes = kCacheLineBytes;
#else
constexpr std::size_t kBlockBytes = 16 << 20;
#endif

struct Block {
  std::size_t used = 0;
  std::size_t pieces = 0;
  alignas(kCacheLineBytes) std::array<std::byte, kBlockBytes> bytes;

  [[nodiscard]] bool holds(const std::byte* memory) const {
    const std::less<> is_before;
    return !is_before(memory, bytes.data()) && is_before(memory, bytes.data() + kBlockBytes);
  }
};

// Not a thread_local: glibc aborts if it has no memory to register one's destructor.
pthread_key_t block_key() {
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, [](void* block) { delete static_cast<Block*>(block); });
    return created;
  }();
  return key;
}

Block* own_block() { return static_cast<Block*>(pthread_getspecific(block_key())); }

std::size_t whole_lines(std::size_t bytes) {
  return (bytes / kCacheLineBytes + 1) * kCacheLineBytes;
}

}  // namespace

void prepare_scratch() noexcept {
  if (own_block() != nullptr) return;
  auto* block = new (std::nothrow) Block;
  if (pthread_setspecific(block_key(), block) != 0) delete block;
}

void* take_scratch(std::size_t bytes) {
  if (own_block() == nullptr) prepare_scratch();
  Block* block = own_block();
  if (block == nullptr || bytes >= kBlockBytes - block->used)
    return ::operator new(bytes, kAlignment);
  ++block->pieces;
  return block->bytes.data() + std::exchange(block->used, block->used + whole_lines(bytes));
}

void free_scratch(void* memory, std::size_t bytes) noexcept {
  Block* block = own_block();
  if (block == nullptr || !block->holds(static_cast<std::byte*>(memory))) {
    ::operator delete(memory, kAlignment);
    return;
  }
  // The room of a piece that isn't on top comes back when all have been freed.
  const std::size_t offset = static_cast<std::byte*>(memory) - block->bytes.data();
  if (offset + whole_lines(bytes) == block->used) block->used = offset;
  if (--block->pieces == 0) block->used = 0;
}

void Buffer::grow(std::int64_t count) {
  release();
  floats_ = nullptr;
  capacity_ = 0;
  const std::int64_t padded = round_up(count + 1, kCpuStep);
  floats_ = static_cast<float*>(take_scratch(padded * sizeof(float)));
  capacity_ = padded;
}

}  // namespace tilewright::cpu
