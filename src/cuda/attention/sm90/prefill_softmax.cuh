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

/// The index of the thread's `i`-th key of row `half`. That key is 8 (i / 2) + 2 (lane % 4) + i % 2.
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
  __device__ __forceinline__ void weigh(const AttentionProblem& problem, const WarpRows<Form>& rows, int block, std::uint32_t scales, Scores& x) {
    if constexpr (kIsInt8) apply_scales(scales, x);
    if constexpr (Form::kCaps) each(x, [&](int half, int /*i*/, float sum) { return scalar::soft_cap(sum * factors[half]); });
    std::uint32_t visible[2];
    const auto hide = [&](float hidden) {
      each(x, [&](int half, int i, float own) { return (visible[half] >> i & 1) != 0 ? own : hidden; });
    };
    if constexpr (kMasks) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const KeyRange keys = rows.record(half).visible.in_block(block);
        visible[half] = keys_before(keys.end) & ~keys_before(keys.first);
      }
      hide(-scalar::kInfinity);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float factor = Form::kCaps ? problem.cap : factors[half];
      const float max = scalar::raised_max(seen[half].max, row_max(x, half) * factor);
      const scalar::Weighing weighing = scalar::weighing_for(factor, max);
#pragma unroll
      for (int i = 0; i < kRowScores; ++i) x[score_index(half, i)] = scalar::weight_of<kIsInt8>(x[score_index(half, i)], weighing);
      kept[half] = scalar::rescaling(seen[half].max, max);
      seen[half] = {.max = max, .total = scalar::mul_add(seen[half].total, kept[half], row_total(x, half))};
    }
    if constexpr (kIsInt8) {
      apply_scales(scales + kStripKeys * sizeof(float), x);
      if constexpr (kMasks) hide(-0.0F);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const scalar::WeightScale scale = scalar::weight_scale(largest_weight(x, half));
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
        const auto code = [&](int i) { return scalar::weight_code(x[score_index(word % 2, word / 2 * 4 + i)], multipliers[word % 2]); };
        words[word] = __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
      }
    } else {
      pack<2>(x, Form::kDType, words);
    }
  }

 private:
  template <class Step>
  static __device__ __forceinline__ void each(Scores& x, const Step& step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < kRowScores; ++i) x[score_index(half, i)] = step(half, i, x[score_index(half, i)]);
    }
  }

  // The thread's four scales of each strip are neighbours.
  static __device__ __forceinline__ void apply_scales(std::uint32_t first, Scores& x) {
#pragma unroll
    for (int strip = 0; strip < kBlockKeys / kStripKeys; ++strip) {
      const float4 packet = *in_shared<float4>(first + strip * kStripKeys * kScaleBytes + lane_in_warp() % 4 * kPacketBytes);
      const float own[] = {packet.x, packet.y, packet.z, packet.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) x[score_index(i / 4, 4 * strip + i % 4)] *= own[i % 4];
    }
  }

  // A bit for each of the thread's keys that comes before `key`.
  static __device__ __forceinline__ std::uint32_t keys_before(int key) {
    return __funnelshift_lc(~0U, 0, key / 8 * 2 + bounded(key % 8 - lane_in_warp() % 4 * 2, 0, 2));
  }

  static __device__ __forceinline__ float row_max(const Scores& x, int half) {
    float chains[] = {x[score_index(half, 0)], x[score_index(half, 1)]};
#pragma unroll
    for (int i = 2; i < kRowScores; ++i) chains[i % 2] = scalar::at_least_or_nan(x[score_index(half, i)], chains[i % 2]);
    float max = scalar::at_least_or_nan(chains[0], chains[1]);
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) max = scalar::at_least_or_nan(max, __shfl_xor_sync(kAllLanes, max, distance));
    return max;
  }

  // Weights aren't negative, so their bits order as they do, and Hopper compares three at a time.
  static __device__ __forceinline__ float largest_weight(const Scores& x, int half) {
    int chains[2]{};
#pragma unroll
    for (int i = 0; i < kRowScores; i += 2)
      chains[i / 2 % 2] = __vimax3_s32(chains[i / 2 % 2], __float_as_int(x[score_index(half, i)]), __float_as_int(x[score_index(half, i + 1)]));
    int largest = max(chains[0], chains[1]);
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) largest = max(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    return __int_as_float(largest);
  }

  // The block's 128 weights, folded by halves: down to 8 in each thread, and then across the lanes.
  static __device__ __forceinline__ float row_total(const Scores& x, int half) {
    float totals[2];
#pragma unroll
    for (int parity = 0; parity < 2; ++parity) {
      totals[parity] = scalar::fold_halves<kRowScores / 2>([&](int i) { return x[score_index(half, 2 * i + parity)]; });
#pragma unroll
      for (int distance = 2; distance > 0; distance /= 2) totals[parity] += __shfl_xor_sync(kAllLanes, totals[parity], distance);
    }
    return totals[0] + totals[1];
  }
};

}  // namespace tilewright::cuda
