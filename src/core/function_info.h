// What the elementwise engine knows about a function.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tilewright/dtype.h"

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
  /// Whether it is a polynomial or a library's call, which takes longer than its memory does.
  bool approximates = false;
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

}  // namespace tilewright
