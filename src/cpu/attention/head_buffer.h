// One head of one token as float32, on its way from a tensor to codes or to another tensor.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>

#include "core/attention/pages.h"
#include "cpu/runtime/staging.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/hadamard.h"
#include "numeric/scalar.h"
#include "plan/hardware.h"

namespace tilewright::cpu {

class HeadBuffer {
 public:
  /// `target` is the dtype that `encode` gives.
  HeadBuffer(DType source, DType target, int channels)
      : kernels_(row_kernels(source, target)),
        same_(row_kernels(source, source)),
        target_(target),
        channels_(channels) {}

  /// The loops overwrite what follows the head's channels.
  [[nodiscard]] float* values() { return values_.data(); }

  void load(const Heads& heads, const std::byte* head) {
    const int size = size_of(heads.dtype);
    if (heads.channel_stride != size) {
      copy_strided(staged_.data(), size, head, heads.channel_stride, size, channels_);
      head = staged_.data();
    }
    amax_ = kernels_.load(head, nullptr, channels_, values());
  }

  /// To the source's dtype, as storing and loading would.
  void round() {
    same_.store(values(), {}, {}, channels_, staged_.data());
    amax_ = same_.load(staged_.data(), nullptr, channels_, values());
  }

  /// Makes `codes`, and returns their scale: 1 for floats. Only int8 is rotated.
  float encode(bool rotates) {
    if (target_ != DType::kInt8) {
      kernels_.store(values(), {}, {}, channels_, codes_.data());
      return 1;
    }
    if (rotates) amax_ = kernels_.rotate(values(), channels_, rotation_for(channels_));
    const auto [scale, inverse] = scalar::dynamic_scale(std::bit_cast<float>(amax_), target_);
    if (inverse == 0) {
      std::fill_n(codes_.data(), channels_, std::byte{0});
    } else {
      kernels_.encode(values(), inverse, channels_, codes_.data());
    }
    return scale;
  }

  /// Zeros follow the head's own.
  [[nodiscard]] const std::byte* codes() const { return codes_.data(); }

  /// For a float target.
  void store(const Heads& heads, std::byte* head) {
    const int size = size_of(target_);
    if (heads.channel_stride == size) {
      kernels_.store(values(), {}, {}, channels_, head);
    } else {
      encode(false);
      copy_strided(head, heads.channel_stride, codes(), size, size, channels_);
    }
  }

 private:
  alignas(kCacheLineBytes) std::array<float, kMaxHeadDim> values_{};
  std::array<std::byte, sizeof values_> staged_{};
  std::array<std::byte, sizeof values_> codes_{};
  RowKernels kernels_;
  RowKernels same_;
  DType target_;
  int channels_;
  std::uint32_t amax_ = 0;
};

}  // namespace tilewright::cpu
