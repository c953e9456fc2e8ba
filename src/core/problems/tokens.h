// The token family's two problems. Plain data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "core/walk.h"

namespace tilewright {

TW_ANYWHERE std::int64_t read_index(const std::byte* address, DType dtype) {
  return dtype == DType::kInt64 ? read_element<std::int64_t>(address)
                                : read_element<std::int32_t>(address);
}

/// Copies runs of bytes, each from a place that an index chooses.
struct SelectProblem {
  enum Walked : std::uint8_t { kSource, kTarget, kIndex, kWalked };

  const std::byte* source = nullptr;
  std::byte* target = nullptr;
  const std::byte* index = nullptr;
  DType index_dtype = DType::kInt64;
  /// The source's, with the stride in bytes.
  std::int64_t axis_size = 0;
  std::int64_t axis_stride = 0;

  Walk<kWalked> walk;
  std::int64_t runs = 0;
  std::int64_t run_bytes = 0;
  /// Up to 16. It divides every run's size and addresses.
  int unit_bytes = 1;

  struct Run {
    /// Null for zeros.
    const std::byte* source;
    std::byte* target;
  };

  [[nodiscard]] TW_ANYWHERE Run run(std::int64_t number) const {
    const auto offsets = walk.at(number);
    const std::int64_t chosen = read_index(index + offsets[kIndex], index_dtype);
    const bool exists = chosen >= 0 && chosen < axis_size;
    return {.source = exists ? source + offsets[kSource] + chosen * axis_stride : nullptr,
            .target = target + offsets[kTarget]};
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(source);
    visit(target);
    visit(index);
  }
};

struct SampleProblem {
  enum Option : std::uint8_t { kTemperature, kTopP, kMinP, kTopK, kSeed, kPosition, kOptions };
  /// What `walk` gives a row's offsets in, after each option's.
  enum Walked : std::uint8_t { kLogits = kOptions, kTokens, kWalked };

  /// A tensor, or without `data` one of the numbers.
  struct Source {
    const std::byte* data = nullptr;
    DType dtype = DType::kFloat32;
    float real = 0;
    std::int64_t integer = 0;
  };

  const std::byte* logits = nullptr;
  DType dtype = DType::kFloat32;
  /// From one logit to the next, in bytes.
  std::int64_t stride = 0;
  int vocabulary = 0;
  std::int64_t rows = 0;
  std::byte* tokens = nullptr;
  std::array<Source, kOptions> options{};
  Walk<kWalked> walk;

  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(logits);
    visit(tokens);
    for (Source& option : options) visit(option.data);
  }
};

}  // namespace tilewright
