#include "plan/layout/gather_shape.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "plan/layout/heuristics.h"

namespace tilewright {
namespace {

using Side = GatherShape::Side;

// Addresses in shared memory have 16 bits. This leaves room for padding the rows.
constexpr std::int64_t kMaxSharedBytes = 56 << 10;
constexpr std::int64_t kRowPadding = 6;
// Numbers of rows and runs are ints.
constexpr std::int64_t kMaxNumbered = 1 << 30;
// Beyond this cost, going unit by unit is as good.
constexpr double kHopeless = 6;

// The time that each of these loses on an H100, in bytes of a plain copy.
constexpr double kAlignedRowCost = 6;
constexpr double kRowCost = 14;
constexpr double kRunCost = 10;
constexpr double kSplitSectorCost = 90;
constexpr double kBatchCost = 2000;
constexpr double kTableUnitCost = 2;
constexpr double kHaloByteCost = 0.3;
constexpr double kIdleStoreByteCost = 0.3;
// Breaks ties.
constexpr double kFlatAxisCost = 1e-3;

std::int64_t size_of_axes(const Dims& list, const CopyTiling& tiling) {
  std::int64_t size = 1;
  for (const std::int64_t axis : list) size *= tiling.axis(axis).size;
  return size;
}

class Shaper {
 public:
  Shaper(const CopyProblem& problem, const CopyTiling& tiling, std::int64_t tile_bytes)
      : tiling_(tiling),
        source_(reinterpret_cast<std::uintptr_t>(problem.source) + tiling.source_origin),
        target_(reinterpret_cast<std::uintptr_t>(problem.target) + tiling.target_origin),
        unit_(tiling.unit_bytes),
        tile_packets_(tile_bytes / kPacketBytes) {}

  void try_axes(const Dims& in_row, const Dims& in_run) {
    GatherShape shape;
    shape.shares_cut = in_row.back() == in_run.back();
    shape.row = split(in_row, in_run, shape.shares_cut);
    shape.run = split(in_run, in_row, shape.shares_cut);
    for (const std::int64_t axis : shape.run.whole) {
      if (!has_axis(in_row, axis)) shape.rows_per_step *= tiling_.axis(axis).size;
    }
    const std::int64_t core = shape.row.inside * shape.rows_per_step;
    shape.runs_per_step = core / shape.run.inside;
    if (core * unit_ > tile_packets_ * kPacketBytes ||
        (shape.run.flat.rank() > 1 && shape.run.total * shape.rows_per_step > kMaxNumbered) ||
        (shape.row.flat.rank() > 1 && shape.row.total * shape.runs_per_step > kMaxNumbered)) {
      return;
    }

    const std::int64_t segment = segment_bytes_of(unit_) / unit_;
    const auto cut_runs = [&](std::int64_t steps) {
      shape.run.range = cut(shape.run, std::max<std::int64_t>(steps, 1), segment);
      shape.run.alignment = alignment_of(target_, &CopyAxis::target, shape.run);
      fill_tile(shape);
      if (shape.run.alignment < kSectorBytes && shape.run.range < shape.run.total)
        fill_tile(with_halo(shape));
    };
    if (shape.shares_cut) {
      // Each row may need a halo, and a packet more for its misalignment.
      const std::int64_t units = (tile_packets_ / shape.rows_per_step) * kPacketBytes / unit_;
      const std::int64_t spare =
          kPacketBytes / unit_ +
          ceil_div(kSectorBytes / unit_, shape.run.inside) * shape.row.inside;
      cut_runs(units / shape.row.inside);
      cut_runs((units - spare) / shape.row.inside);
      return;
    }
    // Runs get a few segments, or many, and rows the rest of the tile.
    const std::int64_t most =
        std::min(tile_packets_ * kPacketBytes / unit_ / core, shape.run.total);
    for (std::int64_t segments = 1, steps = 0; steps < most; segments += (segments + 1) / 2) {
      const std::int64_t wanted = std::min(segments * segment / shape.run.inside, most);
      if (std::exchange(steps, wanted) < wanted) cut_runs(wanted);
    }
  }

