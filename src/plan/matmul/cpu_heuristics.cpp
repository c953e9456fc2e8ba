// Fits a product's blocks to a core's caches, and its tiles to the threads.

#include <algorithm>
#include <limits>
#include <utility>

#include "plan/hardware.h"
#include "plan/matmul/heuristics.h"

namespace tilewright {
namespace {

// A panel of A takes a fifth of L1, and the packed block of B half of L2.
constexpr std::int64_t kLevel1PerStepByte = 32;
constexpr std::int64_t kShortestStepBytes = 256;
// Measured on Sapphire Rapids. AMX wants a tile's accumulators in L2, beside two steps of B that
// take an eighth each. A B that must be packed has longer steps, as it is read along its rows.
constexpr int kAmxStepBytes = 512;
// With no more rows than this, packing B takes longer than multiplying by it.
constexpr std::int64_t kFewAmxRows = 128;
constexpr std::int64_t kMinColumns = 16;
constexpr std::int64_t kMaxColumns = 1024;
constexpr std::int64_t kMaxRows = 1024;
// Up to this many columns, a panel would be half padding. A vector of them, for all of K, fits in
// L2.
constexpr std::int64_t kMaxNarrowColumns = 32;
constexpr std::int64_t kMaxNarrowDepth = 1024;
// With no more terms, the time goes on each row's epilogue, which a narrow tile does as one line.
constexpr std::int64_t kShallow = 8;
// The elements of a narrow tile's operands.
constexpr std::int64_t kNarrowTile = 16 << 10;
// A tile's accumulators pass through the caches once a step, so they should stay in L3.
constexpr std::int64_t kMaxAccumulators = 256 << 10;
// Reading B across its rows, a GEMV wants long runs, and its accumulators in L1.
constexpr std::int64_t kMaxVectorColumns = 2048;

// Costs in multiply-adds, measured on Zen 3: packing an element of B, and one of A.
constexpr double kPackB = 12;
constexpr double kPackA = 6;
// A term of a scalar chain, which takes a cycle if there are enough chains.
constexpr double kDotTerm = 16;
// A term that is rounded as Hopper does.
constexpr double kHopperTerm = 5;
// About 20 us, the price of waking a thread.
constexpr double kWorkPerThread = 1e6;
// Threads finish up to a tile apart.
constexpr double kStraggling = 0.25;

// A packed element is a float32, or at most an int16.
std::int64_t packed_bytes(const MatmulProblem& problem) {
  return problem.dtype() == DType::kInt8 ? 2 : 4;
}

// Packing pays beyond this many rows. Integer dot products need no transpose, so they last longer.
int most_unpacked_rows(const MatmulProblem& problem, const Matrix& b) {
  if (problem.hopper) return 0;
  if (problem.b_in_panels) return kGemvRows;
  if (problem.has_runs()) return 0;
  if (b.has_contiguous_rows()) return (b.dtype == DType::kInt8 ? 2 : 1) * kGemvRows;
  return b.has_contiguous_columns() ? kGemvRows : 0;
}

// A word has several terms, and AMX multiplies about four times as many words as vectors do.
double term_cost(const MatmulProblem& problem, const MatmulTiling& tiling) {
  if (problem.hopper) return kHopperTerm;
  if (tiling.cpu.uses_amx) return size_of(problem.dtype()) / 16.0;
  return problem.dtype() == DType::kInt8 ? 0.25 : 1;
}

double tile_cost(const MatmulProblem& problem, const MatmulTiling& tiling) {
  if (tiling.kernel == MatmulKernel::kDots && !problem.is_integer()) {
    const std::int64_t chains = std::min(tiling.tile_rows, problem.m) * problem.n *
                                (tiling.shares_slices() ? 1 : tiling.slices);
    return kDotTerm * static_cast<double>(round_up(chains, kDotChains)) *
           static_cast<double>(tiling.slice_length + kCpuStep);
  }
  auto rows = static_cast<double>(std::min(tiling.tile_rows, typical_rows(problem)));
  auto columns = static_cast<double>(tiling.tile_columns);
  if (tiling.cpu.swaps_factors)
    columns = std::exchange(rows, std::min(columns, static_cast<double>(problem.n)));
  return (term_cost(problem, tiling) * rows * columns + kPackB * columns + kPackA * rows) *
         static_cast<double>(tiling.shares_slices() ? tiling.slice_length : problem.k + kCpuStep);
}

// The size of `parts` equal parts, or more of them if they would exceed `most`.
std::int64_t even_part(std::int64_t size, std::int64_t most, std::int64_t granule) {
  return round_up(ceil_div(size, ceil_div(size, most)), granule);
}

bool suits_narrow(const MatmulProblem& problem, const Platform& platform) {
  if (problem.b_in_panels || problem.has_runs() || problem.is_integer() || problem.hopper ||
      problem.groups.present || problem.k == 0 || problem.k > kMaxNarrowDepth ||
      !platform.techniques.shrink_tiles)
    return false;
  // Long sums of very few columns do better in scalar chains, or with the vectors along M.
  const bool is_thin = problem.m < kMinColumns
                           ? problem.m * problem.n <= 2 * kDotChains && problem.batches < kMaxDots
                           : problem.n <= 2;
  if (is_thin && problem.k > kCpuStep) return false;
  if (problem.k <= kShallow) return problem.n <= kMaxColumns;
  const bool has_better = platform.has_amx && problem.is_fast_bfloat16();
  return problem.n <= kMaxNarrowColumns / (has_better ? 2 : 1);
}

MatmulTiling fit_narrow(const MatmulProblem& problem, const Platform& platform) {
  const std::int64_t row = problem.k + problem.n;
  // The least rows pay for widening B.
  const std::int64_t most_rows = std::max<std::int64_t>(kNarrowTile / row, kCpuStep);
  MatmulTiling tiling{.kernel = MatmulKernel::kNarrow,
                      .tile_rows = even_part(problem.m, most_rows, 8),
                      .tile_columns = problem.n,
                      .step_bytes = static_cast<int>(4 * problem.k)};
  if (problem.batch_rank == 1 && problem.m <= most_rows) {
    tiling.cpu.tile_matrices =
        round_up(ceil_div(kNarrowTile, problem.m * row + problem.k * problem.n),
                 problem.m * problem.n <= kMaxDots ? kMinColumns : 1);
  }
  keep_k_together(problem, tiling);
  const double work = static_cast<double>(problem.batches * problem.m) *
                      static_cast<double>((problem.k + 2) * round_up(problem.n, kMinColumns));
  tiling.cores = static_cast<int>(
      std::clamp(work / kWorkPerThread, 1.0,
                 static_cast<double>(std::min<std::int64_t>(platform.cores, tiling.tiles))));
  return tiling;
}

// If a few rows fill whole panels, AMX does better to pack them and to read B's lines as they lie.
bool prefers_packing_a(const MatmulProblem& problem) {
  return !problem.groups.present && problem.m <= kFewAmxRows && problem.n > problem.m &&
         round_up(problem.m, kAmxRows) % kCpuStep == 0 &&
         problem[GemmOperand::kB].has_contiguous_rows();
}

// The loops, the step along K, and the largest tile that the caches hold.
MatmulTiling fit_caches(const MatmulProblem& problem, const Platform& platform) {
  const bool is_plain = !problem.b_in_panels && !problem.has_runs();
  const bool uses_amx = platform.has_amx && typical_rows(problem) > kBaseRows &&
                        (problem.dtype() == DType::kInt8 || problem.is_fast_bfloat16());
  const bool packs_a = is_plain && uses_amx && prefers_packing_a(problem);
  const bool swaps =
      packs_a || (is_plain && problem.n < kMinColumns && typical_rows(problem) >= kMinColumns);
  const Matrix& b = problem[swaps ? GemmOperand::kA : GemmOperand::kB];
  const int unpacked_rows = most_unpacked_rows(problem, b);
  const bool is_vector = (swaps ? problem.n : typical_rows(problem)) <= unpacked_rows;
  const int panel_rows = uses_amx ? kAmxRows : kBaseRows;
  const std::int64_t swapped_rows = packs_a ? kCpuStep : kMinColumns;
  MatmulTiling tiling{
      .kernel = is_vector ? MatmulKernel::kMatrixVector : MatmulKernel::kPacked,
      .row_granule = swaps ? static_cast<int>(swapped_rows) : panel_rows,
      .cpu = {.swaps_factors = swaps, .uses_amx = uses_amx, .unpacked_rows = unpacked_rows}};
  if (platform.techniques.shrink_tiles && is_plain && !problem.hopper &&
      problem.m <= kMaxDots / problem.n)
    tiling.kernel = MatmulKernel::kDots;
  tiling.step_bytes = static_cast<int>(std::clamp<std::int64_t>(
      platform.near_bytes / kLevel1PerStepByte / kShortestStepBytes * kShortestStepBytes,
      kShortestStepBytes, kMaxCpuStepBytes));
  if (uses_amx) {
    tiling.cpu.prefetches_b = problem.b_in_panels || typical_rows(problem) > kFewAmxRows;
    tiling.step_bytes =
        tiling.cpu.prefetches_b ? kAmxStepBytes * (problem.b_in_panels ? 1 : 2) : kMaxCpuStepBytes;
  }
  // A step is whole runs.
  if (problem.has_runs())
    tiling.step_bytes = static_cast<int>(round_up(tiling.step_bytes, 4 * kLongRun));
  const std::int64_t row_bytes =
      std::clamp<std::int64_t>(problem.k * packed_bytes(problem), 1, tiling.step_bytes);
  const std::int64_t block_bytes = platform.on_chip_bytes / (uses_amx ? 8 : 2) * (packs_a ? 2 : 1);
  tiling.tile_columns =
      is_vector && !b.has_contiguous_rows()
          ? kMaxVectorColumns
          : std::clamp<std::int64_t>(block_bytes / row_bytes / kCpuStep * kCpuStep, kCpuStep,
                                     kMaxColumns);
  tiling.tile_rows =
      swaps ? tiling.tile_columns
            : std::min(kMaxAccumulators / (uses_amx ? 2 : 1) / tiling.tile_columns, kMaxRows) /
                  panel_rows * panel_rows;
  return tiling;
}

}  // namespace

MatmulTiling fit_matmul_to_cpu(const MatmulProblem& problem, const Platform& platform) {
  if (suits_narrow(problem, platform)) return fit_narrow(problem, platform);
  const MatmulTiling tiling = fit_caches(problem, platform);
  const auto cut = [&](std::int64_t rows, std::int64_t columns) {
    MatmulTiling candidate = tiling;
    candidate.tile_rows = even_part(problem.m, rows, tiling.row_granule);
    candidate.tile_columns = even_part(problem.n, columns, kCpuStep);
    keep_k_together(problem, candidate);
    return candidate;
  };
  MatmulTiling best = cut(tiling.tile_rows, tiling.tile_columns);
  const double work = tile_cost(problem, best) * static_cast<double>(expected_tiles(problem, best));
  const int threads =
      static_cast<int>(std::clamp(work / kWorkPerThread, 1.0, static_cast<double>(platform.cores)));

  // Tiles shrink along either axis, or share K, while that shortens the slowest thread's time.
  double least = std::numeric_limits<double>::infinity();
  const auto rank = [&](const MatmulTiling& candidate) {
    const auto rounds = static_cast<double>(ceil_div(expected_tiles(problem, candidate), threads));
    const double joining =
        candidate.shares_slices()
            ? kWorkPerThread +
                  kPackB * static_cast<double>(shared_accumulators_bytes(problem, candidate)) / 4
            : 0;
    const double cost = (rounds + kStraggling) * tile_cost(problem, candidate) + joining;
    if (cost < least) {
      least = cost;
      best = candidate;
    }
  };
  const bool shrinks = platform.techniques.shrink_tiles;
  for (std::int64_t rows = best.tile_rows, widest = best.tile_columns; threads > 1; rows /= 2) {
    for (std::int64_t columns = widest; columns >= (shrinks ? kCpuStep : widest); columns /= 2) {
      MatmulTiling candidate = cut(rows, columns);
      rank(candidate);
      if (share_k(problem, platform, candidate)) rank(candidate);
    }
    if (!shrinks || rows < 2 * tiling.row_granule) break;
  }

  best.cores = static_cast<int>(std::min<std::int64_t>(threads, best.tiles));
  best.resident = platform.techniques.resident && tiling.kernel != MatmulKernel::kMatrixVector &&
                  !tiling.cpu.swaps_factors && problem.k > 0 &&
                  problem.k * packed_bytes(problem) <= best.step_bytes &&
                  problem.m > best.tile_rows && best.column_tiles == 1;
  best.workspace = shared_accumulators_bytes(problem, best);
  return best;
}

Plan::Fields cpu_matmul_buffers(const MatmulTiling& tiling) {
  const std::int64_t columns = tiling.cpu.swaps_factors ? tiling.tile_rows : tiling.tile_columns;
  if (tiling.kernel == MatmulKernel::kDots) return {{"l1", 4 * kMaxDots}, {"l2", 0}};
  if (tiling.kernel == MatmulKernel::kNarrow)
    return {{"l1", 0}, {"l2", kMinColumns * tiling.step_bytes}};
  if (tiling.kernel == MatmulKernel::kMatrixVector) {
    return {{"l1", 4 * kGemvRows * columns}, {"l2", 0}};
  }
  return {{"l1", (tiling.cpu.uses_amx ? kAmxRows : kBaseRows) * tiling.step_bytes},
          {"l2", columns * tiling.step_bytes}};
}

}  // namespace tilewright
