// A ring of slots in shared memory, which some warps fill and others empty.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/mbarrier.cuh"

namespace tilewright::cuda {

/// A slot's writer completes `full`, and its readers `empty`.
struct SlotBarriers {
  std::uint64_t full;
  std::uint64_t empty;
};

/// One role's position in a ring of slots. It moves by additions alone, as a narrow step has no
/// time for more.
class PipelineState {
 public:
  __device__ __forceinline__ PipelineState(const SlotBarriers* barriers, int slots,
                                           std::uint32_t first_slot, std::uint32_t slot_bytes)
      : first_(shared_address(barriers)),
        last_(first_ + (slots - 1) * sizeof(SlotBarriers)),
        first_slot_(first_slot),
        slot_bytes_(slot_bytes) {}

  /// `first_slot`, plus `slot_bytes` for each slot before this one.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t slot() const { return slot_; }
  [[nodiscard]] __device__ __forceinline__ bool is_at_start() const { return full_ == first_; }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t full() const { return full_; }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t empty() const {
    return full_ + offsetof(SlotBarriers, empty);
  }

  [[nodiscard]] __device__ __forceinline__ bool is_full() const {
    return mbarrier_test(full_, parity_);
  }
  __device__ __forceinline__ void wait_full() const { mbarrier_wait(full(), parity_); }
  /// Returns at once in the first round.
  __device__ __forceinline__ void wait_empty() const { mbarrier_wait(empty(), parity_ ^ 1); }

  __device__ __forceinline__ void advance() {
    const bool wraps = full_ == last_;
    full_ = wraps ? first_ : full_ + sizeof(SlotBarriers);
    slot_ = wraps ? first_slot_ : slot_ + slot_bytes_;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  std::uint32_t first_;
  std::uint32_t last_;
  std::uint32_t first_slot_;
  std::uint32_t slot_bytes_;
  std::uint32_t full_ = first_;
  std::uint32_t slot_ = first_slot_;
  unsigned parity_ = 0;
};

}  // namespace tilewright::cuda
