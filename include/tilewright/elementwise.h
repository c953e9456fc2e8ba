// Elementwise functions, casts and table lookups. docs/operators.md gives each contract.
//
// Each writes into the caller's output. `prepare_*` returns a Call that also tells the output's
// shape and the plan; the named functions all share `prepare_elementwise`.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <variant>

#include "tilewright/call.h"
#include "tilewright/function.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// A tensor that broadcasts by NumPy's rule, or a number, which leaves the result's dtype to the
/// tensors.
using Operand = std::variant<Tensor, double, std::int64_t, std::uint64_t>;

using Number = std::variant<double, std::int64_t, std::uint64_t>;

struct ElementwiseOptions {
  Precision precision = Precision::kStrict;
};

enum class Approximation : std::uint8_t { kNone, kTanh };

struct GeluOptions {
  Approximation approximate = Approximation::kNone;
  Precision precision = Precision::kStrict;
};

struct TakeOptions {
  /// The result for an index outside the table. In an unsigned dtype, -1 has every bit set.
  Number fill = std::int64_t{-1};
};

/// Any function, of as many operands as it takes. At least one is a tensor.
void elementwise(Function function, std::initializer_list<Operand> operands, const MutableTensor& y,
                 const ElementwiseOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_elementwise(Function function, std::span<const Operand> operands,
                                          const ElementwiseOptions& options = {});

/// Converts to the dtype of y.
void cast(const Tensor& x, const MutableTensor& y, const Context& context = {});
std::unique_ptr<Call> prepare_cast(const Tensor& x, DType dtype);

/// table[index], for a table with one axis.
void take(const Tensor& table, const Tensor& index, const MutableTensor& y,
          const TakeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_take(const Tensor& table, const Tensor& index,
                                   const TakeOptions& options = {});

// Arithmetic.

inline void add(const Operand& a, const Operand& b, const MutableTensor& y,
                const Context& context = {}) {
  elementwise(Function::kAdd, {a, b}, y, {}, context);
}
inline void subtract(const Operand& a, const Operand& b, const MutableTensor& y,
                     const Context& context = {}) {
  elementwise(Function::kSubtract, {a, b}, y, {}, context);
}
inline void multiply(const Operand& a, const Operand& b, const MutableTensor& y,
                     const Context& context = {}) {
  elementwise(Function::kMultiply, {a, b}, y, {}, context);
}
inline void divide(const Operand& a, const Operand& b, const MutableTensor& y,
                   const Context& context = {}) {
  elementwise(Function::kDivide, {a, b}, y, {}, context);
}
inline void maximum(const Operand& a, const Operand& b, const MutableTensor& y,
                    const Context& context = {}) {
  elementwise(Function::kMaximum, {a, b}, y, {}, context);
}
inline void minimum(const Operand& a, const Operand& b, const MutableTensor& y,
                    const Context& context = {}) {
  elementwise(Function::kMinimum, {a, b}, y, {}, context);
}
inline void clip(const Tensor& x, const Operand& lo, const Operand& hi, const MutableTensor& y,
                 const Context& context = {}) {
  elementwise(Function::kClip, {x, lo, hi}, y, {}, context);
}
inline void relu(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kRelu, {x}, y, {}, context);
}

// Exact by IEEE 754.

inline void abs(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAbs, {x}, y, {}, context);
}
inline void negative(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kNegative, {x}, y, {}, context);
}
inline void copysign(const Operand& a, const Operand& b, const MutableTensor& y,
                     const Context& context = {}) {
  elementwise(Function::kCopysign, {a, b}, y, {}, context);
}
inline void nextafter(const Operand& a, const Operand& b, const MutableTensor& y,
                      const Context& context = {}) {
  elementwise(Function::kNextafter, {a, b}, y, {}, context);
}
inline void round(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kRound, {x}, y, {}, context);
}
inline void round_away(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kRoundAway, {x}, y, {}, context);
}
inline void trunc(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kTrunc, {x}, y, {}, context);
}
inline void floor(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kFloor, {x}, y, {}, context);
}
inline void ceil(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kCeil, {x}, y, {}, context);
}
inline void sqrt(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kSqrt, {x}, y, {}, context);
}
inline void reciprocal(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kReciprocal, {x}, y, {}, context);
}
inline void ldexp(const Tensor& x, const Operand& exponent, const MutableTensor& y,
                  const Context& context = {}) {
  elementwise(Function::kLdexp, {x, exponent}, y, {}, context);
}
inline void ilogb(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kIlogb, {x}, y, {}, context);
}
inline void isnan(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kIsnan, {x}, y, {}, context);
}
inline void isinf(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kIsinf, {x}, y, {}, context);
}
inline void signbit(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kSignbit, {x}, y, {}, context);
}

