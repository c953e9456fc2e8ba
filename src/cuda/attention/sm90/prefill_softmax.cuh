// From a block's sums of products to its weights, where wgmma leaves them. A thread has 32 keys of
// each of two rows, and four neighbouring lanes have the whole of those rows.
#pragma once

#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/attention/sm90/prefill_rows.cuh"
#include "numeric/attention/formulas.h"

namespace tilewright::cuda {

inline constexpr int kRowScores = kBlockKeys / 4;
using Scores = float[2 * kRowScores];

/// The index of the thread's `i`-th key of row `half`. That key is 8 (i / 2) + 2 (lane % 4) + i
/// % 2.
constexpr int score_index(int half, int i) { return i / 2 * 4 + 2 * half + i % 2; }

template <class Form>
struct RowSoftmax {
  static constexpr bool kIsInt8 = Form::kIsInt8;

  scalar::Seen seen[2];
  float factors[2];
  /// What the last block asks of the sums: they are multiplied by `kept`, and its codes by `steps`.
  float kept[2];
  float steps[2];
  float multipliers[2];

  /// Leaves the weights in `x`: for int8, times their values' scales.
  template <bool kMasks>
  __device__ __forceinline__ void weigh(const AttentionProblem& problem, const WarpRows<Form>& rows,
                                        int block, std::uint32_t scales, Scores& x) {
    std::uint32_t visible[2]{};
#pragma unroll
    for (int half = 0; half < 2 && kMasks; ++half) {
      const KeyRange keys = rows.record(half).visible.in_block(block);
      visible[half] = keys_before(keys.end) & ~keys_before(keys.first);
    }
    const auto masked = [&](int half, int i, float own, float hidden) {
      return !kMasks || (visible[half] >> i & 1) != 0 ? own : hidden;
    };

    const std::uint32_t in_warp =
        kMasks ? __reduce_or_sync(kAllLanes, visible[0] | visible[1]) : ~0U;

    float largest[2][2];
    const auto find_largest = [&](int strip) {
      for_each_in(strip, scales, x, [&](int half, int i, float scale, float& score) {
        if constexpr (kIsInt8) score *= scale;
        if constexpr (Form::kCaps) score = scalar::soft_cap(score * factors[half]);
        score = masked(half, i, score, -scalar::kInfinity);
        largest[half][i % 2] = i < 2 ? score : scalar::at_least_or_nan(score, largest[half][i % 2]);
      });
    };
    for_each_strip(in_warp, find_largest, [](int /*strip*/) {});
    scalar::Weighing weighing[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float factor = Form::kCaps ? problem.cap : factors[half];
      const float max = scalar::raised_max(seen[half].max, row_max(largest[half]) * factor);
      weighing[half] = scalar::weighing_for(factor, max);
      kept[half] = scalar::rescaling(seen[half].max, max);
      seen[half].max = max;
    }

    float totals[2][4];
    int tops[2]{};
    const auto find_weights = [&](int strip) {
#pragma unroll
      for (int half = 0; half < 2 && strip >= kStripsAtOnce; ++half)
        // This changes nothing, as weights aren't negative, but holds the strip back until an
        // earlier one is done. Or the assembler starts them all, runs out of registers, and ends
        // them one by one.
        weighing[half].slope =
            fmaxf(weighing[half].slope, -x[score_index(half, 4 * (strip - kStripsAtOnce) + 3)]);
      for_each_in(strip, scales + kStripKeys * sizeof(float), x,
                  [&](int half, int i, float scale, float& score) {
                    score = scalar::weight_of<kIsInt8>(score, weighing[half]);
                    totals[half][i % 4] = strip == 0 ? score : totals[half][i % 4] + score;
                    if constexpr (kIsInt8) {
                      score = masked(half, i, score * scale, -0.0F);
                      // Their bits order as they do, and Hopper compares three at a time.
                      if (i % 2 == 1)
                        tops[half] = __vimax3_s32(tops[half], __float_as_int(score),
                                                  __float_as_int(x[score_index(half, i - 1)]));
                    }
                  });
    };
    for_each_strip(in_warp, find_weights, [&](int strip) {
#pragma unroll
      for (int i = 0; i < 8; ++i) x[8 * strip + i] = 0;
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total =
          row_total(totals[half][0] + totals[half][2], totals[half][1] + totals[half][3]);
      seen[half].total = scalar::mul_add(seen[half].total, kept[half], total);
      if constexpr (kIsInt8) {
#pragma unroll
        for (int distance = 1; distance < 4; distance *= 2)
          tops[half] = max(tops[half], __shfl_xor_sync(kAllLanes, tops[half], distance));
        const scalar::WeightScale scale = scalar::weight_scale(__int_as_float(tops[half]));
        multipliers[half] = scale.multiplier;
        steps[half] = scale.step;
      }
    }
  }

  /// Each four words are the first operand of one step of the next product.
  template <int kWords>
  __device__ __forceinline__ void encode(const Scores& x, std::uint32_t (&words)[kWords]) const {
    if constexpr (kIsInt8) {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        const auto code = [&](int i) {
          return scalar::weight_code(x[score_index(word % 2, word / 2 * 4 + i)],
                                     multipliers[word % 2]);
        };
        words[word] = __byte_perm(__byte_perm(code(0), code(1), 0x40),
                                  __byte_perm(code(2), code(3), 0x40), 0x5410);
      }
    } else {
      pack<2>(x, Form::kDType, words);
    }
  }

