// Shares a token problem's items among the threads, as its tiling says.
#pragma once

#include <algorithm>

#include "cpu/backend.h"
#include "cpu/runtime/thread_pool.h"
#include "plan/tokens/tiling.h"

namespace tilewright::cpu {

template <class Visit>
void for_each_item(std::int64_t items, const TokenTiling& tiling, const Visit& visit) {
  run_tiles(tiling.tiles, tiling.cores, [&](TileQueue& queue) {
    queue.drain([&](std::int64_t tile) {
      const std::int64_t end = std::min((tile + 1) * tiling.tile_size, items);
      for (std::int64_t item = tile * tiling.tile_size; item < end; ++item) visit(item);
    });
  });
}

}  // namespace tilewright::cpu
