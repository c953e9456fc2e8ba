// SwiGLU and its relatives, which both the quantizers and a product's epilogue can apply.
#pragma once

#include "tilewright/quant.h"

namespace tilewright {

struct GateFormula {
  Activation activation = Activation::kSilu;
  bool clamps = false;
  /// Hardware approximations may stand in for the strict functions.
  bool fast = false;
  float clamp = 0;
  float alpha = 1;
  float linear_bias = 0;
};

}  // namespace tilewright
