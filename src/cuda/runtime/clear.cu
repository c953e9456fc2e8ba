// Zeroes a workspace. Unlike a memset, a kernel lets the launches before and after it overlap.

#include <algorithm>
#include <cstdint>

#include "core/integer.h"
#include "cuda/runtime/clear.h"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {
namespace {

constexpr int kThreads = 256;
constexpr std::int64_t kMaxBlocks = 1024;

__global__ __launch_bounds__(kThreads) void clear_words(std::uint32_t* words, std::int64_t count) {
  pdl_wait_and_launch_dependents();
  const std::int64_t step = std::int64_t{gridDim.x} * kThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += step)
    words[i] = 0;
}

}  // namespace

void clear(void* memory, std::int64_t bytes, const Queue& queue) {
  const std::int64_t count = bytes / 4;
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(count, kThreads), kMaxBlocks));
  launch<clear_words>({.grid = blocks, .block = kThreads}, queue,
                      static_cast<std::uint32_t*>(memory), count);
}

}  // namespace tilewright::cuda
