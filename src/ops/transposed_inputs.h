// Gives an operator a contiguous copy of an input whose memory runs across the way that it reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/problems/layout.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

class TransposedInputs {
 public:
  /// A CPU's elementwise loops are so quick that even short strides are worth a transpose.
  enum class Reader : std::uint8_t { kRows, kElementwise };

  /// The copies lie from `workspace` on. While planning, there is none.
  explicit TransposedInputs(const Platform& platform, std::byte* workspace = nullptr)
      : platform_(platform), workspace_(workspace) {}

  /// Returns x, or a copy whose memory runs through the axes in `order`, outermost first. It is
  /// broadcast where x is.
  Tensor arrange(const Tensor& x, const Dims& order, Reader reader = Reader::kRows);
  /// In C order.
  Tensor arrange(const Tensor& x);

  [[nodiscard]] const std::vector<CopyProblem>& copies() const { return copies_; }
  [[nodiscard]] std::int64_t bytes() const { return bytes_; }

  void add_to(Plan& plan) const;

 private:
  const Platform& platform_;
  std::byte* workspace_;
  std::int64_t bytes_ = 0;
  std::vector<CopyProblem> copies_;
};

/// The axes of `strides` from the largest magnitude to the smallest, after those that are zero.
Dims memory_order(const Dims& strides);

}  // namespace tilewright
