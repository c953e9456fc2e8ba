#include "ops/transposed_inputs.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <tuple>

#include "plan/hardware.h"

namespace tilewright {
namespace {

// A shorter axis leaves the sectors that it touches in the nearest cache until they are used up.
constexpr std::int64_t kLongAxis = 16;
// Under this, a GPU's second launch costs more than it saves, and a CPU's L1 holds the input.
constexpr std::int64_t kLeastBytesOnGpu = 2 << 20;
constexpr std::int64_t kLeastBytesOnCpu = 32 << 10;

Dims c_order(int rank) {
  Dims order = Dims::zeros(rank);
  std::iota(&order[0], &order[0] + rank, 0);
  return order;
}

}  // namespace

Dims memory_order(const Dims& strides) {
  Dims order = c_order(strides.rank());
  std::ranges::sort(std::span(&order[0], order.rank()), {}, [&](std::int64_t axis) {
    const std::int64_t stride = std::abs(strides[static_cast<int>(axis)]);
    return std::tuple(stride != 0, -stride, axis);
  });
  return order;
}

Tensor TransposedInputs::arrange(const Tensor& x) { return arrange(x, c_order(x.rank())); }

Tensor TransposedInputs::arrange(const Tensor& x, const Dims& order) {
  const int bytes = size_of(x.dtype());
  Dims distinct = x.shape();
  Dims strides = Dims::zeros(x.rank());
  std::int64_t count = 1;
  int inner = -1;
  bool runs_across = false;
  for (int position = order.rank() - 1; position >= 0; --position) {
    const auto axis = static_cast<int>(order[position]);
    const std::int64_t step = std::abs(x.strides()[axis]) * bytes;
    if (step == 0) distinct[axis] = std::min<std::int64_t>(distinct[axis], 1);
    if (distinct[axis] == 1) continue;
    if (inner < 0) inner = axis;
    runs_across |= step < kSectorBytes;
    strides[axis] = count;
    count *= distinct[axis];
  }
  const bool on_cpu = platform_.kind == Device::Kind::kCpu;
  if (count * bytes < (on_cpu ? kLeastBytesOnCpu : kLeastBytesOnGpu) || !runs_across ||
      distinct[inner] < kLongAxis || std::abs(x.strides()[inner]) * bytes < kSectorBytes ||
      !platform_.techniques.transpose_inputs) {
    return x;
  }
  std::byte* data = workspace_ == nullptr ? nullptr : workspace_ + bytes_;
  const Tensor copy(data, x.dtype(), x.shape(), strides, x.device());
  copies_.push_back({.source = x.data(),
                     .target = data,
                     .element_bytes = bytes,
                     .shape = distinct,
                     .source_strides = byte_strides(x),
                     .target_strides = byte_strides(copy)});
  bytes_ += round_up(count * bytes, kWorkspaceAlignment);
  return copy;
}

void TransposedInputs::add_to(Plan& plan) const {
  if (copies_.empty()) return;
  plan.workspace += bytes_;
  plan.tiling.emplace_back("transposed_inputs", copies_.size());
}

}  // namespace tilewright
