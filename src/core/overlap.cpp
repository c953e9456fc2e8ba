#include "core/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>

#include "core/integer.h"

namespace tilewright {
namespace {

// Slices of one buffer are decided in a handful of steps. Unrelated strides could take very many.
constexpr int kSearchSteps = 1 << 16;

// Byte strides, largest first, and the most steps that can be taken along each.
using Steps = std::map<std::int64_t, std::int64_t, std::greater<>>;

void add_steps(const Tensor& tensor, Steps& steps) {
  const std::int64_t size = size_of(tensor.dtype());
  if (size > 1) steps[1] += size - 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t stride = std::abs(tensor.strides()[axis]) * size;
    if (stride != 0) steps[stride] += tensor.shape()[axis] - 1;
  }
}

// Whether the steps from `next` on, which together reach `reach`, can add up to `distance`.
// NOLINTNEXTLINE(misc-no-recursion): one level for each axis.
bool may_add_up(Steps::const_iterator next, Steps::const_iterator end, std::int64_t reach,
                std::int64_t distance, int& budget) {
  if (next == end) return distance == 0;
  const auto [stride, most] = *next++;
  const std::int64_t rest = reach - stride * most;
  const std::int64_t fewest = ceil_div(std::max<std::int64_t>(distance - rest, 0), stride);
  for (std::int64_t count = std::min(most, distance / stride); count >= fewest; --count) {
    --budget;
    if (budget < 0 || may_add_up(next, end, rest, distance - count * stride, budget)) return true;
  }
  return false;
}

}  // namespace

Extent extent_of(const Tensor& tensor) {
  const std::int64_t size = size_of(tensor.dtype());
  const auto address = reinterpret_cast<std::intptr_t>(tensor.data());
  Extent extent{.first = address, .last = address + size - 1};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * size;
    (reach < 0 ? extent.first : extent.last) += reach;
  }
  return extent;
}

bool may_overlap(const Tensor& first, const Tensor& second) {
  if (first.size() == 0 || second.size() == 0) return false;
  const Extent a = extent_of(first);
  const Extent b = extent_of(second);
  if (!a.meets(b)) return false;

  // They meet if steps up from one's first byte and down from the other's last cover the distance.
  Steps steps;
  add_steps(first, steps);
  add_steps(second, steps);
  int budget = kSearchSteps;
  return may_add_up(steps.begin(), steps.end(), (a.last - a.first) + (b.last - b.first),
                    b.last - a.first, budget);
}

bool is_same_view(const Tensor& first, const Tensor& second) {
  if (first.data() != second.data() || first.dtype() != second.dtype() ||
      first.shape() != second.shape()) {
    return false;
  }
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (first.shape()[axis] > 1 && first.strides()[axis] != second.strides()[axis]) return false;
  }
  return true;
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  const Dims& shape = tensor.shape();
  const Dims& strides = tensor.strides();
  // Each axis must step over all that the axes with smaller strides reach.
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      if (other != axis && std::abs(strides[other]) <= std::abs(strides[axis])) {
        reach += (shape[other] - 1) * std::abs(strides[other]);
      }
    }
    if (std::abs(strides[axis]) <= reach) return true;
  }
  return false;
}

}  // namespace tilewright