// Our own strict code, within 4 ULP.

inline void exp(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                const Context& context = {}) {
  elementwise(Function::kExp, {x}, y, options, context);
}
inline void log(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                const Context& context = {}) {
  elementwise(Function::kLog, {x}, y, options, context);
}
inline void sigmoid(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                    const Context& context = {}) {
  elementwise(Function::kSigmoid, {x}, y, options, context);
}
inline void silu(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                 const Context& context = {}) {
  elementwise(Function::kSilu, {x}, y, options, context);
}
inline void tanh(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                 const Context& context = {}) {
  elementwise(Function::kTanh, {x}, y, options, context);
}
inline void erf(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                const Context& context = {}) {
  elementwise(Function::kErf, {x}, y, options, context);
}
inline void gelu(const Tensor& x, const MutableTensor& y, const GeluOptions& options = {},
                 const Context& context = {}) {
  const bool by_tanh = options.approximate == Approximation::kTanh;
  elementwise(by_tanh ? Function::kGeluTanh : Function::kGelu, {x}, y,
              {.precision = options.precision}, context);
}
inline void rsqrt(const Tensor& x, const MutableTensor& y, const ElementwiseOptions& options = {},
                  const Context& context = {}) {
  elementwise(Function::kRsqrt, {x}, y, options, context);
}

// From a math library: tier 2.

inline void pow(const Operand& a, const Operand& b, const MutableTensor& y,
                const Context& context = {}) {
  elementwise(Function::kPow, {a, b}, y, {}, context);
}
inline void sin(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kSin, {x}, y, {}, context);
}
inline void cos(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kCos, {x}, y, {}, context);
}
inline void tan(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kTan, {x}, y, {}, context);
}
inline void asin(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAsin, {x}, y, {}, context);
}
inline void acos(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAcos, {x}, y, {}, context);
}
inline void atan(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAtan, {x}, y, {}, context);
}
inline void atan2(const Operand& a, const Operand& b, const MutableTensor& y,
                  const Context& context = {}) {
  elementwise(Function::kAtan2, {a, b}, y, {}, context);
}
inline void sinh(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kSinh, {x}, y, {}, context);
}
inline void cosh(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kCosh, {x}, y, {}, context);
}
inline void asinh(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAsinh, {x}, y, {}, context);
}
inline void acosh(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAcosh, {x}, y, {}, context);
}
inline void atanh(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kAtanh, {x}, y, {}, context);
}
inline void expm1(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kExpm1, {x}, y, {}, context);
}
inline void log1p(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kLog1p, {x}, y, {}, context);
}
inline void log10(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kLog10, {x}, y, {}, context);
}
inline void hypot(const Operand& a, const Operand& b, const MutableTensor& y,
                  const Context& context = {}) {
  elementwise(Function::kHypot, {a, b}, y, {}, context);
}
inline void erfinv(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kErfinv, {x}, y, {}, context);
}
inline void gamma(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kGamma, {x}, y, {}, context);
}
inline void lgamma(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kLgamma, {x}, y, {}, context);
}
inline void i0(const Tensor& x, const MutableTensor& y, const Context& context = {}) {
  elementwise(Function::kI0, {x}, y, {}, context);
}

}  // namespace tilewright
