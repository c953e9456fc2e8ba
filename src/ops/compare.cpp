#include "tilewright/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <tuple>

#include "core/axes.h"
#include "core/bytes.h"
#include "core/float_mode.h"
#include "numeric/scalar.h"
#include "ops/arguments.h"

namespace tilewright {
namespace {

// Holds every int64 exactly on x86-64 and Arm, so that large indices are told apart.
using Wide = long double;

// Keeps the relative error finite where the expected value is zero.
constexpr double kGuard = 1e-7;

Wide read_number(const std::byte* address, DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return *address != std::byte{0} ? 1 : 0;
    case DType::kUInt8:
      return read_element<std::uint8_t>(address);
    case DType::kInt8:
      return read_element<std::int8_t>(address);
    case DType::kInt16:
      return read_element<std::int16_t>(address);
    case DType::kInt32:
      return read_element<std::int32_t>(address);
    case DType::kInt64:
      return read_element<std::int64_t>(address);
    case DType::kUInt16:
      return read_element<std::uint16_t>(address);
    case DType::kUInt32:
      return read_element<std::uint32_t>(address);
    case DType::kUInt64:
      return read_element<std::uint64_t>(address);
    case DType::kFloat8E4M3:
      return scalar::decode_float8(read_element<std::uint8_t>(address));
    case DType::kFloat16:
      return scalar::decode_float16(read_element<std::uint16_t>(address));
    case DType::kBFloat16:
      return scalar::decode_bfloat16(read_element<std::uint16_t>(address));
    case DType::kFloat32:
      return read_element<float>(address);
    default:
      return read_element<double>(address);
  }
}

struct FloatFormat {
  int mantissa_bits;
  int min_exponent;
  double largest;
  /// The threshold is 2 to this power.
  int threshold;

  /// A finite value's place among the format's values, counted from zero, with rounding half to
  /// even. The count goes on past `largest`.
  [[nodiscard]] Wide ordinal(double value) const {
    const int exponent = value == 0 ? min_exponent : std::max(std::ilogb(value), min_exponent);
    const Wide below =
        static_cast<Wide>(std::int64_t{1} << mantissa_bits) * (exponent - min_exponent);
    const double within = std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent));
    return std::copysign(below + within, value);
  }
};

std::optional<FloatFormat> format_of(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3:
      return FloatFormat{.mantissa_bits = 3, .min_exponent = -6, .largest = 448, .threshold = 0};
    case DType::kFloat16:
      return FloatFormat{
          .mantissa_bits = 10, .min_exponent = -14, .largest = 65504, .threshold = -10};
    case DType::kBFloat16:
      return FloatFormat{
          .mantissa_bits = 7, .min_exponent = -126, .largest = 0x1.FEp127, .threshold = -7};
    case DType::kFloat32:
      return FloatFormat{.mantissa_bits = 23,
                         .min_exponent = -126,
                         .largest = std::numeric_limits<float>::max(),
                         .threshold = -13};
    case DType::kFloat64:
      return FloatFormat{.mantissa_bits = 52,
                         .min_exponent = -1022,
                         .largest = std::numeric_limits<double>::max(),
                         .threshold = -13};
    default:
      return std::nullopt;
  }
}

class Judge {
 public:
  Judge(DType dtype, const CompareOptions& options)
      : format_(format_of(dtype)),
        judges_codes_(!format_ || dtype == DType::kFloat8E4M3),
        tight_(options.standard == CompareStandard::kTight),
        allowed_steps_(format_ || dtype == DType::kInt8 || dtype == DType::kInt16 ? 1 : 0) {
    if (format_)
      threshold_ = options.tier == 2 ? std::max(format_->threshold, -10) : format_->threshold;
  }

  void add(Wide actual, Wide expected, double atol, const Dims& index) {
    ++count_;
    const auto a = static_cast<double>(actual);
    const auto e = static_cast<double>(expected);
    Blame blame{};
    if (!std::isfinite(a) || !std::isfinite(e)) {
      const bool overflows = format_ && !judges_codes_ && std::isfinite(e) &&
                             std::abs(format_->ordinal(e)) > format_->ordinal(format_->largest);
      const double special = overflows ? e * std::numeric_limits<double>::infinity() : e;
      const bool coincide = a == special || (std::isnan(a) && std::isnan(e));
      if (!coincide) ++result_.special_mismatches;
      blame = {!coincide, 0, 0};
    } else {
      const auto error = static_cast<double>(std::abs(actual - expected));
      const double steps =
          format_ ? static_cast<double>(std::abs(format_->ordinal(a) - format_->ordinal(e)))
                  : error;
      const bool forgiven = error <= atol || (tight_ && !judges_codes_ && steps <= 1);
      const double relative = forgiven ? 0 : error / (std::abs(e) + kGuard);
      sum_ += relative;
      result_.mare = std::max(result_.mare, relative);
      result_.max_abs_error = std::max(result_.max_abs_error, error);
      result_.max_ulp_error = std::max(result_.max_ulp_error, steps);
      if (!forgiven) worst_steps_ = std::max(worst_steps_, steps);
      blame = {false, judges_codes_ && !forgiven ? steps : relative, steps};
    }
    if (count_ == 1 || blame > worst_) {
      worst_ = blame;
      result_.worst_index = index;
      result_.worst_actual = a;
      result_.worst_expected = e;
    }
  }

