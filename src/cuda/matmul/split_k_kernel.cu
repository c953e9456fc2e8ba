// The pass after a product whose K is shared: it joins the slices' accumulators.

#include "cuda/matmul/epilogue.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/matmul/blocks.h"

namespace tilewright::cuda {
namespace {

// A block takes part of kRows rows. Its threads have kRows * kSlices loads in flight.
constexpr int kJoinThreads = 128;

template <bool kInteger, int kRows, int kSlices>
__global__ __launch_bounds__(kJoinThreads) void join(const __grid_constant__ MatmulProblem problem,
                                                     const std::uint32_t* accumulators,
                                                     int slices) {
  const auto across = static_cast<unsigned>(ceil_div(problem.n, kJoinThreads));
  const auto down = static_cast<unsigned>(ceil_div(problem.m, kRows));
  const std::int64_t batch = blockIdx.x / across / down;
  const std::int64_t row = std::int64_t{blockIdx.x / across % down} * kRows;
  const std::int64_t column = std::int64_t{blockIdx.x % across} * kJoinThreads + threadIdx.x;
  const int rows = static_cast<int>(min(problem.m - row, std::int64_t{kRows}));
  const std::int64_t slice_stride = problem.batches * problem.m * problem.n;
  Origins origins;
#pragma unroll
  for (int operand = 0; operand < kGemmOperands; ++operand) {
    origins.of[operand] = problem.operands[operand].data +
                          (batch == 0 ? 0 : problem.offset(problem.operands[operand], batch));
  }
  accumulators += (batch * problem.m + row) * problem.n + column;
  pdl_wait_and_launch_dependents();
  if (column >= problem.n) return;
  const ColumnPatch<kInteger ? Accumulation::kInteger : Accumulation::kFloat, kRows> patch(
      problem, origins, row, column, rows);
  std::uint32_t totals[kRows]{};
  for (; slices > 0; slices -= kSlices) {
    std::uint32_t parts[kSlices][kRows];
#pragma unroll
    for (int i = 0; i < kSlices; ++i, accumulators += slice_stride) {
#pragma unroll
      for (int j = 0; j < kRows; ++j)
        parts[i][j] = i < slices && j < rows ? accumulators[j * problem.n] : 0;
    }
#pragma unroll
    for (int i = 0; i < kSlices * kRows; ++i) {
      totals[i % kRows] =
          add_accumulators<kInteger>(totals[i % kRows], parts[i / kRows][i % kRows]);
    }
  }
  patch.write(totals, false);
}

template <int kRows, int kSlices>
void launch_join_with(const MatmulProblem& problem, const std::byte* accumulators, int slices,
                      const Queue& queue) {
  const std::int64_t blocks =
      problem.batches * ceil_div(problem.m, kRows) * ceil_div(problem.n, kJoinThreads);
  const LaunchShape shape{.grid = static_cast<unsigned>(blocks), .block = kJoinThreads};
  const auto* first = reinterpret_cast<const std::uint32_t*>(accumulators);
  if (problem.is_integer()) {
    launch<join<true, kRows, kSlices>>(shape, queue, problem, first, slices);
  } else {
    launch<join<false, kRows, kSlices>>(shape, queue, problem, first, slices);
  }
}

}  // namespace

void launch_join(const MatmulProblem& problem, const std::byte* accumulators, std::int64_t slices,
                 const Queue& queue) {
  const auto form = slices > 16 ? launch_join_with<1, 64> : launch_join_with<8, 4>;
  form(problem, accumulators, static_cast<int>(slices), queue);
}

}  // namespace tilewright::cuda
