// From a checkpoint's codes, scales and zero points to a weight, checking that they fit each other.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/bytes.h"
#include "numeric/mxfp4.h"
#include "ops/matmul/host_weight.h"
#include "tilewright/elementwise.h"

namespace tilewright {
namespace {

constexpr std::array kMxfp4DTypes = {DType::kUInt8,   DType::kInt8,    DType::kFloat8E4M3,
                                     DType::kFloat32, DType::kFloat16, DType::kBFloat16};
// uint8 is MXFP4's exponent.
constexpr std::array kScaleDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                     DType::kUInt8};
constexpr std::array kZeroDTypes = {DType::kInt8,    DType::kUInt8,   DType::kInt16,
                                    DType::kInt32,   DType::kInt64,   DType::kFloat32,
                                    DType::kFloat16, DType::kBFloat16};

std::vector<float> floats_of(const Tensor& tensor, void* stream) {
  const HostTensor host(tensor, stream);
  std::vector<float> values(tensor.size());
  cast(host.view(), MutableTensor(values.data(), DType::kFloat32, tensor.shape()));
  return values;
}

class Packer {
 public:
  Packer(Arguments& arguments, HostWeight& weight, void* stream)
      : arguments_(arguments), weight_(weight), format_(weight.spec.format), stream_(stream) {}

  void take_codes(const Tensor& codes) {
    if (format_ == WeightFormat::kMxfp4 && is_float(codes.dtype())) {
      std::ranges::transform(floats_of(codes, stream_), weight_.codes.begin(),
                             [&](float value) { return e2m1_of(value); });
      return;
    }
    const HostTensor host(codes, stream_);
    weight_.for_each_row<int>([&](std::int64_t row, int /*scratch*/) {
      host.read_row(row, weight_.codes.data() + row * weight_.row_bytes());
    });
    if (weight_.layout.code_bits != 4) return;
    const int lowest = format_ == WeightFormat::kInt4 ? -8 : 0;
    const auto bad = std::ranges::find_if(weight_.codes, [&](std::byte code) {
      return static_cast<std::uint8_t>(std::to_integer<int>(code) - lowest) > 15;
    });
    if (bad == weight_.codes.end()) return;
    arguments_.fail(
        "codes",
        fmt::format("be from {} to {} for {}, one to a byte", lowest, lowest + 15,
                    name_of(format_)),
        std::to_string(codes.dtype() == DType::kInt8 ? std::to_integer<std::int8_t>(*bad)
                                                     : std::to_integer<int>(*bad)));
  }

  void take_scale(const Tensor& scale) {
    const bool is_exponent = scale.dtype() == DType::kUInt8;
    spread("scale", scale, weight_.scales, [&](float given) {
      const float value = is_exponent ? std::ldexp(1.0F, static_cast<int>(given) - 127) : given;
      if (!std::isfinite(value)) arguments_.fail("scale", "be finite", fmt::format("{}", given));
      return value;
    });
  }

  void take_zero(const Tensor& zero) {
    // GPTQ's first format stores each zero point less one, so it has one past int4's codes.
    const auto [lowest, highest] =
        format_ == WeightFormat::kInt4 ? std::pair(-8.0F, 8.0F) : std::pair(-128.0F, 127.0F);
    spread("zero", zero, weight_.zeros, [&, lowest = lowest, highest = highest](float value) {
      if (value != std::trunc(value) || value < lowest || value > highest) {
        arguments_.fail(
            "zero",
            fmt::format("be whole numbers from {} to {} for {}", lowest, highest, name_of(format_)),
            fmt::format("{}", value));
      }
      return static_cast<std::int8_t>(value);
    });
  }

 private:
  [[nodiscard]] std::byte e2m1_of(float value) const {
    for (unsigned code = 0; code < 8; ++code) {
      if (static_cast<float>(doubled_e2m1(code)) == 2 * std::fabs(value))
        return static_cast<std::byte>(code | (std::signbit(value) ? 8 : 0));
    }
    arguments_.fail("codes", "be 0, 0.5, 1, 1.5, 2, 3, 4, 6 or their negatives for mxfp4",
                    fmt::format("{}", value));
  }

