#include "plan/ascend/elements.h"

#include <fmt/format.h>

#include <span>

#include "core/axes.h"
#include "plan/ascend/triton/planner.h"

namespace tilewright::ascend {
namespace {

// The widened operands and a function's intermediates, in float32 tiles.
constexpr std::int64_t kScratchTiles = 4;

ElementTiles describe_problem(std::string_view op, const ElementwiseProblem& problem,
                              const Platform& platform) {
  const int count = problem.inputs + 1;
  std::array<Dims, kMaxOperands> strides;
  for (int i = 0; i < count; ++i) strides.at(i) = problem.operands.at(i).strides;
  Dims shape = problem.shape;
  merge_axes(shape, std::span(strides).first(count));

  ElementTiles tiles;
  tiles.axes = std::max(shape.rank(), 2);
  for (int axis = 0; axis < shape.rank(); ++axis)
    tiles.sizes.at(axis) = shape[shape.rank() - 1 - axis];
  for (int i = 0; i < count; ++i) {
    if (problem.operands.at(i).is_number) continue;
    ElementTiles::Operand& operand = tiles.operands.at(i);
    operand.strides[0] = operand.bytes = size_of(problem.operands.at(i).dtype);
    for (int axis = 0; axis < shape.rank(); ++axis)
      operand.strides.at(axis) = strides.at(i)[shape.rank() - 1 - axis];
    if (shape.product() > 0 && operand.varies_along(0) && operand.strides[0] != operand.bytes)
      refuse(op, platform,
             "each tensor must be contiguous along the last axis, or repeat along it");
  }
  if (problem.lanes == Lanes::kLookup) {
    if (problem.table.size > 1 && problem.table.stride != tiles.operands[0].bytes)
      refuse(op, platform, "the table must be contiguous");
    tiles.table_bytes = problem.table.size * tiles.operands[0].bytes;
  }
  return tiles;
}

}  // namespace

Fields ElementTiles::fields() {
  Fields list = {given("axes", axes, 2),
                 given("table_bytes", table_bytes),
                 chosen("lines_per_tile", tile.lines),
                 chosen("segment", tile.width),
                 derived("line_tiles", line_tiles, "ceil(size_1 / lines_per_tile)"),
                 derived("tail_lines", tail_lines, "the lines of the last tile"),
                 derived("segments", segments, "ceil(size_0 / segment)"),
                 derived("tail_segment", tail_segment, "the elements of the last segment")};
  for (int axis = 0; axis < rank(); ++axis)
    list.push_back(given(fmt::format("size_{}", axis), sizes.at(axis)));
  for (int i = 0; i < kMaxOperands; ++i) {
    Operand& operand = operands.at(i);
    list.push_back(given(fmt::format("{}_bytes", kNames.at(i)), operand.bytes));
    for (int axis = 0; axis < rank() && operand.bytes > 0; ++axis) {
      list.push_back(given(fmt::format("{}_stride_{}", kNames.at(i), axis),
                           operand.strides.at(axis), -kLargestField));
    }
  }
  return with_split(std::move(list), split, "line_tiles * segments * the sizes from size_2 on");
}

std::int64_t ElementTiles::sheets() const {
  std::int64_t count = 1;
  for (int axis = 2; axis < rank(); ++axis) count = times({count, sizes.at(axis)});
  return count;
}

void ElementTiles::derive(const Platform& /*platform*/) {
  line_tiles = ceil_div(sizes[1], tile.lines);
  tail_lines = tail_of(sizes[1], tile.lines);
  segments = ceil_div(sizes[0], tile.width);
  tail_segment = tail_of(sizes[0], tile.width);
  split.tiles = times({line_tiles, segments, sheets()});
}

Needs ElementTiles::needs(const Platform& platform) const {
  Needs needs;
  for (int i = 0; i < kMaxOperands; ++i) {
    const Operand& operand = operands.at(i);
    const bool stays = !operand.varies_along(1) && line_tiles > 1;
    needs.add(kNames.at(i), times({operand.varies_along(1) ? tile.lines : 1, pitch(operand)}),
              stays ? 1 : 2);
  }
  needs.add("table", table_bytes);
  needs.add("scratch", times({kScratchTiles, tile.lines, in_blocks(times({4, tile.width}))}));
  if (!is_new(platform)) needs.add("select_reserve", kSelectReserveBytes);
  return needs;
}

Plan plan_for(std::string_view op, const ElementwiseProblem& problem, const Platform& platform) {
  ElementTiles tiles = describe_problem(op, problem, platform);
  const auto needs = [&] {
    return platform.ascend.for_triton ? triton::map_needs(op, tiles) : tiles.needs(platform);
  };
  const Fits fits = [&](TileSize tile) {
    tiles.tile = tile;
    tiles.derive(platform);
    return needs().fit(platform);
  };
  if (!fits({.width = kBlockBytes})) refuse(op, platform, "the table must fit in UB");
  const auto pins = pins_for(op, platform, {"lines_per_tile", "segment"});
  fits(fit_tile({.lines = tiles.sizes[1],
                 .width = tiles.sizes[0],
                 .repeats = tiles.sheets(),
                 .element_bytes = tiles.operands[0].bytes,
                 .most_lines = kMaxRepeats,
                 .pinned_lines = pins[0],
                 .pinned_width = pins[1]},
                platform.cores, fits));
  if (!needs().fit(platform)) refuse(op, platform, "a tile of the pinned sizes doesn't fit in UB");
  tiles.split = Split::even(tiles.split.tiles, platform.cores);

  Plan plan = to_plan(tiles, needs(), platform);
  const bool hoists =
      tiles.sizes[1] > 1 && std::ranges::any_of(tiles.operands, [](const auto& operand) {
        return operand.bytes > 0 && !operand.varies_along(1);
      });
  plan.strategy = hoists ? "hoisted" : "streamed";
  plan.reason = hoists ? "an operand is the same in each line, so it stays in UB"
                       : "every operand passes through UB once";
  if (problem.lanes == Lanes::kLookup) {
    plan.strategy = "table_in_ub";
    plan.reason = "the table is loaded once, and gathered from in UB";
  }
  for (int axis = tiles.rank() - 1; axis >= 0; --axis)
    plan.shape = plan.shape.append(tiles.sizes.at(axis));
  set_grid(plan.schedule, tiles.line_tiles, tiles.segments * tiles.sheets());
  return plan;
}

}  // namespace tilewright::ascend
