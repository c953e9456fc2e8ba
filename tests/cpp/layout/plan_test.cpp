// The transposes' planner, on shapes too large to run.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "plan/layout/tiling.h"

namespace tilewright {
namespace {

CopyProblem transposition(const Dims& shape, const Dims& perm, int element_bytes) {
  const auto strides_of = [&](const Dims& sizes) {
    Dims strides = Tensor(nullptr, DType::kUInt8, sizes).strides();
    for (int axis = 0; axis < sizes.rank(); ++axis) strides[axis] *= element_bytes;
    return strides;
  };
  CopyProblem problem{.element_bytes = element_bytes,
                      .shape = shape,
                      .source_strides = shape,
                      .target_strides = {}};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    problem.shape[axis] = shape[static_cast<int>(perm[axis])];
    problem.source_strides[axis] = strides_of(shape)[static_cast<int>(perm[axis])];
  }
  problem.target_strides = strides_of(problem.shape);
  return problem;
}

CopyProblem random_transposition(std::mt19937& random) {
  const int rank = 2 + static_cast<int>(random() % 7);
  std::vector<std::int64_t> shape;
  int bits = 36;
  for (int axis = 0; axis < rank; ++axis) {
    const int most = 1 + static_cast<int>(random() % std::max(bits - (rank - axis), 1));
    shape.push_back(std::uniform_int_distribution<std::int64_t>(2, 1LL << most)(random));
    bits -= most;
  }
  std::ranges::shuffle(shape, random);
  std::vector<std::int64_t> perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  std::ranges::shuffle(perm, random);
  return transposition(Dims(shape), Dims(perm), 1 << (random() % 5));
}

TEST(CopyPlan, EveryContiguousTransposeHasTilesThatFitAGpu) {
  std::mt19937 random(1);
  const Platform h100 = platform_named("h100");
  for (int round = 0; round < 20'000; ++round) {
    const CopyProblem problem = random_transposition(random);
    const CopyTiling tiling = plan_copy(problem, h100);
    ASSERT_NE(tiling.strategy, CopyStrategy::kElements) << to_string(describe(tiling, h100));
    ASSERT_LT(tiling.tiles, 1LL << 31);
    if (tiling.goes_by_units() || tiling.goes_by_lines()) continue;
    // The kernel's addresses have 16 bits.
    ASSERT_LE(tiling.on_chip_bytes + kReservedSharedBytes, 1 << 16);
    const GatherLayout& layout = tiling.gather;
    ASSERT_GE(tiling.tiles * layout.runs.most * layout.run_bytes.step,
              problem.shape.product() * problem.element_bytes);
  }
}

TEST(CopyPlan, CpuTilesFitTheSecondCache) {
  std::mt19937 random(2);
  const Platform cpu{.name = "cpu", .cores = 8, .near_bytes = 32 << 10, .on_chip_bytes = 512 << 10};
  for (int round = 0; round < 20'000; ++round) {
    const CopyTiling tiling = plan_copy(random_transposition(random), cpu);
    ASSERT_NE(tiling.strategy, CopyStrategy::kElements) << to_string(describe(tiling, cpu));
    ASSERT_LE(tiling.on_chip_bytes, cpu.on_chip_bytes) << to_string(describe(tiling, cpu));
  }
}

TEST(CopyPlan, MatricesAreGatheredWithoutBankConflicts) {
  Platform h100 = platform_named("h100");
  for (const int element_bytes : {1, 2, 4, 8, 16}) {
    for (const std::int64_t side : {4096, 4097, 5000, 10'007}) {
      EXPECT_EQ(
          plan_copy(transposition({side, side}, {1, 0}, element_bytes), h100).gather.bank_conflicts,
          1)
          << element_bytes << " bytes, " << side;
    }
  }
  h100.techniques.avoid_conflicts = false;
  EXPECT_EQ(plan_copy(transposition({4096, 4096}, {1, 0}, 4), h100).gather.bank_conflicts, 32);
}

TEST(CopyPlan, OnlyMisalignedRunsGetAHalo) {
  const Platform h100 = platform_named("h100");
  EXPECT_TRUE(plan_copy(transposition({10'007, 9984}, {1, 0}, 2), h100).gather.has_halo);
  EXPECT_FALSE(plan_copy(transposition({9984, 10'007}, {1, 0}, 2), h100).gather.has_halo);
}

TEST(CopyPlan, NarrowElementsThatStayTogetherMoveAsOneUnit) {
  const CopyTiling tiling =
      plan_copy(transposition({3000, 1, 2000, 2, 4}, {2, 1, 0, 3, 4}, 1), platform_named("h100"));
  EXPECT_EQ(tiling.shape, (Dims{2000, 3000, 8}));
  EXPECT_EQ(tiling.unit_bytes, 8);
  EXPECT_EQ(tiling.rank, 2);
}

TEST(Walk, AgreesWithDivision) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 100'000; ++round) {
    const auto below = [&](int bits) {
      return static_cast<std::int64_t>(random() >> (63 - random() % bits));
    };
    const std::int64_t inner = std::max<std::int64_t>(below(31), 1);
    const std::int64_t middle = 1 + below(8);
    Walk<1> walk;
    walk.append(inner, {-3});
    walk.append(middle, {0});
    walk.append(1, {7});
    const auto expected = [&](std::int64_t index) {
      return index % inner * -3 + index / inner / middle * 7;
    };
    const std::int64_t small = round % 2 == 0 ? below(31) : (1LL << 31) - 1 - below(10);
    const std::int64_t large = below(56);
    ASSERT_EQ(walk.at(static_cast<int>(small))[0], expected(small));
    ASSERT_EQ(walk.at(large)[0], expected(large));
  }
}

}  // namespace
}  // namespace tilewright