 private:
  static constexpr int kStrips = kBlockKeys / kStripKeys;
  static constexpr int kStripsAtOnce = kIsInt8 ? kStrips : 2;

  // Calls `visit(strip)` up to the last of the thread's keys that has a bit in `keys`, and then
  // `skip(strip)`. That shortens a block on the diagonal. Two strips at a time keep a warp busy.
  template <class Visit, class Skip>
  static __device__ __forceinline__ void for_each_strip(std::uint32_t keys, const Visit& visit,
                                                        const Skip& skip) {
#pragma unroll
    for (int strip = 0; strip < kStrips; strip += 2) {
      if (strip == 0 || keys >> 4 * strip != 0) {
        visit(strip);
        visit(strip + 1);
      } else {
        skip(strip);
        skip(strip + 1);
      }
    }
  }

  // Calls `visit(half, i, scale, score)` for the thread's four keys of a strip, in both rows. For
  // int8, their scales are neighbours.
  template <class Visit>
  static __device__ __forceinline__ void for_each_in(int strip, std::uint32_t scales, Scores& x,
                                                     const Visit& visit) {
    const float4 packet = kIsInt8 ? *in_shared<float4>(scales + strip * kStripKeys * kScaleBytes +
                                                       lane_in_warp() % 4 * kPacketBytes)
                                  : float4{};
    const float own[] = {packet.x, packet.y, packet.z, packet.w};
#pragma unroll
    for (int n = 0; n < 8; ++n)
      visit(n % 2, 4 * strip + n / 2, own[n / 2], x[score_index(n % 2, 4 * strip + n / 2)]);
  }

  // A bit for each of the thread's keys that comes before `key`.
  static __device__ __forceinline__ std::uint32_t keys_before(int key) {
    return __funnelshift_lc(~0U, 0, key / 8 * 2 + bounded(key % 8 - lane_in_warp() % 4 * 2, 0, 2));
  }

  static __device__ __forceinline__ float row_max(const float (&own)[2]) {
    float max = scalar::at_least_or_nan(own[0], own[1]);
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2)
      max = scalar::at_least_or_nan(max, __shfl_xor_sync(kAllLanes, max, distance));
    return max;
  }

  // Folds a row's last 8 sums by halves. The thread has two neighbours.
  static __device__ __forceinline__ float row_total(float even, float odd) {
#pragma unroll
    for (int distance = 2; distance > 0; distance /= 2) {
      even += __shfl_xor_sync(kAllLanes, even, distance);
      odd += __shfl_xor_sync(kAllLanes, odd, distance);
    }
    return even + odd;
  }
};

}  // namespace tilewright::cuda
