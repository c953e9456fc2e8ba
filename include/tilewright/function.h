#pragma once

#include <cstdint>

namespace tilewright {

/// The elementwise functions. tilewright/elementwise.h has each under its own name too.
enum class Function : std::uint8_t {
  // Arithmetic.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kClip,
  kRelu,
  // Exact by IEEE 754.
  kAbs,
  kNegative,
  kCopysign,
  kNextafter,
  kRound,
  kRoundAway,
  kTrunc,
  kFloor,
  kCeil,
  kSqrt,
  kReciprocal,
  kLdexp,
  kIlogb,
  kIsnan,
  kIsinf,
  kSignbit,
  // Our own strict code, within 4 ULP.
  kExp,
  kLog,
  kSigmoid,
  kSilu,
  kTanh,
  kErf,
  kGelu,
  kGeluTanh,
  kRsqrt,
  // From a math library: tier 2.
  kPow,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kAtan2,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kExpm1,
  kLog1p,
  kLog10,
  kHypot,
  kErfinv,
  kGamma,
  kLgamma,
  kI0,
};

}  // namespace tilewright
