// No strategy, instruction set, thread count or device may move a bit. Strategies are forced by
// planning for made-up platforms.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>

#include "attention/random_attention.h"
#include "cuda/runtime/harness.h"
#include "elementwise/random_elementwise.h"
#include "layout/random_layout.h"
#include "matmul/random_linear.h"
#include "matmul/random_product.h"
#include "quant/random_quant.h"
#include "reduce/random_reduction.h"
#include "tilewright/device.h"
#include "tilewright/threads.h"

namespace tilewright {
namespace {

using Memory = std::vector<std::byte>;
using Strategies = std::set<std::string>;

class SameBits : public testing::Test {
 protected:
  void TearDown() override { set_instruction_set(instruction_sets().front()); }

  Memory on_cpu(RandomCall& call, const Platform& platform) {
    Memory memory = call.memory();
    plan_ = call.run(memory.data(), Device::cpu(), {.platform = &platform});
    return memory;
  }

  Memory on_gpu(RandomCall& call, const Platform& platform) {
    Memory memory = call.memory();
    const DeviceBuffer device_memory(memory.size(), Device::cuda());
    cuda::transfer(device_memory.data(), memory.data(), memory.size());
    std::optional<DeviceBuffer> workspace;
    std::int64_t borrowed = 0;
    const auto lend = [&](std::size_t bytes) {
      borrowed = static_cast<std::int64_t>(bytes);
      return workspace.emplace(bytes, Device::cuda()).data();
    };
    plan_ =
        call.run(device_memory.data(), Device::cuda(), {.workspace = lend, .platform = &platform});
    cuda::transfer(memory.data(), device_memory.data(), memory.size());
    EXPECT_EQ(borrowed, plan_.workspace);
    return memory;
  }

  // TILEWRIGHT_SEEDS shortens a run under a sanitizer or an emulator.
  static bool is_asked_for(unsigned seed) {
    const char* most = std::getenv("TILEWRIGHT_SEEDS");  // NOLINT(concurrency-mt-unsafe)
    return most == nullptr || seed < std::stoul(most);
  }

  [[nodiscard]] bool goes_on(unsigned seed, const Strategies& strategies) const {
    return !HasFailure() && (is_asked_for(seed) || strategies_ != strategies);
  }

  void expect_same(const Memory& actual, const Memory& expected) {
    const std::size_t plus = plan_.strategy.find('+');
    strategies_.insert({plan_.strategy.substr(0, plus), plan_.strategy.substr(plus + 1)});
    const auto first = std::ranges::mismatch(actual, expected).in1;
    EXPECT_TRUE(first == actual.end())
        << "byte " << first - actual.begin() << " of " << actual.size() << " differs under\n"
        << to_string(plan_);
  }

  template <class Family>
  void try_cpus(const Strategies& strategies) {
    const std::vector<Platform> platforms = {
        {.name = "one large core",
         .cores = 1,
         .near_bytes = 1 << 20,
         .on_chip_bytes = 1 << 24,
         .techniques = {.shrink_tiles = false, .n_last = false, .gather = false, .hoist = false}},
        {.name = "tiny L1",
         .cores = 3,
         .near_bytes = 512,
         .on_chip_bytes = 1 << 20,
         .techniques = {.merge_axes = false, .small_path = false, .transpose_inputs = false}},
        {.name = "tiny L2",
         .cores = 2,
         .near_bytes = 512,
         .on_chip_bytes = 512,
         .techniques = {.stagger = true}},
        {.name = "many cores", .cores = 24, .near_bytes = 512, .on_chip_bytes = 2048}};
    const std::vector<std::string> sets = instruction_sets();
    for (unsigned seed = 0; seed < Family::kSeeds && goes_on(seed, strategies); ++seed) {
      Family call(seed, Size::kSmall);
      const Memory expected = on_cpu(call, platform_of(Device::cpu()));
      for (const std::string& instruction_set : sets) {
        SCOPED_TRACE(instruction_set + ", seed " + std::to_string(seed));
        set_instruction_set(instruction_set);
        for (const Platform& platform : platforms) expect_same(on_cpu(call, platform), expected);
      }
      set_instruction_set(sets.front());
    }
    EXPECT_EQ(strategies_, strategies);
  }

  // `shrink` changes a platform so that small calls take the family's rarer strategies.
  template <class Family>
  void try_gpus(const Strategies& strategies, void (*shrink)(Platform&)) {
    if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    std::vector<Platform> platforms(4, platform_of(Device::cuda()));
    // Few multiprocessors give each block many rows.
    platforms[1].cores = platforms[2].cores = platforms[3].cores = 2;
    platforms[1].cluster_domains = platforms[2].cluster_domains = {8};
    shrink(platforms[2]);
    platforms[3].max_cluster = 1;
    shrink(platforms[3]);
    for (unsigned seed = 0; seed < Family::kSeeds && goes_on(seed, strategies); ++seed) {
      SCOPED_TRACE(seed);
      Family call(seed, Size::kSmall);
      const Memory expected = on_cpu(call, platform_of(Device::cpu()));
      for (const Platform& platform : platforms) expect_same(on_gpu(call, platform), expected);
    }
    if (platforms[0].max_cluster > 1) {
      EXPECT_EQ(strategies_, strategies);
    }
  }

