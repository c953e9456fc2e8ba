// Matrix products that need nothing of Hopper: full float32 on any GPU, and tensor cores from
// sm_80.

#include "cuda/arch/cp_async.cuh"
#include "cuda/arch/mma.cuh"
#include "cuda/matmul/decoding.cuh"
#include "cuda/matmul/epilogue.cuh"
#include "cuda/runtime/launch.cuh"
#include "plan/matmul/blocks.h"

namespace tilewright::cuda {
namespace {

constexpr int kThreads = PortableShape::kThreads;
constexpr int kLineBytes = PortableShape::kLineBytes;
constexpr int kLinePackets = kGpuStepBytes / kCopyAlignment;

// A mainloop holds a thread's accumulators. `step` adds the products of a stage, which has A's
// lines and then B's, and `place(i)` is the row and column of `accumulators[i]`.

// Each sum is one chain of FMAs along K, as on the CPU. Threads form a square of 16.
template <int kForm>
struct FmaMultiplier {
  static constexpr DType kDType = DType::kFloat32;
  static constexpr Accumulation kAccumulation = Accumulation::kFloat;
  static constexpr PortableShape kShape = kFmaShapes[kForm];
  static constexpr int kSide = 16;
  static constexpr int kRows = kShape.rows / kSide;
  static constexpr int kColumns = kShape.columns / kSide;
  static constexpr int kAccumulators = kRows * kColumns;
  static constexpr int kUnrolled = kAccumulators > 16 ? 2 : kLinePackets;

  // A warp is 4 rows by 8 columns, in squares of 2. Neighbours then share what they read of either
  // operand, which halves the time that shared memory takes.
  static __device__ __forceinline__ int2 place(int i) {
    const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
    const int warp = static_cast<int>(threadIdx.x) / kWarpThreads;
    return {warp / 2 * 4 + lane / 16 * 2 + lane / 2 % 2 + i / kColumns * kSide,
            warp % 2 * 8 + lane / 4 % 4 * 2 + lane % 2 + i % kColumns * kSide};
  }

  template <int kWords>
  static __device__ __forceinline__ void step(const std::byte* stage,
                                              std::uint32_t (&accumulators)[kWords]) {
    const std::byte* a = stage + place(0).x * kLineBytes;
    const std::byte* b = stage + (kShape.rows + place(0).y) * kLineBytes;
#pragma unroll kUnrolled
    for (int byte = 0; byte < kGpuStepBytes; byte += kCopyAlignment) {
      float4 columns[kColumns];
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        columns[j] = read_element<float4>(b + j * kSide * kLineBytes + byte);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto row = read_element<float4>(a + i * kSide * kLineBytes + byte);
#pragma unroll
        for (int j = 0; j < kColumns; ++j) {
          float sum = __uint_as_float(accumulators[i * kColumns + j]);
          sum = fmaf(row.y, columns[j].y, fmaf(row.x, columns[j].x, sum));
          sum = fmaf(row.w, columns[j].w, fmaf(row.z, columns[j].z, sum));
          accumulators[i * kColumns + j] = __float_as_uint(sum);
        }
      }
    }
  }
};

// Each warp has 32 rows by 32 columns: 2 by 4 instructions for every 32 bytes of K.
template <DType kInput>
struct MmaMultiplier {
  static constexpr DType kDType = kInput;
  static constexpr Accumulation kAccumulation =
      kInput == DType::kInt8 ? Accumulation::kInteger : Accumulation::kFloat;
  static constexpr PortableShape kShape = kMmaShape;
  static constexpr int kAccumulators = 32;

  static __device__ __forceinline__ int2 corner() {
    const int warp = static_cast<int>(threadIdx.x) / kWarpThreads;
    return {warp / 4 * 32, warp % 4 * 32};
  }

  static __device__ __forceinline__ int2 place(int i) {
    const int lane = static_cast<int>(threadIdx.x) % kWarpThreads;
    return {corner().x + i / 16 * 16 + i / 2 % 2 * 8 + lane / 4,
            corner().y + i / 4 % 4 * 8 + lane % 4 * 2 + i % 2};
  }

  // 16 lines of 32 bytes, as words: lines 0 to 7 and then 8 to 15, for each 16 bytes.
  static __device__ __forceinline__ void load_lines(const std::byte* first,
                                                    std::uint32_t (&words)[4]) {
    const unsigned lane = threadIdx.x % kWarpThreads;
    ldmatrix(shared_address(first + lane % 16 * kLineBytes + lane / 16 * 16), words);
  }

