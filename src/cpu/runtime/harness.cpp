#include "cpu/runtime/harness.h"

#include <algorithm>
#include <cstring>

#include "core/integer.h"
#include "cpu/runtime/thread_pool.h"
#include "tilewright/threads.h"

namespace tilewright::cpu {

void stream_copy(void* target, const void* source, std::size_t bytes) {
  constexpr std::int64_t kTileBytes = 1 << 20;
  const auto size = static_cast<std::int64_t>(bytes);
  run_tiles(ceil_div(size, kTileBytes), get_num_threads(), [&](TileQueue& queue) {
    while (const auto run = queue.claim()) {
      const std::int64_t first = run->first * kTileBytes;
      std::memcpy(static_cast<std::byte*>(target) + first,
                  static_cast<const std::byte*>(source) + first,
                  std::min(run->end * kTileBytes, size) - first);
    }
  });
}

}  // namespace tilewright::cpu
