// Replays a transpose.

#include <cstring>
#include <vector>

#include "ascend/families.h"
#include "ascend/replay/machine.h"
#include "plan/layout/heuristics.h"

namespace tilewright::ascend {
namespace {

// Axes `first` to `end` of a box, with their steps in two layouts.
std::vector<Level> levels_of(const Extents& extents, int first, int end, const Extents& global,
                             const Extents& local) {
  std::vector<Level> levels;
  for (int axis = first; axis < end; ++axis)
    levels.push_back(
        {.count = extents.at(axis), .global = global.at(axis), .local = local.at(axis)});
  return levels;
}

class CopyKernel {
 public:
  CopyKernel(Machine& machine, Core& core, const CopyProblem& problem, const CopyTiles& tiles)
      : core_(core),
        problem_(problem),
        tiles_(tiles),
        run_axes_(static_cast<int>(std::min<std::int64_t>(tiles.write_axes, tiles.axes()))) {
    set_axes(problem, machine.platform().techniques, merged_);
    if (!tiles.is(CopyMethod::kGather)) return;
    if (!is_new(machine.platform())) throw ReplayError("only 3510 has a gather");
    if (!tiles.indices_fit())
      throw ReplayError(fmt::format("overflow: a gather's indices reach {}", tiles.largest_index));
    make_tables();
  }

  void move(std::int64_t tile) {
    Extents extents{};
    auto* source = const_cast<std::byte*>(problem_.source);  // NOLINT(*-const-cast): only read.
    Transfer in{.address = source + merged_.source_origin,
                .bytes = tiles_.element_bytes,
                .compact = tiles_.is(CopyMethod::kGather)};
    Transfer out{.address = problem_.target + merged_.target_origin, .bytes = tiles_.element_bytes};
    for (int axis = 0; axis < tiles_.axes(); ++axis) {
      const std::int64_t count = ceil_div(tiles_.sizes.at(axis), tiles_.tile.at(axis));
      const std::int64_t first = tile % count * tiles_.tile.at(axis);
      tile /= count;
      extents.at(axis) = std::min(tiles_.tile.at(axis), tiles_.sizes.at(axis) - first);
      if (!problem_.clears) in.address += first * tiles_.source_strides.at(axis);
      out.address += first * tiles_.target_strides.at(axis);
    }
    const TileLayout loaded = tiles_.loaded(extents);
    const TileLayout stored = tiles_.stored(extents);
    in.levels = levels_of(extents, 0, tiles_.axes(), tiles_.source_strides, loaded.steps);
    out.levels = levels_of(extents, 0, tiles_.axes(), tiles_.target_strides, stored.steps);

    Buffer& x = core_["x"].next();
    if (problem_.clears) {
      std::fill_n(x.write_vector(0, loaded.bytes), loaded.bytes, std::byte{});
    } else if (tiles_.is(CopyMethod::kNddma)) {
      core_.load_strided(x, in);
    } else {
      core_.load(x, in);
    }
    if (!tiles_.permutes_in_ub()) {
      core_.store(x, out);
      return;
    }
    const Buffer& y = core_["y"].next();
    (this->*(tiles_.is(CopyMethod::kGather) ? &CopyKernel::gather : &CopyKernel::transpose_blocks))(
        extents, loaded, stored);
    core_.store(y, out);
  }

 private:
  // A bit for each axis with a tail, which is set if the tile is that tail.
  [[nodiscard]] std::int64_t phase_of(const Extents& extents) const {
    std::int64_t phase = 0;
    for (int axis = tiles_.axes() - 1; axis >= 0; --axis) {
      if (tiles_.has_tail(axis))
        phase = 2 * phase + (extents.at(axis) < tiles_.tile.at(axis) ? 1 : 0);
    }
    return phase;
  }

  void make_tables() {
    Buffer& indices = core_["indices"];
    for (std::int64_t phase = 0; phase < tiles_.index_phases; ++phase) {
      Extents extents = tiles_.tile;
      std::int64_t bits = phase;
      for (int axis = 0; axis < tiles_.axes(); ++axis) {
        if (!tiles_.has_tail(axis)) continue;
        if (bits % 2 == 1) extents.at(axis) = tiles_.tails.at(axis);
        bits /= 2;
      }
      const std::int64_t table = times({phase, tiles_.table_bytes()});
      indices.write(table, tiles_.table_bytes());  // Bounds the loop below.
      const std::vector<Level> run = levels_of(extents, 0, run_axes_, tiles_.loaded(extents).steps,
                                               tiles_.stored(extents).steps);
      for_each_point(run, [&](std::int64_t from, std::int64_t to) {
        const std::int64_t index = from / tiles_.element_bytes;
        const std::int64_t at = to / tiles_.element_bytes;
        if (tiles_.index_bytes() == 2) {
          indices.put(at, static_cast<std::uint16_t>(index), table);
        } else {
          indices.put(at, static_cast<std::uint32_t>(index), table);
        }
      });
    }
  }

  // One table serves each run of the tile, with an offset added.
  void gather(const Extents& extents, const TileLayout& loaded, const TileLayout& stored) {
    const Buffer& x = core_["x"];
    const Buffer& indices = core_["indices"];
    Buffer& y = core_["y"];
    const std::int64_t bytes = tiles_.element_bytes;
    const std::int64_t table = phase_of(extents) * tiles_.table_bytes();
    std::int64_t length = 1;
    for (int axis = 0; axis < run_axes_; ++axis) length *= extents.at(axis);
    for_each_point(levels_of(extents, run_axes_, tiles_.axes(), loaded.steps, stored.steps),
                   [&](std::int64_t from, std::int64_t to) {
                     std::byte* run = y.write_vector(to, length * bytes);
                     for (std::int64_t i = 0; i < length; ++i) {
                       const std::int64_t index = tiles_.index_bytes() == 2
                                                      ? indices.get<std::uint16_t>(i, table)
                                                      : indices.get<std::uint32_t>(i, table);
                       std::memcpy(run + i * bytes, x.read(from + index * bytes, bytes), bytes);
                     }
                   });
  }

  // Whole blocks are moved, so both buffers must have room for the padding, which is never stored.
  void transpose_blocks(const Extents& extents, const TileLayout& loaded,
                        const TileLayout& stored) {
    const Buffer& x = core_["x"];
    Buffer& y = core_["y"];
    static_cast<void>(x.read_vector(loaded.bytes, 0));
    y.write_vector(stored.bytes, 0);
    const std::int64_t bytes = tiles_.element_bytes;
    for_each_point(levels_of(extents, 0, tiles_.axes(), loaded.steps, stored.steps),
                   [&](std::int64_t from, std::int64_t to) {
                     std::memcpy(y.write(to, bytes), x.read(from, bytes), bytes);
                   });
  }

  Core& core_;
  const CopyProblem& problem_;
  const CopyTiles& tiles_;
  CopyTiling merged_;
  int run_axes_;
};

}  // namespace

void run(const CopyProblem& problem, const Plan& plan, Machine& machine) {
  const auto tiles = tiling_to_run<CopyTiles>(plan, machine.platform());
  machine.launch(plan, machine.platform().cores, CopyTiles::workspace());
  machine.run(tiles.split, Schedule::Dealing::kInRuns, &CopyKernel::move, problem, tiles);
}

}  // namespace tilewright::ascend
