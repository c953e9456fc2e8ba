#include "ops/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <string>

#include "core/groups.h"
#include "core/overlap.h"
#include "tilewright/error.h"

namespace tilewright {

void Arguments::fail(std::string_view argument, std::string_view expected,
                     std::string_view actual) const {
  throw ArgumentError(fmt::format("{}: {} must {}, got {}", op_, argument, expected, actual));
}

void Arguments::check_dtype(std::string_view argument, DType dtype,
                            std::span<const DType> allowed) const {
  if (std::ranges::find(allowed, dtype) != allowed.end()) return;
  std::string expected = fmt::format("be {}", name_of(allowed.front()));
  for (const DType& other : allowed.subspan(1)) {
    expected += fmt::format("{}{}", &other == &allowed.back() ? " or " : ", ", name_of(other));
  }
  fail(argument, expected, name_of(dtype));
}

void Arguments::check_size(std::string_view name, const Spec& spec) const {
  try {
    static_cast<void>(Tensor(spec));
  } catch (const ArgumentError&) {
    fail(name, "not be too large to address",
         fmt::format("{} of shape {}", name_of(spec.dtype), to_string(spec.shape)));
  }
}

void Arguments::add(std::string_view name, const Tensor& tensor, std::span<const DType> allowed) {
  check_dtype(name, tensor.dtype(), allowed);
  inputs_.push_back({.name = name, .tensor = tensor});
}

RowGroups Arguments::add_groups(const Tensor& sizes) {
  add("group_sizes", sizes, std::array{DType::kInt32, DType::kInt64});
  if (sizes.rank() != 1 || sizes.size() >= std::numeric_limits<int>::max() / 2) {
    fail("group_sizes", "have one axis, with a count of rows for each group",
         "shape " + to_string(sizes.shape()));
  }
  return {.sizes = sizes.data(),
          .stride = sizes.strides()[0] * size_of(sizes.dtype()),
          .count = sizes.size(),
          .wide = sizes.dtype() == DType::kInt64,
          .present = true};
}

void Arguments::check_results(std::span<const std::string_view> names,
                              std::span<const Spec> results,
                              std::span<const MutableTensor> outputs) const {
  if (outputs.size() != results.size()) {
    fail("out", fmt::format("hold {} tensor{}", results.size(), results.size() == 1 ? "" : "s"),
         std::to_string(outputs.size()));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check_dtype(names[i], outputs[i].dtype(), {&results[i].dtype, 1});
    if (outputs[i].shape() != results[i].shape) {
      fail(names[i], "have shape " + to_string(results[i].shape), to_string(outputs[i].shape()));
    }
  }
}

void Arguments::check_addressable(std::string_view name, const Tensor& tensor) const {
  if (tensor.device() != device()) {
    fail(name, fmt::format("be on the device of {}, {}", inputs_.front().name, to_string(device())),
         to_string(tensor.device()));
  }
  if (tensor.size() == 0) return;
  if (tensor.data() == nullptr) fail(name, "have data", "a null pointer");
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data());
  if (device().kind == Device::Kind::kCuda && address % size_of(tensor.dtype()) != 0) {
    fail(name, "be aligned to its element size on a GPU", fmt::format("address {:#x}", address));
  }
}

void Arguments::check_memory(std::span<const std::string_view> names,
                             std::span<const MutableTensor> outputs) const {
  for (const Input& input : inputs_) check_addressable(input.name, input.tensor);
  for (const Input& written : inputs_) {
    if (!written.is_written) continue;
    for (const Input& other : inputs_) {
      if (&other != &written && may_overlap(written.tensor, other.tensor))
        fail(written.name, fmt::format("not overlap {}", other.name), "views of the same memory");
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    check_addressable(names[i], output);
    if (may_overlap_itself(output)) {
      fail(names[i], "not overlap itself",
           fmt::format("shape {} with strides {}", to_string(output.shape()),
                       to_string(output.strides())));
    }
    const auto check_apart = [&](std::string_view other_name, const Tensor& other) {
      if (may_overlap(output, other)) {
        fail(names[i], fmt::format("not overlap {}", other_name), "views of the same memory");
      }
    };
    for (const Input& input : inputs_) {
      if (!input.in_place || kept_apart_[i]) {
        check_apart(input.name, input.tensor);
      } else if (!is_same_view(output, input.tensor) && may_overlap(output, input.tensor)) {
        fail(names[i], fmt::format("be {} itself or not overlap it", input.name),
             "another view of the same memory");
      }
    }
    for (std::size_t earlier = 0; earlier < i; ++earlier) {
      check_apart(names[earlier], outputs[earlier]);
    }
  }
}

void check_group_sizes(std::string_view op, const RowGroups& groups, std::int64_t rows) {
  std::int64_t total = 0;
  for (std::int64_t group = 0; group < groups.count; ++group) {
    const std::int64_t size = group_size(groups, group);
    if (size < 0) {
      Arguments(op).fail("group_sizes", "hold counts that are not negative",
                         fmt::format("{} for group {}", size, group));
    }
    if (size > rows - total) {
      Arguments(op).fail(
          "group_sizes",
          fmt::format("hold counts of rows, not cumulative offsets, that total at most {}", rows),
          fmt::format("{} for group {} after {} rows", size, group, total));
    }
    total += size;
  }
}

}  // namespace tilewright
