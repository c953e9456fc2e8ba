// Weights that are packed once, for `linear` and `quant_mlp`. docs/weights.md gives the contracts.
//
// Packing and unpacking are done on the host, so they wait for a GPU and can't be captured.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "tilewright/tensor.h"

namespace tilewright {

enum class WeightFormat : std::uint8_t {
  kFloat32,
  kFloat16,
  kBFloat16,
  kInt8,
  kFloat8E4M3,
  kInt4,
  kMxfp4,  ///< E2M1 floats, of which each 32 share a power of two.
};

inline constexpr auto kWeightFormatNames = std::to_array<std::string_view>(
    {"float32", "float16", "bfloat16", "int8", "float8_e4m3fn", "int4", "mxfp4"});

constexpr std::string_view name_of(WeightFormat format) {
  return kWeightFormatNames.at(static_cast<int>(format));
}

/// The codes that share a scale. A weight's last blocks may be short.
struct WeightBlock {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

/// All about a weight but its values.
struct WeightSpec {
  /// [N, K], or [G, N, K] for experts.
  Dims shape;
  WeightFormat format = WeightFormat::kInt8;
  /// Without one, each row has a scale.
  std::optional<WeightBlock> block{};
  bool rotated = false;
  bool has_zero = false;
  /// The narrowest float dtype that holds all the scales exactly.
  DType scale_dtype = DType::kFloat32;
};

/// Where a new weight's memory comes from.
struct WeightMemory {
  /// The cudaStream_t that copies from and to a GPU go on. The call waits for it.
  void* stream = nullptr;
  /// Lends memory of the weight's device, aligned to 64 bytes, for as long as the weight is used.
  /// Without it, the weight owns its memory.
  std::function<void*(std::size_t bytes)> allocate{};
};

/// A weight's parts in host memory and C order, as `pack_weight` takes them.
struct UnpackedWeight {
  /// The weight's shape. int4 codes are int8, and MXFP4's are their values in float8.
  Spec codes_spec;
  std::vector<std::byte> codes;
  /// [..., blocks down, blocks across], for both of the following.
  Dims scale_shape;
  /// Empty for a float format.
  std::vector<float> scale;
  /// Empty if the weight has none.
  std::vector<std::int8_t> zero;
};

/// The matrix (codes - zero) * scale, in the layout that its device reads fastest. That layout may
/// change with any release: store what `unpack` gives. Copies share the memory, which never
/// changes.
class Weight {
 public:
  /// A view of another weight's `storage()`, or of a copy of it on a device of the same kind.
  /// Throws ArgumentError if that hasn't the size and alignment of such a weight.
  Weight(const WeightSpec& spec, const Tensor& storage, std::shared_ptr<void> owner = {});

  [[nodiscard]] const WeightSpec& spec() const { return spec_; }
  [[nodiscard]] const Dims& shape() const { return spec_.shape; }
  [[nodiscard]] WeightFormat format() const { return spec_.format; }
  [[nodiscard]] const std::optional<WeightBlock>& block() const { return spec_.block; }
  [[nodiscard]] Device device() const { return storage_.device(); }
  [[nodiscard]] std::int64_t nbytes() const { return storage_.size(); }
  /// Its memory, as uint8.
  [[nodiscard]] const Tensor& storage() const { return storage_; }

  /// Packs it again for another device.
  [[nodiscard]] Weight to(Device device, const WeightMemory& memory = {}) const;
  [[nodiscard]] UnpackedWeight unpack(void* stream = nullptr) const;
  /// The values in C order, with any rotation undone.
  [[nodiscard]] std::vector<float> dequantize(void* stream = nullptr) const;

 private:
  WeightSpec spec_;
  Tensor storage_;
  std::shared_ptr<void> owner_;
};

/// A tensor is [N, K] or [G, N, K] too, and has no scale.
using WeightOrTensor = std::variant<Tensor, Weight>;

struct QuantizeWeightOptions {
  std::optional<WeightBlock> block{};
  /// Spreads outliers, by a Hadamard matrix along K. Products then rotate their activations too.
  bool rotate = false;
};

struct PackWeightOptions {
  std::optional<Tensor> scale{};
  std::optional<Tensor> zero{};
  /// By default, that of the codes' dtype.
  std::optional<WeightFormat> format{};
  std::optional<WeightBlock> block{};
  /// Whether the codes are those of a rotated weight.
  bool rotated = false;
};

/// Rounds floats to the nearest codes, with a scale for each block from its largest magnitude.
Weight quantize_weight(const Tensor& weight, WeightFormat format,
                       const QuantizeWeightOptions& options = {}, const WeightMemory& memory = {});

/// Packs codes that are quantized already, and changes none.
Weight pack_weight(const Tensor& codes, const PackWeightOptions& options = {},
                   const WeightMemory& memory = {});

}  // namespace tilewright
