// The C++ entry points of topk and the experts. tests/python/ops has their contracts.

#include "tilewright/experts.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdint>

#include "tilewright/tokens.h"

namespace tilewright {
namespace {

template <std::size_t kSize>
MutableTensor view(std::array<float, kSize>& values, const Dims& shape) {
  return {values.data(), DType::kFloat32, shape};
}

template <std::size_t kSize>
MutableTensor view(std::array<std::int32_t, kSize>& values, const Dims& shape) {
  return {values.data(), DType::kInt32, shape};
}

TEST(Experts, TopkTakesTheFirstOfEquals) {
  std::array<float, 3> x = {2, 7, 7};
  std::array<float, 1> value{};
  std::int64_t index = 0;
  topk(view(x, {3}), 1, view(value, {1}), {&index, DType::kInt64, {1}});
  EXPECT_EQ(value[0], 7);
  EXPECT_EQ(index, 1);
}

TEST(Experts, ALayerAndItsSteps) {
  std::array<float, 3> logits = {1, 0, 1};
  std::array<float, 2> weights{};
  std::array<std::int32_t, 2> experts{};
  moe_route(view(logits, {1, 3}), 2, view(weights, {1, 2}), view(experts, {1, 2}));
  EXPECT_EQ(experts, (std::array{0, 2}));

  // A gate of 64 passes SiLU unchanged.
  std::array<float, 1> x = {1};
  std::array<float, 6> gate_up = {64, 1, 64, 2, 64, 3};
  std::array<float, 3> down = {1, 1, 1};
  std::array<float, 1> y{};
  moe(view(x, {1, 1}), view(gate_up, {3, 2, 1}), view(down, {3, 1, 1}), view(weights, {1, 2}),
      view(experts, {1, 2}), view(y, {1, 1}));
  EXPECT_EQ(y[0], 128);

  std::array<float, 2> rows{};
  std::array<std::int32_t, 2> places{};
  std::array<std::int32_t, 3> counts{};
  moe_permute(view(x, {1, 1}), view(experts, {1, 2}), 3, view(rows, {2, 1}), view(places, {1, 2}),
              view(counts, {3}));
  EXPECT_EQ(counts, (std::array{1, 0, 1}));
  moe_combine(view(rows, {2, 1}), view(places, {1, 2}), view(weights, {1, 2}), view(y, {1, 1}));
  EXPECT_EQ(y, x);
}

}  // namespace
}  // namespace tilewright
