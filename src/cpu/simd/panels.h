// What the micro-kernels take, in matrix products and in attention.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/integer.h"
#include "plan/hardware.h"

namespace tilewright::cpu {

/// Rows of A, or columns of B, as lines along K. Strides are in bytes. Those of a packed weight
/// only hold from panel to panel, and from word to word.
struct Lines {
  const std::byte* data = nullptr;
  std::int64_t line_stride = 0;
  std::int64_t depth_stride = 0;
  std::int64_t count = 0;
  std::int64_t depth = 0;

  /// Up to `most` lines from `first`.
  [[nodiscard]] Lines lines(std::int64_t first, std::int64_t most) const {
    Lines part = *this;
    part.data += first * line_stride;
    part.count = std::clamp<std::int64_t>(count - first, 0, most);
    return part;
  }

  /// Up to `most` elements of each line, from `first`.
  [[nodiscard]] Lines along(std::int64_t first, std::int64_t most) const {
    Lines part = *this;
    part.data += first * depth_stride;
    part.depth = std::clamp<std::int64_t>(depth - first, 0, most);
    return part;
  }

  bool operator==(const Lines&) const = default;
};

/// Asks for the cache lines of what comes next, evenly over the work that comes before. It reads
/// several runs side by side, which a Xeon's core does 40% faster than one.
class Prefetcher {
 public:
  Prefetcher() = default;
  /// It gets through `lines` in `turns`.
  Prefetcher(const Lines& lines, int element_bytes, std::int64_t turns)
      : run_(lines.data), turns_(turns) {
    const bool along_k = lines.depth_stride == element_bytes;
    const bool has_runs = along_k || lines.line_stride == element_bytes;
    if (lines.count == 0 || lines.depth == 0 || !has_runs) return;
    runs_ = along_k ? lines.count : lines.depth;
    run_stride_ = along_k ? lines.line_stride : lines.depth_stride;
    // One more covers a run that doesn't start on a cache line.
    run_bytes_ = (along_k ? lines.depth : lines.count) * element_bytes + 1;
    requests_ = ceil_div(runs_, kSideBySide) * ceil_div(run_bytes_, kCacheLineBytes);
  }

  void take_turns(std::int64_t count) {
    Prefetcher own = *this;  // In registers.
    for (own.due_ += count * requests_; own.due_ >= turns_ && own.runs_ > 0; own.due_ -= turns_)
      own.request();
    *this = own;
  }

 private:
  static constexpr std::int64_t kSideBySide = 4;

  void request() {
    for (std::int64_t i = 0; i < kSideBySide; ++i) {
      if (i < runs_) __builtin_prefetch(run_ + i * run_stride_ + done_, 0, 2);
    }
    done_ += kCacheLineBytes;
    if (done_ < run_bytes_) return;
    done_ = 0;
    run_ += kSideBySide * run_stride_;
    runs_ -= kSideBySide;
  }

  const std::byte* run_ = nullptr;
  std::int64_t turns_ = 1;
  std::int64_t runs_ = 0;
  std::int64_t run_stride_ = 0;
  std::int64_t run_bytes_ = 0;
  std::int64_t requests_ = 0;
  std::int64_t due_ = 0;
  std::int64_t done_ = 0;
};

/// The next panel of A, and the next step of B. A turn is one word of a panel by a panel.
struct Lookahead {
  Prefetcher a;
  Prefetcher b;

  void take_turns(std::int64_t words) {
    a.take_turns(words);
    b.take_turns(words);
  }
};

/// Rows of float32 or int32 accumulators. They are aligned, and padded to kCpuStep.
struct Accumulators {
  std::byte* data;
  std::int64_t row_stride;

  [[nodiscard]] Accumulators from(std::int64_t row, std::int64_t column) const {
    return {.data = data + row * row_stride + 4 * column, .row_stride = row_stride};
  }
};

/// Columns of B as the micro-kernel reads them.
struct Panels {
  const std::byte* data;
  /// The words along K that each column has.
  std::int64_t words;
};

}  // namespace tilewright::cpu
