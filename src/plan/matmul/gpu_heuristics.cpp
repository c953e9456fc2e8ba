// Lists the tilings that a GPU can run, and takes the one with the lowest estimated time.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <utility>

#include "core/arena.h"
#include "plan/hardware.h"
#include "plan/matmul/blocks.h"
#include "plan/matmul/gpu_cost.h"
#include "plan/matmul/heuristics.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

// Narrower tiles gain nothing, as every step has its least time.
constexpr int kMinColumns = 32;
// Every call is planned, so clusters aren't tried on a tile that is further behind than this.
constexpr double kMostGainOfClusters = 1.25;

constexpr std::int64_t kMaxWorkspace = std::int64_t{1} << 60;
// The TMA takes 32-bit coordinates and 40-bit strides.
constexpr std::int64_t kLongestAxis = std::numeric_limits<std::int32_t>::max() - 1024;
constexpr std::int64_t kLongestStride = (std::int64_t{1} << 40) - 1;

// Whether 16-byte copies can walk a matrix whose contiguous lines are `stride` apart.
bool has_aligned_lines(const MatmulProblem& problem, const Matrix& matrix, std::int64_t lines,
                       std::int64_t stride) {
  const auto fits = [](std::int64_t bytes) {
    return bytes >= 0 && bytes <= kLongestStride && bytes % kCopyAlignment == 0;
  };
  return reinterpret_cast<std::uintptr_t>(matrix.data) % kCopyAlignment == 0 &&
         (lines == 1 || (stride > 0 && fits(stride))) &&
         std::ranges::all_of(matrix.batch_strides, fits) &&
         layers_of(problem, matrix).count <= kLongestAxis;
}

bool has_aligned_rows(const MatmulProblem& problem, GemmOperand operand, std::int64_t rows) {
  const Matrix& matrix = problem[operand];
  return matrix.has_contiguous_rows() &&
         has_aligned_lines(problem, matrix, rows, matrix.row_stride);
}

// wgmma transposes 16-bit operands as it reads them.
bool can_read_b_transposed(const MatmulProblem& problem) {
  const Matrix& b = problem[GemmOperand::kB];
  return size_of(b.dtype) == 2 && !b.has_contiguous_rows() && b.has_contiguous_columns() &&
         has_aligned_lines(problem, b, problem.k, b.column_stride);
}

bool can_store_in_bulk(const MatmulProblem& problem) {
  const DType dtype = problem[GemmOperand::kC].dtype;
  const Matrix& add = problem[GemmOperand::kAdd];
  return size_of(dtype) == 2 && problem.n * 2 % kCopyAlignment == 0 &&
         has_aligned_rows(problem, GemmOperand::kC, problem.m) &&
         (!add.present ||
          (add.dtype == dtype && has_aligned_rows(problem, GemmOperand::kAdd, problem.m)));
}

bool suits_wgmma(const MatmulProblem& problem, const Platform& platform) {
  return platform.has_wgmma() && problem.k > 0 && problem.batches > 0 &&
         (problem.dtype() != DType::kFloat32 || problem.fast) &&
         (!problem.runs.has_zeros || problem.code_bits() == 4 || problem.dtype() != DType::kInt8) &&
         std::max({problem.m, problem.n, problem.k, problem.batches}) <= kLongestAxis;
}

// The columns that share a line of B.
int columns_per_line(const MatmulProblem& problem) { return problem.code_bits() == 4 ? 2 : 1; }