  // The device's own plan, against one core's. A large call counts as `cost` small ones.
  template <class Family>
  void try_large(Device device, unsigned cost) {
    const bool on_device = device != Device::cpu();
    if (on_device && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
    const Platform own = platform_of(device);
    Platform one_core = platform_of(Device::cpu());
    one_core.cores = 1;
    one_core.techniques.stream_results = false;
    for (unsigned seed = 0; seed < Family::kSeeds && is_asked_for(seed) && !HasFailure();
         seed += cost) {
      SCOPED_TRACE(seed);
      Family call(seed, Size::kLarge);
      const Memory expected = on_cpu(call, one_core);
      expect_same(on_device ? on_gpu(call, own) : on_cpu(call, own), expected);
    }
  }

 private:
  Plan plan_;
  Strategies strategies_;
};

Strategies quant_strategies() {
  return {"stream", "short_rows", "row_per_core", "split_row", "two_pass"};
}

Strategies reduce_strategies(Strategies more = {}) {
  more.insert({"stream", "short_rows", "row_per_core", "group_reduce", "two_pass", "column_stream",
               "columns_per_core", "column_group_reduce", "column_two_pass"});
  return more;
}

TEST_F(SameBits, OfQuantizersOnEveryCpu) { try_cpus<RandomQuant>(quant_strategies()); }

TEST_F(SameBits, OfReductionsOnEveryCpu) { try_cpus<RandomReduction>(reduce_strategies()); }

TEST_F(SameBits, OfProductsOnEveryCpu) {
  try_cpus<RandomProduct<false>>({"packed", "matrix_vector", "dots", "narrow", "split_k_in_order",
                                  "split_k_workspace", "gate_in_quantizer"});
}

TEST_F(SameBits, OfPackedWeightsOnEveryCpu) { try_cpus<RandomLinear>({"packed", "matrix_vector"}); }

TEST_F(SameBits, OfPackedWeightsOnTheGpu) {
  try_gpus<RandomLinear>({"wgmma", "wgmma_small_m", "decoding", "mma", "fma"},
                         [](Platform& platform) {
                           platform.cores = 7;
                           platform.techniques.shrink_tiles = platform.techniques.split_k = false;
                         });
}

TEST_F(SameBits, OfAttentionOnEveryCpu) { try_cpus<RandomAttention>({"tiles"}); }

TEST_F(SameBits, OfAttentionOnTheGpu) {
  try_gpus<RandomAttention>({"prefill", "cut_prefill", "decode", "mixed"}, [](Platform& platform) {
    platform.cores = 13;
    platform.on_chip_bytes = 100 << 10;
  });
}

TEST_F(SameBits, OfRopeOnEveryCpu) { try_cpus<RandomRope>({"heads"}); }

TEST_F(SameBits, OfRopeOnTheGpu) {
  try_gpus<RandomRope>({"heads"}, [](Platform& platform) { platform.cores = 100; });
}

Strategies layout_strategies() { return {"copy", "n_last", "gather", "small", "elements"}; }

Strategies elementwise_strategies() { return {"contiguous", "broadcast", "strided"}; }

TEST_F(SameBits, OfTransposesOnEveryCpu) { try_cpus<RandomLayout>(layout_strategies()); }

TEST_F(SameBits, OfElementwiseFunctionsOnEveryCpu) {
  try_cpus<RandomElementwise>(elementwise_strategies());
}

TEST_F(SameBits, OfTransposesOnTheGpu) {
  try_gpus<RandomLayout>(layout_strategies(), [](Platform& platform) {
    platform.techniques.small_path = false;
    platform.cores = platform.max_cluster == 1 ? 100 : 1;
  });
}

TEST_F(SameBits, OfElementwiseFunctionsOnTheGpu) {
  try_gpus<RandomElementwise>(elementwise_strategies(), [](Platform& platform) {
    platform.techniques.on_chip_tables = platform.techniques.loads_first = false;
    platform.techniques.merge_axes = platform.techniques.hoist = platform.max_cluster > 1;
  });
}

TEST_F(SameBits, OfProductsOnTheGpu) {
  try_gpus<RandomProduct<true>>(
      {"wgmma", "wgmma_small_m", "mma", "fma", "split_k_in_order", "split_k_workspace",
       "split_k_atomic", "gate_in_product", "gate_in_quantizer"},
      [](Platform& platform) {
        platform.cores = 7;
        platform.shared_cache_bytes = 1024;
        platform.techniques = {.stagger = true, .shrink_tiles = false, .atomics = true};
      });
}

TEST_F(SameBits, OfQuantizersOnTheGpu) {
  try_gpus<RandomQuant>(quant_strategies(),
                        [](Platform& platform) { platform.on_chip_bytes = 32 << 10; });
}

TEST_F(SameBits, OfReductionsOnTheGpu) {
  try_gpus<RandomReduction>(reduce_strategies({"split_row", "split_columns"}),
                            [](Platform& platform) { platform.near_bytes = 48 << 10; });
}

template <class Family>
class LargeCalls : public SameBits {};

using Families = testing::Types<RandomQuant, RandomReduction, RandomProduct<true>, RandomLinear,
                                RandomLayout, RandomElementwise, RandomAttention, RandomRope>;
TYPED_TEST_SUITE(LargeCalls, Families);

TYPED_TEST(LargeCalls, OnTheCpu) { this->template try_large<TypeParam>(Device::cpu(), 60); }

TYPED_TEST(LargeCalls, OnTheGpu) { this->template try_large<TypeParam>(Device::cuda(), 4); }

}  // namespace
}  // namespace tilewright
