// What the decoding kernel asks of a warp's matrix instruction, beyond the instruction itself.
#pragma once

#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/mma.cuh"
#include "cuda/attention/jobs.cuh"
#include "numeric/hopper.h"

namespace tilewright::cuda {

/// `mma` with Hopper's rounding, on any GPU's ordinary cores.
template <DType kDType>
__device__ __noinline__ uint4 imitate_mma(uint4 accumulators, uint4 a, uint2 b) {
  constexpr int kWords = 8;  // In a line.
  const int lane = lane_in_warp();
  std::uint32_t lines_of_a[2][kWords];
  std::uint32_t lines_of_b[2][kWords];
  for (int word = 0; word < kWords; ++word) {
    for (int i = 0; i < 2; ++i) {
      const uint2 pair = word < 4 ? uint2{a.x, a.y} : uint2{a.z, a.w};
      const std::uint32_t own = i == 0 ? pair.x : pair.y;
      lines_of_a[i][word] = __shfl_sync(kAllLanes, own, lane / 4 * 4 + word % 4);
      lines_of_b[i][word] =
          __shfl_sync(kAllLanes, word < 4 ? b.x : b.y, (lane % 4 * 2 + i) * 4 + word % 4);
    }
  }
  std::uint32_t sums[] = {accumulators.x, accumulators.y, accumulators.z, accumulators.w};
  const auto elements = [](const std::uint32_t* line) {
    return [line](int k) { return widen(line[k / 2] >> k % 2 * 16 & 0xFFFF, kDType); };
  };
  for (int i = 0; i < 4; ++i) {
    sums[i] = __float_as_uint(scalar::hopper_step(hopper_recipe(kDType), __uint_as_float(sums[i]),
                                                  2 * kWords, elements(lines_of_a[i / 2]),
                                                  elements(lines_of_b[i % 2])));
  }
  return {sums[0], sums[1], sums[2], sums[3]};
}

/// A weight of 0 wouldn't hide a value that isn't finite. This sets those in `values`, the operand
/// for 16 keys from `first_key`, to 0. In the sums of each row that sees one, it puts NaN.
/// `visible(row)` gives a row's keys, and `sums` has kTiles tiles of 8 rows.
template <DType kDType, int kTiles, class Visible>
__device__ __forceinline__ void scrub(std::uint32_t (&values)[4], int first_key,
                                      const Visible& visible, std::uint32_t (&sums)[kTiles][4]) {
  constexpr std::uint32_t kExponents = kDType == DType::kFloat16 ? 0x7C007C00 : 0x7F807F80;
  constexpr std::uint32_t kTwo = 0x4000;  // In both formats.
  std::uint32_t marks[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t bad = __vcmpeq2(values[i] & kExponents, kExponents);
    values[i] &= ~bad;
    marks[i] = bad & kTwo * 0x10001;
  }
  if (!__any_sync(kAllLanes, (marks[0] | marks[1] | marks[2] | marks[3]) != 0)) return;
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const KeyRange seen = visible(8 * tile + lane_in_warp() / 4);
    const auto pair = [&](int key) {
      return (seen.has(key) ? kTwo : 0) | (seen.has(key + 1) ? kTwo << 16 : 0);
    };
    const int key = first_key + lane_in_warp() % 4 * 2;
    std::uint32_t hits[4]{};
    mma<kDType>(hits, marks, pair(key), pair(key + 8));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[tile][i] = hits[i] != 0 ? scalar::kCanonicalNan : sums[tile][i];
  }
}

}  // namespace tilewright::cuda