  Comparison verdict() {
    result_.mere = count_ == 0 ? 0 : sum_ / static_cast<double>(count_);
    if (judges_codes_) {
      result_.passed = worst_steps_ <= allowed_steps_;
      result_.criterion = allowed_steps_ == 0 ? "exact" : "within 1 code";
      if (result_.passed && result_.max_ulp_error > allowed_steps_)
        result_.criterion = "within atol";
    } else {
      const int factor = tight_ ? 2 : 10;
      const double threshold = std::ldexp(1.0, threshold_);
      result_.passed = result_.mere < threshold && result_.mare < factor * threshold;
      result_.criterion = fmt::format("MERE < 2^{0} and MARE < {1} x 2^{0}", threshold_, factor);
    }
    if (result_.special_mismatches > 0) result_.passed = false;
    return result_;
  }

 private:
  // A mismatched NaN or infinity, then the error that is judged, then the steps.
  using Blame = std::tuple<bool, double, double>;

  std::optional<FloatFormat> format_;
  bool judges_codes_;
  bool tight_;
  int allowed_steps_;
  int threshold_ = 0;
  Comparison result_;
  Blame worst_{};
  double worst_steps_ = 0;
  double sum_ = 0;
  std::int64_t count_ = 0;
};

// Steps to the next index in C order.
void advance(Dims& index, const Dims& shape) {
  for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
    index[axis] = 0;
  }
}

Wide element_at(const Tensor& tensor, const Dims& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * tensor.strides()[axis];
  return read_number(tensor.data() + offset * size_of(tensor.dtype()), tensor.dtype());
}

}  // namespace

Comparison compare(const Tensor& actual, const Tensor& expected, const CompareOptions& options) {
  const Arguments arguments("compare");
  const Dims& shape = actual.shape();
  if (expected.shape() != shape) {
    arguments.fail("expected", "have the shape of actual, " + to_string(shape),
                   to_string(expected.shape()));
  }
  if (options.tier < 1 || options.tier > 3) {
    arguments.fail("tier", "be 1, 2 or 3", std::to_string(options.tier));
  }
  const double* number = std::get_if<double>(&options.atol);
  const Tensor given =
      number != nullptr ? Tensor(number, DType::kFloat64, {}) : std::get<Tensor>(options.atol);
  const auto strides = broadcast_strides(given.shape(), given.strides(), shape);
  if (!strides) {
    arguments.fail("atol", "broadcast to " + to_string(shape), "shape " + to_string(given.shape()));
  }
  const Tensor atol(given.data(), given.dtype(), shape, *strides, given.device());
  for (const auto& [name, tensor] :
       {std::pair{"actual", &actual}, std::pair{"expected", &expected}, std::pair{"atol", &atol}}) {
    if (tensor->dtype() > DType::kFloat64)
      arguments.fail(name, "be real", name_of(tensor->dtype()));
    if (tensor->device() != Device::cpu()) {
      arguments.fail(name, "be on the cpu", to_string(tensor->device()));
    }
    if (tensor->data() == nullptr && tensor->size() > 0) {
      arguments.fail(name, "have data", "a null pointer");
    }
  }

  const DefaultFloatEnvironment environment;
  Judge judge(actual.dtype(), options);
  Dims index = Dims::zeros(shape.rank());
  for (std::int64_t left = actual.size(); left > 0; --left, advance(index, shape)) {
    const auto tolerance = static_cast<double>(element_at(atol, index));
    if (!(tolerance >= 0)) arguments.fail("atol", "be zero or more", fmt::format("{}", tolerance));
    judge.add(element_at(actual, index), element_at(expected, index), tolerance, index);
  }
  return judge.verdict();
}

std::string to_string(const Comparison& comparison) {
  std::string text =
      fmt::format("{} ({}): MERE {:.3g}, MARE {:.3g}, largest error {:.3g} ({:.3g} ULP)",
                  comparison.passed ? "passed" : "FAILED", comparison.criterion, comparison.mere,
                  comparison.mare, comparison.max_abs_error, comparison.max_ulp_error);
  if (comparison.special_mismatches > 0) {
    text += fmt::format(", {} mismatched NaNs or infinities", comparison.special_mismatches);
  }
  if (!comparison.passed) {
    text += fmt::format("; at {} got {}, expected {}", to_string(comparison.worst_index),
                        comparison.worst_actual, comparison.worst_expected);
  }
  return text;
}

}  // namespace tilewright
