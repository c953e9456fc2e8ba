// What both halves of the transpose through shared memory know of a block's tile.
// plan/layout/gather_layout.h has the terms.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/bytes.h"
#include "plan/layout/gather_layout.h"

namespace tilewright::cuda {

inline constexpr std::uint32_t kBothHalves = 0x10001;

template <class Unit>
using StoreOf = std::conditional_t<(sizeof(Unit) < 4), std::uint32_t, Unit>;

struct GatherLaunch {
  const std::byte* source;
  std::byte* target;
  // The source's lowest byte, and the one past its highest.
  const std::byte* first;
  const std::byte* end;
  // The low bits of the addresses of the packets that those split, or else 1.
  std::array<std::uint32_t, 2> end_packets;
  GatherLayout layout;
};

class GatherTile {
 public:
  __device__ __forceinline__ GatherTile(const GatherLaunch& launch, std::byte* shared)
      : launch_(launch),
        layout_(launch.layout),
        window_(static_cast<std::uint32_t>(__cvta_generic_to_shared(shared))) {
    const auto [source, target, along_rows, along_runs] =
        layout_.grid.at(static_cast<int>(blockIdx.x));
    source_ = launch.source + source;
    target_ = launch.target + target;
    row_bytes_ = layout_.row_bytes.at(along_rows);
    runs_ = layout_.runs.at(along_rows);
    rows_ = layout_.rows.at(along_runs);
    run_bytes_ = layout_.run_bytes.at(along_runs);
    first_row_ = static_cast<int>(along_runs) * layout_.first_row_step;
    first_run_ = static_cast<int>(along_rows) * layout_.first_run_step;
    const std::int64_t first_byte =
        layout_.first_run_step == 0 ? 0 : along_rows * layout_.row_bytes.step;
    staging_ = (window_ & 0xFFFF) - static_cast<std::uint32_t>(first_byte);
    has_heads_ = !layout_.has_halo || along_runs == 0;
    const bool reaches_end =
        along_runs * layout_.run_bytes.step + run_bytes_ == layout_.run_bytes.total;
    has_edges_ = layout_.has_edges && (has_heads_ || reaches_end);
  }

 protected:
  static __device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }

  static __device__ __forceinline__ int misalignment(const std::byte* address, int multiple) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(address)) & (multiple - 1);
  }

  // Places in shared memory are the low 16 bits of addresses, which saves adding a base to each.
  [[nodiscard]] __device__ __forceinline__ std::byte* at(std::uint32_t places, int half = 0) const {
    return static_cast<std::byte*>(
        __cvta_shared_to_generic(__byte_perm(places, window_, half == 0 ? 0x7610 : 0x7632)));
  }

  // Of one place, or of two that share the word.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t swizzle(std::uint32_t places) const {
    return places ^ ((places >> layout_.swizzle_shift) & (layout_.swizzle_mask * kBothHalves));
  }

  template <class Unit>
  static __device__ __forceinline__ int skew_of(const std::byte* row) {
    return sizeof(Unit) < 4 ? misalignment(row, 4) : 0;
  }

  const GatherLaunch& launch_;
  const GatherLayout& layout_;
  std::uint32_t window_;
  const std::byte* source_;
  std::byte* target_;
  int row_bytes_;
  int rows_;
  int run_bytes_;
  int runs_;
  int first_row_;
  int first_run_;
  // What to add to the offsets of run_walk. Both may wrap.
  std::uint32_t staging_;
  bool has_heads_;
  bool has_edges_;
};

}  // namespace tilewright::cuda
