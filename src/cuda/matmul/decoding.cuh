// The portable kernel's mainloop for runs and for Hopper's rounding. It decodes both factors to
// float32 in shared memory, and sums on the ordinary cores. A run of integers is exact there too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/matmul/epilogue.cuh"
#include "numeric/hopper.h"
#include "numeric/mxfp4.h"
#include "plan/matmul/blocks.h"

namespace tilewright::cuda {

template <Accumulation kKind>
class DecodingMultiplier {
 public:
  static constexpr Accumulation kAccumulation = kKind;
  static constexpr PortableShape kShape = kDecodingShape;
  static constexpr int kAccumulators = kShape.rows * kShape.columns / PortableShape::kThreads;

  /// A warp has a row for each accumulator, and each of its lanes a column.
  static __device__ __forceinline__ int2 place(int i) {
    const int thread = static_cast<int>(threadIdx.x);
    return {thread / kWarpThreads + i * kWarps, thread % kWarpThreads};
  }

  static __device__ __forceinline__ void multiply_slice(
      const MatmulLaunch& launch, const MatmulTile& tile, std::int64_t slice, std::byte* stage,
      std::uint32_t (&accumulators)[kAccumulators]) {
    const MatmulProblem& problem = launch.problem;
    auto* a = reinterpret_cast<float*>(stage);
    float* b = a + kShape.rows * kPitch;
    const Steps steps = steps_of<kShortRun>(launch, slice);
    float sums[kAccumulators]{};
    float totals[kAccumulators]{};
#pragma unroll 1
    for (std::int64_t step = 0; step < steps.count; ++step) {
      const std::int64_t k = (steps.first + step) * kShortRun;
      const std::int64_t block = problem.runs.blocks > 1 ? k / problem.runs.block : 0;
      decode(launch, tile, k, block, a, b);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kAccumulators; ++i) {
        if (place(i).x >= tile.rows) break;
        sums[i] = add_products(problem, sums[i], a + place(i).x * kPitch, b + place(i).y * kPitch);
        if (kKind == Accumulation::kScaled &&
            (((k + kShortRun) & (problem.runs.length - 1)) == 0 || step + 1 == steps.count)) {
          totals[i] = promote(launch, tile, place(i), block, totals[i], sums[i]);
          sums[i] = 0;
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kAccumulators; ++i)
      accumulators[i] = __float_as_uint(kKind == Accumulation::kScaled ? totals[i] : sums[i]);
  }

 private:
  static constexpr int kWarps = PortableShape::kThreads / kWarpThreads;
  static constexpr int kPitch = kShortRun + 1;
  static_assert(kShape.rows == kWarpThreads && kShape.columns == kWarpThreads &&
                kShortRun == kWarpThreads);

  static __device__ __forceinline__ float element(const std::byte* address, DType dtype) {
    if (dtype == DType::kInt8) return read_element<std::int8_t>(address);
    if (dtype == DType::kFloat8E4M3) return scalar::decode_float8(load_bits<1>(address));
    return widen(load_float_bits(address, dtype), dtype);
  }

  static __device__ __forceinline__ float weight(const MatmulProblem& problem,
                                                 const std::byte* origin, std::int64_t column,
                                                 std::int64_t k) {
    const Matrix& b = problem[GemmOperand::kB];
    if (problem.codes == Codes::kElements)
      return element(origin + column * b.row_stride + k * b.column_stride, b.dtype);
    const unsigned code =
        load_bits<1>(origin + (column / 16 * 8 + column % 8) * b.row_stride + k) >>
            (column & 8) / 2 &
        15;
    return static_cast<float>(problem.codes == Codes::kMxfp4
                                  ? doubled_e2m1(code)
                                  : (static_cast<int>(code ^ 8) - 8) * problem.code_gain());
  }

  // A warp decodes a line at a time. What lies past an edge is zero.
  static __device__ __forceinline__ void decode(const MatmulLaunch& launch, const MatmulTile& tile,
                                                std::int64_t first, std::int64_t block, float* a,
                                                float* b) {
    const MatmulProblem& problem = launch.problem;
    const Matrix& rows = problem[GemmOperand::kA];
    const std::byte* of_a = origin_of(launch, tile, static_cast<int>(GemmOperand::kA));
    const std::byte* of_b = origin_of(launch, tile, static_cast<int>(GemmOperand::kB));
#pragma unroll
    for (int i = 0; i < kAccumulators; ++i) {
      const auto [line, lane] = place(i);
      const std::int64_t k = first + lane;
      const std::int64_t column = tile.first_column + line;
      a[line * kPitch + lane] =
          k < problem.k && line < tile.rows
              ? element(of_a + (tile.first_row + line) * rows.row_stride + k * rows.column_stride,
                        rows.dtype)
              : 0.0F;
      float value = 0;
      if (k < problem.k && column < problem.n) {
        value = weight(problem, of_b, column, k);
        if (problem.runs.has_zeros)
          value -= element(problem.runs.zeros + problem.table_index(tile.batch, column, block),
                           DType::kInt8);
      }
      b[line * kPitch + lane] = value;
    }
  }

  static __device__ __noinline__ float add_as_hopper(DType dtype, float sum, const float* a,
                                                     const float* b) {
    const HopperRecipe recipe = hopper_recipe(dtype);
    for (int k = 0; k < kShortRun; k += recipe.depth)
      sum = scalar::hopper_step(
          recipe, sum, recipe.depth, [&](int i) { return a[k + i]; },
          [&](int i) { return b[k + i]; });
    return sum;
  }

  static __device__ __forceinline__ float add_products(const MatmulProblem& problem, float sum,
                                                       const float* a, const float* b) {
    if (problem.hopper) return add_as_hopper(problem.dtype(), sum, a, b);
#pragma unroll
    for (int k = 0; k < kShortRun; ++k) sum = fmaf(a[k], b[k], sum);
    return sum;
  }

  static __device__ __forceinline__ float promote(const MatmulLaunch& launch,
                                                  const MatmulTile& tile, int2 at,
                                                  std::int64_t block, float total, float sum) {
    const MatmulProblem& problem = launch.problem;
    const Runs& runs = problem.runs;
    const std::int64_t entry = problem.table_index(tile.batch, tile.first_column + at.y, block);
    const Matrix& of_a = problem[GemmOperand::kBlockScale];
    const std::byte* origin = origin_of(launch, tile, static_cast<int>(GemmOperand::kBlockScale));
    return scalar::promote(
        total, sum,
        runs.has_scales ? element(runs.scales + entry * size_of(runs.scale_dtype), runs.scale_dtype)
                        : 1.0F,
        value_of(of_a, load_element(of_a, origin, tile.first_row + at.x, block)));
  }
};

}  // namespace tilewright::cuda
