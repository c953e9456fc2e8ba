// Chooses a product's base block, its steps through L1, and how K is shared.

#include <fmt/format.h>

#include <limits>
#include <utility>

#include "plan/ascend/cube.h"
#include "plan/ascend/triton/planner.h"
#include "plan/matmul/heuristics.h"

namespace tilewright::ascend {
namespace {

// The cost model counts a cube core's clocks. One clock multiplies two fractals of 16-bit floats.
// The rate of loads from L2 and a tile's fixed cost are estimates.
constexpr double kProductsPerClock = 16 * 16 * 16;
constexpr double kLoadedBytesPerClock = 64;
constexpr double kClocksPerTile = 1000;
// The bias table of 2201 holds no more columns.
constexpr std::int64_t kLargestBase = 256;
constexpr std::int64_t kCoarseStep = 32;
// Cores share the memory's speed, which the estimate ignores, so it favours large tiles. One that
// uses under this share of the cores' time counts as this much slower, and again if some
// cores have no tile at all.
constexpr double kMinBusy = 0.9;
constexpr double kIdlePenalty = 1.3;
constexpr int kSharedRounds = 8;
// Longer loads into L1 only delay a tile's first Mmad.
constexpr std::int64_t kMaxStepsK = 8;
constexpr std::int64_t kMaxEpilogueRows = 32;

bool runs_along_k(const Matrix& matrix, std::int64_t k) {
  return k <= 1 || matrix.has_contiguous_rows();
}

void check_supported(std::string_view op, const MatmulProblem& problem, const Platform& platform) {
  for (const auto& [operand, size] :
       {std::pair(GemmOperand::kA, problem.m), std::pair(GemmOperand::kB, problem.n)}) {
    const Matrix& matrix = problem[operand];
    const bool along_k = runs_along_k(matrix, problem.k);
    if (size > 0 && ((!along_k && size > 1 && !matrix.has_contiguous_columns()) ||
                     (along_k ? matrix.row_stride : matrix.column_stride) < 0)) {
      refuse(op, platform, "each matrix must have contiguous rows or columns, in rising order");
    }
  }
  if (problem.m * problem.n > 0 && !problem[GemmOperand::kC].has_contiguous_rows())
    refuse(op, platform, "the result's rows must be contiguous");
  if (problem.batch_rank > kMaxBatchAxes)
    refuse(op, platform,
           fmt::format("at most {} batch axes may be left after merging", kMaxBatchAxes));
  if (std::max({problem.m, problem.n, problem.k}) > std::numeric_limits<std::int32_t>::max())
    refuse(op, platform, "M, N and K must be under 2^31");
}

CubeTiles describe_problem(const MatmulProblem& problem) {
  const auto flag = [](bool value) { return value ? 1 : 0; };
  const auto side = [&](GemmOperand operand, std::int64_t size) {
    const Matrix& matrix = problem[operand];
    const bool along_k = runs_along_k(matrix, problem.k);
    CubeSide result{.size = size,
                    .k = problem.k,
                    .transposed = flag(along_k == (operand == GemmOperand::kB)),
                    .leading = std::abs(along_k ? matrix.row_stride : matrix.column_stride) /
                               size_of(matrix.dtype)};
    for (int axis = 0; axis < problem.batch_rank; ++axis) {
      const bool repeats = matrix.batch_strides.at(axis) == 0;
      result.batch_sizes.at(axis) = repeats ? 1 : problem.batch_sizes.at(axis);
    }
    return result;
  };
  const Matrix& bias = problem[GemmOperand::kBias];
  const DType result = problem[GemmOperand::kC].dtype;
  const bool needs_vector = problem.groups.present || problem[GemmOperand::kAdd].present ||
                            (problem.is_integer() && result != DType::kInt32) ||
                            (bias.present && !bias.has_contiguous_rows());
  return {.a = side(GemmOperand::kA, problem.m),
          .b = side(GemmOperand::kB, problem.n),
          .element_bytes = size_of(problem.dtype()),
          .result_bytes = size_of(result),
          .has_bias = flag(bias.present),
          .grouped = flag(problem.groups.present),
          .needs_vector = flag(needs_vector),
          .is_hf32 = flag(problem.fast && problem.dtype() == DType::kFloat32),
          .bias_with_batch = flag(problem.distinct_matrices(bias) > 1),
          .batch_rank = problem.batch_rank,
          .batch_sizes = problem.batch_sizes,
          .split = {}};
}

// A base block is whole fractals, which lie across an operand that doesn't run along K.
std::int64_t granule_of(const Matrix& matrix, std::int64_t k) {
  return runs_along_k(matrix, k) ? kFractalRows
                                 : std::max(kFractalRows, kBlockBytes / size_of(matrix.dtype));
}

using Sizes = std::vector<std::int64_t>;
// baseM, baseN and baseK.
using Pins = std::vector<std::optional<std::int64_t>>;

// The sizes that cut M or N evenly into parts of at most 256, 256 - step, and so on.
Sizes even_sizes(const MatmulProblem& problem, GemmOperand operand, std::int64_t step) {
  const std::int64_t size = operand == GemmOperand::kA ? problem.m : problem.n;
  const std::int64_t granule = granule_of(problem[operand], problem.k);
  Sizes sizes;
  for (std::int64_t most = kLargestBase; most > 0; most -= step) {
    const std::int64_t even = round_up(ceil_div(size, ceil_div(size, most)), granule);
    if (sizes.empty() || even != sizes.back()) sizes.push_back(even);
  }
  return sizes;
}

double estimated_clocks(const MatmulProblem& problem, const MatmulTiling& tiling, int cores) {
  const double bytes = size_of(problem.dtype());
  const auto rows = static_cast<double>(
      std::min(tiling.tile_rows, round_up(typical_rows(problem), kFractalRows)));
  const auto columns = static_cast<double>(tiling.tile_columns);
  const auto depth = static_cast<double>(tiling.shares_slices() ? tiling.slice_length : problem.k);
  const double tile = depth * std::max(rows * columns * (bytes / 2) / kProductsPerClock,
                                       (rows + columns) * bytes / kLoadedBytesPerClock) +
                      rows * columns * 4 / kLoadedBytesPerClock + kClocksPerTile;
  const double joining = static_cast<double>(shared_accumulators_bytes(problem, tiling)) /
                             kLoadedBytesPerClock / cores +
                         (tiling.shares_slices() ? kClocksPerTile : 0);
  const std::int64_t tiles = expected_tiles(problem, tiling);
  const auto rounds = static_cast<double>(ceil_div(tiles, cores));
  const bool is_busy = static_cast<double>(tiles) >= kMinBusy * rounds * cores;
  const double penalty = rounds > 1 ? kIdlePenalty : kIdlePenalty * kIdlePenalty;
  return (rounds * tile + joining) * (is_busy ? 1 : penalty);
}

bool fits(const MatmulProblem& problem, const Platform& cubes, TileSize base,
          std::optional<std::int64_t> pinned_depth) {
  if (cubes.ascend.for_triton) {
    return triton::product_needs(problem, base, pinned_depth.value_or(triton::kShortestStep), cubes)
        .fit(cubes);
  }
  const std::int64_t bytes = size_of(problem.dtype());
  const std::int64_t depth = pinned_depth.value_or(std::max(kFractalRows, kBlockBytes / bytes));
  return 4 * base.lines * base.width <= cubes.ascend.l0c_bytes &&
         2 * std::max(base.lines, base.width) * depth * bytes <= cubes.ascend.l0_bytes;
}

// Tries tiles along both axes, each also with K shared among the cores that it leaves idle.
MatmulTiling choose_tile(const MatmulProblem& problem, const Platform& cubes, const Pins& pins) {
  // If the tiles don't divide the cores, several rounds of shorter slices even them out.
  Platform in_rounds = cubes;
  in_rounds.cores *= kSharedRounds;
  MatmulTiling best;
  double least = std::numeric_limits<double>::infinity();
  const auto rank = [&](const MatmulTiling& candidate) {
    if (const double clocks = estimated_clocks(problem, candidate, cubes.cores); clocks < least) {
      least = clocks;
      best = candidate;
    }
  };
  const auto try_all = [&](const Sizes& heights, const Sizes& widths) {
    for (const std::int64_t rows : pins[0] ? Sizes{*pins[0]} : heights) {
      for (const std::int64_t columns : pins[1] ? Sizes{*pins[1]} : widths) {
        if (!fits(problem, cubes, {.lines = rows, .width = columns}, pins[2])) continue;
        MatmulTiling candidate{.tile_rows = rows, .tile_columns = columns};
        keep_k_together(problem, candidate);
        rank(candidate);
        if (candidate.tiles >= 2 * cubes.cores) continue;
        for (const Platform* sharers : {&cubes, &std::as_const(in_rounds)}) {
          if (MatmulTiling shared = candidate; share_k(problem, *sharers, shared)) rank(shared);
        }
      }
    }
  };
  // A coarse search, and then a fine one along each axis.
  try_all(even_sizes(problem, GemmOperand::kA, kCoarseStep),
          even_sizes(problem, GemmOperand::kB, kCoarseStep));
  if (best.tiles == 0)
    try_all({granule_of(problem[GemmOperand::kA], problem.k)},
            {granule_of(problem[GemmOperand::kB], problem.k)});
  if (best.tiles == 0) return best;
  try_all({best.tile_rows}, even_sizes(problem, GemmOperand::kB, kFractalRows));
  try_all(even_sizes(problem, GemmOperand::kA, kFractalRows), {best.tile_columns});
  best.cores = static_cast<int>(std::min<std::int64_t>(best.tiles, cubes.cores));
  best.order = choose_order(problem, best, cubes);
  return best;
}

void fit_memories(const AscendChip& chip, std::optional<std::int64_t> pinned_depth,
                  CubeTiles& tiles) {
  CubeSide& a = tiles.a;
  CubeSide& b = tiles.b;
  const std::int64_t granule = std::max(kFractalRows, kBlockBytes / tiles.element_bytes);
  const std::int64_t longest = chip.l0_bytes / (2 * std::max(a.base, b.base) * tiles.element_bytes);
  const std::int64_t parts = ceil_div(tiles.slice_length, longest / granule * granule);
  tiles.base_k = pinned_depth.value_or(round_up(ceil_div(tiles.slice_length, parts), granule));
  tiles.l0c_copies = 2 * tiles.accumulators_bytes() <= chip.l0c_bytes ? 2 : 1;
  tiles.epilogue_rows = std::min(a.base, kMaxEpilogueRows);

  const std::int64_t blocks = ceil_div(tiles.slice_length, tiles.base_k);
  std::int64_t room = chip.l1_bytes - 4 * b.base;
  std::int64_t streamed = tiles.block_bytes(a);
  if (b.tiles == 1 && b.batches == 1 && tiles.slices == 1 && tiles.split.tiles > chip.cube_cores &&
      blocks * tiles.block_bytes(b) <= room / 2) {
    tiles.resident_b = 1;
    b.depth = b.step_k = blocks;
    room -= blocks * tiles.block_bytes(b);
  } else {
    streamed += tiles.block_bytes(b);
  }
  a.step_k = std::min({blocks, room / (2 * streamed), kMaxStepsK});
  a.depth = 2 * a.step_k;
  if (tiles.resident_b == 0) {
    b.step_k = a.step_k;
    b.depth = a.depth;
  }
}

// Two switches of the vendor's Matmul API. The unit flag lets results leave L0C while the Mmad goes
// on. Rows that aren't whole fractals may be better converted to NZ by a vector core.
void advise(const CubeTiles& tiles, Plan& plan) {
  const bool is_ragged = tiles.row_length(tiles.a) % kFractalRows != 0 ||
                         tiles.row_length(tiles.b) % kFractalRows != 0;
  plan.tiling.insert(plan.tiling.end(), {{"enUnitFlag", 1}, {"VEC_ND2NZ", is_ragged ? 1 : 0}});
}

std::pair<std::string, std::string> name_strategy(const CubeTiles& tiles, bool for_triton) {
  const std::string reason = "of the base blocks that fit, this one has the lowest estimated time";
  if (tiles.resident_b != 0)
    return {"cube+resident_b", reason + "; all tiles have the same b, which stays in L1"};
  if (tiles.slices == 1 || (for_triton && !tiles.shares_slices())) return {"cube", reason};
  if (!tiles.shares_slices()) {
    return {"cube+split_k_in_order",
            reason + "; K dwarfs N, so the strict order has slices, which each core adds in turn"};
  }
  return {tiles.atomic_mode != 0 ? "cube+split_k_atomic" : "cube+split_k_workspace",
          reason + "; tiles are too few for the cores, which share K"};
}

}  // namespace

Plan plan_for(std::string_view op, const MatmulProblem& problem, const Platform& platform) {
  check_supported(op, problem, platform);
  Platform cubes = platform;
  cubes.cores = platform.ascend.cube_cores;
  if (platform.ascend.for_triton) cubes.techniques.atomics = false;
  const Pins pins = pins_for(op, platform, {"baseM", "baseN", "baseK"});
  const bool is_empty =
      problem.m == 0 || problem.n == 0 || (problem.batches == 0 && !problem.groups.present);
  const MatmulTiling shared = is_empty ? MatmulTiling{.tile_rows = kBlockBytes,
                                                      .tile_columns = kBlockBytes,
                                                      .slice_length = problem.k}
                                       : choose_tile(problem, cubes, pins);
  if (!is_empty && shared.tiles == 0)
    refuse(op, platform, "no base block with the pinned sizes fits the cube's memories");

  CubeTiles tiles = describe_problem(problem);
  if (tiles.rows_overlap(tiles.a) || tiles.rows_overlap(tiles.b))
    refuse(op, platform, "the rows of a matrix must not overlap");
  const TileOrder& order = shared.order;
  tiles.a.single = tiles.a.base = shared.tile_rows;
  tiles.b.single = tiles.b.base = shared.tile_columns;
  tiles.a.l2_tile = order.columns_first ? order.along : order.across;
  tiles.b.l2_tile = order.columns_first ? order.across : order.along;
  tiles.order = order.columns_first ? kColumnsFirst : kRowsFirst;
  tiles.serpentine = order.serpentine ? 1 : 0;
  tiles.stagger = order.stagger ? 1 : 0;
  tiles.slice_length = std::max<std::int64_t>(shared.slice_length, 1);
  tiles.slices_per_tile = shared.shares_slices() ? 1 : shared.slices;
  tiles.atomic_mode = shared.split == SplitK::kAtomic ? kAtomicAdd : 0;
  tiles.derive(platform);
  tiles.split = Split::even(tiles.split.tiles, cubes.cores);
  if (!platform.ascend.for_triton) fit_memories(platform.ascend, pins[2], tiles);

  Plan plan = platform.ascend.for_triton ? triton::plan_for(op, problem, tiles, pins[2], platform)
                                         : to_plan(tiles, platform);
  if (!plan.for_triton) advise(tiles, plan);
  std::tie(plan.strategy, plan.reason) = name_strategy(tiles, plan.for_triton);
  plan.tier = problem.is_integer() ? 1 : 2;
  plan.shape = {problem.batches, problem.m, problem.n, problem.k};
  if (!is_empty) plan.schedule = schedule_of(problem, shared, Schedule::Dealing::kInTurn);
  return plan;
}

}  // namespace tilewright::ascend
