// A bound call gives what a run does, and its launches allocate nothing.

#include <gtest/gtest.h>

#include <cstdlib>
#include <new>
#include <optional>

#include "elementwise/random_elementwise.h"
#include "layout/random_layout.h"
#include "matmul/random_linear.h"
#include "matmul/random_product.h"
#include "quant/random_quant.h"
#include "reduce/random_reduction.h"
#include "tilewright/tilewright.h"

namespace {

thread_local std::int64_t allocations = 0;

}  // namespace

// The sanitizers have their own.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  ++allocations;
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<std::size_t>(alignment), bytes) != 0)
    throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t bytes) { return operator new(bytes, std::align_val_t{16}); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  operator delete(memory);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif

namespace tilewright {
namespace {

using Memory = std::vector<std::byte>;

constexpr unsigned kSeeds = 150;

template <class Family>
class BoundCalls : public testing::Test {
 protected:
  // Runs on `device`. Then binds there, before the data has arrived, and launches twice.
  static void expect_what_a_run_gives(Family& call, Device device, const Platform& platform,
                                      bool lends) {
    const Memory& inputs = call.memory();
    const DeviceBuffer buffer(inputs.size(), device);
    const DeviceStream stream(device);
    const auto result_of = [&](const auto& work) {
      Memory memory(inputs.size());
      stream.copy(buffer.data(), inputs.data(), inputs.size());
      work();
      stream.copy(memory.data(), buffer.data(), memory.size());
      stream.synchronize();
      return memory;
    };
    std::optional<DeviceBuffer> workspace;
    const auto lend = [&](std::size_t bytes) { return workspace.emplace(bytes, device).data(); };
    Context context{.stream = stream.handle(), .platform = &platform};
    (device == Device::cpu() ? context.host_workspace : context.workspace) = lend;
    const Memory expected = result_of([&] { call.run(buffer.data(), device, context); });

    workspace.reset();
    if (!lends) context.workspace = context.host_workspace = nullptr;
    const Memory garbage(inputs.size(), std::byte{0xFF});
    stream.copy(buffer.data(), garbage.data(), garbage.size());
    const std::pair<BoundCall, Plan> made = call.bind(buffer.data(), device, context);
    const BoundCall& bound = made.first;
    const Plan& plan = made.second;
    EXPECT_EQ(workspace ? workspace->size() : 0, lends ? plan.workspace : 0) << to_string(plan);

    const auto launch = [&] {
      const std::int64_t before = allocations;
      bound.launch();
      // The pool's list of jobs, and a GPU's driver, may grow the first time.
      if (plan.cores == 1 && device == Device::cpu()) {
        EXPECT_EQ(allocations, before) << to_string(plan);
      }
    };
    EXPECT_TRUE(result_of(launch) == expected) << to_string(plan);
    const DeviceGraph graph(device, [&](const DeviceStream& on) { bound.launch(on.handle()); });
    EXPECT_TRUE(result_of([&] { graph.launch(stream); }) == expected) << to_string(plan);
  }

  static void try_seeds(Device device, const std::vector<Platform>& platforms) {
    for (unsigned seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      Family call(seed, Size::kSmall);
      expect_what_a_run_gives(call, device, platforms[seed % platforms.size()], seed % 3 != 0);
    }
  }
};

using Families = testing::Types<RandomQuant, RandomReduction, RandomProduct<true>, RandomLinear,
                                RandomLayout, RandomElementwise>;
TYPED_TEST_SUITE(BoundCalls, Families);

TYPED_TEST(BoundCalls, GiveWhatARunDoesOnTheCpu) {
  // Small caches make rows meet in a workspace.
  const Platform small{.name = "small", .cores = 3, .near_bytes = 1024, .on_chip_bytes = 4096};
  this->try_seeds(Device::cpu(), {platform_of(Device::cpu()), small});
}

TYPED_TEST(BoundCalls, GiveWhatARunDoesOnTheGpu) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "There is no GPU.";
  Platform portable = platform_of(Device::cuda());
  portable.max_cluster = 1;
  this->try_seeds(Device::cuda(), {platform_of(Device::cuda()), portable});
}

class Groups : public testing::Test {
 protected:
  std::array<float, 4> x_ = {1, 2, 3, 4};
  std::array<float, 2> scales_ = {1, 0.5};
  std::array<std::int32_t, 2> sizes_ = {-1, -1};
  std::array<std::int8_t, 4> y_{};
  MutableTensor out_{y_.data(), DType::kInt8, {4, 1}};
  BoundCall bound_ = prepare_quantize(Tensor(x_.data(), DType::kFloat32, {4, 1}),
                                      Tensor(scales_.data(), DType::kFloat32, {2}),
                                      {.group_sizes = Tensor(sizes_.data(), DType::kInt32, {2})})
                         ->bind({&out_, 1});
};

TEST_F(Groups, AreReadAtEachLaunch) {
  sizes_ = {1, 3};
  bound_.launch();
  EXPECT_EQ(y_, (std::array<std::int8_t, 4>{1, 4, 6, 8}));
  sizes_ = {3, 0};
  bound_.launch();
  EXPECT_EQ(y_, (std::array<std::int8_t, 4>{1, 2, 3, 0}));
}

TEST_F(Groups, AreCheckedBeforeAnythingIsWritten) {
  sizes_ = {3, 2};
  EXPECT_THROW(bound_.launch(), ArgumentError);
  EXPECT_EQ(y_, (std::array<std::int8_t, 4>{}));
}

class Workspaces : public testing::Test {
 protected:
  void sum(const Context& context) {
    tilewright::sum(Tensor(x_.data(), DType::kFloat32, {std::ssize(x_)}),
                    MutableTensor(&sum_, DType::kFloat32, {}), {}, context);
  }

  std::vector<float> x_ = std::vector<float>(1 << 20, 1);
  float sum_ = 0;
};

TEST_F(Workspaces, OfAGpuAreNotBorrowedByACpuCall) {
  sum({.workspace = [](std::size_t) -> void* { throw std::logic_error("asked"); }});
  EXPECT_EQ(sum_, 1 << 20);
}

TEST_F(Workspaces, MustBeThereAndAligned) {
  const DeviceBuffer buffer(1 << 16, Device::cpu());
  EXPECT_THROW(sum({.host_workspace = [&](std::size_t) { return buffer.data() + 16; }}),
               ArgumentError);
  EXPECT_THROW(sum({.host_workspace = [](std::size_t) { return nullptr; }}), ArgumentError);
  EXPECT_EQ(sum_, 0);
}

TEST(DeviceBuffer, RefusesAViewThatDoesNotFit) {
  const DeviceBuffer buffer(64, Device::cpu());
  EXPECT_EQ(buffer.view({.shape = {3, 4}}, 16).data(), buffer.data() + 16);
  EXPECT_THROW(static_cast<void>(buffer.view({.shape = {3, 4}}, 20)), ArgumentError);
  EXPECT_THROW(static_cast<void>(buffer.view({.shape = {1}}, SIZE_MAX)), ArgumentError);
}

TEST(DeviceBuffer, NeedsItsDevice) {
  EXPECT_THROW(DeviceBuffer(64, Device::cuda(cuda_device_count())), DeviceError);
  EXPECT_THROW(DeviceStream(Device::cuda(cuda_device_count())), DeviceError);
}

TEST(DeviceGraph, LeavesTheGpuUsableIfItsWorkThrows) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "There is no GPU.";
  const auto fails = [](const DeviceStream&) { throw std::runtime_error("no"); };
  EXPECT_THROW(DeviceGraph(Device::cuda(), fails), std::runtime_error);
  const DeviceGraph empty(Device::cuda(), [](const DeviceStream&) {});
  const DeviceStream stream(Device::cuda());
  empty.launch(stream);
  stream.synchronize();
  EXPECT_THROW(empty.launch(DeviceStream(Device::cpu())), ArgumentError);
}

}  // namespace
}  // namespace tilewright