// `lines` of B make a step.
StageLayout lay_out_stage(const MatmulProblem& problem, const MatmulTiling& tiling, int lines) {
  const Runs& runs = problem.runs;
  const auto rows = static_cast<int>(tiling.tile_rows);
  StageLayout stage{.a = lines * static_cast<int>(tiling.tile_columns) / columns_per_line(problem) *
                         kGpuStepBytes};
  stage.records = stage.a + rows * tiling.step_bytes;
  stage.zeros = runs.has_scales ? size_of(runs.scale_dtype) * wgmma::kMaxColumns : 0;
  stage.a_scales = stage.zeros + (runs.has_zeros ? wgmma::kMaxColumns : 0);
  stage.record_bytes = stage.a_scales + (problem[GemmOperand::kBlockScale].present ? 4 * rows : 0);
  const int records = problem.has_runs() ? lines * kLongRun / runs.length : 0;
  stage.bytes = stage.records +
                static_cast<int>(round_up(records * stage.record_bytes, wgmma::kSwizzleBytes));
  return stage;
}

// A consumer reads 64 columns of B even if the tile has fewer, so they must be there.
int bytes_beside_stages(const MatmulTiling& tiling) {
  const int consumers = consumers_of(tiling);
  const StageLayout& stage = tiling.gpu.stage;
  const auto missing = static_cast<int>(consumers * wgmma::kWarpgroupColumns - tiling.tile_columns);
  const int overrun = stage.a + missing * kGpuStepBytes - stage.bytes;
  return wgmma::kControlBytes + (tiling.gpu.stores_by_tma
                                     ? consumers * wgmma::kResultSlots * wgmma::kResultSlotBytes
                                     : std::max(overrun, 0));
}

// If every tile has the same B and each stage always holds the same step of it, it is loaded once.
bool can_keep_b(const MatmulProblem& problem, const Platform& platform,
                const MatmulTiling& tiling) {
  return platform.techniques.resident && tiling.column_tiles == 1 &&
         tiling.tiles > platform.cores && tiling.cluster == 1 && tiling.split == SplitK::kNone &&
         suits_wgmma(problem, platform) && !problem.has_runs() &&
         problem.distinct_matrices(problem[GemmOperand::kB]) == 1 &&
         steps_in(problem, tiling, problem.k) <= tiling.stages;
}

// Keeps the best of the tilings that it is shown, each with and without sharing K.
class Search {
 public:
  Search(const MatmulProblem& problem, const Platform& platform)
      : problem_(problem), platform_(platform), model_(problem, platform) {}

  /// Returns its time.
  double consider(MatmulTiling tiling) {
    keep_k_together(problem_, tiling);
    tiling.resident = can_keep_b(problem_, platform_, tiling);
    const double time = rank(tiling);
    return share_k(problem_, platform_, tiling) ? std::min(time, rank(tiling)) : time;
  }

  [[nodiscard]] const MatmulTiling& best() const { return best_; }
  [[nodiscard]] double least() const { return least_; }

 private:
  double rank(const MatmulTiling& tiling) {
    const double time = model_.time_of(tiling);
    if (time < least_ || best_.tiles == 0) {
      least_ = time;
      best_ = tiling;
    }
    return time;
  }

  const MatmulProblem& problem_;
  const Platform& platform_;
  GpuCostModel model_;
  MatmulTiling best_;
  double least_ = 0;
};

// A block of the small form takes, with what the driver reserves, just over half of a
// multiprocessor's shared memory. The kernels before and after it can then overlap with it, yet two
// of its blocks never crowd onto one.
int small_form_bytes(const Platform& platform) {
  return static_cast<int>(platform.on_chip_bytes / 2);
}

struct Cluster {
  int rows;
  int columns;
};
constexpr auto kClusters = std::to_array<Cluster>({{.rows = 1, .columns = 2},
                                                   {.rows = 2, .columns = 1},
                                                   {.rows = 1, .columns = 4},
                                                   {.rows = 2, .columns = 2},
                                                   {.rows = 4, .columns = 1}});

bool is_small(const MatmulProblem& problem, int rows) {
  return rows <= (problem.has_runs() ? wgmma::kMaxSmallRunRows : wgmma::kMaxSmallRows);
}

