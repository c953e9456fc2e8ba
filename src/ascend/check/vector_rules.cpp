// The rules of the kernels on vector cores.

#include <bit>

#include "ascend/check/rules.h"

namespace tilewright::ascend {
namespace {

void check_copy(std::string_view rows_are, std::int64_t rows, std::int64_t bytes,
                Verdict& verdict) {
  verdict.require_at_most("copy_rows", fmt::format("{}, the rows of one DataCopyPad,", rows_are),
                          rows, kMaxCopyRows);
  verdict.require_at_most("copy_row_bytes", "a DataCopyPad's row in bytes", bytes,
                          kMaxCopyRowBytes);
}

void check_repeats(std::string_view field, std::int64_t rows, Verdict& verdict) {
  verdict.require_at_most("repeats", fmt::format("{}, the repeats of a vector instruction,", field),
                          rows, kMaxRepeats);
}

bool is_power_of_two(std::int64_t value) {
  return std::has_single_bit(static_cast<std::uint64_t>(value));
}

// A burst may span axes only if they continue one another, and the tile has all but the last whole.
void check_fused(const CopyTiles& tiles, bool reads, Verdict& verdict) {
  const Dims order = reads ? tiles.source_order() : tiles.target_order();
  const std::int64_t count = reads ? tiles.read_axes : tiles.write_axes;
  const std::string_view field = reads ? "read_axes" : "write_axes";
  // Runs reach UB in the target's order, so a load's axes must be adjacent on both sides.
  const int contiguous =
      tiles.contiguous_axes(tiles.is(CopyMethod::kRuns) ? tiles.target_order() : order,
                            reads ? tiles.source_strides : tiles.target_strides);
  verdict.require(count <= std::max(contiguous, 1), "fused_axes",
                  "{} is {}, but only {} of the innermost axes continue one another in the {}",
                  field, count, contiguous, reads ? "input" : "output");
  for (int at = 0; at + 1 < std::min<std::int64_t>(count, order.rank()); ++at) {
    verdict.require(tiles.tile.at(order[at]) == tiles.sizes.at(order[at]), "fused_axes",
                    "{} is {}, but a tile has only {} of the {} elements of axis {}", field, count,
                    tiles.tile.at(order[at]), tiles.sizes.at(order[at]), order[at]);
  }
}

void check_gather(const CopyTiles& tiles, Verdict& verdict) {
  verdict.require(tiles.last_axis_moves(), "gather", "a gather needs a last axis that moves");
  verdict.require(tiles.bytes_of(tiles.tile) >= kMinGatherBytes, "gather",
                  "a gather's tile has {} bytes, under the {} required", tiles.bytes_of(tiles.tile),
                  kMinGatherBytes);
  verdict.require(2 * tiles.split.cores >= verdict.platform.cores, "gather",
                  "a gather keeps {} of {} cores busy, under half", tiles.split.cores,
                  verdict.platform.cores);
  verdict.require_at_most("copy_rows", "the rows of a compact copy", tiles.compact_rows(),
                          kMaxCopyRows);
  verdict.require_at_most("gather", "read_axes", tiles.read_axes, kMaxGatherAxes);
  verdict.require_at_most("gather", "write_axes", tiles.write_axes, kMaxGatherAxes);
  verdict.require_at_most("gather", "index_phases", tiles.index_phases, 4);
  verdict.require(tiles.indices_fit(), "gather", "a gather's indices reach {}, but have {} bits",
                  tiles.largest_index, 8 * tiles.index_bytes());
  verdict.require(!tiles.has_bank_conflict(), "bank_conflict",
                  "a gather's step of {} bytes is {} sub-banks, which must be odd",
                  tiles.gather_step_bytes, ceil_div(tiles.gather_step_bytes, kSubBankBytes));
}

// The first key that applies, where only a gather's tile is the plan's to choose.
TransposeKey expected_key(const CopyTiles& tiles) {
  if (tiles.is(CopyMethod::kGather)) return kGatherKey;
  if (tiles.rank == 1) return kOneAxisKey;
  if (tiles.bytes_of(tiles.sizes) < kSmallBytes) return kSmallKey;
  if (!tiles.last_axis_moves() && tiles.sizes[0] >= kShortestLastAxis) return kNLastKey;
  if (tiles.rank > kMaxNddmaAxes) return kHighRankKey;
  return tiles.cut_axes < 2 ? kOneCutKey : kTwoCutsKey;
}

}  // namespace

void check_rules(const RowTiles& tiles, Verdict& verdict) {
  verdict.require_at_most("pairing", "pairing", tiles.pairing,
                          static_cast<int>(Pairing::kInterleaved));
  check_repeats("rows_per_tile", tiles.rows_per_tile, verdict);
  check_copy("rows_per_tile", tiles.rows_per_tile,
             times({tiles.segment, tiles.spread(), tiles.input_bytes}), verdict);
}

void check_rules(const ElementTiles& tiles, Verdict& verdict) {
  check_copy("lines_per_tile", tiles.tile.lines, tiles.pitch(tiles.operands[0]), verdict);
  check_repeats("lines_per_tile", tiles.tile.lines, verdict);
}

void check_rules(const FiberTiles& tiles, Verdict& verdict) {
  verdict.require_at_most("statistic", "statistic", tiles.statistic,
                          static_cast<int>(Statistic::kExponentials));
  verdict.require_multiple("band", "fibers", tiles.fibers, tiles.band);
  if (tiles.columns == 0) check_repeats("fibers_per_tile", tiles.fibers_per_tile, verdict);
  check_copy(tiles.columns != 0 ? "segment" : "fibers_per_tile", tiles.lines(),
             times({tiles.line_length(), tiles.input_bytes}), verdict);
  verdict.require_at_most("padding", "right_padding_bytes", tiles.right_padding_bytes,
                          kMaxPaddingBytes);
  if (tiles.has_float_sums() && tiles.segments > 1) {
    verdict.require_multiple("sum_order", "segment", tiles.segment, kChunkLength);
    const std::int64_t group = times({tiles.segment, tiles.segments_per_group});
    verdict.require(
        tiles.groups == 1 || is_power_of_two(group), "sum_order",
        "a group has {} elements, which is no power of two, so the sum's order would change",
        group);
  }
  if (!tiles.is(Statistic::kExtreme)) return;
  verdict.require(tiles.can_select(verdict.platform), "select",
                  "Select takes only floats, which can't hold integers of {} bytes",
                  tiles.input_bytes);
  verdict.require_multiple("compare", "compare_count, in bytes,", 4 * tiles.compare_count,
                           kVectorBytes);
  verdict.require(tiles.compare_count >= tiles.line_length(), "compare",
                  "compare_count is {}, but a line has {} elements", tiles.compare_count,
                  tiles.line_length());
  verdict.require(tiles.index_span <= kLongestFloatIndex, "float_index",
                  "index_span is {}, but a float index sticks at {}", tiles.index_span,
                  kLongestFloatIndex);
}

void check_rules(const CopyTiles& tiles, Verdict& verdict) {
  const Platform& platform = verdict.platform;
  verdict.require_at_most("rank", "rank", tiles.rank, kMaxRank);
  verdict.require_at_most("method", "method", tiles.method, static_cast<int>(CopyMethod::kBlocks));
  if (is_new(platform)) {
    verdict.require(tiles.key == expected_key(tiles), "tiling_key",
                    "tilingKey is {}, but the first key that applies is {}", tiles.key,
                    static_cast<int>(expected_key(tiles)));
  } else {
    verdict.require(tiles.key == 0, "tiling_key", "tilingKey is {}, but {} has no keys", tiles.key,
                    platform.name);
    verdict.require(!tiles.is(CopyMethod::kGather) && !tiles.is(CopyMethod::kNddma), "method",
                    "method is {}, but {} has no gather and no NDDMA", tiles.method, platform.name);
  }
  check_fused(tiles, /*reads=*/true, verdict);
  check_fused(tiles, /*reads=*/false, verdict);
  int spanned = 0;
  for (int axis = 0; axis < tiles.axes(); ++axis) {
    const std::int64_t extent = tiles.tile.at(axis);
    verdict.require_at_most("tile", fmt::format("tile_{}", axis), extent,
                            std::max<std::int64_t>(tiles.sizes.at(axis), 1));
    if (extent > 1) ++spanned;
  }
  if (tiles.is(CopyMethod::kGather)) check_gather(tiles, verdict);
  if (tiles.is(CopyMethod::kNddma))
    verdict.require_at_most("nddma", "the number of a tile's axes", spanned, kMaxNddmaAxes);
  if (tiles.is(CopyMethod::kRuns))
    verdict.require(!tiles.last_axis_moves(), "method", "runs need a last axis that stays");
  if (tiles.is(CopyMethod::kBlocks)) {
    const Dims order = tiles.source_order();
    for (int at = 0; at < std::min<std::int64_t>(tiles.read_axes, order.rank()); ++at) {
      verdict.require(order[at] >= tiles.write_axes, "method",
                      "axis {} is on both sides of a block transpose", order[at]);
    }
  }
}

}  // namespace tilewright::ascend
