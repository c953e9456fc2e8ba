// Finds an elementwise function in the table, at run time or at compile time.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "core/function_table.h"
#include "tilewright/function.h"

namespace tilewright {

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
