#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "cpu/quant/row_tiles.h"
#include "plan/quant/work.h"

namespace tilewright {
namespace {

RowWork random_work(std::mt19937& random, int log_rows, int log_columns) {
  const auto up_to = [&](int log) {
    return std::uniform_int_distribution<std::int64_t>(1, 1LL << (random() % (log + 1)))(random);
  };
  RowShape shape{.rows = up_to(log_rows), .columns = up_to(log_columns)};
  shape.span = random() % 3 == 0 ? std::min(up_to(log_columns), shape.columns) : shape.columns;
  shape.spans = (shape.columns + shape.span - 1) / shape.span;
  const int bytes = 2 << (random() % 2);
  const bool gated = random() % 2 == 0;
  const QuantThreadShape thread =
      quant_thread_shape(bytes, gated ? Pairing::kHalves : Pairing::kNone);
  return {.shape = shape,
          .reduces = random() % 4 != 0,
          .input_bytes = gated ? 2 * bytes : bytes,
          .parameter_bytes = 4 * static_cast<int>(random() % (gated ? 8 : 3)),
          .values_per_thread = thread.values,
          .packet = thread.packet,
          .registers = thread.registers};
}

void expect_legal(const RowWork& work, const Platform& platform) {
  const RowTiling tiling = plan_rows(work, platform);
  const GpuGrid& grid = tiling.gpu;
  EXPECT_GE(tiling.segment * tiling.splits, work.shape.span);
  EXPECT_GE(std::int64_t{grid.team_threads} * work.values_per_thread, tiling.segment);
  EXPECT_GE(grid.column_blocks * grid.segments_per_block, work.shape.spans * tiling.splits);
  EXPECT_EQ(grid.threads() % kWarpThreads, 0);
  EXPECT_LE(grid.threads() * work.registers, 65536);
  EXPECT_LE(grid.rows_per_block, 64);
  EXPECT_LE(grid.row_blocks, std::min<std::int64_t>(65535, work.shape.rows));
  EXPECT_LE(grid.shared_bytes + 1024, platform.on_chip_bytes);
  EXPECT_LE(tiling.on_chip_bytes, platform.on_chip_bytes);
  EXPECT_LE(grid.cluster, platform.max_cluster);
  EXPECT_LE(grid.cluster * grid.team_threads, kMaxTeamWarps * kWarpThreads);
  EXPECT_LE(tiling.workspace, 4 * work.shape.rows * work.shape.spans);
  if (grid.stages == 1) {
    EXPECT_GE(std::int64_t{grid.row_blocks} * grid.rows_per_block, work.shape.rows);
  }
}

TEST(GpuPlans, StayWithinTheHardware) {
  Platform ada = platform_named("h100");
  ada.on_chip_bytes = 100 << 10;
  ada.max_cluster = 1;
  std::mt19937 random(2);
  for (int trial = 0; trial < 20000 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    expect_legal(random_work(random, 22, 22), trial % 2 == 0 ? platform_named("h100") : ada);
  }
}

TEST(CpuPlans, VisitEveryElementOnce) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 2000; ++trial) {
    const RowWork work = random_work(random, 5, 13);
    const RowShape& shape = work.shape;
    const Platform platform{.name = "small",
                            .cores = 1 << (random() % 6),
                            .near_bytes = 512 << (random() % 7),
                            .on_chip_bytes = 1024 << (random() % 7)};
    const RowTiling tiling = plan_rows(work, platform);
    std::vector<int> visits(shape.rows * shape.columns);
    cpu::TileWalker walker(shape, {}, tiling);
    for (std::int64_t tile = 0; tile < tiling.cpu.tiles; ++tile) {
      walker.for_each_segment(tile, [&](const cpu::Segment& segment) {
        ASSERT_LE(segment.columns, tiling.cpu.pitch);
        const std::int64_t first =
            segment.row * shape.columns + segment.span * shape.span + segment.first;
        for (std::int64_t i = 0; i < segment.columns; ++i) ++visits.at(first + i);
      });
    }
    ASSERT_EQ(std::ranges::count(visits, 1), visits.size()) << "trial " << trial;
    ASSERT_LE(tiling.cores, platform.cores);
  }
}

}  // namespace
}  // namespace tilewright
