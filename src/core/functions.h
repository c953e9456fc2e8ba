// The table of elementwise functions.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tilewright/dtype.h"
#include "tilewright/function.h"

namespace tilewright {

inline constexpr int kMaxInputs = 3;

/// What the engine computes on, and where the formula is.
enum class Lanes : std::uint8_t {
  kFloats,     // numeric/functions-inl.h.
  kLibrary,    // Floats too, by the back end's math library.
  kFloatBits,  // numeric/integers.h. Every operand has the result's dtype.
  kIntegers,   // The same.
  kCast,       // numeric/cast.h.
  kLookup,     // Indices into a table.
};

struct FunctionInfo {
  std::string_view name;
  std::array<std::string_view, kMaxInputs> arguments{"x"};
  /// The lanes that floats take.
  Lanes floats = Lanes::kFloats;
  bool takes_integers = false;
  /// By default, the inputs' dtype.
  std::optional<DType> result{};
  /// On a GPU.
  bool has_fast_form = false;

  [[nodiscard]] constexpr int inputs() const {
    int count = 0;
    while (count < kMaxInputs && !arguments[count].empty()) ++count;
    return count;
  }

  [[nodiscard]] constexpr bool runs_on(Lanes lanes) const {
    return lanes == Lanes::kIntegers ? takes_integers : lanes == floats;
  }
};

/// In the order of Function.
inline constexpr auto kFunctions = std::to_array<FunctionInfo>({
    {.name = "add", .arguments = {"a", "b"}, .takes_integers = true},
    {.name = "subtract", .arguments = {"a", "b"}, .takes_integers = true},
    {.name = "multiply", .arguments = {"a", "b"}, .takes_integers = true},
    {.name = "divide", .arguments = {"a", "b"}},
    {.name = "maximum", .arguments = {"a", "b"}, .takes_integers = true},
    {.name = "minimum", .arguments = {"a", "b"}, .takes_integers = true},
    {.name = "clip", .arguments = {"x", "lo", "hi"}, .takes_integers = true},
    {.name = "relu", .takes_integers = true},
    {.name = "abs", .floats = Lanes::kFloatBits, .takes_integers = true},
    {.name = "negative", .floats = Lanes::kFloatBits, .takes_integers = true},
    {.name = "copysign", .arguments = {"a", "b"}, .floats = Lanes::kFloatBits},
    {.name = "nextafter", .arguments = {"a", "b"}, .floats = Lanes::kFloatBits},
    {.name = "round"},
    {.name = "round_away"},
    {.name = "trunc"},
    {.name = "floor"},
    {.name = "ceil"},
    {.name = "sqrt"},
    {.name = "reciprocal"},
    {.name = "ldexp", .arguments = {"x", "exponent"}},
    {.name = "ilogb", .result = DType::kInt32},
    {.name = "isnan", .result = DType::kBool},
    {.name = "isinf", .result = DType::kBool},
    {.name = "signbit", .result = DType::kBool},
    {.name = "exp"},
    {.name = "log"},
    {.name = "sigmoid", .has_fast_form = true},
    {.name = "silu", .has_fast_form = true},
    {.name = "tanh"},
    {.name = "erf"},
    {.name = "gelu", .has_fast_form = true},
    {.name = "gelu", .has_fast_form = true},
    {.name = "rsqrt"},
    {.name = "pow", .arguments = {"a", "b"}, .floats = Lanes::kLibrary},
    {.name = "sin", .floats = Lanes::kLibrary},
    {.name = "cos", .floats = Lanes::kLibrary},
    {.name = "tan", .floats = Lanes::kLibrary},
    {.name = "asin", .floats = Lanes::kLibrary},
    {.name = "acos", .floats = Lanes::kLibrary},
    {.name = "atan", .floats = Lanes::kLibrary},
    {.name = "atan2", .arguments = {"a", "b"}, .floats = Lanes::kLibrary},
    {.name = "sinh", .floats = Lanes::kLibrary},
    {.name = "cosh", .floats = Lanes::kLibrary},
    {.name = "asinh", .floats = Lanes::kLibrary},
    {.name = "acosh", .floats = Lanes::kLibrary},
    {.name = "atanh", .floats = Lanes::kLibrary},
    {.name = "expm1", .floats = Lanes::kLibrary},
    {.name = "log1p", .floats = Lanes::kLibrary},
    {.name = "log10", .floats = Lanes::kLibrary},
    {.name = "hypot", .arguments = {"a", "b"}, .floats = Lanes::kLibrary},
    {.name = "erfinv", .floats = Lanes::kLibrary},
    {.name = "gamma", .floats = Lanes::kLibrary},
    {.name = "lgamma", .floats = Lanes::kLibrary},
    {.name = "i0", .floats = Lanes::kLibrary},
});
static_assert(kFunctions.size() == static_cast<std::size_t>(Function::kI0) + 1);

constexpr const FunctionInfo& info_of(Function function) {
  return kFunctions.at(static_cast<std::size_t>(function));
}

template <Function kFunction>
inline constexpr int kInputsOf = info_of(kFunction).inputs();  // NOLINT(*-c-style-cast)

/// The functions that run on kLanes and, unless kInputs is 0, have that many inputs; and their
/// count.
template <Lanes kLanes, int kInputs>
inline constexpr auto kFamily = [] {
  std::pair<std::array<Function, kFunctions.size()>, int> family{};
  for (std::size_t index = 0; index < kFunctions.size(); ++index) {
    const FunctionInfo& info = kFunctions.at(index);
    // NOLINTNEXTLINE(*-c-style-cast): it takes the template's argument for one.
    if (!info.runs_on(kLanes) || (kInputs != 0 && kInputs != info.inputs())) continue;
    family.first.at(family.second++) = static_cast<Function>(index);
  }
  return family;
}();

/// Calls `visit` with `function`, which is of that family, as a constant. It bisects, because a GPU
/// thread pays for each comparison.
template <Lanes kLanes, int kInputs = 0, int kFirst = 0, int kEnd = kFamily<kLanes, kInputs>.second,
          class Visit>
[[gnu::always_inline]] constexpr void with_function(Function function, const Visit& visit) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  constexpr Function kPivot = kFamily<kLanes, kInputs>.first[kMiddle];
  if constexpr (kMiddle == kFirst) {
    visit(std::integral_constant<Function, kPivot>{});
  } else if (function < kPivot) {
    with_function<kLanes, kInputs, kFirst, kMiddle>(function, visit);
  } else {
    with_function<kLanes, kInputs, kMiddle, kEnd>(function, visit);
  }
}

}  // namespace tilewright
