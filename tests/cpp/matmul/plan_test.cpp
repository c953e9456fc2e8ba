#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "plan/matmul/tiling.h"

namespace tilewright {
namespace {

bool visits_each_once(const TileOrder& order, std::int64_t rows, std::int64_t columns) {
  std::vector<int> visits(rows * columns);
  for (std::int64_t index = 0; index < rows * columns; ++index) {
    const auto [row, column] = tile_at(order, rows, columns, index);
    if (row < 0 || row >= rows || column < 0 || column >= columns) return false;
    ++visits[row * columns + column];
  }
  return std::ranges::count(visits, 1) == rows * columns;
}

TEST(TileOrder, VisitsEveryTileOnce) {
  for (int flags = 0; flags < 8; ++flags) {
    for (std::int64_t sizes = 0; sizes < 81; ++sizes) {
      const TileOrder order{.across = 1 + sizes / 9,
                            .along = 1 + sizes % 9,
                            .columns_first = (flags & 1) != 0,
                            .serpentine = (flags & 2) != 0,
                            .stagger = (flags & 4) != 0};
      for (std::int64_t grid = 0; grid < 400; ++grid) {
        ASSERT_TRUE(visits_each_once(order, 1 + grid / 20, 1 + grid % 20))
            << "flags " << flags << ", sizes " << sizes << ", grid " << grid;
      }
    }
  }
}

TEST(TileOrder, SerpentineStartsABandWhereTheLastEnded) {
  const TileOrder order{.across = 2, .along = 3, .serpentine = true};
  EXPECT_EQ(tile_at(order, 4, 7, 13).column, 6);
  EXPECT_EQ(tile_at(order, 4, 7, 14).column, 6);
  EXPECT_EQ(tile_at(order, 4, 7, 14).row, 2);
}

TEST(TileOrder, StaggeredNeighboursShareNoPanel) {
  const TileOrder order{.across = 4, .along = 6, .stagger = true};
  for (int index = 1; index < 24; ++index) {
    EXPECT_NE(tile_at(order, 4, 6, index).row, tile_at(order, 4, 6, index - 1).row);
    EXPECT_NE(tile_at(order, 4, 6, index).column, tile_at(order, 4, 6, index - 1).column);
  }
}

// Contiguous, with B stored [N, K].
MatmulProblem product(std::int64_t m, std::int64_t n, std::int64_t k, DType dtype) {
  MatmulProblem problem;
  problem.m = m;
  problem.n = n;
  problem.k = k;
  const auto matrix = [](std::int64_t columns, DType type) {
    return Matrix{.row_stride = columns * size_of(type),
                  .column_stride = size_of(type),
                  .dtype = type,
                  .present = true};
  };
  problem[GemmOperand::kA] = problem[GemmOperand::kB] = matrix(k, dtype);
  problem[GemmOperand::kC] = matrix(n, DType::kBFloat16);
  return problem;
}

Platform cpu_of(int cores) {
  return {.name = "cpu",
          .cores = cores,
          .near_bytes = 32 << 10,
          .on_chip_bytes = 1 << 20,
          .shared_cache_bytes = 32 << 20};
}

TEST(MatmulPlan, ShowsAmxOnlyForTheKernelThatUsesIt) {
  Platform platform = cpu_of(1);
  platform.has_amx = true;
  const auto shows_amx = [&](std::int64_t m, std::int64_t n) {
    const MatmulProblem problem = product(m, n, 4096, DType::kInt8);
    const Plan plan = describe(problem, plan_matmul(problem, platform), platform);
    return std::ranges::count(plan.tiling, "amx", &Plan::Fields::value_type::first) > 0;
  };
  EXPECT_TRUE(shows_amx(256, 256));
  EXPECT_FALSE(shows_amx(256, 1));  // matrix_vector
  EXPECT_FALSE(shows_amx(8, 1));    // dots
}

TEST(MatmulPlan, CoversTheResultWithinTheChipsLimits) {
  std::mt19937 random(1);
  const auto size = [&](unsigned log) {
    return 1 + static_cast<std::int64_t>(random() % (2U << (random() % log)));
  };
  Platform ampere = platform_named("h100");
  ampere.max_cluster = 1;
  ampere.on_chip_bytes = 100 << 10;
  for (int trial = 0; trial < 3000; ++trial) {
    const std::array dtypes = {DType::kFloat32, DType::kBFloat16, DType::kInt8};
    MatmulProblem problem = product(size(13), size(15), size(16), dtypes.at(trial % 3));
    problem.fast = trial % 5 == 0;
    for (const Platform& platform : {platform_named("h100"), ampere, cpu_of(24)}) {
      const MatmulTiling tiling = plan_matmul(problem, platform);
      SCOPED_TRACE(to_string(describe(problem, tiling, platform)));
      std::int64_t covered = 0;
      for (std::int64_t index = 0; index < tiling.tiles; ++index) {
        const MatmulTile tile = tile_in_batches(problem, tiling, index);
        covered +=
            tile.rows * (tile.end_slice - tile.first_slice) *
            std::min(tiling.tile_columns * tiling.cluster_columns(), problem.n - tile.first_column);
      }
      ASSERT_EQ(covered, problem.m * problem.n * tiling.slices);
      ASSERT_LT((tiling.slices - 1) * tiling.slice_length, problem.k);
      ASSERT_GE(tiling.slices * tiling.slice_length, problem.k);
      ASSERT_LE(tiling.cores, tiling.tiles * tiling.cluster);
      ASSERT_LT(tiling.gpu.shared_bytes, platform.on_chip_bytes);
      if (!problem.fast && !problem.is_integer()) {
        ASSERT_EQ(tiling.slice_length, strict_slice_length(problem.n, problem.k));
        ASSERT_NE(tiling.split, SplitK::kAtomic);
      }
    }
  }
}

// Halving until there are enough tiles, and then giving each core one, would drop some.
TEST(MatmulPlan, ShrinksTilesToFillTheCores) {
  const MatmulProblem problem = product(1024, 1024, 1024, DType::kFloat32);
  Platform platform = cpu_of(24);
  const MatmulTiling shrunk = plan_matmul(problem, platform);
  EXPECT_EQ(shrunk.cores, 24);
  EXPECT_GE(shrunk.tiles, 24);
  platform.techniques.shrink_tiles = false;
  EXPECT_LT(plan_matmul(problem, platform).cores, 24);
}

TEST(MatmulPlan, CountsKWhenDecidingOnL2Tiles) {
  const auto has_bands = [](std::int64_t k) {
    const MatmulTiling tiling =
        plan_matmul(product(2560, 2560, k, DType::kBFloat16), platform_named("h100"));
    return tiling.order.across < ceil_div(2560, tiling.tile_rows);
  };
  EXPECT_FALSE(has_bands(512));
  EXPECT_TRUE(has_bands(32768));
}

}  // namespace
}  // namespace tilewright
