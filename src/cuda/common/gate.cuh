// SwiGLU on a thread's values. Options are branches around all of them, which costs little.
#pragma once

#include "core/gate.h"
#include "cuda/arch/fast_math.cuh"
#include "numeric/scalar.h"

namespace tilewright::cuda {

template <bool kMayBeFast, Activation kActivation, int kCount>
__device__ __forceinline__ void activate_values(const GateFormula& formula,
                                                float (&gates)[kCount]) {
  if (kMayBeFast && formula.fast) {
#pragma unroll
    for (float& gate : gates) gate = fast::activate<kActivation>(gate, formula.alpha);
  } else {
#pragma unroll
    for (float& gate : gates) gate = scalar::activate<kActivation>(gate, formula.alpha);
  }
}

/// `values` come as the gates.
template <bool kMayBeFast, int kCount>
__device__ __forceinline__ void gate_values(const GateFormula& formula, float (&values)[kCount],
                                            float (&linear)[kCount]) {
  if (formula.clamps) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = scalar::clamp_gate(values[i], formula.clamp);
      linear[i] = scalar::clamp_linear(linear[i], formula.clamp);
    }
  }
  if (formula.activation == Activation::kSilu) {
    activate_values<kMayBeFast, Activation::kSilu>(formula, values);
  } else if (formula.activation == Activation::kGelu) {
    activate_values<kMayBeFast, Activation::kGelu>(formula, values);
  } else {
    activate_values<kMayBeFast, Activation::kGeluTanh>(formula, values);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = scalar::apply_gate(values[i], linear[i], formula.linear_bias);
  }
}

}  // namespace tilewright::cuda
