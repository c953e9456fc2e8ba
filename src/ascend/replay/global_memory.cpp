#include "ascend/replay/global_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ascend/replay/levels.h"
#include "core/axes.h"
#include "tilewright/ascend.h"

namespace tilewright::ascend {
namespace {

// From `base` to `address`, which may be in another object.
std::int64_t distance(const std::byte* base, const std::byte* address) {
  return reinterpret_cast<std::intptr_t>(address) - reinterpret_cast<std::intptr_t>(base);
}

// The index of the element that has this number in C order.
Dims index_of(std::int64_t number, const Dims& shape) {
  Dims index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; number /= shape[axis--])
    index[axis] = number % shape[axis];
  return index;
}

}  // namespace

GlobalMemory::GlobalMemory(std::span<const MutableTensor> outputs) {
  for (const MutableTensor& output : outputs) {
    const Dims strides = byte_strides(output);
    std::int64_t below = 0;
    std::int64_t bytes = output.size() == 0 ? 0 : size_of(output.dtype());
    for (int axis = 0; axis < output.rank() && bytes > 0; ++axis) {
      const std::int64_t reach = strides[axis] * (output.shape()[axis] - 1);
      below += std::min<std::int64_t>(reach, 0);
      bytes += std::abs(reach);
    }
    outputs_.push_back(
        {.tensor = output, .lowest = output.data() + below, .written = std::vector<bool>(bytes)});
  }
}

void GlobalMemory::reserve_workspace(std::int64_t bytes) {
  workspace_.assign(bytes, std::byte{});
  stamps_.assign(bytes, {});
  phase_ = 1;
}

std::byte* GlobalMemory::workspace(std::int64_t offset, std::int64_t bytes) {
  if (std::cmp_greater(offset + bytes, workspace_.size())) {
    throw ReplayError(fmt::format("overflow: bytes {} to {} of the workspace, which has {}", offset,
                                  offset + bytes, workspace_.size()));
  }
  return workspace_.data() + offset;
}

std::int64_t GlobalMemory::find(const std::byte* address) const {
  const std::int64_t offset = distance(workspace_.data(), address);
  return offset >= 0 && std::cmp_less(offset, workspace_.size()) ? offset : -1;
}

void GlobalMemory::check_ordered(std::int64_t offset, int core, bool is_atomic) const {
  const Stamp& stamp = stamps_.at(offset);
  if (stamp.phase == phase_ && std::cmp_not_equal(stamp.core, core) &&
      !(stamp.is_atomic && is_atomic)) {
    throw ReplayError(fmt::format("cores {} and {} use byte {} of the workspace without waiting",
                                  stamp.core, core, offset));
  }
}

void GlobalMemory::note_read(const std::byte* address, std::int64_t bytes, int core) const {
  const std::int64_t first = find(address);
  for (std::int64_t offset = first; first >= 0 && offset < first + bytes; ++offset) {
    if (stamps_.at(offset).phase == 0)
      throw ReplayError(
          fmt::format("byte {} of the workspace is read but was never written", offset));
    check_ordered(offset, core, false);
  }
}

void GlobalMemory::note_update(const std::byte* address, std::int64_t bytes, int core) {
  const std::int64_t first = find(address);
  for (std::int64_t offset = first; offset < first + bytes; ++offset) {
    if (stamps_.at(offset).phase == 0)
      throw ReplayError(
          fmt::format("byte {} of the workspace is updated but was never written", offset));
    check_ordered(offset, core, true);
    stamps_[offset] = {.phase = phase_, .core = static_cast<std::uint8_t>(core), .is_atomic = true};
  }
}

void GlobalMemory::note_write(const std::byte* address, std::int64_t bytes, int core) {
  if (const std::int64_t first = find(address); first >= 0) {
    for (std::int64_t offset = first; offset < first + bytes; ++offset) {
      check_ordered(offset, core, false);
      stamps_[offset] = {.phase = phase_, .core = static_cast<std::uint8_t>(core)};
    }
    return;
  }
  // Outputs may lie between each other's elements, so a write is noted in all that span it.
  bool is_inside = bytes == 0;
  for (Output& output : outputs_) {
    const std::int64_t first = distance(output.lowest, address);
    if (first < 0 || std::cmp_greater(first + bytes, output.written.size())) continue;
    is_inside = true;
    for (std::int64_t offset = first; offset < first + bytes; ++offset) {
      if (output.written[offset]) {
        throw ReplayError(fmt::format("byte {} of output {} is written twice, now by core {}",
                                      offset, &output - outputs_.data(), core));
      }
      output.written[offset] = true;
    }
  }
  if (!is_inside) throw ReplayError(fmt::format("core {} writes outside the outputs", core));
}

void GlobalMemory::check_all_written() const {
  for (const Output& output : outputs_) {
    const Tensor& tensor = output.tensor;
    const Dims strides = byte_strides(tensor);
    std::vector<Level> levels;
    for (int axis = tensor.rank() - 1; axis >= 0; --axis)
      levels.push_back({.count = tensor.shape()[axis], .global = strides[axis], .local = 0});
    std::int64_t number = 0;
    for_each_point(levels, [&](std::int64_t offset, std::int64_t /*local*/) {
      if (!output.written[distance(output.lowest, tensor.data()) + offset]) {
        throw ReplayError(fmt::format("element {} of output {} is never written",
                                      to_string(index_of(number, tensor.shape())),
                                      &output - outputs_.data()));
      }
      ++number;
    });
  }
}

}  // namespace tilewright::ascend
