// The passes before and after a product: repacking an operand, and joining the slices' sums.

#include <algorithm>

#include "cuda/launch.cuh"
#include "cuda/matmul_epilogue.cuh"
#include "plan/matmul_blocks.h"

namespace tilewright::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerCore = 8;

unsigned grid_for(std::int64_t blocks, const Queue& queue) {
  return std::min<std::int64_t>(blocks, kBlocksPerCore * platform(queue.device).cores);
}

struct RepackLaunch {
  MatmulProblem problem;
  Matrix source;
  Matrix target;
  std::int64_t rows;
};

// A block moves this many rows of one line each.
constexpr int kRepackRows = 128;

// The batch of the `index`th matrix that an operand has, without those that it repeats.
__device__ std::int64_t distinct_batch(const MatmulProblem& problem, const Matrix& matrix,
                                       std::int64_t index) {
  std::int64_t batch = 0;
  std::int64_t inside = 1;
  for (int axis = problem.batch_rank - 1; axis >= 0; --axis) {
    const std::int64_t size = problem.batch_sizes[axis];
    if (matrix.batch_strides[axis] != 0) {
      batch += index % size * inside;
      index /= size;
    }
    inside *= size;
  }
  return batch;
}

// Threads read along whichever axis is closer in memory, gather words in shared memory, and write
// whole packets.
template <class Element>
__global__ __launch_bounds__(kThreads) void repack(const __grid_constant__ RepackLaunch launch) {
  constexpr int kPerWord = 4 / sizeof(Element);
  constexpr int kWords = kGpuStepBytes / 4;
  constexpr int kEach = kRepackRows * kWords / kThreads;
  extern __shared__ uint4 shared[];
  auto* lines = reinterpret_cast<std::uint32_t (*)[kWords + 1]>(shared);
  const auto& [problem, source, target, rows] = launch;
  const bool down = abs(source.row_stride) < abs(source.column_stride);
  const std::int64_t row_tiles = ceil_div(rows, kRepackRows);
  const std::int64_t steps = ceil_div(target.row_stride, kGpuStepBytes);
  const std::int64_t tiles = problem.distinct_matrices(source) * row_tiles * steps;
  await_stream();
  for (std::int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const std::int64_t batch = distinct_batch(problem, source, tile / steps / row_tiles);
    const std::int64_t first_row = tile / steps % row_tiles * kRepackRows;
    const std::int64_t first_byte = tile % steps * kGpuStepBytes;
    const std::int64_t first_column = first_byte / sizeof(Element);
    const int height = static_cast<int>(min(rows - first_row, std::int64_t{kRepackRows}));
    const int width = static_cast<int>(min(problem.k - first_column, std::int64_t{kGpuStepBytes}));
    const int thread = static_cast<int>(threadIdx.x);
    const int row = down ? thread % kRepackRows : thread / kWords;
    const int word = down ? thread / kRepackRows : thread % kWords;
    const int row_step = down ? 0 : kThreads / kWords;
    const int word_step = down ? kThreads / kRepackRows : 0;
    const std::byte* from = source.data + problem.offset(source, batch) +
                            (first_row + row) * source.row_stride +
                            (first_column + word * kPerWord) * source.column_stride;
    const std::int64_t from_step =
        row_step * source.row_stride + word_step * kPerWord * source.column_stride;
    std::uint32_t words[kEach]{};
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
#pragma unroll
      for (int j = 0; j < kPerWord; ++j) {
        if (row + i * row_step >= height || (word + i * word_step) * kPerWord + j >= width)
          continue;
        const auto element = read_element<Element>(from + i * from_step + j * source.column_stride);
        words[i] |= std::uint32_t{element} << (8 * sizeof(Element) * j);
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) lines[row + i * row_step][word + i * word_step] = words[i];
    __syncthreads();
    std::byte* to = target.data + problem.offset(target, batch) + first_row * target.row_stride;
    for (int packet = thread; packet < height * kWords / 4; packet += kThreads) {
      const std::uint32_t* quad = &lines[packet / (kWords / 4)][packet % (kWords / 4) * 4];
      const std::int64_t byte = first_byte + packet % (kWords / 4) * kCopyAlignment;
      if (byte >= target.row_stride) continue;
      write_element(to + packet / (kWords / 4) * target.row_stride + byte,
                    uint4{quad[0], quad[1], quad[2], quad[3]});
    }
  }
}