  // Gives each row and block its value of a table. The block is never guessed from the shape.
  template <class Value, class Convert>
  void spread(std::string_view name, const Tensor& table, std::vector<Value>& target,
              const Convert& convert) const {
    const WeightSpec& spec = weight_.spec;
    const WeightLayout& layout = weight_.layout;
    const std::int64_t down = layout.n == 0 ? 0 : (layout.n - 1) / weight_.band() + 1;
    const Dims groups = spec.shape.slice(0, spec.shape.rank() - 2);
    const Dims full = groups.append(down).append(spec.block && layout.k == 0 ? 0 : layout.blocks);
    Dims shape = table.shape();
    while (shape.rank() < full.rank()) shape = shape.append(1);
    const bool by_group = shape == groups.append(1).append(1) && !spec.block;
    if (shape != full && !by_group && (table.rank() > 0 && (table.size() != 1 || spec.block))) {
      arguments_.fail(
          name,
          spec.block
              ? fmt::format("have shape {}, for codes {} in blocks of {} x {}", to_string(full),
                            to_string(spec.shape), spec.block->rows, spec.block->columns)
              : fmt::format("have one value, or one for each row as {}, unless block is given",
                            to_string(full)),
          "shape " + to_string(table.shape()));
    }
    const std::vector<float> values = floats_of(table, stream_);
    for (std::int64_t row = 0; row < weight_.rows() && !values.empty(); ++row) {
      const std::int64_t group = row / layout.n;
      const std::int64_t band = group * down + row % layout.n / weight_.band();
      const std::int64_t shared = by_group ? group : 0;
      for (std::int64_t block = 0; block < layout.blocks; ++block)
        target[row * layout.blocks + block] =
            convert(values[shape == full ? band * layout.blocks + block : shared]);
    }
  }

  Arguments& arguments_;
  HostWeight& weight_;
  WeightFormat format_;
  void* stream_;
};

}  // namespace

Weight pack_weight(const Tensor& codes, const PackWeightOptions& options,
                   const WeightMemory& memory) {
  Arguments arguments("pack_weight");
  const std::optional<WeightFormat> known =
      options.format ? options.format : format_of(codes.dtype());
  if (!known) {
    arguments.fail("codes", "be a float dtype, int8 or float8_e4m3fn, unless a format is given",
                   name_of(codes.dtype()));
  }
  const WeightFormat format = *known;
  const bool is_mxfp4 = format == WeightFormat::kMxfp4;
  WeightSpec spec{.shape = codes.shape(),
                  .format = format,
                  .block = options.block,
                  .rotated = options.rotated,
                  .has_zero = options.zero.has_value()};
  if (is_mxfp4 && !spec.block) spec.block = {.columns = kMxfp4Block};
  check_spec(arguments, "codes", spec);
  const DType own = WeightLayout(spec).dtype;
  arguments.add("codes", codes,
                is_mxfp4 ? std::span<const DType>(kMxfp4DTypes) : std::span(&own, 1));
  // The host reads them, so it may hold them too.
  const auto add_table = [&](std::string_view name, const Tensor& table,
                             std::span<const DType> allowed) {
    if (table.device() == Device::cpu() && table.data() != nullptr) {
      arguments.check_dtype(name, table.dtype(), allowed);
    } else {
      arguments.add(name, table, allowed);
    }
  };
  const auto refuse = [&](std::string_view name) {
    arguments.fail(name, fmt::format("be absent, as {} has none", name_of(format)), "a tensor");
  };
  if (options.scale) {
    if (!is_quantized(format)) refuse("scale");
    add_table("scale", *options.scale,
              is_mxfp4 ? std::span<const DType>(kScaleDTypes) : kFloatDTypes);
  } else if (spec.block) {
    arguments.fail("scale", "be given for codes in blocks", "none");
  }
  if (options.zero) {
    if (format != WeightFormat::kInt8 && format != WeightFormat::kInt4) refuse("zero");
    add_table("zero", *options.zero, kZeroDTypes);
  }
  arguments.check_memory({}, {});

  HostWeight weight(spec);
  Packer packer(arguments, weight, memory.stream);
  if (options.scale) packer.take_scale(*options.scale);
  if (options.zero) packer.take_zero(*options.zero);
  packer.take_codes(codes);
  return weight.pack(codes.device(), memory);
}

}  // namespace tilewright
