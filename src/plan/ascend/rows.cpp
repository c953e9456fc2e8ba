#include "plan/ascend/rows.h"

#include "plan/ascend/triton/planner.h"
#include "plan/quant/heuristics.h"
#include "plan/quant/work.h"

namespace tilewright::ascend {
namespace {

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
  needs.add("x", times({rows_per_tile, sides(), pitch(times({input_bytes, spread()}))}), copies);
  needs.add("y", times({rows_per_tile, pitch(output_bytes)}), copies);
  needs.add("values", times({rows_per_tile, pitch(4)}));
  if (weight_scale != 0) needs.add("weight_scale", input_parameter);
  if (bias != 0) needs.add("bias", input_parameter);
  if (smooth_scale != 0) needs.add("smooth_scale", pitch(4));
  if (static_scale != 0) needs.add("static_scale", pitch(4));
  if (static_offset != 0) needs.add("static_offset", pitch(4));
  if (!is(Pairing::kNone)) needs.add("sigmoid_rows", sigmoid_bytes());
  if (reduces != 0) {
    if (!reduces_in_sigmoid_rows()) needs.add("reduce_scratch", reduce_scratch_bytes(segment));
    needs.add("peaks", 4 * rows_per_tile);
    needs.add("scales", 4 * rows_per_tile, 2);
  }
  return needs;
}

std::int64_t RowTiles::workspace() const {
  return has_two_passes() ? times({ceil_div(rows, rows_per_tile), spans, slot_bytes()}) : 0;
}

Plan plan_for(std::string_view op, const QuantProblem& problem, const Platform& platform) {
  if (platform.ascend.for_triton) return triton::plan_for(op, problem, platform);
  for (const QuantOperand index : {kX, kY}) {
    const RowOperand& operand = problem.operands.at(index);
    const bool is_gated_input = index == kX && problem.pairing == Pairing::kInterleaved;
    if (problem.rows > 0 && problem.span > (is_gated_input ? 0 : 1) &&
        operand.column_stride != size_of(operand.dtype)) {
      refuse(op, platform, "the last axes of the input and the result must be contiguous");
    }
  }
  RowTiles tiles = describe_problem(problem);
  const Fits fits = [&](TileSize tile) {
    tiles.rows_per_tile = tile.lines;
    tiles.segment = tile.width;
    return tiles.needs(platform).fit(platform);
  };
  const auto pins = pins_for(op, platform, {"rows_per_tile", "segment"});
  const RowWork work = quant_work(problem);
  // A second pass would compute each sigmoid again, which costs more than double buffering gains.
  const TileSize whole{.lines = pins[0].value_or(1), .width = problem.span};
  if (work.reduces && !tiles.is(Pairing::kNone) && !pins[1] && !fits(whole)) {
    tiles.copies = 1;
    if (!fits(whole)) tiles.copies = 2;
  }
  const TileSize tile = fit_tile({.lines = problem.rows,
                                  .width = problem.span,
                                  .repeats = problem.spans,
                                  .element_bytes = work.input_bytes,
                                  .most_lines = kMaxRepeats,  // One repeat takes one row.
                                  .spreads = !work.reduces,
                                  .pinned_lines = pins[0],
                                  .pinned_width = pins[1]},
                                 platform.cores, fits);
  const std::int64_t longest = pins[1].value_or(widest_fitting(whole.lines, fits));
  const RowTiling choice = choose_strategy(
      work, platform, {.short_span = longest / 4, .core_span = longest, .max_splits = 1});
  fits(tile);
  tiles.derive(platform);
  tiles.split = Split::even(tiles.split.tiles, platform.cores);

  Plan plan = to_plan(tiles, platform);
  plan.strategy = name_of(choice.strategy);
  plan.reason = choice.reason;
  plan.shape = {problem.rows, problem.columns};
  set_grid(plan.schedule, tiles.row_tiles, tiles.segments * tiles.spans);
  return plan;
}

}  // namespace tilewright::ascend
