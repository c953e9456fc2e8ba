// A copy between two strided views of one shape, which is what every change of layout comes to.
#pragma once

#include <cstddef>

#include "core/axes.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// Strides are in bytes. While planning, there may be no data.
struct CopyProblem {
  const std::byte* source = nullptr;
  std::byte* target = nullptr;
  int element_bytes = 1;
  Dims shape;
  Dims source_strides;
  Dims target_strides;
  /// There is no source, and the target is cleared.
  bool clears = false;

  /// Visits each pointer to a tensor.
  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(source);
    visit(target);
  }
};

}  // namespace tilewright
