// Spreads a call's tiles over threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

namespace tilewright::cpu {

/// Deals tiles in runs that shrink as the work runs out: long runs keep the prefetchers on one
/// stream, and short ones let a late or preempted thread cost no more than its last run.
class TileQueue {
 public:
  struct Run {
    std::int64_t first;
    std::int64_t end;
  };

  TileQueue(std::int64_t tiles, int threads) : tiles_(tiles), shares_(4LL * threads) {}

  std::optional<Run> claim() {
    std::int64_t first = next_.load(std::memory_order_relaxed);
    while (first < tiles_) {
      const std::int64_t end = first + std::max<std::int64_t>((tiles_ - first) / shares_, 1);
      if (next_.compare_exchange_weak(first, end, std::memory_order_relaxed)) {
        return Run{.first = first, .end = end};
      }
    }
    return std::nullopt;
  }

  template <class Work>
  void drain(const Work& work) {
    while (const auto run = claim()) {
      for (std::int64_t tile = run->first; tile < run->end; ++tile) work(tile);
    }
  }

 private:
  std::atomic<std::int64_t> next_{0};
  std::int64_t tiles_;
  std::int64_t shares_;
};

/// Threads' maximum of one word.
inline void raise_to(std::uint32_t& shared, std::uint32_t value) {
  const std::atomic_ref maximum(shared);
  std::uint32_t seen = maximum.load(std::memory_order_relaxed);
  while (seen < value && !maximum.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
  }
}

void run_workers(std::int64_t tiles, int threads, const std::function<void(TileQueue&)>& worker);

/// Runs `worker` on the calling thread and on up to `threads - 1` others, each of which drains one
/// queue of `tiles`. Workers run in the default floating-point environment, whatever the caller's.
/// It may be called from many threads at once, and after `fork`. A worker's exception is rethrown.
template <class Worker>
void run_tiles(std::int64_t tiles, int threads, const Worker& worker) {
  run_workers(tiles, threads, std::cref(worker));  // A reference needs no allocation.
}

}  // namespace tilewright::cpu
