// The activations of precision="fast", on the hardware's exponential and reciprocal. Each is within
// 2^-15 relative until its sigmoid or tail falls under 2^-126, where it becomes zero.
#pragma once

#include "numeric/scalar.h"

namespace tilewright::cuda::fast {

inline constexpr float kLog2E = 0x1.715476p0F;

__device__ __forceinline__ float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

template <Activation kActivation>
__device__ __forceinline__ float activate(float gate, [[maybe_unused]] float alpha) {
  if constexpr (kActivation == Activation::kSilu) {
    return gate * reciprocal(1.0F + exp2(alpha * -kLog2E * gate));
  } else if constexpr (kActivation == Activation::kGeluTanh) {
    return gate * reciprocal(1.0F + exp2(-kLog2E * scalar::gelu_tanh_argument(gate)));
  } else {
    const float a = fminf(fabsf(gate), scalar::kTailEnd);
    const float factor = scalar::normal_tail_factor(a * reciprocal(a + scalar::kTailPole));
    return fmaf(-a * factor, exp2(-0.5F * kLog2E * a * a), scalar::positive_part(gate));
  }
}

}  // namespace tilewright::cuda::fast
