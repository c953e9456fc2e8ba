#include "plan/ascend/fibers.h"

#include <bit>

#include "plan/reduce/heuristics.h"

namespace tilewright::ascend {

Fields FiberTiles::fields() {
  Fields list = {
      given("fibers", fibers),
      given("band", band, 1),
      given("length", length),
      given("run", run, 1),
      given("across_fibers", columns),
      given("statistic", statistic),
      given("normalizes", normalizes),
      given("given_statistics", given_statistics),
      given("input_bytes", input_bytes, 1),
      given("integers", integers),
      given("output_bytes", output_bytes, 1),
      given("has_residual", residual),
      given("quantizes", quantizes),
      given("has_weight", weight),
      given("has_bias", bias),
      given("has_smooth_scale", smooth_scale),
      chosen("fibers_per_tile", fibers_per_tile),
      chosen("segment", segment),
      chosen("segments_per_group", segments_per_group),
      chosen("right_padding_bytes", right_padding_bytes, 0),
      derived("fiber_tiles", fiber_tiles, "fibers / band * ceil(band / fibers_per_tile)"),
      derived("tail_fibers", tail_fibers, "the fibers of a band's last tile"),
      derived("segments", segments, "ceil(length / segment)"),
      derived("tail_segment", tail_segment, "the length of the last segment"),
      derived("groups", groups, "ceil(segments / segments_per_group)")};
  if (is(Statistic::kExtreme)) {
    list.insert(list.end(),
                {chosen("index_span", index_span), chosen("compare_count", compare_count)});
  }
  return with_split(std::move(list), split, "fiber_tiles * groups");
}

void FiberTiles::derive(const Platform& /*platform*/) {
  fiber_tiles = times({fibers / band, ceil_div(band, fibers_per_tile)});
  tail_fibers = tail_of(band, fibers_per_tile);
  segments = std::max<std::int64_t>(ceil_div(length, segment), 1);
  tail_segment = tail_of(length, segment);
  groups = ceil_div(segments, segments_per_group);
  split.tiles = times({fiber_tiles, groups});
}

std::int64_t FiberTiles::pitch(std::int64_t element_bytes) const {
  const std::int64_t bytes = in_blocks(times({line_length(), element_bytes}));
  if (columns != 0 || run >= length) return bytes;
  return bytes + times({ceil_div(segment - 1, run) + 1, kBlockBytes});
}

std::int64_t FiberTiles::summary_bytes() const {
  return tilewright::summary_bytes(static_cast<Statistic>(statistic)) +
         (is(Statistic::kExtreme) ? 8 : 0);
}

Needs FiberTiles::needs(const Platform& platform) const {
  const auto tile_of = [&](std::int64_t bytes) { return times({lines(), pitch(bytes)}); };
  Needs needs;
  needs.add("x", tile_of(input_bytes), 2);
  if (residual != 0) {
    needs.add("residual", tile_of(input_bytes), 2);
    needs.add("total", tile_of(input_bytes), 2);
  }
  if (normalizes != 0) needs.add("y", tile_of(output_bytes), 2);
  if (weight != 0) needs.add("weight", pitch(4));
  if (bias != 0) needs.add("bias", pitch(4));
  if (smooth_scale != 0) needs.add("smooth_scale", pitch(4));
  if (is(Statistic::kExtreme)) {
    // Lines are compared one at a time.
    needs.add("values", 4 * std::max(compare_count, line_length()));
    needs.add("compare_mask", ceil_div(compare_count, 8));
    if (!is_new(platform)) needs.add("select_reserve", kSelectReserveBytes);
  } else if (!is(Statistic::kIntegerSum)) {
    needs.add("values", times({lines(), values_pitch()}));
  }
  if (given_statistics != 0) return needs;
  needs.add("reduce_scratch", reduce_scratch_bytes(segment));
  // The stack has a level for each bit of a count of chunks or groups, and one for the newest.
  const auto chunks = static_cast<std::uint64_t>(has_float_sums() ? ceil_div(length, kChunkLength)
                                                                  : ceil_div(length, segment));
  needs.add("summaries", times({static_cast<int>(std::bit_width(chunks)) + 1, slot_bytes()}));
  if (quantizes != 0) needs.add("peaks", 4 * fibers_per_tile);
  // Up to two results for each fiber, such as a value and its index.
  if (normalizes == 0 || is(Statistic::kSquares))
    needs.add("results", 2 * in_blocks(8 * fibers_per_tile), 2);
  return needs;
}

std::int64_t FiberTiles::slots_per_tile() const {
  if (given_statistics != 0) return 0;
  return (groups > 1 ? groups : 0) + (has_two_passes() ? 1 + (quantizes != 0 ? 1 : 0) : 0);
}

std::int64_t FiberTiles::workspace() const {
  return times({fiber_tiles, slots_per_tile(), slot_bytes()});
}

TilingData FiberTiles::tiling_data(const Platform& platform) const {
  const std::int64_t inner = columns != 0 ? band : 1;
  const std::int64_t outer = fibers / inner;
  const std::int64_t aligned = in_blocks(times({length, input_bytes})) / input_bytes;
  const std::int64_t fibers_per_core =
      std::min(times({ceil_div(split.tiles_per_core, groups), fibers_per_tile}), fibers);
  if (is(Statistic::kExponentials)) {
    return {.name = "SoftmaxTilingData",
            .fields = {{"a", fibers},
                       {"totalA1Len", outer},
                       {"totalA0Len", inner},
                       {"r", length},
                       {"rAligned", aligned},
                       {"ubFactor", times({fibers_per_tile, segment})},
                       {"aBlockFactor", fibers_per_core},
                       {"tilesPerCore", split.tiles_per_core},
                       {"rLoopCount", ceil_div(length, kVectorBytes / 4)}}};
  }
  if (normalizes != 0) {
    return {.name = "NormTilingData",
            .fields = {{"num_row", fibers},
                       {"num_col", length},
                       {"num_col_align", aligned},
                       {"block_factor", fibers_per_core},
                       {"row_factor", fibers_per_tile},
                       {"ub_factor", segment},
                       {"reduce_mask", std::min(segment, kVectorBytes / 4)}}};
  }
  if (is(Statistic::kExtreme)) {
    const int mode = 1 + (segments > 1 ? 1 : 0) + (groups > 1 ? 1 : 0);
    return with_full_cores({.name = "ArgMaxTilingData",
                            .fields = {{"aSize", outer},
                                       {"rSize", length},
                                       {"nextASize", inner},
                                       {"cutASize", columns != 0 ? 1 : fibers_per_tile},
                                       {"cutRSize", segment},
                                       {"cutNextASize", columns != 0 ? fibers_per_tile : 1},
                                       {"realCoreNum", split.cores},
                                       {"blkFactor", split.tiles_per_core},
                                       {"blkTailFactor", split.tail_core_tiles},
                                       {"tilingKey", (columns != 0 ? 20 : 10) + mode},
                                       {"aRaMode", columns != 0 ? mode : 0},
                                       {"workSpaceSize", workspace()}}},
                           split);
  }
  const Needs buffers = needs(platform);
  const auto bytes_of = [&](std::string_view name) {
    const auto found = std::ranges::find(buffers.list(), name, &Need::name);
    return found == buffers.list().end() ? 0 : found->bytes;
  };
  return {.name = "ReduceOpTilingData",
          .fields = {{"factorACntPerCore", ceil_div(split.tiles_per_core, groups)},
                     {"factorATotalCnt", fiber_tiles},
                     {"ubFactorA", fibers_per_tile},
                     {"factorRCntPerCore", std::min(segments_per_group, segments)},
                     {"factorRTotalCnt", segments},
                     {"ubFactorR", segment},
                     {"groupR", groups},
                     {"outSize", bytes_of("results")},
                     {"basicBlock", bytes_of("x")},
                     {"resultBlock", bytes_of("summaries")},
                     {"coreNum", split.cores},
                     {"useNddma", 0},
                     {"shape[0]", outer},
                     {"shape[1]", length},
                     {"shape[2]", inner},
                     {"stride[0]", times({length, inner})},
                     {"stride[1]", inner},
                     {"stride[2]", 1}}};
}

}  // namespace tilewright::ascend
