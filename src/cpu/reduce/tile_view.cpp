#include "cpu/reduce/tile_view.h"

#include <cstdlib>
#include <utility>

#include "plan/hardware.h"

namespace tilewright::cpu {
namespace {

// A window's extent along the kept or the reduced axes, and the step along them in a view.
struct Side {
  const AxisGroup* axes;
  std::int64_t first;
  std::int64_t count;
  std::int64_t step;

  [[nodiscard]] std::int64_t straight_from(std::int64_t done) const {
    return std::min(axes->straight_from(first + done), count - done);
  }

  // How many runs lie one stride apart, if the `length` elements from `done` are a whole one.
  [[nodiscard]] std::int64_t runs_from(std::int64_t done, std::int64_t length) const {
    if (axes->rank == 1 || length != axes->run()) return 1;
    const Divisor& runs = axes->axes[1].size;
    const Divisor& run = axes->axes[0].size;
    return std::min<std::int64_t>(runs.value() - runs.remainder(run.quotient(first + done)),
                                  run.quotient(count - done));
  }
};

}  // namespace

Window tile_window(const ReduceProblem& problem, const ReduceTiling& tiling, std::int64_t tile) {
  // Neighbouring tiles follow memory.
  const bool rows = tiling.layout == FiberLayout::kRows;
  const std::int64_t fiber_tile = rows ? tile / tiling.segments : tile % tiling.fiber_tiles;
  const std::int64_t first =
      (rows ? tile % tiling.segments : tile / tiling.fiber_tiles) * tiling.segment;
  const std::int64_t band_tiles = ceil_div(tiling.band, tiling.tile_fibers);
  const std::int64_t in_band = fiber_tile % band_tiles * tiling.tile_fibers;
  return {.first_fiber = fiber_tile / band_tiles * tiling.band + in_band,
          .fibers = std::min(tiling.tile_fibers, tiling.band - in_band),
          .first = first,
          .length = std::min(tiling.segment, problem.reduced.size - first)};
}

TileView TileAccess::locate(const Window& window) {
  const AxisGroup& along = rows_ ? problem_.reduced : problem_.kept;
  const AxisGroup& across = rows_ ? problem_.kept : problem_.reduced;
  const std::int64_t bytes = problem_.bytes(role_);
  TileView view{.first = nullptr,
                .pitch = across.stride(role_),
                .lines = rows_ ? window.fibers : window.length,
                .width = rows_ ? window.length : window.fibers};
  if (window.length > 0 && (along.stride(role_) == bytes || view.width == 1) &&
      (problem_.kept.straight_from(window.first_fiber) >= window.fibers ||
       problem_.kept.is_straight(role_)) &&
      problem_.reduced.straight_from(window.first) >= window.length) {
    view.first =
        problem_.address(role_, window.first_fiber) + problem_.reduced.offset(role_, window.first);
  } else {
    view.pitch = view.width * bytes;
    // Lines of columns are filled side by side, so they mustn't fall into the same sets of L1.
    if (!rows_ && view.pitch % (8 * kCacheLineBytes) == 0) view.pitch += kCacheLineBytes;
    copy_.reserve(ceil_div(view.lines * view.pitch, 4));
    view.first = copy_.bytes();
  }
  return view;
}

void TileAccess::copy(const Window& window, const TileView& view, bool inward) const {
  const int bytes = problem_.bytes(role_);
  Side inner{.axes = &problem_.reduced,
             .first = window.first,
             .count = window.length,
             .step = rows_ ? bytes : view.pitch};
  Side outer{.axes = &problem_.kept,
             .first = window.first_fiber,
             .count = window.fibers,
             .step = rows_ ? view.pitch : bytes};
  const auto is_contiguous = [&](const Side& side) {
    return side.axes->stride(role_) == bytes && side.step == bytes;
  };
  // The inner loop takes runs that move as vectors, or else the longer ones.
  const auto merit = [&](const Side& side) {
    const std::int64_t run = std::min(side.count, side.axes->run());
    return std::pair(is_contiguous(side) && run * bytes >= kShortestVectorRow, run);
  };
  if (merit(outer) > merit(inner)) std::swap(inner, outer);
  // Strided lines share cache lines, which short runs leave in L1 for the next.
  const std::int64_t longest = is_contiguous(inner) ? inner.count : kChunkLength;
  for (std::int64_t done = 0; done < inner.count;) {
    const std::int64_t count = std::min(inner.straight_from(done), longest);
    // If there are fewer lines than whole runs ahead, the runs go together instead.
    const std::int64_t runs = inner.runs_from(done, count);
    const bool by_runs = runs > outer.count;
    const RowStrides own_strides{
        .column = inner.axes->stride(role_),
        .row = by_runs ? inner.axes->axes[1].strides[role_] : outer.axes->stride(role_)};
    const RowStrides packed_strides{.column = inner.step,
                                    .row = by_runs ? count * inner.step : outer.step};
    std::byte* start =
        problem_.operands[role_].data + inner.axes->offset(role_, inner.first + done);
    for (std::int64_t line = 0; line < outer.count;) {
      const std::int64_t lines = by_runs ? 1 : outer.straight_from(line);
      const std::int64_t rows = by_runs ? runs : lines;
      std::byte* own = start + outer.axes->offset(role_, outer.first + line);
      std::byte* packed = view.first + done * inner.step + line * outer.step;
      if (inward) {
        copy_rows(packed, packed_strides, own, own_strides, bytes, count, rows);
      } else {
        copy_rows(own, own_strides, packed, packed_strides, bytes, count, rows);
      }
      line += lines;
    }
    done += by_runs ? runs * count : count;
  }
}

}  // namespace tilewright::cpu
