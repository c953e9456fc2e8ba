#include "cpu/runtime/thread_pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <chrono>
#include <ctime>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tilewright/threads.h"

namespace tilewright::cpu {
namespace {

bool visits_each_tile_once(int tiles, int threads) {
  std::vector<int> visits(tiles);
  run_tiles(tiles, threads,
            [&](TileQueue& queue) { queue.drain([&](std::int64_t tile) { ++visits[tile]; }); });
  return std::ranges::count(visits, 1) == tiles;
}

// Returns only if all the threads come.
void meet(int threads) {
  std::latch everyone(threads);
  run_tiles(0, threads, [&](TileQueue&) { everyone.arrive_and_wait(); });
}

TEST(ThreadPool, ServesManyCallersAtOnce) {
  std::atomic<int> right{0};
  {
    std::vector<std::jthread> callers(8);
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int tiles = 0; tiles < 300; ++tiles) {
          if (visits_each_tile_once(tiles, 1 + tiles % 5)) ++right;
        }
      });
    }
  }
  EXPECT_EQ(right, 8 * 300);
}

TEST(ThreadPool, StartsNewThreadsAfterFork) {
  meet(3);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    meet(3);
    _exit(visits_each_tile_once(1000, 3) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(ThreadPool, HelpersSleepBetweenCallsEvenWhenKeptReady) {
  const ReadyThreads ready;
  meet(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 20);
  meet(3);
}

TEST(ThreadPool, PassesOnAHelpersException) {
  std::latch both(2);
  const auto worker = [&, caller = std::this_thread::get_id()](TileQueue&) {
    both.arrive_and_wait();
    if (std::this_thread::get_id() != caller) throw std::runtime_error("from a helper");
  };
  EXPECT_THROW(run_tiles(0, 2, worker), std::runtime_error);
  EXPECT_TRUE(visits_each_tile_once(100, 2));
}

TEST(ThreadPool, RoundsToNearestAndRestoresTheCallersMode) {
  std::fesetround(FE_UPWARD);
  int inside = -1;
  run_tiles(0, 1, [&](TileQueue&) { inside = std::fegetround(); });
  const int after = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(inside, FE_TONEAREST);
  EXPECT_EQ(after, FE_UPWARD);
}

}  // namespace
}  // namespace tilewright::cpu
