// Rows that can't move in aligned packets go through a staging tile in shared memory, in which
// their elements lie side by side. The threads of one warp that share a row fill it and empty it
// together.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "core/problems/reduce.h"
#include "cuda/arch/cp_async.cuh"
#include "cuda/common/realign.cuh"
#include "cuda/common/slots.cuh"
#include "cuda/reduce/packets.cuh"
#include "plan/reduce/tiling.h"

namespace tilewright::cuda {

/// `count` elements of a fiber from `first` on, and this thread's place among those that copy them.
/// With kFlat the fiber is contiguous.
template <bool kFlat>
struct Stretch {
  const AxisGroup& axes;
  Role role;
  std::byte* fiber;
  std::int64_t first;
  int count;
  int lane;
  int lanes;

  template <int kBytes>
  [[nodiscard]] __device__ __forceinline__ std::byte* at(int i) const {
    return fiber + (kFlat ? (first + i) * kBytes : axes.offset(role, first + i));
  }

  template <int kBytes>
  [[nodiscard]] __device__ __forceinline__ bool is_contiguous() const {
    return kFlat || (axes.stride(role) == kBytes && axes.straight_from(first) >= count);
  }
};

/// The elements of a stretch along one or two axes, as for the channels of NCHW. The few carries
/// from one to the other can be counted in 32 bits.
class Runs {
 public:
  template <bool kFlat>
  __device__ __forceinline__ explicit Runs(const Stretch<kFlat>& part)
      : start_(part.template at<1>(0)),
        stride_(part.axes.stride(part.role)),
        jump_(part.axes.axes[1].strides[part.role] - part.axes.run() * stride_) {
    const std::int64_t run = min(part.axes.run(), std::int64_t{kWarpThreads} * kThreadValues);
    before_ = static_cast<unsigned>(run - min(part.axes.straight_from(part.first), run));
    inverse_ = part.axes.rank == 1 ? 0 : ~0U / static_cast<unsigned>(run) + 1;
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* at(int i) const {
    return start_ + i * stride_ + __umulhi(before_ + i, inverse_) * jump_;
  }

 private:
  std::byte* start_;
  std::int64_t stride_;
  std::int64_t jump_;
  unsigned before_;
  unsigned inverse_;
};

template <int kBytes>
__device__ __forceinline__ void copy_element(std::byte* shared, const std::byte* source) {
  if constexpr (kBytes == 4) {
    cp_async<4>(shared_address(shared), source);
  } else {  // Too narrow for an asynchronous copy.
    write_element(shared, read_element<UnsignedOf<kBytes>>(source));
  }
}

template <int kBytes, bool kFlat>
__device__ __forceinline__ void gather_staging(const Stretch<kFlat>& part, std::byte* staging) {
  if (part.axes.rank > 2) {
#pragma unroll 1
    for (int i = part.lane; i < part.count; i += part.lanes) {
      copy_element<kBytes>(staging + i * kBytes, part.template at<kBytes>(i));
    }
    return;
  }
  const Runs runs(part);
  constexpr int kBatch = kBytes == 4 ? 4 : kThreadValues / 2;  // Loads that are in flight together.
#pragma unroll 1
  for (int first = part.lane; first < part.count; first += kBatch * part.lanes) {
    UnsignedOf<kBytes> loaded[kBatch];
#pragma unroll
    for (int step = 0; step < kBatch; ++step) {
      const int i = first + step * part.lanes;
      if constexpr (kBytes == 4) {
        cp_async<4>(shared_address(staging + i * kBytes), runs.at(i), i < part.count);
      } else {
        loaded[step] = read_element<UnsignedOf<kBytes>>(runs.at(min(i, part.count - 1)));
      }
    }
    if constexpr (kBytes < 4) {
#pragma unroll
      for (int step = 0; step < kBatch; ++step)
        write_element(staging + (first + step * part.lanes) * kBytes, loaded[step]);
    }
  }
}

template <int kBytes, bool kFlat>
__device__ __forceinline__ void scatter_staging(const Stretch<kFlat>& part,
                                                const std::byte* staging) {
  const Runs runs(part);
#pragma unroll 2
  for (int i = part.lane; i < part.count; i += part.lanes) {
    write_element(part.axes.rank > 2 ? part.template at<kBytes>(i) : runs.at(i),
                  read_element<UnsignedOf<kBytes>>(staging + i * kBytes));
  }
}

/// Starts to fill the staging tile, which is ready after `await_staging`. Returns where in it the
/// first element is: contiguous rows keep their alignment.
template <int kBytes, bool kFlat>
__device__ __forceinline__ int fill_staging(const Stretch<kFlat>& part, std::byte* staging) {
  if (!part.template is_contiguous<kBytes>()) {
    gather_staging<kBytes>(part, staging);
    return 0;
  }
  const std::byte* source = part.template at<kBytes>(0);
  const Parts parts(source, part.count * kBytes);
  const int shift = static_cast<int>(shift_of(source));
  const std::uint32_t target = shared_address(staging + shift);
#pragma unroll
  for (int unit = 0; unit < kThreadValues * kBytes / 16; ++unit) {
    const unsigned byte = parts.head + 16 * (part.lane + unit * part.lanes);
    cp_async<16>(target + byte, source + byte, byte < parts.tail);
  }
#pragma unroll 1
  for (unsigned edge = part.lane * kBytes; edge < parts.edges; edge += part.lanes * kBytes) {
    copy_element<kBytes>(staging + shift + parts.edge(edge), source + parts.edge(edge));
  }
  return shift;
}

__device__ __forceinline__ void await_staging() {
  cp_async_wait_all();
  __syncwarp();
}

/// The first element is at the start of the staging tile.
template <int kBytes, bool kFlat>
__device__ __forceinline__ void empty_staging(const Stretch<kFlat>& part,
                                              const std::byte* staging) {
  if (!part.template is_contiguous<kBytes>()) {
    scatter_staging<kBytes>(part, staging);
    return;
  }
  store_shifted<kBytes, kThreadValues * kBytes / 16>(part.template at<kBytes>(0), staging,
                                                     part.count * kBytes, {part.lane, part.lanes});
}

}  // namespace tilewright::cuda
