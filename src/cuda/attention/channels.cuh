// A thread's neighbouring channels of one head. A power of two of neighbouring lanes share the
// head.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/common/dynamic_codes.cuh"
#include "cuda/common/rotate.cuh"
#include "numeric/attention/formulas.h"
#include "plan/attention/tiling.h"

namespace tilewright::cuda {

using Channels = float[kThreadChannels];

/// The part of a head, in any dtype and strides, that starts at a thread's first channel.
class ChannelRun {
 public:
  /// `count` may be more than the thread takes, or none.
  __device__ __forceinline__ ChannelRun(std::byte* head, std::int64_t stride, DType dtype,
                                        int first, int count)
      : first_(head + first * stride), stride_(stride), dtype_(dtype), count_(count - first) {}

  __device__ __forceinline__ void prefetch() const {
    if (count_ > 0) asm volatile("prefetch.global.L2 [%0];" ::"l"(first_));
  }

  /// Channels that the head doesn't have are 0.
  __device__ __forceinline__ void load(Channels& values) const {
    if (in_packets<2, kThreadChannels>()) {
      load_packets<2>(values);
    } else if (in_packets<4, kThreadChannels>()) {
      load_packets<4>(values);
    } else {
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i)
        values[i] = widen(i < count_ ? load_float_bits(first_ + i * stride_, dtype_) : 0, dtype_);
    }
  }

  template <int kCount>
  __device__ __forceinline__ void store(const float (&values)[kCount]) const {
    if (dtype_ == DType::kFloat32) {
      store_as<4>(values);
    } else {
      store_as<2>(values);
    }
  }

 private:
  template <int kBytes, int kCount>
  [[nodiscard]] __device__ __forceinline__ bool in_packets() const {
    return (dtype_ == DType::kFloat32) == (kBytes == 4) && stride_ == kBytes && count_ >= kCount &&
           reinterpret_cast<std::uintptr_t>(first_) % kPacketBytes == 0;
  }

  template <int kBytes>
  __device__ __forceinline__ void load_packets(Channels& values) const {
    std::uint32_t words[kThreadChannels * kBytes / 4];
#pragma unroll
    for (int i = 0; i < kBytes; ++i) {
      const auto packet = read_element<uint4>(first_ + i * kPacketBytes);
      words[4 * i] = packet.x;
      words[4 * i + 1] = packet.y;
      words[4 * i + 2] = packet.z;
      words[4 * i + 3] = packet.w;
    }
    unpack<kBytes>(words, kBytes == 4 ? DType::kFloat32 : dtype_, values);
  }

  template <int kBytes, int kCount>
  __device__ __forceinline__ void store_as(const float (&values)[kCount]) const {
    std::uint32_t words[kCount * kBytes / 4];
    pack<kBytes>(values, dtype_, words);
    if (in_packets<kBytes, kCount>()) {
#pragma unroll
      for (int i = 0; i < kCount * kBytes / 4; i += 4)
        write_element(first_ + 4 * i, uint4{words[i], words[i + 1], words[i + 2], words[i + 3]});
      return;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < count_)
        write_element(first_ + i * stride_,
                      static_cast<UnsignedOf<kBytes>>(words[i * kBytes / 4] >> i * kBytes % 4 * 8));
    }
  }

  std::byte* first_;
  std::int64_t stride_;
  DType dtype_;
  int count_;
};

/// Makes int8 codes, and returns the head's scale. The whole warp calls it.
__device__ __forceinline__ float quantize_head(Channels& values, int head_dim, int lanes,
                                               bool rotates, uint4& codes) {
  if (rotates)
    rotate<kThreadChannels, true>(values, min(head_dim & -head_dim, kMaxRotation), lanes,
                                  kAllLanes);
  float amax = largest_magnitude(values, 0);
  for (int distance = 1; distance < lanes; distance *= 2)
    amax = scalar::at_least_or_nan(amax, __shfl_xor_sync(kAllLanes, amax, distance));
  const scalar::DynamicScale found = scalar::dynamic_scale(amax, DType::kInt8);
  std::uint32_t words[4];
  encode_dynamically([&](int i) { return values[i]; }, found, DType::kInt8, words);
  codes = {words[0], words[1], words[2], words[3]};
  return found.scale;
}

/// Turns a query's channels into an operand of kDType, calls `put(index, packet)` for each 16 bytes
/// of it, and returns the query's `row_factor`. The whole warp calls it.
template <DType kDType, class Put>
__device__ __forceinline__ float encode_query(const AttentionProblem& problem, Channels& values,
                                              int lanes, const Put& put) {
  float scale = 1;
  if constexpr (kDType == DType::kInt8) {
    uint4 codes;
    scale = quantize_head(values, problem.head_dim, lanes, /*rotates=*/true, codes);
    put(0, codes);
  } else {
    std::uint32_t words[kThreadChannels / 2];
    pack<2>(values, kDType, words);
    put(0, uint4{words[0], words[1], words[2], words[3]});
    put(1, uint4{words[4], words[5], words[6], words[7]});
  }
  return scalar::row_factor(scale, problem.scale);
}

}  // namespace tilewright::cuda
