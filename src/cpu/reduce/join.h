// The upper levels of the canonical tree.
#pragma once

#include <cstdint>

#include "numeric/reduce/statistics.h"

namespace tilewright::cpu {

/// Merges neighbours, then neighbouring pairs, and so on. See SummaryKernels::join. It is always
/// inlined, so that it has its caller's instruction set.
template <class Summary>
[[gnu::always_inline]] inline void join_pairwise(Summary* summaries, std::int64_t count,
                                                 std::int64_t fibers, std::int64_t pitch) {
  for (std::int64_t distance = 1; distance < count; distance *= 2) {
    for (std::int64_t line = 0; line + distance < count; line += 2 * distance) {
      Summary* first = summaries + line * pitch;
      const Summary* second = first + distance * pitch;
      for (std::int64_t fiber = 0; fiber < fibers; ++fiber) {
        first[fiber] = scalar::merge(first[fiber], second[fiber]);
      }
    }
  }
}

}  // namespace tilewright::cpu
