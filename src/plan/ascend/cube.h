// Matrix products on Ascend's cube cores. Fields have the vendor's names.
#pragma once

#include <array>
#include <string_view>

#include "core/problems/matmul.h"
#include "plan/ascend/fields.h"
#include "plan/matmul/tiling.h"

namespace tilewright::ascend {

inline constexpr int kMaxBatchAxes = 4;
inline constexpr std::int64_t kRowsFirst = 1;
inline constexpr std::int64_t kColumnsFirst = 2;

/// The int32 fields of CANN 9's structure, in order.
inline constexpr std::string_view kCubeTilingName = "TCubeTiling";
inline constexpr std::array<std::string_view, 50> kCubeTilingFields = {"usedCoreNum",
                                                                       "M",
                                                                       "N",
                                                                       "Ka",
                                                                       "Kb",
                                                                       "singleCoreM",
                                                                       "singleCoreN",
                                                                       "singleCoreK",
                                                                       "baseM",
                                                                       "baseN",
                                                                       "baseK",
                                                                       "depthA1",
                                                                       "depthB1",
                                                                       "stepM",
                                                                       "stepN",
                                                                       "isBias",
                                                                       "transLength",
                                                                       "iterateOrder",
                                                                       "shareMode",
                                                                       "shareL1Size",
                                                                       "shareL0CSize",
                                                                       "shareUbSize",
                                                                       "batchM",
                                                                       "batchN",
                                                                       "singleBatchM",
                                                                       "singleBatchN",
                                                                       "stepKa",
                                                                       "stepKb",
                                                                       "depthAL1CacheUB",
                                                                       "depthBL1CacheUB",
                                                                       "dbL0A",
                                                                       "dbL0B",
                                                                       "dbL0C",
                                                                       "ALayoutInfoB",
                                                                       "ALayoutInfoS",
                                                                       "ALayoutInfoN",
                                                                       "ALayoutInfoG",
                                                                       "ALayoutInfoD",
                                                                       "BLayoutInfoB",
                                                                       "BLayoutInfoS",
                                                                       "BLayoutInfoN",
                                                                       "BLayoutInfoG",
                                                                       "BLayoutInfoD",
                                                                       "CLayoutInfoB",
                                                                       "CLayoutInfoS1",
                                                                       "CLayoutInfoN",
                                                                       "CLayoutInfoG",
                                                                       "CLayoutInfoS2",
                                                                       "BatchNum",
                                                                       "mxTypePara"};

/// A or B, and the result's axis that it runs along: M or N.
struct CubeSide {
  std::int64_t size = 0;
  std::int64_t k = 0;
  /// As the vendor means it: A is stored [K, M], or B is stored [N, K].
  std::int64_t transposed = 0;
  /// Elements from one stored row to the next.
  std::int64_t leading = 0;
  std::array<std::int64_t, kMaxBatchRank> batch_sizes{};

  /// A core's tile, and one Mmad's.
  std::int64_t single = kFractalRows;
  std::int64_t base = kFractalRows;
  /// L1 holds `depth` base blocks. One load brings `step` by `step_k` of them.
  std::int64_t depth = 2;
  std::int64_t step = 1;
  std::int64_t step_k = 1;
  std::int64_t l0_copies = 2;
  /// An L2 tile's size in tiles.
  std::int64_t l2_tile = 1;

  std::int64_t tiles = 0;
  std::int64_t tail = 0;
  std::int64_t l2_tiles = 0;
  std::int64_t aligned = 0;
  std::int64_t batches = 1;
  /// Elements from one slice of K to the next.
  std::int64_t slice_offset = 0;
};

/// Cores take tiles in turn, in the order of `tile_at`. Sums leave L0C for the result itself, or
/// for the workspace, from where a vector core applies the epilogue.
struct CubeTiles {
  CubeSide a;
  CubeSide b;
  std::int64_t element_bytes = 1;
  std::int64_t result_bytes = 1;
  std::int64_t has_bias = 0;
  std::int64_t grouped = 0;
  /// The epilogue has more to do than the cube's own bias and cast.
  std::int64_t needs_vector = 0;
  std::int64_t is_hf32 = 0;
  std::int64_t bias_with_batch = 0;
  std::int64_t batch_rank = 0;
  std::array<std::int64_t, kMaxBatchRank> batch_sizes{};

  std::int64_t base_k = kFractalRows;
  std::int64_t l0c_copies = 1;
  std::int64_t resident_b = 0;
  std::int64_t slice_length = 1;
  /// 1 if cores share K, and otherwise all.
  std::int64_t slices_per_tile = 1;
  /// 0, or kAtomicAdd if shared slices are added in any order.
  std::int64_t atomic_mode = 0;
  std::int64_t order = kRowsFirst;
  std::int64_t serpentine = 0;
  std::int64_t stagger = 0;
  std::int64_t epilogue_rows = 1;

  std::int64_t slices = 1;
  std::int64_t single_k = 0;
  std::int64_t c0 = 0;
  std::int64_t aligned_k = 0;
  std::int64_t batches = 1;
  std::int64_t batch_cores = 0;
  std::int64_t iter_batch = 0;
  Split split;

  Fields fields();
  void derive(const Platform& platform);
  [[nodiscard]] Needs needs(const Platform& platform) const;
  [[nodiscard]] std::int64_t workspace() const;
  [[nodiscard]] TilingData tiling_data(const Platform& platform) const;

  [[nodiscard]] int batch_axes() const {
    return static_cast<int>(std::min<std::int64_t>(batch_rank, kMaxBatchRank));
  }
  [[nodiscard]] bool shares_slices() const { return slices_per_tile < slices; }
  [[nodiscard]] bool uses_vector_core() const { return needs_vector != 0 || slices > 1; }
  [[nodiscard]] bool uses_bias_table() const { return has_bias != 0 && !uses_vector_core(); }
  /// Whether the stored rows of `a` or `b` run along K.
  [[nodiscard]] bool runs_along_k(const CubeSide& side) const {
    return (side.transposed != 0) == (&side == &b);
  }
  [[nodiscard]] std::int64_t row_length(const CubeSide& side) const {
    return runs_along_k(side) ? side.k : side.size;
  }
  /// A leading dimension of 0 repeats one row, which isn't counted as overlap.
  [[nodiscard]] bool rows_overlap(const CubeSide& side) const {
    const std::int64_t rows = runs_along_k(side) ? side.size : side.k;
    return rows > 1 && side.leading > 0 && side.leading < row_length(side);
  }
  [[nodiscard]] std::int64_t block_bytes(const CubeSide& side) const {
    return times({side.base, base_k, element_bytes});
  }
  [[nodiscard]] std::int64_t accumulators_bytes() const { return times({a.base, b.base, 4}); }

  /// For finding tiles as every back end does.
  [[nodiscard]] MatmulTiling as_shared() const;
};

Plan plan_for(std::string_view op, const MatmulProblem& problem, const Platform& platform);

}  // namespace tilewright::ascend
