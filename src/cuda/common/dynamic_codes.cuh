// A thread's two steps of dynamic quantization, before and after its team agrees on the amax.
#pragma once

#include <cstdint>

#include "cuda/arch/convert.cuh"

namespace tilewright::cuda {

/// The largest of `amax` and the values' magnitudes, or NaN if there is one.
template <int kCount>
__device__ __forceinline__ float largest_magnitude(const float (&values)[kCount], float amax) {
  float amaxes[2] = {amax, 0};  // Two chains halve the latency.
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    amaxes[i % 2] = scalar::at_least_or_nan(fabsf(values[i]), amaxes[i % 2]);
  }
  return scalar::at_least_or_nan(amaxes[0], amaxes[1]);
}

/// Packs the codes of `value(0)`, `value(1)` and so on.
template <class Value, int kWords>
__device__ __forceinline__ void encode_dynamically(const Value& value, scalar::DynamicScale found,
                                                   DType codes, std::uint32_t (&words)[kWords]) {
  float scaled[4 * kWords];
#pragma unroll
  for (int i = 0; i < 4 * kWords; ++i) scaled[i] = value(i) * found.inverse;
  pack<1>(scaled, codes, words);
#pragma unroll
  for (std::uint32_t& word : words) word = found.inverse == 0 ? 0 : word;
}

}  // namespace tilewright::cuda