  static __device__ __forceinline__ void step(const std::byte* stage,
                                              std::uint32_t (&accumulators)[kAccumulators]) {
#pragma unroll
    for (int byte = 0; byte < kGpuStepBytes; byte += 32) {
      std::uint32_t a[2][4];
      std::uint32_t b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_lines(stage + (corner().x + 16 * i) * kLineBytes + byte, a[i]);
        load_lines(stage + (kShape.rows + corner().y + 16 * i) * kLineBytes + byte, b[i]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        mma<kInput>(accumulators + 4 * i, a[i / 4], b[i / 2 % 2][i % 2], b[i / 2 % 2][i % 2 + 2]);
      }
    }
  }
};

// Starts copying one step of kLines rows. What lies past `lines` or `row_bytes` arrives as zeros.
template <int kLines>
__device__ __forceinline__ void fetch_lines(std::byte* stage, const std::byte* first,
                                            std::int64_t stride, std::int64_t lines,
                                            std::int64_t byte, std::int64_t row_bytes) {
  const unsigned inside = threadIdx.x % kLinePackets * kCopyAlignment;
  const int bytes = static_cast<int>(
      min(max(row_bytes - byte - inside, std::int64_t{0}), std::int64_t{kCopyAlignment}));
#pragma unroll
  for (int base = 0; base < kLines; base += kThreads / kLinePackets) {
    const int line = base + static_cast<int>(threadIdx.x) / kLinePackets;
    if (line >= kLines) break;
    const int size = line < lines ? bytes : 0;
    cp_async_zfill(shared_address(stage + line * kLineBytes + inside),
                   size > 0 ? first + line * stride + byte + inside : first, size);
  }
}

template <class Mainloop, int kWords>
__device__ __forceinline__ void multiply_slice(const MatmulLaunch& launch, const MatmulTile& tile,
                                               std::int64_t slice, std::byte* stages,
                                               std::uint32_t (&accumulators)[kWords]) {
  constexpr PortableShape kShape = Mainloop::kShape;
  constexpr int kBytes = size_of(Mainloop::kDType);
  const MatmulProblem& problem = launch.problem;
  const std::int64_t a_stride = problem[GemmOperand::kA].row_stride;
  const std::int64_t b_stride = problem[GemmOperand::kB].row_stride;
  const std::byte* a =
      origin_of(launch, tile, static_cast<int>(GemmOperand::kA)) + tile.first_row * a_stride;
  const std::byte* b =
      origin_of(launch, tile, static_cast<int>(GemmOperand::kB)) + tile.first_column * b_stride;
  const Steps steps = steps_of<kGpuStepBytes / kBytes>(launch, slice);
  const auto stage_of = [&](std::int64_t step) {
    return stages + static_cast<std::uint64_t>(step) % kShape.stages * kShape.stage_bytes();
  };
  const auto fetch = [&](std::int64_t step) {
    if (step < steps.count) {
      const std::int64_t byte = (steps.first + step) * kGpuStepBytes;
      fetch_lines<kShape.rows>(stage_of(step), a, a_stride, tile.rows, byte, problem.k * kBytes);
      fetch_lines<kShape.columns>(stage_of(step) + kShape.rows * kLineBytes, b, b_stride,
                                  problem.n - tile.first_column, byte, problem.k * kBytes);
    }
    cp_async_commit();
  };
  const bool has_rows = __any_sync(kAllLanes, Mainloop::place(0).x < tile.rows);
  for (int step = 0; step < kShape.stages - 1; ++step) fetch(step);
#pragma unroll 1
  for (std::int64_t step = 0; step < steps.count; ++step) {
    cp_async_wait<kShape.stages - 2>();
    __syncthreads();
    fetch(step + kShape.stages - 1);
    if (has_rows) Mainloop::step(stage_of(step), accumulators);
  }
  __syncthreads();
}

// The accumulators pass through the stages' memory, so that a warp writes along a row.
template <class Mainloop, int kWords>
__device__ __forceinline__ void write_tile(const MatmulLaunch& launch, const MatmulTile& tile,
                                           std::byte* stages,
                                           const std::uint32_t (&accumulators)[kWords]) {
  constexpr PortableShape kShape = Mainloop::kShape;
  constexpr int kPitch = kShape.columns + 4;
  constexpr int kRows = 2;
  static_assert(sizeof(Origins) <= 128 &&
                128 + 4 * kPitch * kShape.rows <= kShape.stages * kShape.stage_bytes());
  auto& origins = *reinterpret_cast<Origins*>(stages);
  auto* staging = reinterpret_cast<std::uint32_t*>(stages + 128);
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < kGemmOperands) origins.of[thread] = origin_of(launch, tile, thread);
#pragma unroll
  for (int i = 0; i < Mainloop::kAccumulators; ++i) {
    staging[Mainloop::place(i).x * kPitch + Mainloop::place(i).y] = accumulators[i];
  }
  __syncthreads();
  const int column = thread % kShape.columns;
  const int rows = tile.first_column + column < launch.problem.n ? static_cast<int>(tile.rows) : 0;
  for (int row = thread / kShape.columns * kRows; row < rows;
       row += kThreads / kShape.columns * kRows) {
    const ColumnPatch<Mainloop::kAccumulation, kRows> patch(
        launch.problem, origins, tile.first_row + row, tile.first_column + column, rows - row);
    patch.write({staging[row * kPitch + column], staging[(row + 1) * kPitch + column]},
                launch.tiling.split == SplitK::kAtomic);
  }
  __syncthreads();
}

