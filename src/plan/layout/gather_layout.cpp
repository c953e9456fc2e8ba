// Turns a tile's shape into what the kernel needs: its walks, and its place in shared memory.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <span>
#include <utility>

#include "plan/layout/gather_shape.h"

namespace tilewright {
namespace {

using Side = GatherShape::Side;

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
constexpr int kAllBanksBytes = kBanks * kBankBytes;
// Two 16-bit addresses are swizzled at once, so the upper one mustn't reach the lower one's banks.
constexpr int kMaxSwizzleShift = 9;
// The padding that is tried may add this much to the staging tile.
constexpr int kMaxPaddingBytes = 4 << 10;

int to_int(std::int64_t value) { return static_cast<int>(value); }

void share_out(const GatherShape& shape, int unit, GatherLayout& layout) {
  const auto bytes = [&](const Side& side, std::int64_t halo) {
    return GatherLayout::Share{.total = side.inside * side.total * unit,
                               .step = to_int(side.units() * unit),
                               .most = to_int((side.units() + halo) * unit)};
  };
  const auto count = [&](const Side& side, std::int64_t per_step,
                         std::int64_t halo) -> GatherLayout::Share {
    if (shape.shares_cut) return {.total = per_step, .most = to_int(per_step)};
    return {.total = per_step * side.total,
            .step = to_int(per_step * side.range),
            .most = to_int(per_step * side.range + halo)};
  };
  layout.row_bytes = bytes(shape.row, shape.halo_row_units);
  layout.run_bytes = bytes(shape.run, shape.halo_units);
  layout.rows = count(shape.run, shape.rows_per_step, shape.halo_rows);
  layout.runs = count(shape.row, shape.runs_per_step, 0);
  layout.has_halo = shape.halo_units > 0;
  layout.has_edges =
      shape.run.alignment < kSectorBytes || layout.run_bytes.total % kSectorBytes != 0;
  layout.first_row_step = shape.run.flat.rank() > 1 ? layout.rows.step : 0;
  layout.first_run_step = shape.row.flat.rank() > 1 ? layout.runs.step : 0;
}

// A tile shares sectors with its neighbours on both sides, which the L2 cache must still have. So
// the side with fewer tiles goes first.
void order_tiles(const GatherShape& shape, CopyTiling& tiling) {
  GatherLayout& layout = tiling.gather;
  tiling.tiles = 1;
  const auto add = [&](std::int64_t count, const Walk<4>::Offsets& strides) {
    if (count > 1) layout.grid.append(count, strides);
    tiling.tiles *= count;
  };
  // A step along the side's range, on the other side.
  const auto across = [&](const Side& side, std::int64_t CopyAxis::* stride) {
    return side.flat.rank() == 1 ? side.range * (tiling.axis(side.flat[0]).*stride) : 0;
  };
  const std::int64_t along_runs = ceil_div(shape.run.total, shape.run.range);
  const std::int64_t along_rows = shape.shares_cut ? 1 : ceil_div(shape.row.total, shape.row.range);
  const Walk<4>::Offsets next_row = {shape.row.units() * layout.source_step,
                                     across(shape.row, &CopyAxis::target), 1, 0};
  // Writes gain more from being in order than reads do.
  const bool rows_first = 2 * along_rows < along_runs;
  if (rows_first) add(along_rows, next_row);
  add(along_runs,
      {across(shape.run, &CopyAxis::source), layout.run_bytes.step, shape.shares_cut ? 1 : 0, 1});
  if (!rows_first) add(along_rows, next_row);
  for (int axis = 0; axis < tiling.rank; ++axis) {
    const auto has = [&](const Side& side) {
      return has_axis(side.whole, axis) || has_axis(side.flat, axis);
    };
    const CopyAxis& along = tiling.axis(axis);
    if (!has(shape.row) && !has(shape.run)) add(along.size, {along.source, along.target, 0, 0});
  }
}

void set_walks(const GatherShape& shape, CopyTiling& tiling) {
  GatherLayout& layout = tiling.gather;
  // Where a step along each axis leads in the staging tile: to another row, or along one.
  AxisSteps rows{};
  AxisSteps bytes{};
  std::int64_t step = tiling.unit_bytes;
  for (const Dims& list : {shape.row.whole, shape.row.flat}) {
    for (const std::int64_t axis : list) {
      const CopyAxis& along = tiling.axis(axis);
      bytes.at(axis) = std::exchange(step, step * along.size);
      if (!has_axis(shape.run.whole, axis) && !has_axis(shape.run.flat, axis)) {
        layout.run_walk.append(along.size, {bytes.at(axis), along.target});
      }
    }
  }
  step = 1;
  for (const Dims& list : {shape.run.whole, shape.run.flat}) {
    for (const std::int64_t axis : list) {
      const CopyAxis& along = tiling.axis(axis);
      if (bytes.at(axis) == 0) {
        rows.at(axis) = std::exchange(step, step * along.size);
        layout.row_walk.append(along.size, {along.source});
      }
      if (!has_axis(shape.run.flat, axis) || axis == shape.run.flat[0]) {
        layout.unit_walk.append(along.size, {rows.at(axis), bytes.at(axis)});
      }
    }
  }
}

// The places in the staging tile that a warp's lanes touch at once.
struct WarpAccess {
  struct Place {
    int row;
    int byte;
  };
  std::array<Place, kWarpThreads> places{};
  int count = 0;