// What a tile of about `rows` must be a multiple of. Two parts of a run are of one size.
int height_granule(const MatmulProblem& problem, std::int64_t rows) {
  if (problem.has_runs()) return (rows > wgmma::kMaxRunRows ? 2 : 1) * wgmma::kRowGranule;
  return rows > wgmma::kMaxSmallRows && !problem.groups.present ? wgmma::kFineRowGranule
                                                                : wgmma::kRowGranule;
}

// The most rows that a tile can have, up to `rows`.
int legal_rows(const MatmulProblem& problem, std::int64_t rows) {
  int most = problem[GemmOperand::kBlockScale].present ? wgmma::kMaxScaledRows : wgmma::kMaxRows;
  if (decodes(problem)) most = wgmma::kMaxRunRows;
  const int granule = height_granule(problem, rows);
  return static_cast<int>(std::min<std::int64_t>(rows / granule * granule, most));
}

MatmulTiling wgmma_tiling(const MatmulProblem& problem, const Platform& platform, int rows,
                          int columns, Cluster cluster) {
  const bool small = is_small(problem, rows);
  const int lines = wgmma::lines_in_step(decodes(problem), small);
  MatmulTiling tiling{
      .kernel = small ? MatmulKernel::kWgmmaSmallM : MatmulKernel::kWgmma,
      .tile_rows = rows,
      .tile_columns = columns,
      .row_granule = std::min(rows, wgmma::kRowGranule),
      .cluster = cluster.rows * cluster.columns,
      .cluster_rows = cluster.rows,
      .step_bytes = lines * kGpuStepBytes * (problem.has_runs() ? size_of(problem.dtype()) : 1)};
  GpuMatmulTiling& gpu = tiling.gpu;
  gpu.stage = lay_out_stage(problem, tiling, lines);
  gpu.stores_by_tma = rows > wgmma::kMaxSmallRows && can_store_in_bulk(problem);
  const auto own_rows =
      cluster.columns > 1 ? rows / cluster.columns : std::min<std::int64_t>(rows, problem.m);
  gpu.copy_rows = problem.groups.present ? tiling.row_granule : static_cast<int>(own_rows);
  const std::int64_t room =
      small ? small_form_bytes(platform) : platform.on_chip_bytes - kReservedSharedBytes;
  const std::int64_t stages = (room - bytes_beside_stages(tiling)) / gpu.stage.bytes;
  tiling.stages = static_cast<int>(std::clamp<std::int64_t>(stages, 2, wgmma::kMaxStages));
  return tiling;
}

// Blocks above one another must all have rows, and each must load whole groups of 8 lines.
bool can_cluster(const MatmulProblem& problem, int rows, int columns, Cluster cluster) {
  if (rows < wgmma::kMaxSmallRows || rows % (8 * cluster.columns) != 0 ||
      problem.n <= (cluster.columns - 1) * columns) {
    return false;
  }
  const int granule = problem.gated ? 16 : 8 * columns_per_line(problem);
  return cluster.rows == 1 ||
         (!problem.groups.present && !can_read_b_transposed(problem) &&
          ceil_div(problem.m, rows) % cluster.rows == 0 && columns % (cluster.rows * granule) == 0);
}

