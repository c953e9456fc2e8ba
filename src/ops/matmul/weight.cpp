// A packed weight, and the ways back to its parts and its values.

#include "tilewright/weight.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/runtime/scratch.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/hadamard.h"
#include "numeric/mxfp4.h"
#include "numeric/scalar.h"
#include "ops/matmul/host_weight.h"
#include "plan/hardware.h"

namespace tilewright {
namespace {

// Gives MXFP4's codes as their values in float8, and returns the codes' dtype.
DType make_codes_values(HostWeight& weight) {
  if (weight.spec.format != WeightFormat::kMxfp4) return weight.layout.dtype;
  for (std::byte& code : weight.codes) {
    const auto bits = std::to_integer<unsigned>(code);
    const float magnitude = 0.5F * static_cast<float>(doubled_e2m1(bits & 7));
    code = static_cast<std::byte>(scalar::encode_float8(magnitude) | (bits & 8) << 4);
  }
  return DType::kFloat8E4M3;
}

}  // namespace

Weight::Weight(const WeightSpec& spec, const Tensor& storage, std::shared_ptr<void> owner)
    : spec_(spec), storage_(storage), owner_(std::move(owner)) {
  const Arguments arguments("Weight");
  check_spec(arguments, "the shape", spec);
  arguments.check_dtype("scale_dtype", spec.scale_dtype, kFloatDTypes);
  const std::int64_t bytes = WeightLayout(spec).bytes;
  if (storage.dtype() != DType::kUInt8 || storage.shape() != Dims{bytes} ||
      (bytes > 0 && (storage.strides()[0] != 1 ||
                     reinterpret_cast<std::uintptr_t>(storage.data()) % kPacketBytes != 0))) {
    arguments.fail("the storage",
                   fmt::format("be {} contiguous uint8, aligned to {}", bytes, kPacketBytes),
                   fmt::format("{} of shape {} at {}", name_of(storage.dtype()),
                               to_string(storage.shape()), fmt::ptr(storage.data())));
  }
}

Weight Weight::to(Device device, const WeightMemory& memory) const {
  return HostWeight(*this, memory.stream).pack(device, memory);
}

UnpackedWeight Weight::unpack(void* stream) const {
  HostWeight weight(*this, stream);
  const WeightLayout& layout = weight.layout;
  const DType dtype = make_codes_values(weight);
  const std::int64_t across = spec_.block && layout.k == 0 ? 0 : layout.blocks;
  const std::int64_t down = layout.n == 0 ? 0 : (layout.n - 1) / weight.band() + 1;
  UnpackedWeight parts{
      .codes_spec = {.shape = shape(), .dtype = dtype},
      .codes = std::move(weight.codes),
      .scale_shape = shape().slice(0, shape().rank() - 2).append(down).append(across),
      .scale = {},
      .zero = {}};
  for (std::int64_t row = 0; row < weight.rows() && is_quantized(format()); ++row) {
    if (row % layout.n % weight.band() != 0) continue;
    std::copy_n(&weight.scales[row * layout.blocks], across, std::back_inserter(parts.scale));
    if (spec_.has_zero)
      std::copy_n(&weight.zeros[row * layout.blocks], across, std::back_inserter(parts.zero));
  }
  return parts;
}

std::vector<float> Weight::dequantize(void* stream) const {
  HostWeight weight(*this, stream);
  const WeightLayout& layout = weight.layout;
  const cpu::RowKernels kernels = cpu::row_kernels(make_codes_values(weight), DType::kFloat32);
  std::vector<float> values(shape().product());
  weight.for_each_row<cpu::Buffer>([&](std::int64_t row, cpu::Buffer& buffer) {
    float* own = buffer.reserve(layout.k);
    kernels.load(weight.codes.data() + row * weight.row_bytes(), nullptr, layout.k, own);
    for (std::int64_t first = 0; first < layout.k && is_quantized(format());
         first += layout.block) {
      const std::int64_t entry = row * layout.blocks + first / layout.block;
      const float zero = spec_.has_zero ? static_cast<float>(weight.zeros[entry]) : 0.0F;
      for (std::int64_t k = first; k < std::min(first + layout.block, layout.k); ++k)
        own[k] = scalar::rescale(own[k], weight.scales[entry], zero);
    }
    if (spec_.rotated) kernels.rotate(own, layout.k, rotation_for(layout.k));
    std::copy_n(own, layout.k, values.data() + row * layout.k);
  });
  return values;
}

}  // namespace tilewright