  // Further along the rows, carries may undo a lucky spread, so it tries two places.
  [[nodiscard]] int conflicts(int pitch, int shift, int mask) const {
    int most = 1;
    for (const int start : {0, 3 * kPacketBytes}) {
      std::array<int, kBanks> seen{};
      std::array<int, kBanks> visits{};
      for (const Place& place : std::span(places).first(count)) {
        const int offset = start + place.row * pitch + place.byte;
        const int unit = (offset ^ ((offset >> shift) & mask)) / kBankBytes;
        if (std::exchange(seen[unit % kBanks], unit + 1) != unit + 1)
          most = std::max(most, ++visits[unit % kBanks]);
      }
    }
    return most;
  }
};

// Tries a few pitches and swizzles on the first warp's stores to the staging tile, and on its
// gather.
void choose_banks(int unit, bool searches, GatherLayout& layout) {
  const int store_bytes = store_bytes_of(unit);
  const int store_units = store_bytes / unit;
  WarpAccess reads{.count = std::min(kAllBanksBytes, layout.run_bytes.step) / store_bytes};
  WarpAccess writes{.count = kAllBanksBytes / store_bytes};
  for (int lane = 0; lane < writes.count; ++lane) {
    const auto [row, byte] = layout.unit_walk.at(lane * store_units);
    reads.places.at(lane) = {.row = to_int(row),
                             .byte = to_int(byte + (layout.row_walk.at(row)[0] & 3))};
    writes.places.at(lane) = {.row = to_int(layout.row_loads.quotient(lane)),
                              .byte = to_int(layout.row_loads.remainder(lane) * kPacketBytes)};
  }
  layout.bank_conflicts = reads.conflicts(layout.pitch, 0, 0);
  if (!searches) return;

  // Lanes that are an odd multiple of 2^n bytes apart differ in the five bits from n on. Flipping
  // the bits that pick the bank by those parts them all.
  const auto [rows_apart, bytes_apart] = layout.unit_walk.at(1);
  const int least = layout.pitch;
  const int most = layout.rows.most == 1
                       ? least
                       : least + std::min(7 * store_bytes, kMaxPaddingBytes / layout.rows.most);
  int best = std::numeric_limits<int>::max();
  for (int pitch = least; pitch <= most; pitch += store_bytes) {
    const int natural =
        std::countr_zero(static_cast<std::uint64_t>((rows_apart * pitch + bytes_apart) / unit));
    for (const int shift : {std::min(natural, kMaxSwizzleShift), 0, 3, 5}) {
      const int mask = shift == 0 ? 0 : kAllBanksBytes - store_bytes;
      const int conflicts = reads.conflicts(pitch, shift, mask);
      const int cost = conflicts * store_units + writes.conflicts(pitch, shift, mask);
      if (cost >= best) continue;
      best = cost;
      layout.pitch = pitch;
      layout.swizzle_shift = shift;
      layout.swizzle_mask = mask;
      layout.bank_conflicts = conflicts;
      if (cost == store_units + 1) return;
    }
  }
}

}  // namespace

void lay_out_gather(const GatherShape& shape, bool avoids_conflicts, CopyTiling& tiling) {
  GatherLayout& layout = tiling.gather;
  const int unit = tiling.unit_bytes;
  const int store_bytes = store_bytes_of(unit);
  const int store_units = store_bytes / unit;
  layout.source_step =
      tiling.axis(shape.row.whole.rank() > 0 ? shape.row.whole[0] : shape.row.flat[0]).source;
  share_out(shape, unit, layout);
  order_tiles(shape, tiling);
  set_walks(shape, tiling);

  const bool in_packets = layout.source_step == unit;
  const int row_bytes = layout.row_bytes.most;
  const int before = kPacketBytes - std::min(shape.row.alignment, kPacketBytes);
  // A halo may end a row inside a packet, whose rest would land on the next row of the staging
  // tile.
  layout.has_aligned_rows =
      in_packets && before == 0 && (row_bytes | layout.row_bytes.total) % kPacketBytes == 0;
  layout.row_loads =
      Divisor(in_packets ? ceil_div(before + row_bytes, kPacketBytes) : row_bytes / unit);
  layout.segments = Divisor(ceil_div(layout.run_bytes.step, segment_bytes_of(unit)));
  const int slack = shape.row.alignment < kBankBytes ? store_bytes - unit : 0;
  layout.pitch = to_int(round_up(row_bytes + slack, store_bytes));
  choose_banks(unit, avoids_conflicts, layout);

  const auto [rows, bytes] = layout.unit_walk.at(shape.period);
  layout.period = Divisor(shape.period);
  layout.period_bytes = to_int(rows * layout.pitch + bytes);
  layout.table_stores = to_int(ceil_div(shape.table_units, store_units));
  layout.table_offset = to_int(round_up(layout.rows.most * layout.pitch, kAllBanksBytes));
  const int table_bytes = layout.table_stores * store_units * store_units * 2;
  layout.rows_offset = to_int(round_up(layout.table_offset + table_bytes, kRowRecordBytes));
  layout.records_offset = to_int(
      round_up(layout.rows_offset + layout.rows.most * kRowRecordBytes, kSegmentRecordBytes));
  const std::int64_t records =
      round_up(layout.runs.most * layout.segments.value(), kSegmentsAtOnce) +
      (layout.has_edges ? 2 * layout.runs.most : 0);
  tiling.on_chip_bytes = layout.records_offset + records * kSegmentRecordBytes;
}

}  // namespace tilewright
