// What a step reads from the host and gives back, in one block of memory.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tilewright/device.h"

namespace tilewright::model {

inline constexpr std::int64_t kPageTokens = 64;

constexpr std::int64_t pages_for(std::int64_t tokens) {
  return (tokens + kPageTokens - 1) / kPageTokens;
}

/// All that decides which operators a step calls, and with what shapes.
struct StepShape {
  std::int64_t tokens = 0;
  std::int64_t sequences = 0;
  /// The tokens whose logits are wanted.
  std::int64_t outputs = 0;
  /// The entries in a row of the page table.
  std::int64_t width = 0;

  auto operator<=>(const StepShape&) const = default;
};

template <class Value, DType kDType>
class Field {
 public:
  /// Takes its place at `end`, and moves that on.
  Field(std::size_t& end, const Dims& shape) : offset_(end), shape_(shape) {
    constexpr std::size_t kAlignment = 16;
    end += (shape.product() * sizeof(Value) + kAlignment - 1) / kAlignment * kAlignment;
  }

  [[nodiscard]] std::size_t offset() const { return offset_; }
  [[nodiscard]] std::span<Value> on_host(const DeviceBuffer& block) const {
    return {reinterpret_cast<Value*>(block.data() + offset_),
            static_cast<std::size_t>(shape_.product())};
  }
  [[nodiscard]] MutableTensor in(const DeviceBuffer& block) const {
    return block.view({.shape = shape_, .dtype = kDType}, offset_);
  }

 private:
  std::size_t offset_;
  Dims shape_;
};

struct StepLayout {
  using Narrow = Field<std::int32_t, DType::kInt32>;
  using Wide = Field<std::int64_t, DType::kInt64>;
  using Floats = Field<float, DType::kFloat32>;

  explicit StepLayout(const StepShape& step) : shape(step) {}

  StepShape shape;
  std::size_t bytes = 0;

  Narrow tokens{bytes, {shape.tokens}};
  Narrow positions{bytes, {shape.tokens}};
  Wide slots{bytes, {shape.tokens}};
  Narrow q_lengths{bytes, {shape.sequences}};
  Narrow kv_lengths{bytes, {shape.sequences}};
  Narrow page_table{bytes, {shape.sequences, shape.width}};

  /// Which token each output is of.
  Narrow rows{bytes, {shape.outputs}};
  Floats temperature{bytes, {shape.outputs}};
  Wide top_k{bytes, {shape.outputs}};
  Floats top_p{bytes, {shape.outputs}};
  Floats min_p{bytes, {shape.outputs}};
  Wide seeds{bytes, {shape.outputs}};
  Narrow drawn_positions{bytes, {shape.outputs}};
  /// These count through all outputs' logits. The places are those of the tokens that are given,
  /// and then of those that are drawn, which the device works out.
  Wide row_starts{bytes, {shape.outputs}};
  Wide places{bytes, {2, shape.outputs}};

  // The results.
  Wide drawn{bytes, {shape.outputs}};
  Floats logprobs{bytes, {2, shape.outputs}};
};

}  // namespace tilewright::model
