#include "cpu/runtime/harness.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <iterator>
#include <numeric>

#include "core/integer.h"
#include "cpu/runtime/thread_pool.h"
#include "tilewright/error.h"
#include "tilewright/threads.h"

namespace tilewright::cpu {
namespace {

const std::vector<std::int64_t>& targets() {
  static const std::vector<std::int64_t> found = hwy::SupportedAndGeneratedTargets();
  return found;
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  std::ranges::transform(targets(), std::back_inserter(names), hwy::TargetName);
  return names;
}

void use_instruction_set(std::string_view name) {
  const auto found = std::ranges::find(targets(), name, hwy::TargetName);
  if (found == targets().end()) {
    throw ArgumentError("this machine has no instruction set " + std::string(name));
  }
  // Lesser sets have higher bits. They serve the kernels that aren't compiled for this one.
  hwy::SetSupportedTargetsForTest(
      std::reduce(found, targets().end(), std::int64_t{0}, std::bit_or()));
}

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