template <class Mainloop>
__global__ __maxnreg__(Mainloop::kShape.registers) void portable_product(
    const __grid_constant__ MatmulLaunch launch) {
  extern __shared__ uint4 shared[];
  auto* stages = reinterpret_cast<std::byte*>(shared);
  auto* total = reinterpret_cast<uint4*>(launch.running_accumulators +
                                         blockIdx.x * running_accumulators_bytes(launch.tiling));
  pdl_wait_and_launch_dependents();
  TileCursor cursor(launch.problem, launch.tiling);
  MatmulTile tile;
  for (std::int64_t index = blockIdx.x; cursor.find(index, tile); index += gridDim.x) {
    if (tile.is_past_groups()) {
      write_zeros(launch.problem, tile, Mainloop::kShape.columns, static_cast<int>(threadIdx.x),
                  kThreads);
    }
    for (std::int64_t slice = tile.first_slice; slice < tile.end_slice; ++slice) {
      std::uint32_t accumulators[round_up(Mainloop::kAccumulators, 4)]{};
      if constexpr (requires { Mainloop::kDType; }) {
        multiply_slice<Mainloop>(launch, tile, slice, stages, accumulators);
      } else {
        Mainloop::multiply_slice(launch, tile, slice, stages, accumulators);
      }
      const bool is_last = slice + 1 == tile.end_slice;
      carry_total(accumulators, total + threadIdx.x, kThreads, slice == tile.first_slice, is_last);
      if (is_last) write_tile<Mainloop>(launch, tile, stages, accumulators);
    }
  }
}

template <class Mainloop>
void launch_with(const MatmulLaunch& arguments, const Queue& queue) {
  launch<portable_product<Mainloop>>({.grid = static_cast<unsigned>(arguments.tiling.cores),
                                      .block = kThreads,
                                      .shared_bytes = arguments.tiling.gpu.shared_bytes},
                                     queue, arguments);
}

auto launcher_for(const MatmulLaunch& launch) {
  if (launch.tiling.kernel == MatmulKernel::kDecoding) {
    return launch.problem.has_runs() ? launch_with<DecodingMultiplier<Accumulation::kScaled>>
                                     : launch_with<DecodingMultiplier<Accumulation::kFloat>>;
  }
  const DType dtype = launch.problem.dtype();
  if (dtype == DType::kInt8) return launch_with<MmaMultiplier<DType::kInt8>>;
  if (dtype == DType::kFloat16) return launch_with<MmaMultiplier<DType::kFloat16>>;
  if (dtype == DType::kBFloat16) return launch_with<MmaMultiplier<DType::kBFloat16>>;
  if (launch.tiling.tile_rows == kFmaShapes[0].rows) return launch_with<FmaMultiplier<0>>;
  if (launch.tiling.tile_rows == kFmaShapes[1].rows) return launch_with<FmaMultiplier<1>>;
  if (launch.tiling.tile_rows == kFmaShapes[2].rows) return launch_with<FmaMultiplier<2>>;
  return launch_with<FmaMultiplier<3>>;
}

}  // namespace

void launch_portable(const MatmulLaunch& launch, const Queue& queue) {
  launcher_for(launch)(launch, queue);
}

}  // namespace tilewright::cuda
