// The GPU's transpose through shared memory, run on the host. Threads take their turns forwards and
// then backwards, so a race that a GPU might hide gives a wrong result in one of the two.

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <vector>

#include "layout/cuda_on_host.h"
// These need the header above.
#include "cuda/layout/gather_rows.cuh"
#include "cuda/layout/gather_runs.cuh"
#include "plan/layout/tiling.h"
#include "tilewright/layout.h"

namespace tilewright {
namespace {

// The steps of `gather_tiles` between its barriers.
template <class Unit>
void gather_on_host(const cuda::GatherLaunch& launch, std::int64_t tiles, bool backwards) {
  const auto each_thread = [&](const auto& step) {
    for (int i = 0; i < kCopyThreads; ++i) {
      threadIdx.x = backwards ? kCopyThreads - 1 - i : i;
      step();
    }
  };
  for (std::int64_t block = 0; block < tiles; ++block) {
    blockIdx.x = block;
    shared_memory.fill(std::byte{0xA5});
    const cuda::GatherTile tile(launch, &shared_memory[kReservedSharedBytes]);
    const cuda::RowLoader<Unit> rows(tile);
    const cuda::RunWriter<Unit> runs(tile);
    each_thread([&] {
      rows.fill_rows();
      runs.fill_table();
      runs.fill_records();
    });
    each_thread([&] {
      launch.layout.has_aligned_rows ? rows.load_aligned_rows()
                                     : static_cast<void>(rows.template load_rows<false>());
    });
    each_thread([&] {
      runs.store_segments();
      runs.store_edges();
    });
  }
}

// Whole sectors, with room for a tensor to start anywhere in the first and end inside the last.
struct alignas(kSectorBytes) Sector {
  std::array<std::byte, kSectorBytes> bytes;
  bool operator==(const Sector&) const = default;
};

class GatherOnHost : public testing::Test {
 protected:
  // `shift` misaligns the target by that many elements.
  void expect_transposed(const Dims& shape, const Dims& perm, DType dtype, int shift, int cores) {
    const int bytes = size_of(dtype);
    std::vector<Sector> source(ceil_div((shape.product() + shift) * bytes, kSectorBytes));
    for (Sector& sector : source)
      std::ranges::generate(sector.bytes, [&] { return std::byte(random_()); });
    std::vector<Sector> expected(source.size());
    std::vector<Sector> actual(source.size());
    const auto start = [&](std::vector<Sector>& sectors) {
      return reinterpret_cast<std::byte*>(sectors.data()) + shift * bytes;
    };
    const Tensor x(source.data(), dtype, shape);
    const MutableTensor y(start(expected), dtype,
                          prepare_transpose(x, {.perm = perm})->results()[0].shape);
    transpose(x, y, {.perm = perm});

    CopyProblem problem{.source = x.data(),
                        .target = start(actual),
                        .element_bytes = bytes,
                        .shape = y.shape(),
                        .source_strides = shape,
                        .target_strides = shape};
    for (int axis = 0; axis < shape.rank(); ++axis) {
      problem.source_strides[axis] = x.strides()[static_cast<int>(perm[axis])] * bytes;
      problem.target_strides[axis] = y.strides()[axis] * bytes;
    }
    Platform platform = platform_named("h100");
    platform.cores = cores;
    platform.techniques.small_path = false;
    const CopyTiling tiling = plan_copy(problem, platform);
    if (tiling.goes_by_units() || tiling.goes_by_lines()) return;
    halos_ += tiling.gather.has_halo ? 1 : 0;
    const cuda::GatherLaunch launch{.source = problem.source,
                                    .target = problem.target,
                                    .first = nullptr,
                                    .end = nullptr,
                                    .end_packets = {1, 1},
                                    .layout = tiling.gather};
    for (const bool backwards : {false, true}) {
      std::ranges::fill(actual, Sector{});
      with_unit_type(tiling.unit_bytes, [&]<class Unit>(Unit /*zero*/) {
        gather_on_host<Unit>(launch, tiling.tiles, backwards);
      });
      ASSERT_TRUE(actual == expected) << to_string(describe(tiling, platform));
    }
  }

  std::mt19937 random_{1};
  int halos_ = 0;
};

TEST_F(GatherOnHost, KeepsAHaloOutOfTheNextRow) {
  expect_transposed({33, 4096}, {1, 0}, DType::kBFloat16, 0, 132);
  expect_transposed({257, 272}, {1, 0}, DType::kInt8, 0, 132);
  EXPECT_EQ(halos_, 2);
}

TEST_F(GatherOnHost, TransposesShortAxesWithALongOne) {
  const auto pick = [&]<class Value>(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  };
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    const int rank = pick({2, 2, 3, 4});
    Dims shape;
    while (shape.rank() < rank - 1)
      shape = shape.append(2 + static_cast<std::int64_t>(random_() % (rank == 2 ? 130 : 12)));
    const auto elements = static_cast<std::int64_t>(20'000 + random_() % 40'000);
    shape = shape.append(round_up(elements / shape.product(), pick({1, 8, 16, 64})));
    std::vector<std::int64_t> perm(rank);
    std::iota(perm.begin(), perm.end(), 0);
    while (std::ranges::is_sorted(perm)) std::ranges::shuffle(perm, random_);
    const DType dtype = pick({DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64});
    const int shift = pick({0, 0, 1, 3});
    expect_transposed(shape, Dims(perm), dtype, shift, pick({132, 1}));
  }
  EXPECT_GT(halos_, 20);
}

}  // namespace
}  // namespace tilewright
