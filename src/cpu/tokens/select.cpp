// index_select on a CPU.

#include <algorithm>
#include <cstring>

#include "cpu/backend.h"
#include "cpu/runtime/thread_pool.h"
#include "plan/tokens/tiling.h"

namespace tilewright::cpu {

void run(const SelectProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  run_tiles(tiling.tiles, tiling.cores, [&](TileQueue& queue) {
    queue.drain([&](std::int64_t tile) {
      const std::int64_t end = std::min((tile + 1) * tiling.tile_size, problem.runs);
      for (std::int64_t number = tile * tiling.tile_size; number < end; ++number) {
        const auto [source, target] = problem.run(number);
        if (source == nullptr) {
          std::memset(target, 0, problem.run_bytes);
        } else {
          std::memcpy(target, source, problem.run_bytes);
        }
      }
    });
  });
}

}  // namespace tilewright::cpu
