#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <random>

#include "plan/reduce/tiling.h"

namespace tilewright {
namespace {

// A contiguous [outer, length, inner], reduced over its middle axis.
ReduceProblem random_problem(std::mt19937& random) {
  const auto up_to = [&](int log) {
    return std::uniform_int_distribution<std::int64_t>(1, 1LL << (random() % (log + 1)))(random);
  };
  ReduceProblem problem;
  problem.statistic = static_cast<Statistic>(random() % 6);
  const bool squares = problem.statistic == Statistic::kSquares;
  problem.parameters_by_fiber = problem.statistic == Statistic::kMoments && random() % 2 == 0;
  problem.normalizes =
      squares || problem.parameters_by_fiber || problem.statistic == Statistic::kExponentials;
  const bool integers = problem.statistic == Statistic::kIntegerSum;
  const DType floats = random() % 2 == 0 ? DType::kFloat32 : DType::kBFloat16;
  const std::int64_t outer = up_to(12);
  const std::int64_t length = up_to(26) * (random() % 2 == 0 ? 8 : 1);
  const std::int64_t inner = squares || random() % 2 == 0 ? 1 : up_to(12);
  problem.reduced.size = length;
  problem.reduced.axes[0].size = Divisor(length);
  problem.kept.size = outer * inner;
  problem.kept.rank = inner > 1 ? 2 : 1;
  problem.kept.axes[0].size = Divisor(inner);
  problem.kept.axes[problem.kept.rank - 1].size = Divisor(outer);
  for (const Role role : {Role::kX, Role::kY, Role::kResidual, Role::kTotal}) {
    const bool adds = squares && outer % 2 == 0;
    problem.operands[role] = {.dtype = integers ? DType::kInt32 : floats,
                              .present = role == Role::kX || role == Role::kY || adds};
    problem.reduced.axes[0].strides[role] = inner * problem.bytes(role);
    problem.kept.axes[0].strides[role] = problem.bytes(role);
    problem.kept.axes[problem.kept.rank - 1].strides[role] = length * inner * problem.bytes(role);
  }
  return problem;
}

void expect_sound(const ReduceProblem& problem, const ReduceTiling& tiling) {
  EXPECT_GE(tiling.segment * tiling.segments, problem.reduced.size);
  EXPECT_GE(tiling.fiber_tiles * tiling.tile_fibers, problem.kept.size);
  if (tiling.segments > 1 && tiling.strategy != ReduceStrategy::kCluster) {
    EXPECT_TRUE(tiling.segment >= kChunkLength &&
                std::has_single_bit(static_cast<std::uint64_t>(tiling.segment)));
  }
  // Two summaries for a fiber of a chunk and one element are the most, at 1/16 of its bytes.
  const std::int64_t input = problem.kept.size * problem.reduced.size * problem.bytes(Role::kX);
  EXPECT_LE(tiling.workspace, input / 16 + 64);
}

void expect_legal(const ReduceProblem& problem, const Platform& platform) {
  const ReduceTiling tiling = plan_reduction(problem, platform);
  expect_sound(problem, tiling);
  const FiberTeams& teams = tiling.gpu;
  const std::int64_t threads = tiling.tile_fibers / teams.fibers_per_thread * teams.threads;
  EXPECT_EQ(threads % kWarpThreads, 0);
  EXPECT_LE(threads, kMaxBlockThreads);
  EXPECT_LE(tiling.near_bytes, platform.near_bytes);
  EXPECT_LE(teams.shared_bytes + kReservedSharedBytes, platform.on_chip_bytes);
  EXPECT_LE(teams.cluster, platform.max_cluster);
  EXPECT_TRUE(teams.cluster == 1 || teams.cluster == tiling.segments);
  if (tiling.round_count > 0) {
    EXPECT_EQ(tiling.rounds.at(tiling.round_count - 1).merged, 1);
  }
}

TEST(ReducePlans, CutAtSubtreesAndStayWithinTheHardware) {
  const Platform h100 = platform_named("h100");
  Platform ada = h100;
  ada.on_chip_bytes = 100 << 10;
  ada.max_cluster = 1;
  const Platform cpu{.name = "cpu", .cores = 16, .near_bytes = 32 << 10, .on_chip_bytes = 1 << 20};
  std::mt19937 random(3);
  for (int trial = 0; trial < 50000 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const ReduceProblem problem = random_problem(random);
    expect_legal(problem, h100);
    expect_legal(problem, ada);
    expect_sound(problem, plan_reduction(problem, cpu));
  }
}

TEST(Divisor, IsExact) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  std::mt19937_64 random(4);
  const auto any = [&] { return static_cast<std::int64_t>(random() >> (1 + random() % 63)); };
  for (int trial = 0; trial < 200000; ++trial) {
    const std::int64_t value = std::max<std::int64_t>(any(), 1);
    const Divisor divisor(value);
    for (const std::int64_t dividend :
         {any(), value - 1, value, kLargest / value * value - 1, kLargest}) {
      ASSERT_EQ(divisor.quotient(dividend), dividend / value) << dividend << " / " << value;
    }
  }
}

}  // namespace
}  // namespace tilewright
