// Finds each row's group from counts that the host never sees.
#pragma once

#include <cstdint>

#include "core/rows.h"
#include "cuda/arch/threads.cuh"

namespace tilewright::cuda {

/// Clamped, so that no count can lead out of bounds. kFromL2 is for a kernel that hasn't yet waited
/// for the one before it, and so may have old lines in L1.
template <bool kFromL2 = false>
__device__ __forceinline__ std::int64_t clamped_group_size(const RowGroups& groups,
                                                           std::int64_t rows, std::int64_t group) {
  const std::byte* address = groups.sizes + group * groups.stride;
  const auto load = [](const auto* size) -> std::int64_t { return kFromL2 ? __ldcg(size) : *size; };
  const std::int64_t count = groups.wide ? load(reinterpret_cast<const std::int64_t*>(address))
                                         : load(reinterpret_cast<const std::int32_t*>(address));
  return min(max(count, 0L), rows);
}

/// The sum over a whole warp's lanes up to this one, inclusive.
template <class Integer>
__device__ __forceinline__ Integer sum_up_to(int lane, Integer value) {
  for (int distance = 1; distance < kWarpThreads; distance *= 2) {
    const Integer below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value += below;
  }
  return value;
}

/// Follows a thread's rows, which only go up.
class GroupCursor {
 public:
  /// Whether `row` is in a new group. Whole warps call it; lane 0 has the lowest row.
  __device__ __forceinline__ bool seek(const RowGroups& groups, std::int64_t rows,
                                       std::int64_t row) {
    if (!__any_sync(kAllLanes, row >= end_)) return false;
    const int previous = group_;
    skip_to(groups, rows, __shfl_sync(kAllLanes, row, 0));
    while (row >= end_) {
      ++group_;
      end_ =
          group_ < groups.count ? end_ + clamped_group_size(groups, rows, group_) : INT64_MAX / 2;
    }
    return group_ != previous;
  }

  /// One past the group's last row.
  [[nodiscard]] __device__ __forceinline__ std::int64_t end() const { return end_; }

  /// The number of groups for a row past the last one.
  [[nodiscard]] __device__ __forceinline__ int group() const { return group_; }

 private:
  // Passes the groups that end at or before `row`, 32 at a time.
  __device__ __forceinline__ void skip_to(const RowGroups& groups, std::int64_t rows,
                                          std::int64_t row) {
    const int lane = thread_in_block() % kWarpThreads;
    int group = __shfl_sync(kAllLanes, group_, 0);
    std::int64_t end = __shfl_sync(kAllLanes, end_, 0);
    for (int passed = kWarpThreads; passed == kWarpThreads && end <= row;) {
      const int mine = group + 1 + lane;
      const std::int64_t sum =
          sum_up_to(lane, mine < groups.count ? clamped_group_size(groups, rows, mine) : 0);
      passed = __popc(__ballot_sync(kAllLanes, mine < groups.count && end + sum <= row));
      if (passed > 0) end += __shfl_sync(kAllLanes, sum, passed - 1);
      group += passed;
    }
    if (group > group_) {
      group_ = group;
      end_ = end;
    }
  }

  int group_ = -1;
  std::int64_t end_ = 0;
};

}  // namespace tilewright::cuda
