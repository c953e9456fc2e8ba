#include "ops/transposed_inputs.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>

#include "core/overlap.h"
#include "plan/hardware.h"

namespace tilewright {
namespace {

// A shorter axis leaves the sectors that it touches in the nearest cache until they are used up.
constexpr std::int64_t kLongAxis = 16;
// Under this, a GPU's second launch costs more than it saves, and a CPU's L1 holds the input.
constexpr std::int64_t kMinBytesOnGpu = 2 << 20;
constexpr std::int64_t kMinBytesOnCpu = 32 << 10;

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
  std::int64_t least_step = std::numeric_limits<std::int64_t>::max();
  for (int position = order.rank() - 1; position >= 0; --position) {
    const auto axis = static_cast<int>(order[position]);
    const std::int64_t step = std::abs(x.strides()[axis]) * bytes;
    if (step == 0) distinct[axis] = std::min<std::int64_t>(distinct[axis], 1);
    if (distinct[axis] == 1) continue;
    if (inner < 0) inner = axis;
    least_step = std::min(least_step, step);
    strides[axis] = count;
    count *= distinct[axis];
  }
  const bool on_cpu = platform_.kind == Device::Kind::kCpu;
  if (count * bytes < (on_cpu ? kMinBytesOnCpu : kMinBytesOnGpu) ||
      !platform_.techniques.transpose_inputs)
    return x;
  const std::int64_t inner_step = std::abs(x.strides()[inner]) * bytes;
  // A CPU's loops are so quick that even short strides are worth a transpose.
  const bool copes = !on_cpu && (distinct[inner] < kLongAxis || inner_step < kSectorBytes);
  // Overlapping windows could take far more memory as a copy than they have.
  if (least_step >= std::min<std::int64_t>(inner_step, kSectorBytes) || copes ||
      may_overlap_itself(Tensor(x.data(), x.dtype(), distinct, x.strides()))) {
    return x;
  }

  CopyProblem problem{
      .source = x.data(),
      .element_bytes = bytes,
      .shape = distinct,
      .source_strides = byte_strides(x),
      .target_strides = byte_strides(Tensor(nullptr, x.dtype(), x.shape(), strides))};
  const auto source_of = [](const CopyProblem& copy) {
    return std::tie(copy.source, copy.element_bytes, copy.shape, copy.source_strides);
  };
  const auto same = std::ranges::find(copies_, source_of(problem), source_of);
  if (same != copies_.end() && x.data() != nullptr)
    return {same->target, x.dtype(), x.shape(), strides, x.device()};
  const std::int64_t offset = arena_.take(count * bytes);
  if (workspace_ != nullptr) problem.target = workspace_ + offset;
  copies_.push_back(problem);
  return {problem.target, x.dtype(), x.shape(), strides, x.device()};
}

void TransposedInputs::add_to(Plan& plan) const {
  if (copies_.empty()) return;
  plan.workspace += bytes();
  plan.tiling.emplace_back("transposed_inputs", copies_.size());
}

}  // namespace tilewright
