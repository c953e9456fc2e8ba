// The C++ side of Ascend plans, and the faults of kernels that no tiling can cause.

#include "tilewright/ascend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "ascend/replay/core.h"
#include "tilewright/error.h"
#include "tilewright/layout.h"
#include "tilewright/matmul.h"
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
  EXPECT_TRUE(check_plan(plan).empty());
  EXPECT_GT(replay(*call, outputs, plan).bytes_loaded, 4 * 300'000);
  EXPECT_EQ(total, 150'000);
  EXPECT_THROW(replay(*call, {}, plan), ArgumentError);
  EXPECT_THROW(call->run(outputs, {.platform = &chip}), ArgumentError);
}

TEST(AscendPlan, DeeplyNestedJsonIsRefused) {
  const std::string nested = std::string(200'000, '[') + std::string(200'000, ']');
  EXPECT_THROW(plan_from_json(R"({"shape": )" + nested + R"(, "op": "sum"})"), ArgumentError);
}

// The messages of all the rules that the plan breaks once a field has another value.
std::string violations_with(Plan& plan, std::string_view name, std::int64_t value) {
  std::ranges::find(plan.tiling, name, &Plan::Fields::value_type::first)->second = value;
  std::string messages;
  for (const Violation& violation : check_plan(plan)) messages += violation.message + "\n";
  return messages;
}

TEST(AscendPlan, RowsOfAMatrixMustNotOverlap) {
  const Platform chip = platform_named("ascend910b");
  const Tensor b(Spec{.shape = {64, 48}});
  const auto plan_with = [&](std::int64_t lda) {
    return prepare_matmul(Tensor(nullptr, DType::kFloat32, {32, 64}, {lda, 1}), b)->plan(chip);
  };
  EXPECT_THROW(plan_with(32), ArgumentError);
  EXPECT_TRUE(check_plan(plan_with(0)).empty());
  Plan plan = plan_with(64);
  EXPECT_EQ(violations_with(plan, "lda", 80), "");
  EXPECT_EQ(violations_with(plan, "lda", 32), "lda is 32, but a stored row of A has 64 elements\n");
}

TEST(AscendPlan, AGathersIndicesMustFitTheirBits) {
  std::vector<std::int8_t> x(2100 * 2500);
  std::vector<std::int8_t> y(x.size());
  const std::array outputs = {MutableTensor(y.data(), DType::kInt8, {2500, 2100})};
  const auto call = prepare_transpose(Tensor(x.data(), DType::kInt8, {2100, 2500}));
  Plan plan = call->plan(platform_named("ascend950"));
  // Single buffers have room for a tile of over 65,536 bytes.
  for (Allocation& allocation : plan.allocations) {
    allocation.bytes *= 2;
    allocation.copies = 1;
  }
  EXPECT_NE(violations_with(plan, "tile_0", 420).find("but have 16 bits"), std::string::npos);
  try {
    replay(*call, outputs, plan);
    ADD_FAILURE() << "the replay went through";
  } catch (const ReplayError& error) {
    EXPECT_NE(std::string(error.what()).find("indices reach"), std::string::npos);
  }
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
