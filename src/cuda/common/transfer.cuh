// Moves a thread's part of a row between global memory and its slots or registers, in the widest
// requests that its strides and alignment allow.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/common/slots.cuh"

namespace tilewright::cuda {

/// A thread's `count` elements of one row in global memory: runs of neighbours, one run for each
/// packet, with the runs of the other `lanes` between them.
struct Elements {
  std::byte* first;
  std::int64_t stride;  // Bytes from one column to the next.
  int count;
  int lanes;

  /// Calls `visit(index, address)` for every kStep-th of kCount elements, whether it exists or not.
  /// Pass the stride as a constant where it is known, and the offsets become constants too.
  template <int kRun, int kCount, int kStep, class Visit>
  __device__ __forceinline__ void walk(std::int64_t column_stride, Visit visit) const {
    std::byte* run = first;
#pragma unroll
    for (int start = 0; start < kCount; start += kRun) {
#pragma unroll
      for (int index = 0; index < kRun; index += kStep)
        visit(start + index, run + index * column_stride);
      run += lanes * kRun * column_stride;
    }
  }

  /// Whether the elements are contiguous, and can move kWidth bytes at a time.
  template <int kBytes, int kWidth>
  [[nodiscard]] __device__ __forceinline__ bool aligned() const {
    const auto low_bits = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(first));
    return stride == kBytes &&
           ((low_bits % kWidth) | (static_cast<unsigned>(count) % (kWidth / kBytes))) == 0;
  }
};

template <int kRun, int kBytes, int kCount, int kWidth, bool kShared = false>
__device__ __forceinline__ void copy_by(Slots target, const Elements& source, std::int64_t stride) {
  source.walk<kRun, kCount, kWidth / kBytes>(stride, [&](int index, const std::byte* address) {
    cp_async<kWidth, kShared>(target.address(index * kBytes), address, index < source.count);
  });
}

/// Elements too narrow for an asynchronous copy go through registers, all in flight together.
template <int kRun, int kBytes, int kCount, class Consume>
__device__ __forceinline__ void load_each(const Elements& source, Consume consume) {
  std::uint32_t values[kCount];
  const auto load = [&](int index, const std::byte* address) {
    values[index] = index < source.count ? load_bits<kBytes>(address) : 0;
  };
  if (source.stride == kBytes) {
    source.walk<kRun, kCount, 1>(kBytes, load);
  } else {
    source.walk<kRun, kCount, 1>(source.stride, load);
  }
  consume(values);
}

/// For any stride and alignment.
template <int kRun, int kBytes, int kCount>
__device__ __noinline__ void gather(Slots target, Elements source) {
  constexpr int kWide = kRun * kBytes < 8 ? 4 : 8;
  if (source.aligned<kBytes, kWide>()) {
    copy_by<kRun, kBytes, kCount, kWide>(target, source, kBytes);
  } else if (source.aligned<kBytes, 4>()) {
    copy_by<kRun, kBytes, kCount, 4>(target, source, kBytes);
  } else if constexpr (kBytes == 4) {
    copy_by<kRun, kBytes, kCount, 4>(target, source, source.stride);
  } else {
    load_each<kRun, kBytes, kCount>(source, [&](const std::uint32_t* values) {
      std::uint32_t words[kCount * kBytes / 4] = {};
#pragma unroll
      for (int i = 0; i < kCount; ++i) words[i * kBytes / 4] |= values[i] << (i * kBytes % 4 * 8);
      target.write(words);
    });
  }
}

/// Starts copying up to kCount elements, so that they lie side by side in `target`. With
/// kAligned, the caller knows that they are aligned, whole runs.
template <int kRun, int kBytes, int kCount, bool kAligned = false, bool kShared = false>
__device__ __forceinline__ void fetch(Slots target, const Elements& source) {
  constexpr int kWidth = kRun * kBytes < 16 ? kRun * kBytes : 16;
  if (kAligned || source.aligned<kBytes, kWidth>()) {
    copy_by<kRun, kBytes, kCount, kWidth, kShared>(target, source, kBytes);
  } else {
    gather<kRun, kBytes, kCount>(target, source);
  }
}

template <int kRun, int kCount>
__device__ __noinline__ void gather_widened(Slots target, Elements source, DType dtype) {
  load_each<kRun, 2, kCount>(source, [&](const std::uint32_t* values) {
    std::uint32_t words[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) words[i] = __float_as_uint(widen(values[i], dtype));
    target.write(words);
  });
}

/// Like `fetch`, for a parameter: 16-bit floats become float32.
template <int kRun, int kCount>
__device__ __forceinline__ void fetch_widened(Slots target, const Elements& source, DType dtype) {
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16) {
    gather_widened<kRun, kCount>(target, source, dtype);
  } else {
    // Without L1, the teams of short rows would all queue for the same few lines of L2.
    fetch<kRun, 4, kCount, /*kAligned=*/false, /*kShared=*/true>(target, source);
  }
}

/// Asks for 128 bytes to be brought into the L2 cache. That cache is coherent, so this is safe
/// while an earlier kernel may still write them.
__device__ __forceinline__ void prefetch_line(const std::byte* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Prefetches a warp's elements, unless the row ends among them.
template <int kRun, int kCount>
__device__ __forceinline__ void prefetch(const Elements& source) {
  // Between them the lanes touch every kCount-th element, which is 128 bytes at most.
  const int ahead = lane_in_warp() * (kCount - kRun);
  if (source.count == kCount) prefetch_line(source.first + ahead * source.stride);
}

template <int kBytes>
__device__ __forceinline__ void store_bits(std::byte* address, const std::uint32_t* words,
                                           int byte) {
  const std::uint32_t* word = words + byte / 4;
  const std::uint32_t low = word[0] >> (byte % 4 * 8);
  if constexpr (kBytes == 1) *reinterpret_cast<std::uint8_t*>(address) = low;
  if constexpr (kBytes == 2) *reinterpret_cast<std::uint16_t*>(address) = low;
  if constexpr (kBytes == 4) *reinterpret_cast<std::uint32_t*>(address) = low;
  if constexpr (kBytes == 8) *reinterpret_cast<uint2*>(address) = {word[0], word[1]};
  if constexpr (kBytes == 16) {
    *reinterpret_cast<uint4*>(address) = {word[0], word[1], word[2], word[3]};
  }
}

template <int kRun, int kBytes, int kWidth, int kWords>
__device__ __forceinline__ void store_by(const Elements& target, std::int64_t stride,
                                         const std::uint32_t (&words)[kWords]) {
  target.walk<kRun, kWords * 4 / kBytes, kWidth / kBytes>(
      stride, [&](int index, std::byte* address) {
        if (index < target.count) store_bits<kWidth>(address, words, index * kBytes);
      });
}

/// Writes packed elements from registers to global memory.
template <int kRun, int kBytes, bool kAligned, int kWords>
__device__ __forceinline__ void scatter(const Elements& target,
                                        const std::uint32_t (&words)[kWords]) {
  constexpr int kWidth = kRun * kBytes;
  if (kAligned || target.aligned<kBytes, kWidth>()) {
    store_by<kRun, kBytes, kWidth>(target, kBytes, words);
  } else if (target.aligned<kBytes, kWidth / 2>()) {
    store_by<kRun, kBytes, kWidth / 2>(target, kBytes, words);
  } else if (target.stride == kBytes) {
    store_by<kRun, kBytes, kBytes>(target, kBytes, words);
  } else {
    store_by<kRun, kBytes, kBytes>(target, target.stride, words);
  }
}

}  // namespace tilewright::cuda
