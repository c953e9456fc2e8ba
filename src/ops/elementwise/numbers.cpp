#include "ops/elementwise/numbers.h"

#include <fmt/format.h>

#include <cmath>

#include "core/float_mode.h"
#include "numeric/cast.h"

namespace tilewright {
namespace {

// Holds every 64-bit integer and every double exactly, on x86-64 and Arm.
using Exact = long double;

Exact exact(const Number& number) {
  return std::visit([](auto value) { return static_cast<Exact>(value); }, number);
}

Exact lowest_of(DType dtype) {
  return is_signed_integer(dtype) ? -std::ldexp(Exact{1}, 8 * size_of(dtype) - 1) : 0;
}

Exact highest_of(DType dtype) {
  return dtype == DType::kBool ? 1
                               : std::ldexp(Exact{1}, 8 * size_of(dtype)) + lowest_of(dtype) - 1;
}

std::uint64_t bits_of_integer(Exact value) {
  return value < 0 ? static_cast<std::int64_t>(value) : static_cast<std::uint64_t>(value);
}

// Not inlined, or the compiler might round before or after the caller's mode is set aside.
[[gnu::noinline]] std::uint64_t bits_of_float(const Number& number, DType dtype) {
  return std::visit(
      [&](auto value) -> std::uint64_t {
        if (dtype == DType::kFloat64)
          return std::bit_cast<std::uint64_t>(scalar::convert<double>(value));
        if (dtype == DType::kFloat32) return scalar::bits_of(static_cast<float>(value));
        const float odd = scalar::round_to_odd(value);
        if (dtype == DType::kFloat8E4M3) return scalar::encode_float8(odd);
        // copysign reads even a NaN's sign.
        return (dtype == DType::kFloat16 ? scalar::encode_float16(odd)
                                         : scalar::encode_bfloat16(odd)) |
               (std::signbit(odd) ? 0x8000 : 0);
      },
      number);
}

}  // namespace

std::uint64_t bits_of_number(const Arguments& arguments, std::string_view name,
                             const Number& number, DType dtype) {
  if (is_float(dtype)) {
    const DefaultFloatEnvironment environment;
    const volatile std::uint64_t bits = bits_of_float(number, dtype);
    return bits;
  }
  const Exact value = exact(number);
  if (std::trunc(value) != value || value < lowest_of(dtype) || value > highest_of(dtype)) {
    arguments.fail(name, fmt::format("be a whole number that {} holds", name_of(dtype)),
                   std::visit([](auto given) { return fmt::format("{}", given); }, number));
  }
  return bits_of_integer(value);
}

std::uint64_t bits_of_bound(const Arguments& arguments, std::string_view name, const Number& number,
                            DType dtype, bool upper) {
  if (upper && exact(number) > highest_of(dtype)) return bits_of_integer(highest_of(dtype));
  if (!upper && exact(number) < lowest_of(dtype)) return bits_of_integer(lowest_of(dtype));
  return bits_of_number(arguments, name, number, dtype);
}

std::uint64_t bits_of_fill(const Arguments& arguments, const Number& number, DType dtype) {
  if (is_float(dtype) || !equals(number, -1))
    return bits_of_number(arguments, "fill", number, dtype);
  return dtype == DType::kBool ? 1 : ~std::uint64_t{0};
}

bool equals(const Number& number, int value) { return exact(number) == value; }

}  // namespace tilewright