  [[nodiscard]] const std::optional<GatherShape>& best() const { return best_; }

 private:
  [[nodiscard]] Side split(const Dims& own, const Dims& other, bool shares_cut) const {
    int whole = own.rank() - (shares_cut ? 1 : 0);
    while (!shares_cut && whole > 0 && !has_axis(other, own[whole - 1])) --whole;
    Side side{.whole = own.slice(0, whole), .flat = own.slice(whole, own.rank())};
    side.inside = size_of_axes(side.whole, tiling_);
    side.total = size_of_axes(side.flat, tiling_);
    return side;
  }

  // An even range of at most `wanted` steps, which if possible has a multiple of `units`.
  static std::int64_t cut(const Side& side, std::int64_t wanted, std::int64_t units) {
    if (side.total <= wanted) return side.total;
    const std::int64_t even = ceil_div(side.total, ceil_div(side.total, wanted));
    for (; units > 1; units /= 2) {
      const std::int64_t range = round_up(even, units / std::gcd(units, side.inside));
      if (range <= wanted) return range;
    }
    return even;
  }

  [[nodiscard]] int alignment_of(std::uint64_t first, std::int64_t CopyAxis::* stride,
                                 const Side& side) const {
    std::uint64_t multiples = first | kSectorBytes;
    for (int axis = 0; axis < tiling_.rank; ++axis) {
      if (!has_axis(side.whole, axis) && !has_axis(side.flat, axis))
        multiples |= tiling_.axis(axis).*stride;
    }
    if (side.range < side.total) multiples |= side.units() * unit_;
    return 1 << std::countr_zero(multiples);
  }

  [[nodiscard]] GatherShape with_halo(GatherShape shape) const {
    shape.halo_units = (kSectorBytes - shape.run.alignment) / unit_;
    const std::int64_t steps = ceil_div(shape.halo_units, shape.run.inside);
    if (shape.shares_cut) {
      shape.halo_row_units = steps * shape.row.inside;
      return shape;
    }
    // Of the last step, it only needs the rows up to that of its last unit.
    std::int64_t left = shape.halo_units - (steps - 1) * shape.run.inside;
    std::int64_t rows = 1;
    for (const std::int64_t axis : shape.run.whole) {
      const std::int64_t size = tiling_.axis(axis).size;
      if (!has_axis(shape.row.whole, axis)) rows *= std::min(left, size);
      left = ceil_div(left, size);
    }
    shape.halo_rows = (steps - 1) * shape.rows_per_step + rows;
    return shape;
  }

  // Gives the rows as many packets as the tile has left for each.
  void fill_tile(GatherShape shape) {
    Side& row = shape.row;
    if (shape.shares_cut) {
      row.range = shape.run.range;
    } else {
      row.range = row.total;
      const int before =
          kPacketBytes - std::min(alignment_of(source_, &CopyAxis::source, row), kPacketBytes);
      const std::int64_t bytes =
          tile_packets_ / (shape.rows() + shape.halo_rows) * kPacketBytes - before;
      if (bytes < row.inside * unit_) return;
      row.range = cut(row, bytes / unit_ / row.inside,
                      before > 0 ? 4 / std::min(unit_, 4) : 4 * kSectorBytes / unit_);
    }
    row.alignment = alignment_of(source_, &CopyAxis::source, row);
    consider(shape);
  }

