#include "plan/matmul/tiling.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <string_view>

#include "plan/matmul/blocks.h"
#include "plan/matmul/heuristics.h"

namespace tilewright {
namespace {

// A strict slice is long beside N, so that adding its sums costs a product of many rows little.
constexpr std::int64_t kShortestStrictSlice = 2048;
constexpr std::int64_t kStrictSlicePerColumn = 8;
constexpr std::int64_t kMaxSlices = 64;
constexpr std::int64_t kShortestFreeSlice = 512;
// Slices start on a multiple of this, which is a whole number of any kernel's loads.
constexpr std::int64_t kSliceGranule = 128;

// Integer sums are the same in any order.
bool has_free_order(const MatmulProblem& problem) { return problem.is_integer() || problem.fast; }

std::int64_t even_slice_length(std::int64_t k, std::int64_t slices) {
  return slices > 1 ? round_up(ceil_div(k, slices), kSliceGranule) : k;
}

void set_slices(const MatmulProblem& problem, std::int64_t length, MatmulTiling& tiling) {
  tiling.slice_length = length;
  tiling.slices = problem.k == 0 ? 1 : ceil_div(problem.k, length);
}

void count_tiles(const MatmulProblem& problem, MatmulTiling& tiling) {
  tiling.column_tiles = ceil_div(problem.n, tiling.tile_columns * tiling.cluster_columns());
  // Each group may end in a short tile, and so may the rows after the last.
  const std::int64_t row_tiles =
      problem.groups.present
          ? std::min(problem.m, problem.m / tiling.tile_rows + problem.batches + 1)
          : row_tiles_in(tiling, problem.m) * ceil_div(problem.batches, tiling.cpu.tile_matrices);
  tiling.tiles = row_tiles * tiling.column_tiles * (tiling.shares_slices() ? tiling.slices : 1);
}

std::string strategy_of(const MatmulTiling& tiling) {
  constexpr std::array<std::string_view, 9> kKernels = {"packed", "matrix_vector", "dots",
                                                        "narrow", "wgmma",         "wgmma_small_m",
                                                        "mma",    "fma",           "decoding"};
  constexpr std::array<std::string_view, 4> kSplits = {"", "+split_k_in_order",
                                                       "+split_k_workspace", "+split_k_atomic"};
  return fmt::format("{}{}", kKernels.at(static_cast<int>(tiling.kernel)),
                     kSplits.at(static_cast<int>(tiling.split)));
}

std::string reason_for(const MatmulProblem& problem, const MatmulTiling& tiling) {
  constexpr std::array<std::string_view, 9> kKernels = {
      "enough rows share b to pay for packing it",
      "the rows are so few that b is read where it lies",
      "each matrix has too few results to fill a vector",
      "each row is little work, so many rows and matrices go at once",
      "of the tensor cores' tiles, this one has the lowest estimated time",
      "tiles of a few rows have the lowest estimated time, which is mostly that of streaming b",
      "wgmma needs Hopper, and a K that isn't 0",
      "float32 keeps its full precision",
      "no tensor core here multiplies these formats, or rounds as asked"};
  constexpr std::array<std::string_view, 4> kSplits = {
      "", "; K dwarfs N, so the strict order has slices, which each core adds in turn",
      "; tiles are too few for the cores, which share K",
      "; tiles are too few for the cores, which share K in no fixed order"};
  const std::string_view swapped = problem.m < problem.n
                                       ? "; a and b change places, as a is less to pack"
                                       : "; a and b change places, as N is short";
  return fmt::format("{}{}{}{}{}", kKernels.at(static_cast<int>(tiling.kernel)),
                     tiling.cpu.swaps_factors ? swapped : "",
                     kSplits.at(static_cast<int>(tiling.split)),
                     tiling.gpu.a.needed ? "; a is first copied into aligned rows" : "",
                     tiling.gpu.b.needed ? "; b is first copied into aligned rows" : "");
}

// Tensor cores round in their own way, so other products differ between back ends.
int tier_of(const MatmulProblem& problem) {
  const DType dtype = problem.dtype();
  return problem.hopper || dtype == DType::kInt8 || (dtype == DType::kFloat32 && !problem.fast) ? 1
                                                                                                : 2;
}

}  // namespace

std::int64_t strict_slice_length(std::int64_t n, std::int64_t k) {
  if (n > k) return k;
  const std::int64_t shortest = std::max(kShortestStrictSlice, kStrictSlicePerColumn * n);
  return even_slice_length(k, std::min(k / shortest, kMaxSlices));
}

Layers layers_of(const MatmulProblem& problem, const Matrix& matrix) {
  std::int64_t stride = 0;
  for (const std::int64_t each : matrix.batch_strides) stride = std::gcd(stride, each);
  if (stride == 0) return {.stride = kCopyAlignment, .count = 1};
  return {.stride = stride, .count = problem.offset(matrix, problem.batches - 1) / stride + 1};
}

std::int64_t typical_rows(const MatmulProblem& problem) {
  return problem.groups.present ? ceil_div(problem.m, std::max<std::int64_t>(problem.batches, 1))
                                : problem.m;
}

std::int64_t expected_tiles(const MatmulProblem& problem, const MatmulTiling& tiling) {
  if (!problem.groups.present) return tiling.tiles;
  const std::int64_t started = std::min(problem.m, problem.batches);
  return std::max({started, problem.m / tiling.tile_rows + started / 2, std::int64_t{1}}) *
         tiling.column_tiles;
}

void keep_k_together(const MatmulProblem& problem, MatmulTiling& tiling) {
  // Slices are what lets a dot product of floats fill a vector.
  const bool wants_slices = tiling.kernel == MatmulKernel::kDots && !problem.is_integer();
  set_slices(problem,
             (has_free_order(problem) && !wants_slices) || problem.has_runs()
                 ? problem.k
                 : strict_slice_length(problem.n, problem.k),
             tiling);
  tiling.split = tiling.slices > 1 ? SplitK::kInOrder : SplitK::kNone;
  count_tiles(problem, tiling);
}

bool share_k(const MatmulProblem& problem, const Platform& platform, MatmulTiling& tiling) {
  const std::int64_t shares = platform.cores / (tiling.tiles * tiling.cluster);
  if (!platform.techniques.split_k || problem.groups.present || problem.gated || shares < 2) {
    return false;
  }
  if (has_free_order(problem)) {
    const std::int64_t slices = std::min(shares, problem.k / kShortestFreeSlice);
    set_slices(problem, even_slice_length(problem.k, slices), tiling);
  }
  if (tiling.slices == 1) return false;
  const bool atomic = problem.fast && platform.techniques.atomics &&
                      (platform.kind == Device::Kind::kCuda || platform.is_ascend());
  tiling.split = atomic ? SplitK::kAtomic : SplitK::kWorkspace;
  count_tiles(problem, tiling);
  return true;
}

std::int64_t shared_accumulators_bytes(const MatmulProblem& problem, const MatmulTiling& tiling) {
  if (!tiling.shares_slices()) return 0;
  const std::int64_t copies = tiling.split == SplitK::kAtomic ? 1 : tiling.slices;
  return copies * problem.batches * problem.m * shared_accumulators_row_bytes(problem);
}

// A band keeps its part of the smaller operand in the cache while the larger one streams past.
TileOrder choose_order(const MatmulProblem& problem, const MatmulTiling& tiling,
                       const Platform& platform) {
  const Techniques& techniques = platform.techniques;
  const std::int64_t rows = typical_rows(problem);
  const std::int64_t depth = tiling.shares_slices() ? tiling.slice_length : problem.k;
  const double line_bytes = std::max(static_cast<double>(depth), 1.0) * size_of(problem.dtype());
  const double all_bytes =
      static_cast<double>(rows + problem.n) * line_bytes +
      static_cast<double>(rows * problem.n) * size_of(problem[GemmOperand::kC].dtype);
  const double budget = static_cast<double>(platform.shared_cache_bytes) / 2;
  const std::int64_t row_tiles = row_tiles_in(tiling, problem.m);
  if (!techniques.l2_tiles) return {.along = tiling.column_tiles};

  TileOrder order{.columns_first = rows > problem.n && !problem.groups.present,
                  .stagger = techniques.stagger};
  const std::int64_t breadth = order.columns_first ? tiling.column_tiles : row_tiles;
  const std::int64_t length = order.columns_first ? row_tiles : tiling.column_tiles;
  if (all_bytes <= budget && !problem.groups.present) {
    order.across = breadth;
    order.along = length;
    return order;
  }
  // If little fits, the tiles that run at once share most when they form a square.
  const std::int64_t running = std::max(tiling.cores / tiling.cluster, 1);
  const auto side =
      static_cast<double>(order.columns_first ? tiling.tile_columns * tiling.cluster_columns()
                                              : tiling.tile_rows * tiling.cluster_rows);
  const auto most = static_cast<std::int64_t>(
      std::max(budget / (side * line_bytes), std::round(std::sqrt(static_cast<double>(running)))));
  order.across = ceil_div(breadth, ceil_div(breadth, most));
  order.along = std::min(ceil_div(running, order.across), length);
  order.serpentine = techniques.serpentine && order.across < breadth;
  return order;
}

Schedule schedule_of(const MatmulProblem& problem, const MatmulTiling& tiling,
                     Schedule::Dealing dealing) {
  if (tiling.cores == 0) return {};
  const std::int64_t rows = row_tiles_in(tiling, typical_rows(problem));
  const std::int64_t columns = tiling.column_tiles;
  const std::int64_t layers = ceil_div(problem.batches, tiling.cpu.tile_matrices) *
                              (tiling.shares_slices() ? tiling.slices : 1);
  std::string rows_are = "tiles along M";
  if (problem.batches > 1) rows_are += problem.groups.present ? ", for equal groups" : ", by batch";
  if (tiling.shares_slices()) rows_are += ", by slice of K";
  return {.rows_are = rows_are,
          .columns_are = "tiles along N",
          .rows = layers * rows,
          .columns = columns,
          .workers = tiling.cores / tiling.cluster,
          .dealing = dealing,
          .place = [=, order = tiling.order](std::int64_t tile) {
            const std::int64_t inside = tile % (rows * columns);
            const TileIndex at = tile_at(order, rows, columns, inside);
            return tile - inside + at.row * columns + at.column;
          }};
}

MatmulTiling plan_matmul(const MatmulProblem& problem, const Platform& platform) {
  if (problem.m == 0 || problem.n == 0 || (problem.batches == 0 && !problem.groups.present)) {
    return {.kernel =
                platform.kind == Device::Kind::kCpu ? MatmulKernel::kPacked : MatmulKernel::kMma};
  }
  MatmulTiling tiling = platform.kind == Device::Kind::kCpu ? fit_matmul_to_cpu(problem, platform)
                                                            : fit_matmul_to_gpu(problem, platform);
  tiling.order = choose_order(problem, tiling, platform);
  return tiling;
}

Plan describe(const MatmulProblem& problem, const MatmulTiling& tiling, const Platform& platform) {
  const TileOrder& order = tiling.order;
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  const auto flag = [](bool value) { return static_cast<std::int64_t>(value); };
  Plan plan{.op = {},
            .target = platform.name,
            .strategy = strategy_of(tiling),
            .reason = tiling.cores == 0 ? "the result is empty" : reason_for(problem, tiling),
            .tier = tier_of(problem),
            .shape = {problem.batches, problem.m, problem.n, problem.k},
            .cores = std::min(tiling.cores, platform.cores),
            .buffers = on_cpu ? cpu_matmul_buffers(tiling) : gpu_matmul_buffers(tiling),
            .workspace = tiling.workspace,
            .tiling = {{"l2_tile_rows", order.columns_first ? order.along : order.across},
                       {"l2_tile_columns", order.columns_first ? order.across : order.along},
                       {"columns_first", flag(order.columns_first)},
                       {"serpentine", flag(order.serpentine)},
                       {"stagger", flag(order.stagger)},
                       {"tiles", tiling.tiles},
                       {"tile_rows", tiling.tile_rows},
                       {"tile_columns", tiling.tile_columns},
                       {"step_bytes", tiling.step_bytes},
                       {"slices", tiling.slices},
                       {"slice_length", tiling.slice_length},
                       {"resident", flag(tiling.resident)}}};
  plan.schedule =
      schedule_of(problem, tiling,
                  on_cpu || tiling.gpu.schedules_dynamically ? Schedule::Dealing::kOnDemand
                                                             : Schedule::Dealing::kInTurn);
  if (!on_cpu) {
    plan.tiling.insert(plan.tiling.end(), {{"stages", tiling.stages},
                                           {"cluster", tiling.cluster},
                                           {"cluster_rows", tiling.cluster_rows}});
  }
  if (tiling.kernel == MatmulKernel::kPacked && tiling.cpu.uses_amx)
    plan.tiling.emplace_back("amx", 1);
  if (tiling.kernel == MatmulKernel::kNarrow)
    plan.tiling.emplace_back("tile_matrices", tiling.cpu.tile_matrices);
  if (problem.has_runs()) plan.tiling.emplace_back("run_length", problem.runs.length);
  return plan;
}

}  // namespace tilewright
