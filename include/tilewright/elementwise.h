// Elementwise functions, casts and table lookups. docs/operators.md gives each contract.
//
// Each writes into the caller's output. `prepare_*` returns a Call that also tells the output's
// shape and the plan. The functions with no options of their own are in tilewright/function.h.
#pragma once

#include <cstdint>
#include <memory>
#include <variant>

#include "tilewright/function.h"  // IWYU pragma: export
#include "tilewright/operand.h"   // IWYU pragma: export

namespace tilewright {

using Number = std::variant<double, std::int64_t, std::uint64_t>;

enum class Approximation : std::uint8_t { kNone, kTanh };

struct GeluOptions {
  Approximation approximate = Approximation::kNone;
  Precision precision = Precision::kStrict;
};

struct TakeOptions {
  /// The result for an index outside the table. In an unsigned dtype, -1 has every bit set.
  Number fill = std::int64_t{-1};
};

/// Converts to the dtype of y.
void cast(const Tensor& x, const MutableTensor& y, const Context& context = {});
std::unique_ptr<Call> prepare_cast(const Tensor& x, DType dtype);

/// table[index], for a table with one axis.
void take(const Tensor& table, const Tensor& index, const MutableTensor& y,
          const TakeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_take(const Tensor& table, const Tensor& index,
                                   const TakeOptions& options = {});

/// x times the normal distribution's probability below x, or the tanh form of that.
void gelu(const Tensor& x, const MutableTensor& y, const GeluOptions& options = {},
          const Context& context = {});
std::unique_ptr<Call> prepare_gelu(const Tensor& x, const GeluOptions& options = {});

}  // namespace tilewright
