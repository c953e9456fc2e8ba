// A number that stands for a tensor, as the bits of one element.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/arguments.h"
#include "tilewright/elementwise.h"

namespace tilewright {

/// A float dtype rounds it. Any other must hold it exactly.
std::uint64_t bits_of_number(const Arguments& arguments, std::string_view name,
                             const Number& number, DType dtype);

/// The same for a bound on integers, which may also lie beyond all of them, on its own side.
std::uint64_t bits_of_bound(const Arguments& arguments, std::string_view name, const Number& number,
                            DType dtype, bool upper);

/// The same for `take`, whose -1 sets every bit of an unsigned integer, and is true.
std::uint64_t bits_of_fill(const Arguments& arguments, const Number& number, DType dtype);

bool equals(const Number& number, int value);

}  // namespace tilewright
