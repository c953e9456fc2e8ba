// Whether views share memory. The `may_` tests say yes when the strides are too tangled to tell.
#pragma once

#include <cstdint>

#include "tilewright/tensor.h"

namespace tilewright {

/// The addresses of a view's first and last byte.
struct Extent {
  std::int64_t first;
  std::int64_t last;

  [[nodiscard]] bool meets(const Extent& other) const {
    return first <= other.last && other.first <= last;
  }
};

/// For a view that isn't empty.
Extent extent_of(const Tensor& tensor);

/// Whether two views on one device share a byte. Interleaved slices of one buffer don't.
bool may_overlap(const Tensor& first, const Tensor& second);

/// Whether each element of one view is the same element of the other.
bool is_same_view(const Tensor& first, const Tensor& second);

/// Whether two elements of a view share memory, as in a broadcast.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace tilewright
