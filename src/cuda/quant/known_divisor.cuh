// Static quantization by one scale, with the codes of `scale_statically` in half the instructions.
// A full division also takes a slow path for every zero.
#pragma once

#include "numeric/scalar.h"

namespace tilewright::cuda {

class KnownDivisor {
 public:
  /// Within these ranges, a quotient under 2^-70 or over 2^30 can't move a code by its last bit.
  static __device__ __forceinline__ bool suits(float scale, float offset) {
    const auto within = [](float x, float limit) {
      return fabsf(x) > 1 / limit && fabsf(x) < limit;
    };
    return within(scale, 0x1p30F) && (offset == 0 || within(offset, 0x1p20F));
  }

  __device__ __forceinline__ explicit KnownDivisor(float scale)
      : scale_(scale), inverse_(scalar::reciprocal(scale)) {}

  /// With a correctly rounded inverse, one correction rounds the quotient correctly, unless the
  /// remainder underflows. An exact estimate is kept for the sign of its zero.
  [[nodiscard]] __device__ __forceinline__ float divide(float x) const {
    const float estimate = x * inverse_;
    const float remainder = scalar::mul_add(-estimate, scale_, x);
    const bool corrects = remainder != 0 && fabsf(estimate) < 0x1p30F;
    return corrects ? scalar::mul_add(remainder, inverse_, estimate) : estimate;
  }

 private:
  float scale_;
  float inverse_;
};

}  // namespace tilewright::cuda