void consider_rows(const MatmulProblem& problem, const Platform& platform, int rows,
                   Search& search) {
  using wgmma::kMaxColumns;
  using wgmma::kWarpgroupColumns;
  const int most_blocks =
      platform.techniques.multicast
          ? std::min({problem.groups.present ? 2 : 4, platform.cores, platform.max_cluster})
          : 1;
  const auto consider = [&](int columns) {
    const double alone =
        search.consider(wgmma_tiling(problem, platform, rows, columns, {.rows = 1, .columns = 1}));
    if (alone > kMostGainOfClusters * search.least()) return;
    for (const Cluster cluster : kClusters) {
      if (cluster.rows * cluster.columns <= most_blocks &&
          can_cluster(problem, rows, columns, cluster))
        search.consider(wgmma_tiling(problem, platform, rows, columns, cluster));
    }
  };
  consider(kMaxColumns);
  if (!platform.techniques.shrink_tiles) return;
  consider(kWarpgroupColumns);

  // A gated tile holds 8 gates and their 8 linear terms in turn, and a warp decodes 16 columns.
  const int line_granule = problem.gated || problem.has_runs() ? 16 : 8;
  const int granule = can_read_b_transposed(problem) ? kWarpgroupColumns : line_granule;
  // The narrowest tile that needs no more rounds than the widest does.
  const std::int64_t sharers =
      std::max<std::int64_t>(platform.cores / (ceil_div(problem.m, rows) * problem.batches), 1);
  const std::int64_t tiles = round_up(ceil_div(problem.n, kMaxColumns), sharers);
  const auto even = static_cast<int>(
      round_up(std::max<std::int64_t>(ceil_div(problem.n, tiles), kMinColumns), granule));
  if (even % kWarpgroupColumns != 0) consider(even);
}

MatmulTiling search_wgmma(const MatmulProblem& problem, const Platform& platform) {
  Search search(problem, platform);
  // Uneven groups are served by tiles of twice the average.
  const std::int64_t needed = std::min(problem.m, 2 * typical_rows(problem));
  int rows = needed <= wgmma::kMinRows
                 ? wgmma::kMinRows
                 : legal_rows(problem, round_up(needed, height_granule(problem, needed)));
  const bool shrinks = platform.techniques.shrink_tiles && !problem.groups.present;
  while (shrinks && rows > wgmma::kRowGranule) {
    // If fewer rows in the same form make as many tiles, these are no better.
    const int fewer = legal_rows(problem, rows - 1);
    if (ceil_div(problem.m, fewer) > ceil_div(problem.m, rows) ||
        is_small(problem, fewer) != is_small(problem, rows)) {
      consider_rows(problem, platform, rows, search);
    }
    rows = fewer;
  }
  consider_rows(problem, platform, rows, search);
  return search.best();
}

MatmulTiling fit_wgmma(const MatmulProblem& problem, const Platform& platform) {
  MatmulTiling tiling = search_wgmma(problem, platform);
  GpuMatmulTiling& gpu = tiling.gpu;
  gpu.stores_by_tma = gpu.stores_by_tma && tiling.split == SplitK::kNone;
  const std::int64_t clusters = std::min(resident_clusters(platform, tiling.cluster), tiling.tiles);
  tiling.cores = static_cast<int>(clusters) * tiling.cluster;

  if (tiling.resident)
    tiling.stages -= static_cast<int>(tiling.stages % steps_in(problem, tiling, problem.k));
  gpu.schedules_dynamically = problem.groups.present && tiling.tile_rows >= wgmma::kMaxSmallRows &&
                              expected_tiles(problem, tiling) > 2 * clusters &&
                              tiling.tiles <= kLongestAxis;
  gpu.streams_a = tiling.column_tiles == 1;
  gpu.streams_b = typical_rows(problem) * (problem.groups.present ? 2 : 1) <=
                      tiling.tile_rows * tiling.cluster_rows &&
                  problem.distinct_matrices(problem[GemmOperand::kB]) == problem.batches;
  gpu.shared_bytes = tiling.stages * gpu.stage.bytes + bytes_beside_stages(tiling);
  gpu.shared_bytes = std::max(gpu.shared_bytes, small_form_bytes(platform));
  return tiling;
}

