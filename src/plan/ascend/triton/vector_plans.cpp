// The tiles of the Triton kernels that run on vector cores.

#include <fmt/format.h>

#include "plan/ascend/triton/planner.h"

namespace tilewright::ascend::triton {
namespace {

// Shorter segments would spend more on starting instructions than a second pass costs.
constexpr std::int64_t kShortestHeldSegment = 256;
// Lines of this many float32 make long bursts, and leave room for many lines.
constexpr std::int64_t kSplitColumns = 256;
constexpr std::int64_t kFewestColumns = kVectorBytes / 4;

// The longest even segment with which a whole row's values fit, or 0.
std::int64_t held_segment(const QuantProblem& problem, std::optional<std::int64_t> pinned,
                          const Platform& platform) {
  for (std::int64_t parts = 2; parts <= problem.span / kShortestHeldSegment; ++parts) {
    const std::int64_t width =
        pinned.value_or(round_up(ceil_div(problem.span, parts), kBlockBytes));
    if (4 * problem.span > platform.on_chip_bytes) break;
    if (row_needs(problem, {.width = width}, /*holds=*/true).fit(platform)) return width;
  }
  return 0;
}

// For columns, a tile's lines are positions and its width is fibers.
TileSize fit_columns(const Sheet& sheet, std::int64_t cores, const Fits& fits) {
  const std::int64_t fewest = sheet.pinned_width.value_or(std::min(sheet.width, kFewestColumns));
  TileSize tile{.lines = sheet.pinned_lines.value_or(sheet.lines), .width = fewest};
  const bool is_settled = sheet.pinned_lines || (tile.lines <= sheet.most_lines && fits(tile));
  if (!sheet.pinned_width) {
    tile.width =
        balanced_tile({.size = sheet.width,
                       .repeats = is_settled ? sheet.repeats : cores,
                       .most = is_settled ? widest_fitting(tile.lines, fits) : kSplitColumns,
                       .least = fewest,
                       .granule = kBlockBytes},
                      cores);
  }
  if (is_settled) return tile;
  const std::int64_t most = largest_fitting(sheet.most_lines, 1, [&](std::int64_t lines) {
    return fits({.lines = lines, .width = tile.width});
  });
  tile.lines = ceil_div(sheet.lines, ceil_div(sheet.lines, most));
  return tile;
}

// Cores share a fiber only if whole fibers would leave them idle.
std::int64_t steps_in_group(std::int64_t steps, std::int64_t fiber_tiles, std::int64_t cores) {
  return balanced_tile({.size = steps, .repeats = fiber_tiles, .most = steps}, cores);
}

void add_outer_axes(std::string_view name, const AxisGroup& group, int bytes,
                    Plan::Fields& fields) {
  for (int axis = 1; axis < group.rank; ++axis) {
    const AxisGroup::Axis& own = group.axes.at(axis);
    fields.emplace_back(fmt::format("{}_size_{}", name, axis - 1), own.size.value());
    fields.emplace_back(fmt::format("{}_stride_{}", name, axis - 1), own.strides[Role::kX] / bytes);
  }
}

}  // namespace

Plan finish(std::string_view op, Plan::Fields fields, const Split& split, const Needs& needs,
            const Platform& platform) {
  Split own = split;
  Plan plan = assemble(platform, with_split({}, own, ""), needs, {});
  for (const auto& [memory, bytes] : plan.buffers) {
    if (bytes > capacity_of(memory, platform)) {
      refuse(op, platform,
             fmt::format("the tile takes {} bytes of {}, which has {}", bytes, memory,
                         capacity_of(memory, platform)));
    }
  }
  plan.tiling.insert(plan.tiling.begin(), fields.begin(), fields.end());
  plan.cores = static_cast<int>(split.cores);
  plan.schedule = {.workers = plan.cores, .dealing = Schedule::Dealing::kInRuns};
  return plan;
}

Plan plan_for(std::string_view op, const QuantProblem& problem, const Platform& platform) {
  const auto& operands = problem.operands;
  if (problem.columns == 0) refuse(op, platform, "its Triton kernel needs at least one column");
  if (problem.spans != 1) refuse(op, platform, "its Triton kernel takes no block");
  if (operands[kStaticScale].varies_by_row || operands[kStaticOffset].varies_by_row)
    refuse(op, platform,
           "its Triton kernel takes a scale and an offset by column or by group, but not by row");
  const bool reduces = problem.sink == Sink::kDynamic;
  const auto pins = pins_for(op, platform, {"rows_per_tile", "segment"});
  TileSize tile = fit_tile({.lines = problem.rows,
                            .width = problem.span,
                            .element_bytes = size_of(operands[kX].dtype),
                            .most_lines = kMaxRepeats,
                            .spreads = !reduces,
                            .pinned_lines = pins[0],
                            .pinned_width = pins[1]},
                           platform.cores, [&](TileSize size) {
                             return row_needs(problem, size, /*holds=*/false).fit(platform);
                           });
  const bool is_cut = tile.width < problem.span;
  const std::int64_t held =
      reduces && is_cut && pins[0].value_or(1) == 1 ? held_segment(problem, pins[1], platform) : 0;
  if (held > 0) tile = {.width = held};
  const std::int64_t row_tiles = ceil_div(problem.rows, tile.lines);
  const std::int64_t strips = held > 0 ? 1 : ceil_div(problem.span, tile.width);
  if (reduces && strips > kMaxSegments)
    refuse(op, platform,
           fmt::format("its Triton kernel takes rows of up to {} segments, here of {}",
                       kMaxSegments, tile.width));

  Plan::Fields fields = {{"rows", problem.rows},
                         {"span", problem.span},
                         {"rows_per_tile", tile.lines},
                         {"segment", tile.width}};
  for (const auto& [name, index] :
       {std::pair("weight_scale", kWeightScale), std::pair("bias", kBias),
        std::pair("smooth_scale", kSmoothScale), std::pair("static_scale", kStaticScale),
        std::pair("static_offset", kStaticOffset)}) {
    const RowOperand& operand = operands.at(index);
    if (!operand.present) continue;
    fields.emplace_back(fmt::format("{}_stride_0", name),
                        operand.group_stride / size_of(operand.dtype));
    fields.emplace_back(fmt::format("{}_stride_1", name),
                        operand.column_stride / size_of(operand.dtype));
  }
  Plan plan = finish(op, fields, Split::even(row_tiles * strips, platform.cores),
                     row_needs(problem, tile, held > 0), platform);
  const auto name = [&](std::string_view strategy, std::string_view reason) {
    plan.strategy = strategy;
    plan.reason = reason;
  };
  name("whole_rows", "whole rows fit in UB, beside their parameters");
  if (is_cut) name("segments", "rows need no reduction, so each segment is a tile of its own");
  if (is_cut && reduces) {
    name("two_passes", "not even a row's float32 values fit in UB, so x is read twice");
    plan.workspace = held > 0 ? 0 : 4 * problem.rows * strips;
  }
  if (held > 0)
    name("held_rows",
         "a row's inputs don't fit in UB, but its float32 values do, so x is read once");
  plan.shape = {problem.rows, problem.columns};
  set_grid(plan.schedule, row_tiles, strips);
  return plan;
}

Plan plan_for(std::string_view op, const ReduceProblem& problem, bool has_columns,
              const Platform& platform) {
  const AxisGroup& kept = problem.kept;
  const AxisGroup& reduced = problem.reduced;
  if (reduced.size == 0) refuse(op, platform, "its Triton kernel needs something to reduce");
  const int bytes = problem.bytes(Role::kX);
  const std::int64_t band = kept.size == 0 ? 0 : kept.run();
  const std::int64_t bands = kept.size == 0 ? 0 : kept.size / band;
  const auto pins = pins_for(op, platform, {"fibers_per_tile", "segment", "segments_per_group"});
  const Fits fits = [&](TileSize size) {
    return fiber_needs(problem, size, has_columns).fit(platform);
  };
  const TileSize tile = (has_columns ? fit_columns : fit_tile)(
      {.lines = has_columns ? reduced.run() : band,
       .width = has_columns ? band : reduced.run(),
       .repeats = bands * (has_columns ? 1 : reduced.size / reduced.run()),
       .element_bytes = bytes,
       .most_lines = has_columns ? kMaxCopyRows : kMaxRepeats,
       .spreads = !problem.normalizes,
       .pinned_lines = pins[has_columns ? 1 : 0],
       .pinned_width = pins[has_columns ? 0 : 1]},
      platform.cores, fits);
  const std::int64_t fibers = has_columns ? tile.width : tile.lines;
  const std::int64_t segment = has_columns ? tile.lines : tile.width;
  const std::int64_t fiber_tiles = bands * ceil_div(band, fibers);
  const std::int64_t steps = reduced.size / reduced.run() * ceil_div(reduced.run(), segment);
  const std::int64_t each = pins[2].value_or(steps_in_group(steps, fiber_tiles, platform.cores));
  const std::int64_t groups = ceil_div(steps, each);

  Plan::Fields fields = {{"band", band},
                         {"run", reduced.run()},
                         {"across_fibers", has_columns ? 1 : 0},
                         {"pitch", (has_columns ? reduced : kept).stride(Role::kX) / bytes},
                         {"fibers_per_tile", fibers},
                         {"segment", segment},
                         {"segments", steps},
                         {"segments_per_group", each},
                         {"fiber_tiles", fiber_tiles},
                         {"groups", groups}};
  add_outer_axes("band", kept, bytes, fields);
  add_outer_axes("run", reduced, bytes, fields);
  Plan plan = finish(op, fields, Split::even(fiber_tiles * groups, platform.cores),
                     fiber_needs(problem, tile, has_columns), platform);
  const bool is_given = problem.has(Role::kVariance);
  const bool is_shared = !is_given && (problem.normalizes ? steps : groups) > 1;
  plan.strategy =
      fmt::format("{}_{}", steps == 1 ? "whole" : "split", has_columns ? "columns" : "rows");
  plan.reason = steps == 1 ? "a tile has all the elements of its fibers"
                           : "fibers are too long or too few, so they are taken in segments";
  if (is_shared) {
    plan.strategy = has_columns ? "shared_columns" : "shared_rows";
    plan.reason += ", whose summaries meet in the workspace";
    const bool has_two = problem.has(Role::kScale) || (problem.statistic != Statistic::kSum &&
                                                       problem.statistic != Statistic::kSquares);
    plan.workspace = (has_two ? 8 : 4) * fiber_tiles * groups * fibers;
  }
  plan.shape = {has_columns ? bands : kept.size, reduced.size, has_columns ? band : 1};
  plan.schedule.rows_are = "tiles of fibers";
  plan.schedule.columns_are = "groups of segments";
  plan.schedule.rows = fiber_tiles;
  plan.schedule.columns = groups;
  return plan;
}

Plan plan_for(std::string_view op, const CopyTiles& axes, const Platform& platform) {
  const std::int64_t bytes = axes.element_bytes;
  // A tile's lines are runs of the source. They follow the target's innermost axis or, if that is
  // the runs' own, the longest of the others.
  const auto along = static_cast<int>(axes.source_order()[0]);
  const auto down = static_cast<int>(
      along == 0 ? std::max_element(axes.sizes.begin() + 1, axes.sizes.end()) - axes.sizes.begin()
                 : 0);
  const auto pins = pins_for(op, platform, {"lines_per_tile", "segment"});
  Sheet sheet{.lines = axes.rank > 1 ? axes.sizes.at(down) : 1,
              .width = axes.sizes.at(along),
              .element_bytes = bytes,
              .most_lines = kMaxCopyRows,
              .pinned_lines = pins[0],
              .pinned_width = pins[1]};
  Plan::Fields fields;
  for (int axis = 0, outer = 0; axis < axes.axes(); ++axis) {
    if (axis == along || axis == down) continue;
    sheet.repeats *= axes.sizes.at(axis);
    fields.emplace_back(fmt::format("size_{}", outer), axes.sizes.at(axis));
    fields.emplace_back(fmt::format("y_stride_{}", outer), axes.target_strides.at(axis) / bytes);
    fields.emplace_back(fmt::format("x_stride_{}", outer++), axes.source_strides.at(axis) / bytes);
  }
  const bool transposes = along != 0;
  const Fits fits = [&](TileSize size) {
    return copy_needs(size, bytes, transposes).fit(platform);
  };
  if (transposes && !pins[0] && !pins[1]) {
    // Both sides get bursts of one length, unless the target's axis is shorter than that.
    const std::int64_t side = largest_fitting(kMaxCopyRows, kBlockBytes, [&](std::int64_t size) {
      return fits({.lines = std::min(size, sheet.lines), .width = size});
    });
    sheet.pinned_width = std::min(
        sheet.width, round_up(ceil_div(sheet.width, ceil_div(sheet.width, side)), kBlockBytes));
  }
  const TileSize tile = fit_tile(sheet, platform.cores, fits);
  fields.insert(fields.begin(),
                {{"lines", sheet.lines},
                 {"columns", sheet.width},
                 {"x_pitch", axes.source_strides.at(down) / bytes},
                 {"y_pitch", axes.target_strides.at(transposes ? along : down) / bytes},
                 {"lines_per_tile", tile.lines},
                 {"segment", tile.width}});
  const std::int64_t line_tiles = ceil_div(sheet.lines, tile.lines);
  const std::int64_t strips = ceil_div(sheet.width, tile.width) * sheet.repeats;
  Plan plan = finish(op, fields, Split::even(line_tiles * strips, platform.cores),
                     copy_needs(tile, bytes, transposes), platform);
  plan.strategy = transposes ? "transposed_tiles" : "n_last";
  plan.reason = transposes ? "the last axis moves, so tiles are transposed in UB"
                           : "the last axis stays last, so its runs are moved whole";
  for (int axis = axes.axes() - 1; axis >= 0; --axis)
    plan.shape = plan.shape.append(axes.sizes.at(axis));
  set_grid(plan.schedule, line_tiles, strips);
  return plan;
}

}  // namespace tilewright::ascend::triton
