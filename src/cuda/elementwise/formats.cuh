// Between a thread's packets and the values that it computes on.
#pragma once

#include "cuda/arch/convert.cuh"
#include "cuda/elementwise/thread.cuh"
#include "numeric/cast.h"

namespace tilewright::cuda {

template <class Element, class Value, int kValues>
__device__ __forceinline__ void unpack_as(const Packets& packets, Value (&values)[kValues]) {
  constexpr int kEach = kValues / kThreadPackets;
#pragma unroll
  for (int i = 0; i < kValues; ++i) {
    const auto element = element_of<Element>(packets[i / kEach], i % kEach);
    if constexpr (std::is_same_v<Element, Value>) {
      values[i] = element;
    } else {
      values[i] = scalar::convert<Value>(element);
    }
  }
}

template <class Element, class Value, int kValues>
__device__ __forceinline__ Packets pack_as(const Value (&values)[kValues]) {
  constexpr int kEach = kValues / kThreadPackets;
  Packets packets{};
#pragma unroll
  for (int i = 0; i < kValues; ++i) {
    set_element(packets[i / kEach], i % kEach, scalar::convert<Element>(values[i]));
  }
  return packets;
}

/// For narrow floats of kBytes. Packets of fewer than a word's elements are padded.
template <int kBytes, int kValues>
__device__ __forceinline__ void unpack_narrow(const Packets& packets, DType dtype,
                                              float (&values)[kValues]) {
  constexpr int kEach = kValues / kThreadPackets;
  constexpr int kWords = (kEach * kBytes + 3) / 4;
  constexpr int kPadded = kWords * 4 / kBytes;
  std::uint32_t words[kThreadPackets * kWords];
  float padded[kThreadPackets * kPadded];
#pragma unroll
  for (int i = 0; i < kThreadPackets * kWords; ++i) words[i] = packets[i / kWords][i % kWords];
  unpack<kBytes>(words, kBytes == 1 ? DType::kFloat8E4M3 : dtype, padded);
#pragma unroll
  for (int i = 0; i < kValues; ++i) values[i] = padded[i / kEach * kPadded + i % kEach];
}

template <int kBytes, int kValues>
__device__ __forceinline__ Packets pack_narrow(const float (&values)[kValues], DType dtype) {
  constexpr int kEach = kValues / kThreadPackets;
  constexpr int kWords = (kEach * kBytes + 3) / 4;
  constexpr int kPadded = kWords * 4 / kBytes;
  float padded[kThreadPackets * kPadded]{};
  std::uint32_t words[kThreadPackets * kWords];
#pragma unroll
  for (int i = 0; i < kValues; ++i) padded[i / kEach * kPadded + i % kEach] = values[i];
  pack<kBytes>(padded, kBytes == 1 ? DType::kFloat8E4M3 : dtype, words);
  Packets packets{};
#pragma unroll
  for (int i = 0; i < kThreadPackets * kWords; ++i) packets[i / kWords][i % kWords] = words[i];
  return packets;
}

}  // namespace tilewright::cuda
