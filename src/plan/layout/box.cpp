// Shapes a transpose's tile as a box, so that it is both read and written in long runs.

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>
#include <tuple>

#include "plan/layout/heuristics.h"

namespace tilewright {
namespace {

// The bytes of tables and padding for each row and each run.
constexpr std::int64_t kLineOverhead = 16;
constexpr int kVectorBytes = 16;
// A smaller tile costs more to set up than its units do one by one.
constexpr std::int64_t kMinUnits = 64;

// Takes enough of a chain to make about `units`. Its last axis is cut evenly, and where possible
// at the edge of a cache line or a vector.
void borrow(const Dims& chain, std::int64_t units, CopyTiling& tiling) {
  std::int64_t inside = 1;
  for (const std::int64_t index : chain) {
    CopyAxis& axis = tiling.axes.at(index);
    const std::int64_t wanted = std::max<std::int64_t>((units + inside / 2) / inside, 1);
    if (wanted + wanted / 8 < axis.size) {
      std::int64_t tile = ceil_div(axis.size, ceil_div(axis.size, wanted));
      for (const std::int64_t edge : {kCacheLineBytes, kVectorBytes}) {
        const std::int64_t step = edge / std::gcd(edge, inside * tiling.unit_bytes);
        if (round_up(tile, step) > wanted + wanted / 8) continue;
        tile = round_up(tile, step);
        break;
      }
      axis.tile = std::max(axis.tile, tile);
      return;
    }
    axis.tile = axis.size;
    inside *= axis.size;
  }
}

// The start of a chain that a tile has without a gap.
Dims unbroken(const Dims& chain, const CopyTiling& tiling) {
  int count = 1;
  while (count < chain.rank() && tiling.axis(chain[count]).tile > 1 &&
         tiling.axis(chain[count - 1]).tile == tiling.axis(chain[count - 1]).size) {
    ++count;
  }
  return chain.slice(0, count);
}

// The tile's axes in `chain` that aren't in `taken`.
Dims remaining(const Dims& chain, const Dims& taken, const CopyTiling& tiling) {
  Dims list;
  for (const std::int64_t axis : chain) {
    if (tiling.axis(axis).tile > 1 && !has_axis(taken, axis)) list = list.append(axis);
  }
  return list;
}

// Neighbouring tiles continue each other's rows first, and then their runs.
void order_tiles(CopyTiling& tiling) {
  CopyBox& box = tiling.box;
  Dims order;
  for (int axis = 0; axis < tiling.rank; ++axis) {
    if (tiling.axis(axis).tile < tiling.axis(axis).size) order = order.append(axis);
  }
  const std::int64_t row_bytes = tiling.count_of(box.in_row) * tiling.unit_bytes;
  const std::int64_t run_bytes = tiling.count_of(box.in_run) * tiling.unit_bytes;
  std::ranges::sort(std::span(&order[0], order.rank()), {}, [&](std::int64_t index) {
    const CopyAxis& axis = tiling.axis(index);
    const std::int64_t in_source = std::abs(axis.source) * axis.tile;
    const std::int64_t in_target = axis.target * axis.tile;
    return std::tuple(in_source != row_bytes, in_target != run_bytes,
                      std::min(in_source, in_target));
  });
  tiling.tiles = 1;
  for (const std::int64_t index : order) {
    const CopyAxis& axis = tiling.axis(index);
    const std::int64_t count = ceil_div(axis.size, axis.tile);
    decltype(box.grid)::Offsets strides = {axis.source * axis.tile, axis.target * axis.tile};
    if (axis.size % axis.tile != 0) {
      strides.at(2 + box.cuts.rank()) = 1;
      box.tails.at(box.cuts.rank()) = count - 1;
      box.cuts = box.cuts.append(index);
    }
    box.grid.append(count, strides);
    tiling.tiles *= count;
  }
}

}  // namespace

void shape_box(std::int64_t bytes, std::int64_t longest, CopyTiling& tiling) {
  const Dims source = source_chain(tiling);
  const Dims target = target_chain(tiling);
  CopyBox& box = tiling.box;
  const auto try_lengths = [&](const std::array<std::int64_t, 2>& units) {
    for (CopyAxis& axis : tiling.axes) axis.tile = 1;
    borrow(source, units[0], tiling);
    borrow(target, units[1], tiling);
    box.in_row = unbroken(source, tiling);
    box.in_run = unbroken(target, tiling);
    box.rows = remaining(target, box.in_row, tiling);
    box.runs = remaining(source, box.in_run, tiling);
    return tiling.count_of(box.rows) *
                   (tiling.count_of(box.in_row) * tiling.unit_bytes + kLineOverhead) +
               tiling.count_of(box.runs) * kLineOverhead <=
           bytes;
  };

  // The side that is behind doubles, until neither can.
  std::array<std::int64_t, 2> units{};
  units.fill(2 * kVectorBytes / tiling.unit_bytes);
  std::array<bool, 2> grows = {true, true};
  while (grows[0] || grows[1]) {
    const int side = grows[1] && (!grows[0] || units[1] <= units[0]) ? 1 : 0;
    std::array<std::int64_t, 2> longer = units;
    longer.at(side) *= 2;
    grows.at(side) = longer.at(side) <= longest && try_lengths(longer);
    if (grows.at(side)) units = longer;
  }
  try_lengths(units);
  order_tiles(tiling);
  if (tiling.strategy == CopyStrategy::kGather && tiling.tiles > 1 &&
      tiling.count_of(box.in_row) * tiling.count_of(box.rows) < kMinUnits)
    give_up_tiles(tiling);
}

}  // namespace tilewright