  void find_period(GatherShape& shape) const {
    const Side& run = shape.run;
    const std::int64_t run_units = run.units() + shape.halo_units;
    shape.period =
        run.flat.rank() > 0 ? run.inside : run.inside / tiling_.axis(run.whole.back()).size;
    // Rows' misalignments come round after four bytes' worth of steps along one axis.
    if (unit_ < 4 && shape.row.alignment < 4 && shape.rows() + shape.halo_rows > 1) {
      shape.period = run.flat.rank() > 1 ? run_units + kSectorBytes : shape.period * (4 / unit_);
    }
    shape.table_units =
        std::min(shape.period + segment_bytes_of(unit_) / unit_, run_units + kSectorBytes / unit_);
  }

  void consider(GatherShape& shape) {
    find_period(shape);
    const std::int64_t row_bytes = shape.row.units() * unit_;
    const std::int64_t run_bytes = shape.run.units() * unit_;
    const std::int64_t loaded =
        (shape.rows() + shape.halo_rows) * (row_bytes + shape.halo_row_units * unit_);
    const std::int64_t segments = ceil_div(run_bytes, segment_bytes_of(unit_));
    const std::int64_t shared = loaded +
                                (shape.rows() + shape.halo_rows) * (kRowPadding + kRowRecordBytes) +
                                shape.table_units * 2 * store_bytes_of(unit_) / unit_ +
                                shape.runs() * (segments + 2) * kSegmentRecordBytes;
    if (shared > kMaxSharedBytes || run_bytes < kSectorBytes) return;

    // Tail tiles make the mean smaller than a full one.
    const auto mean = [&](const Side& side) {
      return static_cast<double>(side.inside * side.total * unit_) /
             static_cast<double>(ceil_div(side.total, side.range));
    };
    const auto real = [](std::int64_t count) { return static_cast<double>(count); };
    const double row = mean(shape.row);
    const double run = mean(shape.run);
    const double tile =
        shape.shares_cut ? row * real(shape.rows())
                         : row * run * real(shape.rows_per_step) / real(shape.run.inside * unit_);
    const double unbroken =
        shape.halo_units > 0 ? real(shape.run.inside * shape.run.total * unit_) : run;
    const std::int64_t row_packets =
        ceil_div(row_bytes + shape.halo_row_units * unit_ + kPacketBytes -
                     std::min(shape.row.alignment, kPacketBytes),
                 kPacketBytes);
    const std::int64_t batches =
        ceil_div((shape.rows() + shape.halo_rows) * row_packets, kGatherLoads * kCopyThreads);
    const double narrow = 1 + 1.0 / unit_;
    shape.cost =
        (shape.row.alignment == kSectorBytes ? kAlignedRowCost : kRowCost) / row + kRunCost / run +
        (shape.run.alignment < kSectorBytes ? kSplitSectorCost / unbroken : 0) +
        (kBatchCost * narrow * real(batches) + kTableUnitCost * real(shape.table_units)) / tile +
        kHaloByteCost * (real(loaded) / real(shape.rows() * row_bytes) - 1) +
        kIdleStoreByteCost / std::min(unit_, 4) *
            (real(segments * segment_bytes_of(unit_)) / run - 1) +
        kFlatAxisCost * (shape.row.flat.rank() + shape.run.flat.rank());
    if (shape.cost < (best_ ? best_->cost : kHopeless)) best_ = shape;
  }

  const CopyTiling& tiling_;
  std::uint64_t source_;
  std::uint64_t target_;
  int unit_;
  std::int64_t tile_packets_;
  std::optional<GatherShape> best_;
};

}  // namespace

std::optional<GatherShape> shape_gather(const CopyProblem& problem, const CopyTiling& tiling,
                                        std::int64_t tile_bytes) {
  const Dims source = source_chain(tiling);
  const Dims target = target_chain(tiling);
  Shaper shaper(problem, tiling, tile_bytes);
  for (int in_row = 1; in_row <= source.rank(); ++in_row) {
    for (int in_run = 1; in_run <= target.rank(); ++in_run) {
      shaper.try_axes(source.slice(0, in_row), target.slice(0, in_run));
    }
  }
  return shaper.best();
}

}  // namespace tilewright
