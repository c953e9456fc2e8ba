#include "plan/ascend/copies.h"

#include <fmt/format.h>

#include <cstdlib>
#include <limits>
#include <span>
#include <utility>

#include "plan/layout/tiling.h"

namespace tilewright::ascend {
namespace {

Dims first_of(const Dims& order, std::int64_t count) {
  return order.slice(0, static_cast<int>(std::min<std::int64_t>(count, order.rank())));
}

// The axes in `line` have no gaps, and a line is padded to `granule` bytes. With `matrix`, so are
// its lines to 16.
TileLayout pack(const CopyTiles& tiles, const Extents& extents, const Dims& line,
                std::int64_t granule, const Dims& matrix = {}) {
  TileLayout layout{.bytes = tiles.element_bytes};
  std::array<bool, kMaxRank> placed{};
  const auto place = [&](const Dims& axes) {
    for (const std::int64_t axis : axes) {
      if (std::exchange(placed.at(axis), true)) continue;
      layout.steps.at(axis) = layout.bytes;
      layout.bytes = times({layout.bytes, extents.at(axis)});
    }
  };
  place(line);
  const std::int64_t pitch = layout.bytes = round_up(layout.bytes, granule);
  place(matrix);
  if (matrix.rank() > 0) layout.bytes = round_up(layout.bytes, times({kFractalRows, pitch}));
  place(tiles.target_order());
  return layout;
}

std::int64_t block_line_bytes(const CopyTiles& tiles) {
  return std::max(kBlockBytes, kFractalRows * tiles.element_bytes);
}

// The vendor's lists count from the outermost axis, and in elements.
void describe_axes(const CopyTiles& tiles, Plan::Fields& fields) {
  const auto add = [&](const char* list, std::int64_t index, std::int64_t value) {
    fields.emplace_back(fmt::format("{}[{}]", list, index), value);
  };
  Dims loaded;
  const Dims source = tiles.source_order();
  for (int at = source.rank() - 1; at >= 0; --at) {
    if (tiles.tile.at(source[at]) > 1) loaded = loaded.append(source[at]);
  }
  std::int64_t inside = 0;
  std::int64_t outside = 0;
  for (int axis = tiles.axes() - 1; axis >= 0; --axis) {
    const std::int64_t extent = tiles.tile.at(axis);
    if (extent > 1) {
      add("inUbAxes", inside, tiles.tile.at(loaded[static_cast<int>(inside)]));
      add("outUbAxes", inside, extent);
      add("ubPerm", inside++, std::ranges::find(loaded, axis) - loaded.begin());
    }
    if (extent >= tiles.sizes.at(axis)) continue;
    const auto offset = [&](std::int64_t stride) {
      return times({extent, std::abs(stride) / tiles.element_bytes}) * (stride < 0 ? -1 : 1);
    };
    add("blkAxes", outside, ceil_div(tiles.sizes.at(axis), extent));
    add("blkAxesInAOffset", outside, offset(tiles.source_strides.at(axis)));
    add("blkAxesOutAOffset", outside++, offset(tiles.target_strides.at(axis)));
  }
  fields.insert(fields.end(), {{"ubAxesCnt", inside}, {"blkAxesCnt", outside}});
}

// A full tile's DataCopyPad, with its LoopModeParams. Strides are bytes from start to start.
void describe_copy(const CopyTiles& tiles, bool loads, Plan::Fields& fields) {
  const Dims burst = loads ? first_of(tiles.source_order(), tiles.read_axes)
                           : first_of(tiles.target_order(), tiles.write_axes);
  const Extents local = (loads ? tiles.loaded(tiles.tile) : tiles.stored(tiles.tile)).steps;
  const auto add = [&](std::string_view stem, std::string_view name, std::int64_t value) {
    fields.emplace_back(fmt::format("{}.{}{}", loads ? "copyIn" : "copyOut", stem, name), value);
  };
  std::int64_t bytes = tiles.element_bytes;
  for (const std::int64_t axis : burst) bytes = times({bytes, tiles.tile.at(axis)});
  add("block", "Len", bytes);
  int axis = 0;
  for (const std::string_view level : {"block", "loop1", "loop2"}) {
    while (axis < tiles.axes() && (tiles.tile.at(axis) == 1 || has_axis(burst, axis))) ++axis;
    if (axis == tiles.axes()) break;
    add(level, level == "block" ? "Count" : "Size", tiles.tile.at(axis));
    add(level, "SrcStride", (loads ? tiles.source_strides : local).at(axis));
    add(level, "DstStride", (loads ? local : tiles.target_strides).at(axis));
    ++axis;
  }
}

}  // namespace

Fields CopyTiles::fields() {
  Fields list = {given("rank", rank, 1),
                 given("element_bytes", element_bytes, 1),
                 chosen("method", method, 0),
                 chosen("read_axes", read_axes),
                 chosen("write_axes", write_axes),
                 derived("cut_axes", cut_axes, "the axes of which a tile has a part")};
  if (is(CopyMethod::kGather)) {
    list.insert(
        list.end(),
        {derived("index_phases", index_phases, "2 to the power of the cuts with a tail"),
         derived("gather_step_bytes", gather_step_bytes, "the loaded tile's step along axis 0")});
  }
  for (int axis = 0; axis < axes(); ++axis) {
    const auto name = [&](const char* stem) { return stem + std::to_string(axis); };
    list.insert(list.end(), {given(name("size_"), sizes.at(axis)),
                             given(name("source_stride_"), source_strides.at(axis), -kLargestField),
                             given(name("target_stride_"), target_strides.at(axis)),
                             chosen(name("tile_"), tile.at(axis)),
                             derived(name("tail_"), tails.at(axis), "the last tile's size")});
  }
  return with_split(std::move(list), split, "the product of ceil(size / tile) over the axes");
}

void CopyTiles::derive(const Platform& /*platform*/) {
  split.tiles = index_phases = 1;
  cut_axes = 0;
  for (int axis = 0; axis < axes(); ++axis) {
    tails.at(axis) = tail_of(sizes.at(axis), tile.at(axis));
    split.tiles = times({split.tiles, ceil_div(sizes.at(axis), tile.at(axis))});
    if (is_cut(axis)) ++cut_axes;
    if (has_tail(axis)) index_phases *= 2;
  }
  if (!is(CopyMethod::kGather)) return;
  const Extents steps = loaded(tile).steps;
  gather_step_bytes = steps[0];
  largest_index = 0;
  for (const std::int64_t axis : first_of(target_order(), write_axes))
    largest_index += times({tile.at(axis) - 1, steps.at(axis) / element_bytes});
}

Needs CopyTiles::needs(const Platform& /*platform*/) const {
  Needs needs;
  needs.add("x", loaded(tile).bytes, 2);
  if (permutes_in_ub()) needs.add("y", stored(tile).bytes, 2);
  if (is(CopyMethod::kGather)) needs.add("indices", times({index_phases, table_bytes()}));
  return needs;
}

TilingData CopyTiles::tiling_data(const Platform& platform) const {
  // The vendor counts axes from the outermost, in the input's order and in the output's.
  const Dims source = source_order();
  const int read = first_of(source, read_axes).rank() - 1;
  const auto read_axis = source[read];
  const int write = first_of(target_order(), write_axes).rank() - 1;
  TilingData data{.name = "TransposeTilingData",
                  .fields = {{"inCutIndex", axes() - 1 - read},
                             {"inUbFactor", tile.at(read_axis)},
                             {"inTailFactor", sizes.at(read_axis) % tile.at(read_axis)},
                             {"outCutIndex", axes() - 1 - write},
                             {"outUbFactor", tile.at(write)},
                             {"outTailFactor", sizes.at(write) % tile.at(write)},
                             {"realCoreNum", split.cores},
                             {"blkFactor", split.tiles_per_core},
                             {"blkTailFactor", split.tail_core_tiles}}};
  data = with_full_cores(std::move(data), split);
  describe_axes(*this, data.fields);
  if (!is_new(platform)) return data;
  data.fields.emplace(data.fields.begin(), "tilingKey", key);
  if (!is(CopyMethod::kNddma)) describe_copy(*this, /*loads=*/true, data.fields);
  describe_copy(*this, /*loads=*/false, data.fields);
  return data;
}

std::int64_t CopyTiles::bytes_of(const Extents& extents) const {
  std::int64_t bytes = element_bytes;
  for (int axis = 0; axis < axes(); ++axis) bytes = times({bytes, extents.at(axis)});
  return bytes;
}

Dims CopyTiles::source_order() const {
  Dims order = target_order();
  std::ranges::sort(std::span(&order[0], order.rank()), {}, [&](std::int64_t axis) {
    const std::int64_t stride = source_strides.at(axis);
    return std::pair(stride > 0 ? stride : std::numeric_limits<std::int64_t>::max(), axis);
  });
  return order;
}

Dims CopyTiles::target_order() const {
  static const Dims kAll = {0, 1, 2, 3, 4, 5, 6, 7};
  return kAll.slice(0, axes());
}

int CopyTiles::contiguous_axes(const Dims& order, const Extents& strides) const {
  std::int64_t expected = element_bytes;
  int count = 0;
  for (; count < order.rank() && strides.at(order[count]) == expected; ++count)
    expected = times({expected, sizes.at(order[count])});
  return count;
}

TileLayout CopyTiles::loaded(const Extents& extents) const {
  if (!permutes_in_ub()) return stored(extents);
  Dims line = first_of(source_order(), read_axes);
  if (is(CopyMethod::kBlocks))
    return pack(*this, extents, line, block_line_bytes(*this),
                first_of(target_order(), write_axes));
  // A compact copy leaves no gap between its rows.
  if (const std::int64_t rows = compact_axis(line); rows >= 0) line = line.append(rows);
  return pack(*this, extents, line, kBlockBytes);
}

TileLayout CopyTiles::stored(const Extents& extents) const {
  const Dims line = first_of(target_order(), is(CopyMethod::kRuns) ? 1 : write_axes);
  if (!is(CopyMethod::kBlocks)) return pack(*this, extents, line, kBlockBytes);
  return pack(*this, extents, line, block_line_bytes(*this), first_of(source_order(), read_axes));
}

std::int64_t CopyTiles::compact_axis(const Dims& line) const {
  for (int axis = 0; axis < axes(); ++axis) {
    if (tile.at(axis) > 1 && !has_axis(line, axis)) return axis;
  }
  return -1;
}

std::int64_t CopyTiles::compact_rows() const {
  if (!is(CopyMethod::kGather)) return 1;
  const std::int64_t axis = compact_axis(first_of(source_order(), read_axes));
  return axis < 0 ? 1 : tile.at(axis);
}

std::int64_t CopyTiles::table_bytes() const {
  std::int64_t bytes = index_bytes();
  for (const std::int64_t axis : first_of(target_order(), write_axes))
    bytes = times({bytes, tile.at(axis)});
  return in_blocks(bytes);
}

}  // namespace tilewright::ascend