// A block takes part of kRows rows. Its threads have kRows * kSlices loads in flight.
constexpr int kJoinThreads = 128;

template <bool kInteger, int kRows, int kSlices>
__global__ __launch_bounds__(kJoinThreads) void join(const __grid_constant__ MatmulProblem problem,
                                                     const std::uint32_t* sums, int slices) {
  const auto across = static_cast<unsigned>(ceil_div(problem.n, kJoinThreads));
  const auto down = static_cast<unsigned>(ceil_div(problem.m, kRows));
  const std::int64_t batch = blockIdx.x / across / down;
  const std::int64_t row = std::int64_t{blockIdx.x / across % down} * kRows;
  const std::int64_t column = std::int64_t{blockIdx.x % across} * kJoinThreads + threadIdx.x;
  const int rows = static_cast<int>(min(problem.m - row, std::int64_t{kRows}));
  const std::int64_t slice_stride = problem.batches * problem.m * problem.n;
  Origins origins;
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
    origins.of[term] =
        problem.terms[term].data + (batch == 0 ? 0 : problem.offset(problem.terms[term], batch));
  }
  sums += (batch * problem.m + row) * problem.n + column;
  await_stream();
  if (column >= problem.n) return;
  const ColumnPatch<kInteger, kRows> patch(problem, origins, row, column, rows);
  std::uint32_t totals[kRows]{};
  for (; slices > 0; slices -= kSlices) {
    std::uint32_t parts[kSlices][kRows];
#pragma unroll
    for (int i = 0; i < kSlices; ++i, sums += slice_stride) {
#pragma unroll
      for (int j = 0; j < kRows; ++j)
        parts[i][j] = i < slices && j < rows ? sums[j * problem.n] : 0;
    }
#pragma unroll
    for (int i = 0; i < kSlices * kRows; ++i) {
      totals[i % kRows] = add_sums<kInteger>(totals[i % kRows], parts[i / kRows][i % kRows]);
    }
  }
  patch.write(totals, false);
}

template <int kRows, int kSlices>
void launch_join_with(const MatmulProblem& problem, const std::byte* sums, int slices,
                      const Queue& queue) {
  const std::int64_t blocks =
      problem.batches * ceil_div(problem.m, kRows) * ceil_div(problem.n, kJoinThreads);
  const LaunchShape shape{.grid = static_cast<unsigned>(blocks), .block = kJoinThreads};
  const auto* first = reinterpret_cast<const std::uint32_t*>(sums);
  if (problem.is_integer()) {
    launch<join<true, kRows, kSlices>>(shape, queue, problem, first, slices);
  } else {
    launch<join<false, kRows, kSlices>>(shape, queue, problem, first, slices);
  }
}

}  // namespace

void launch_repack(const MatmulProblem& problem, const Matrix& source, const Matrix& target,
                   std::int64_t rows, const Queue& queue) {
  const std::int64_t tiles = problem.distinct_matrices(source) * ceil_div(rows, kRepackRows) *
                             ceil_div(target.row_stride, kGpuStepBytes);
  const LaunchShape shape{.grid = grid_for(tiles, queue),
                          .block = kThreads,
                          .shared_bytes = kRepackRows * (kGpuStepBytes + 4)};
  const RepackLaunch arguments{
      .problem = problem, .source = source, .target = target, .rows = rows};
  const int bytes = size_of(source.dtype);
  if (bytes == 1) {
    launch<repack<std::uint8_t>>(shape, queue, arguments);
  } else if (bytes == 2) {
    launch<repack<std::uint16_t>>(shape, queue, arguments);
  } else {
    launch<repack<std::uint32_t>>(shape, queue, arguments);
  }
}

void launch_join(const MatmulProblem& problem, const std::byte* sums, std::int64_t slices,
                 const Queue& queue) {
  const auto form = slices > 16 ? launch_join_with<1, 64> : launch_join_with<8, 4>;
  form(problem, sums, static_cast<int>(slices), queue);
}

}  // namespace tilewright::cuda