MatmulTiling fit_portable(const MatmulProblem& problem, const Platform& platform) {
  const bool is_decoding = problem.has_runs() || problem.hopper;
  const bool is_fma = problem.dtype() == DType::kFloat32 && !is_decoding;
  const MatmulKernel plain = is_fma ? MatmulKernel::kFma : MatmulKernel::kMma;
  const MatmulKernel kernel = is_decoding ? MatmulKernel::kDecoding : plain;
  Search search(problem, platform);
  const auto shapes = is_fma ? std::span<const PortableShape>(kFmaShapes)
                             : std::span(is_decoding ? &kDecodingShape : &kMmaShape, 1);
  for (const PortableShape& shape :
       shapes.first(platform.techniques.shrink_tiles ? shapes.size() : 1)) {
    search.consider({.kernel = kernel,
                     .tile_rows = shape.rows,
                     .tile_columns = shape.columns,
                     .step_bytes = kGpuStepBytes,
                     .stages = shape.stages,
                     .gpu = {.shared_bytes = shape.stages * shape.stage_bytes()}});
  }
  MatmulTiling tiling = search.best();
  const PortableShape& shape = *std::ranges::find(shapes, tiling.tile_rows, &PortableShape::rows);
  const int blocks = max_blocks_per_core(platform, {.threads = PortableShape::kThreads,
                                                    .registers = shape.registers,
                                                    .shared_bytes = tiling.gpu.shared_bytes,
                                                    .cluster = 1});
  tiling.cores = static_cast<int>(std::min<std::int64_t>(tiling.tiles, platform.cores * blocks));
  return tiling;
}

void lay_out_workspace(const MatmulProblem& problem, bool by_wgmma, MatmulTiling& tiling) {
  const std::int64_t row_bytes = round_up(problem.k * size_of(problem.dtype()), kCopyAlignment);
  // cp.async doesn't stop inside a packet, and so could reach past the end of a tensor.
  const bool can_read_ends = by_wgmma || tiling.kernel == MatmulKernel::kDecoding ||
                             row_bytes == problem.k * size_of(problem.dtype());
  Arena arena;
  const auto repack = [&](GemmOperand operand, std::int64_t rows) -> Repack {
    if (problem.k == 0 || problem.batches == 0) return {};
    if (can_read_ends && has_aligned_rows(problem, operand, rows)) return {};
    const std::int64_t lines = problem.distinct_matrices(problem[operand]) * rows;
    if (lines > kMaxWorkspace / row_bytes) {
      throw ArgumentError(
          fmt::format("a product's {} factor, with {} rows of {} bytes, is too large to be copied "
                      "for alignment",
                      operand == GemmOperand::kA ? "first" : "second", lines, row_bytes));
    }
    return {.needed = true, .offset = arena.take(lines * row_bytes), .row_bytes = row_bytes};
  };
  if (tiling.gpu.schedules_dynamically) arena.take(sizeof(unsigned));
  tiling.gpu.a = repack(GemmOperand::kA, problem.m);
  if (!by_wgmma || !can_read_b_transposed(problem))
    tiling.gpu.b = repack(GemmOperand::kB, problem.n);
  tiling.gpu.accumulators_offset = arena.take(
      tiling.split == SplitK::kInOrder ? tiling.cores * running_accumulators_bytes(tiling)
                                       : shared_accumulators_bytes(problem, tiling));
  tiling.workspace = arena.bytes();
}

}  // namespace

bool can_gate(const MatmulProblem& problem, const Platform& platform) {
  return problem.is_integer() && suits_wgmma(problem, platform) && platform.techniques.fuse_gate &&
         problem.n % 16 == 0;
}

MatmulTiling fit_matmul_to_gpu(const MatmulProblem& problem, const Platform& platform) {
  const bool by_wgmma = suits_wgmma(problem, platform);
  MatmulTiling tiling = by_wgmma ? fit_wgmma(problem, platform) : fit_portable(problem, platform);
  lay_out_workspace(problem, by_wgmma, tiling);
  return tiling;
}

Plan::Fields gpu_matmul_buffers(const MatmulTiling& tiling) {
  return {{"shared", tiling.gpu.shared_bytes},
          {"registers", 4 * tiling.tile_rows * tiling.tile_columns}};
}

}  // namespace tilewright
