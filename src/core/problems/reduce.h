// A reduction, softmax or norm, as fibers: each is the elements that share one statistic. Plain
// data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// A fiber is cut into chunks of this length, the leaves of the canonical tree. Results' bits
/// depend on it.
inline constexpr int kChunkLength = 256;

/// What is found for each fiber. numeric/reduce/statistics.h has the arithmetic.
enum class Statistic : std::uint8_t {
  kSum,
  kIntegerSum,
  kExtreme,
  kMoments,
  kSquares,
  kExponentials,
};

enum class Role : std::uint8_t {
  kX,
  kResidual,
  kY,  // One value for each fiber, or for each element if the problem normalizes.
  kTotal,
  kWeight,
  kBias,
  kSmoothScale,
  kScale,  // Of quantized results.
  kRstd,   // What an RMS norm multiplies by.
  kIndex,
  kMean,  // A result, or with kVariance the statistics that are given.
  kVariance,
};
inline constexpr int kRoles = static_cast<int>(Role::kVariance) + 1;

template <class Value>
struct ByRole {
  std::array<Value, kRoles> values{};

  constexpr Value& operator[](Role role) { return values[static_cast<int>(role)]; }
  constexpr const Value& operator[](Role role) const { return values[static_cast<int>(role)]; }
};

/// Merged axes that one index runs through in C order.
struct AxisGroup {
  struct Axis {
    Divisor size;
    ByRole<std::int64_t> strides;  // In bytes.
  };

  std::int64_t size = 1;
  int rank = 1;
  /// The innermost comes first.
  std::array<Axis, kMaxRank> axes{};

  /// The size of the innermost axis, and the stride along it.
  [[nodiscard]] constexpr std::int64_t run() const { return axes[0].size.value(); }
  [[nodiscard]] constexpr std::int64_t stride(Role role) const { return axes[0].strides[role]; }

  /// How many indices from `first` on lie one stride apart.
  [[nodiscard]] constexpr std::int64_t straight_from(std::int64_t first) const {
    return rank == 1 ? size - first : run() - axes[0].size.remainder(first);
  }

  /// Whether all its indices are one stride apart in this operand, if not in the others.
  [[nodiscard]] constexpr bool is_straight(Role role) const {
    for (int axis = 1; axis < rank; ++axis) {
      const Axis& inner = axes[axis - 1];
      if (axes[axis].strides[role] != inner.size.value() * inner.strides[role]) return false;
    }
    return true;
  }

  [[nodiscard]] constexpr std::int64_t offset(Role role, std::int64_t index) const {
    std::int64_t bytes = index * stride(role);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 1; axis < rank; ++axis) {
      // Each carry takes back a whole inner axis.
      const Axis& inner = axes[axis - 1];
      index = inner.size.quotient(index);
      bytes += index * (axes[axis].strides[role] - inner.size.value() * inner.strides[role]);
    }
    return bytes;
  }
};

struct ReduceProblem {
  struct Operand {
    std::byte* data = nullptr;
    DType dtype = DType::kFloat32;
    /// Whether there is a tensor. While planning, it may have no data.
    bool present = false;
  };

  Statistic statistic = Statistic::kSum;
  /// Whether each element has a result, which the statistic scales.
  bool normalizes = false;
  /// Whether weight and bias have one value for each fiber, not for each position in one.
  bool parameters_by_fiber = false;
  bool smallest = false;   // kExtreme.
  bool logarithm = false;  // kExponentials.
  /// Hardware approximations may stand in for the strict functions.
  bool fast = false;
  /// What a sum, or a sum of squares, is divided by.
  float divisor = 1;
  float epsilon = 0;
  /// The size of numeric/hadamard.h's blocks, for results that are quantized.
  int rotation = 1;
  ByRole<Operand> operands;
  /// The kept axes number the fibers, in the order of x's memory. The reduced axes number the
  /// positions in a fiber, in their logical order.
  AxisGroup kept;
  AxisGroup reduced;

  [[nodiscard]] constexpr bool has(Role role) const { return operands[role].present; }
  [[nodiscard]] constexpr DType dtype(Role role) const { return operands[role].dtype; }
  [[nodiscard]] constexpr int bytes(Role role) const { return size_of(dtype(role)); }

  /// Whether it is a norm whose parameters have a value for each position. Only rows take those.
  [[nodiscard]] constexpr bool weighs_positions() const {
    return normalizes && !parameters_by_fiber && statistic != Statistic::kExponentials;
  }

  [[nodiscard]] constexpr std::byte* address(Role role, std::int64_t fiber) const {
    return operands[role].data + kept.offset(role, fiber);
  }

  /// Visits each pointer to a tensor.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (Operand& operand : operands.values) visit(operand.data);
  }
};

}  // namespace tilewright
