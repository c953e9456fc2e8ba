// Turns an index into offsets without dividing. Plain data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstdint>

#include "core/integer.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// Axes that one index runs through, with kStrides strides along each. The outermost has no end.
template <int kStrides>
class Walk {
 public:
  using Offsets = std::array<std::int64_t, kStrides>;

  /// Adds an axis outside the others.
  constexpr void append(std::int64_t size, const Offsets& strides) {
    Axis& axis = axes_.at(rank_);
    if (rank_ > 0) axis.inside = Divisor(last_size_);
    for (int i = 0; i < kStrides; ++i) axis.carries[i] = strides[i] - last_size_ * last_strides_[i];
    ++rank_;
    last_size_ = size;
    last_strides_ = strides;
  }

  [[nodiscard]] constexpr int rank() const { return rank_; }

  /// An `int` is quicker on a GPU. It needs every size to be under 2^31.
  template <class Index>
  [[nodiscard]] constexpr Offsets at(Index index) const {
    return at(std::array{index})[0];
  }

  /// Several indices share the loop over the axes.
  template <class Index, std::size_t kCount>
  [[nodiscard]] constexpr std::array<Offsets, kCount> at(std::array<Index, kCount> indices) const {
    std::array<Offsets, kCount> offsets{};
    const auto add = [&](const Axis& axis) {
      for (std::size_t n = 0; n < kCount; ++n) {
        const auto steps = static_cast<std::make_unsigned_t<Index>>(indices[n]);
        for (int i = 0; i < kStrides; ++i) offsets[n][i] += std::int64_t(steps) * axis.carries[i];
      }
    };
    add(axes_[0]);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 1; axis < rank_; ++axis) {
      const Divisor& inside = axes_[axis].inside;
      for (Index& index : indices) {
        if constexpr (sizeof(Index) == 4) {
          index = inside.small_quotient(index);
        } else {
          index = inside.quotient(index);
        }
      }
      add(axes_[axis]);
    }
    return offsets;
  }

 private:
  struct Axis {
    /// The size of the axis inside this one.
    Divisor inside;
    /// A step along this axis, less the whole of the axis inside it.
    Offsets carries{};
  };

  int rank_ = 0;
  std::array<Axis, kMaxRank + 1> axes_{};
  std::int64_t last_size_ = 0;
  Offsets last_strides_{};
};

}  // namespace tilewright
