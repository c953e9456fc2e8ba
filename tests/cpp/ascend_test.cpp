// The C++ side of Ascend plans, and the faults of kernels that no tiling can cause.

#include "tilewright/ascend.h"

#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "ascend/core.h"
#include "tilewright/error.h"
#include "tilewright/reduce.h"

namespace tilewright::ascend {
namespace {

TEST(AscendPlan, SurvivesJsonPassesTheCheckerAndReplays) {
  const std::vector<float> values(300'000, 0.5F);
  float total = 0;
  const std::array outputs = {MutableTensor(&total, DType::kFloat32, Dims{})};
  const auto call = prepare_sum(Tensor(values.data(), DType::kFloat32, {300'000}));
  const Platform chip = platform_named("ascend950");
  const Plan plan = plan_from_json(to_json(call->plan(chip)));
  EXPECT_EQ(to_json(plan), to_json(call->plan(chip)));
  EXPECT_TRUE(check(plan).empty());
  EXPECT_GT(replay(*call, outputs, plan).bytes_loaded, 4 * 300'000);
  EXPECT_EQ(total, 150'000);
  EXPECT_THROW(call->run(outputs, {.platform = &chip}), ArgumentError);
}

struct OneCore {
  explicit OneCore(const char* target) : platform(platform_named(target)) {
    memory.reserve_workspace(64);
  }

  Platform platform;
  Plan plan = [] {
    Plan one;
    one.allocations = {{.name = "x", .memory = "UB", .bytes = 144 << 10, .alignment = 32}};
    return one;
  }();
  GlobalMemory memory{{}};
  ReplayReport report{.bursts = {}, .buffer_peaks = {}, .core_bytes = {0, 0}};
  Core core{plan, platform, memory, report};
  std::vector<std::byte> input = std::vector<std::byte>(1 << 18);

  void load(std::int64_t bytes, std::vector<Level> levels, bool compact = false) {
    core.load(core["x"], Transfer{.address = input.data(),
                                  .bytes = bytes,
                                  .levels = std::move(levels),
                                  .compact = compact});
  }
};

TEST(ReplayedCore, RefusesToReadPaddingOrAnEarlierTile) {
  OneCore one("ascend910b");
  one.load(20, {{.count = 2, .global = 20, .local = 32}});
  Buffer& x = one.core["x"];
  EXPECT_NO_THROW(static_cast<void>(x.read(32, 20)));
  EXPECT_THROW(static_cast<void>(x.read(0, 21)), ReplayError);
  EXPECT_THROW(static_cast<void>(x.next().read(0, 1)), ReplayError);
}

TEST(ReplayedCore, HoldsCopiesToTheInstructionsLimits) {
  OneCore old("ascend910b");
  OneCore newer("ascend950");
  EXPECT_NO_THROW(old.load(8, {{.count = 4095, .global = 16, .local = 32}}));
  EXPECT_THROW(old.load(8, {{.count = 4096, .global = 16, .local = 32}}), ReplayError);
  EXPECT_THROW(old.load(8, {{.count = 2, .global = 16, .local = 8}}, true), ReplayError);
  EXPECT_NO_THROW(newer.load(8, {{.count = 2, .global = 16, .local = 8}}, true));

  // Only 3510 has loops in hardware.
  for (OneCore* one : {&old, &newer}) {
    one->report.copy_instructions = 0;
    one->load(8,
              {{.count = 2, .global = 16, .local = 32}, {.count = 5, .global = 999, .local = 64}});
  }
  EXPECT_EQ(old.report.copy_instructions, 5);
  EXPECT_EQ(newer.report.copy_instructions, 1);
}

TEST(ReplayedCore, ReadsAnothersWorkspaceOnlyAfterWaiting) {
  OneCore one("ascend910b");
  const Transfer slot{.address = one.memory.workspace(0, 32), .bytes = 32};
  one.load(32, {});
  one.core.store(one.core["x"], slot);
  one.core.become(1);
  EXPECT_THROW(one.core.load(one.core["x"], slot), ReplayError);
  one.memory.synchronize();
  EXPECT_NO_THROW(one.core.load(one.core["x"], slot));
}

}  // namespace
}  // namespace tilewright::ascend
