// From floats to a weight's codes and scales.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "cpu/runtime/scratch.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/elements.h"
#include "numeric/hadamard.h"
#include "numeric/mxfp4.h"
#include "ops/matmul/host_weight.h"

namespace tilewright {
namespace {

// The codes of -7.5 and 7.5 are int4's ends, so all 16 are used.
constexpr float kInt4Limit = 7.5F;
// As in `dynamic_scale`, a block with nothing larger is all zeros.
constexpr float kTinyAmax = 0x1p-100F;

scalar::DynamicScale scale_for(float amax, const HostWeight& weight) {
  const WeightFormat format = weight.spec.format;
  if (weight.layout.code_bits == 8) return scalar::dynamic_scale(amax, weight.layout.dtype);
  // MXFP4's is the power of two that brings the amax to [4, 8), as OCP's specification has it.
  // int4's is rounded up to a bfloat16, which halves the table.
  const float scale =
      format == WeightFormat::kMxfp4
          ? scalar::from_bits(scalar::bits_of(std::max(amax, kTinyAmax)) & 0x7F800000) / 4
          : scalar::from_bits((scalar::bits_of(amax / kInt4Limit) + 0xFFFF) & 0xFFFF0000);
  if (format == WeightFormat::kInt4 && amax < kTinyAmax) return {.scale = 0, .inverse = 0};
  return {.scale = scale, .inverse = 1 / scale};
}

std::uint32_t encode_int4(float x) {
  return scalar::encode_int8_in_range(std::clamp(x, -8.0F, 7.0F));
}

std::uint32_t encode_e2m1(float x) {
  return scalar::encode_magnitude<1, 1>(std::min(std::fabs(x), 6.0F)) | scalar::sign_of(x) >> 28;
}

void encode(WeightFormat format, const float* values, float inverse, std::int64_t count,
            std::byte* codes) {
  const auto each = [&](auto code_of) {
    for (std::int64_t k = 0; k < count; ++k)
      codes[k] = static_cast<std::byte>(code_of(values[k] * inverse));
  };
  if (inverse == 0) return;
  if (format == WeightFormat::kInt8) {
    each([](float x) { return scalar::encode_int8_in_range(x); });
  } else if (format == WeightFormat::kFloat8E4M3) {
    each([](float x) { return scalar::encode_float8(x); });
  } else if (format == WeightFormat::kInt4) {
    each([](float x) { return encode_int4(x); });
  } else {
    each([](float x) { return encode_e2m1(x); });
  }
}

class Quantizer {
 public:
  Quantizer(const Tensor& source, HostWeight& weight, void* stream)
      : source_(source, stream),
        weight_(weight),
        layout_(weight.layout),
        kernels_(cpu::row_kernels(source.dtype(), layout_.dtype)) {}

  void round_floats() {
    for_each_row([&](std::int64_t row, const float* values) {
      kernels_.store(values, {}, {}, layout_.k, weight_.codes.data() + row * weight_.row_bytes());
    });
  }

  void quantize(const Arguments& arguments) {
    // Magnitudes order as their bits do, with NaN on top.
    std::vector<std::uint32_t> amaxes(weight_.scales.size());
    const auto amax_of = [&](std::int64_t row, std::int64_t block) -> std::uint32_t& {
      return amaxes[(row - row % layout_.n % weight_.band()) * layout_.blocks + block];
    };
    for_each_block(
        [&](std::int64_t row, std::int64_t block, const float* values, std::int64_t count) {
          std::uint32_t amax = 0;
          for (std::int64_t k = 0; k < count; ++k)
            amax = std::max(amax, scalar::bits_of(values[k]) & 0x7FFFFFFF);
          cpu::raise_to(amax_of(row, block), amax);
        });
    const auto bad =
        std::ranges::find_if(amaxes, [](std::uint32_t amax) { return amax >= 0x7F800000; });
    if (bad != amaxes.end()) {
      arguments.fail("weight", "be finite to be quantized",
                     fmt::format("{} in the block that starts in row {}", scalar::from_bits(*bad),
                                 (bad - amaxes.begin()) / layout_.blocks));
    }
    for_each_block([&](std::int64_t row, std::int64_t block, const float* values,
                       std::int64_t count) {
      const scalar::DynamicScale found = scale_for(scalar::from_bits(amax_of(row, block)), weight_);
      weight_.scales[row * layout_.blocks + block] = found.scale;
      encode(weight_.spec.format, values, found.inverse, count,
             &weight_.codes[row * layout_.k + block * layout_.block]);
    });
  }

 private:
  // Gives `use` each row as float32, rotated if the weight is.
  template <class Use>
  void for_each_row(const Use& use) const {
    using Buffers = std::array<cpu::Buffer, 2>;
    weight_.for_each_row<Buffers>([&](std::int64_t row, Buffers& buffers) {
      auto& [gathered, wide] = buffers;
      gathered.reserve(layout_.k);
      source_.read_row(row, gathered.bytes());
      kernels_.load(gathered.bytes(), nullptr, layout_.k, wide.reserve(layout_.k));
      if (weight_.spec.rotated) kernels_.rotate(wide.floats(), layout_.k, rotation_for(layout_.k));
      use(row, wide.floats());
    });
  }

  template <class Use>
  void for_each_block(const Use& use) const {
    for_each_row([&](std::int64_t row, const float* values) {
      for (std::int64_t block = 0, k = 0; k < layout_.k; ++block, k += layout_.block)
        use(row, block, values + k, std::min(layout_.block, layout_.k - k));
    });
  }

  HostTensor source_;
  HostWeight& weight_;
  const WeightLayout& layout_;
  cpu::RowKernels kernels_;
};

}  // namespace

Weight quantize_weight(const Tensor& weight, WeightFormat format,
                       const QuantizeWeightOptions& options, const WeightMemory& memory) {
  Arguments arguments("quantize_weight");
  arguments.add("weight", weight, kFloatDTypes);
  arguments.check_memory({}, {});
  WeightSpec spec{
      .shape = weight.shape(), .format = format, .block = options.block, .rotated = options.rotate};
  if (format == WeightFormat::kMxfp4 && !spec.block) spec.block = {.columns = kMxfp4Block};
  check_spec(arguments, "weight", spec);
  HostWeight parts(spec);
  Quantizer quantizer(weight, parts, memory.stream);
  if (is_quantized(format)) {
    quantizer.quantize(arguments);
  } else {
    quantizer.round_floats();
  }
  return parts.pack(weight.device(), memory);
}

}  // namespace tilewright
