#include "plan/ascend/rows.h"

#include "plan/quant/heuristics.h"
#include "plan/quant/work.h"
#include "plan/schedule.h"

namespace tilewright::ascend {
namespace {

// A sigmoid made of exact instructions takes its input, its result and two more rows.
constexpr std::int64_t kSigmoidRows = 4;
// Segments start on a block, even in the narrowest tensor.
constexpr std::int64_t kSegmentGranule = kBlockBytes;

RowTiles describe_problem(const QuantProblem& problem) {
  const auto& operands = problem.operands;
  const auto has = [&](QuantOperand index) { return operands.at(index).present ? 1 : 0; };
  return {.rows = problem.rows,
          .span = problem.span,
          .spans = problem.spans,
          .input_bytes = size_of(operands[kX].dtype),
          .output_bytes = size_of(operands[kY].dtype),
          .pairing = static_cast<int>(problem.pairing),
          .reduces = problem.sink == Sink::kDynamic ? 1 : 0,
          .weight_scale = has(kWeightScale),
          .bias = has(kBias),
          .smooth_scale = has(kSmoothScale),
          .static_scale = varies_by_column(operands[kStaticScale]) ? 1 : 0,
          .static_offset = varies_by_column(operands[kStaticOffset]) ? 1 : 0,
          .split = {}};
}

}  // namespace

Fields RowTiles::fields() {
  return with_split(
      {given("rows", rows), given("span", span), given("spans_per_row", spans),
       given("input_bytes", input_bytes, 1), given("output_bytes", output_bytes, 1),
       given("pairing", pairing), given("reduces", reduces),
       given("has_weight_scale", weight_scale), given("has_bias", bias),
       given("has_smooth_scale", smooth_scale), given("scale_by_column", static_scale),
       given("offset_by_column", static_offset), chosen("rows_per_tile", rows_per_tile),
       chosen("segment", segment), derived("row_tiles", row_tiles, "ceil(rows / rows_per_tile)"),
       derived("tail_rows", tail_rows, "the rows of the last tile"),
       derived("segments", segments, "ceil(span / segment)"),
       derived("tail_segment", tail_segment, "the columns of the last segment")},
      split, "row_tiles * segments * spans_per_row");
}

void RowTiles::derive(const Platform& /*platform*/) {
  row_tiles = ceil_div(rows, rows_per_tile);
  tail_rows = tail_of(rows, rows_per_tile);
  segments = std::max<std::int64_t>(ceil_div(span, segment), 1);
  tail_segment = tail_of(span, segment);
  split.tiles = times({row_tiles, segments, spans});
}

Needs RowTiles::needs(const Platform& /*platform*/) const {
  const std::int64_t input_parameter = times({sides(), pitch(4 * spread())});
  Needs needs;
  needs.add("x", times({rows_per_tile, sides(), pitch(times({input_bytes, spread()}))}), 2);
  needs.add("y", times({rows_per_tile, pitch(output_bytes)}), 2);
  needs.add("values", times({rows_per_tile, pitch(4)}));
  if (weight_scale != 0) needs.add("weight_scale", input_parameter);
  if (bias != 0) needs.add("bias", input_parameter);
  if (smooth_scale != 0) needs.add("smooth_scale", pitch(4));
  if (static_scale != 0) needs.add("static_scale", pitch(4));
  if (static_offset != 0) needs.add("static_offset", pitch(4));
  if (!is(Pairing::kNone)) needs.add("sigmoid_rows", times({kSigmoidRows, pitch(4)}));
  if (reduces != 0) {
    needs.add("reduce_scratch", reduce_scratch_bytes(segment));
    needs.add("peaks", 4 * rows_per_tile);
    needs.add("scales", 4 * rows_per_tile, 2);
  }
  return needs;
}

std::int64_t RowTiles::workspace() const {
  return has_two_passes() ? times({ceil_div(rows, rows_per_tile), spans, slot_bytes()}) : 0;
}

Plan plan_for(std::string_view op, const QuantProblem& problem, const Platform& platform) {
  for (const QuantOperand index : {kX, kY}) {
    const RowOperand& operand = problem.operands.at(index);
    const bool is_gated_input = index == kX && problem.pairing == Pairing::kInterleaved;
    if (problem.rows > 0 && problem.span > (is_gated_input ? 0 : 1) &&
        operand.column_stride != size_of(operand.dtype)) {
      refuse(op, platform, "the last axes of the input and the result must be contiguous");
    }
  }
  RowTiles tiles = describe_problem(problem);
  const auto fits_with = [&](std::int64_t& field) {
    return [&](std::int64_t value) {
      field = value;
      return tiles.needs(platform).fit(platform);
    };
  };
  const std::int64_t longest =
      largest_fitting(platform.on_chip_bytes / 4, kSegmentGranule, fits_with(tiles.segment));
  const RowWork work = quant_work(problem);
  const RowTiling choice = choose_strategy(
      work, platform, {.short_span = longest / 4, .core_span = longest, .max_splits = 1});

  // A row that needs no reduction is also cut if that puts more cores to work.
  const bool cuts = problem.span > longest || (!work.reduces && problem.rows < platform.cores);
  tiles.segment = !cuts ? std::max<std::int64_t>(problem.span, 1)
                        : balanced_tile({.size = problem.span,
                                         .repeats = problem.rows * problem.spans,
                                         .most = longest,
                                         .least = kMinTileBytes / work.input_bytes,
                                         .granule = kSegmentGranule},
                                        platform.cores);
  tiles.derive(platform);
  // One repeat of an instruction takes one row.
  const std::int64_t most_rows = largest_fitting(kMaxRepeats, 1, fits_with(tiles.rows_per_tile));
  tiles.rows_per_tile = balanced_tile({.size = problem.rows,
                                       .repeats = tiles.segments * problem.spans,
                                       .most = most_rows,
                                       .least = kMinTileBytes / (tiles.segment * work.input_bytes)},
                                      platform.cores);
  tiles.derive(platform);
  tiles.split = Split::even(tiles.split.tiles, platform.cores);

  Plan plan = to_plan(tiles, platform);
  plan.strategy = name_of(choice.strategy);
  plan.reason = choice.reason;
  plan.shape = {problem.rows, problem.columns};
  Schedule& schedule = plan.schedule;
  schedule.rows_are = "tiles of rows";
  schedule.columns_are = "segments of a row";
  schedule.rows = tiles.row_tiles;
  schedule.columns = tiles.segments * tiles.spans;
  schedule.place = down_the_columns(schedule);
  return plan;
}

}  // namespace tilewright::ascend
