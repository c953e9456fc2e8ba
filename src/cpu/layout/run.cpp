// Carries out a transpose's plan. A tile's rows may first be copied to a buffer, and its runs may
// be put together in another.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "core/bytes.h"
#include "cpu/backend.h"
#include "cpu/runtime/staging.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/simd/shuffle_kernels.h"
#include "plan/layout/tiling.h"

namespace tilewright::cpu {
namespace {

// Of a row. The hardware finds the rest of a longer one.
constexpr std::int64_t kPrefetchedBytes = 1024;

using Offsets = ScratchVector<std::int64_t>;

// The offsets of one kind of tile. Its axes are split into a Shuffle's rows and columns, and the
// rest, which number the Shuffles.
struct TileTables {
  std::int64_t row_units = 0;
  std::int64_t run_units = 0;
  Offsets source_rows;
  Offsets target_runs;
  Offsets shuffle_rows;
  Offsets shuffle_columns;
  Offsets inputs;
  Offsets outputs;
  std::int64_t element_bytes = 0;
  ShuffleLoop loop = nullptr;

  [[nodiscard]] Shuffle shuffle() const {
    return {.rows = shuffle_rows, .columns = shuffle_columns, .bytes = element_bytes};
  }
};

Offsets offsets_along(const Dims& axes, const AxisSteps& steps, const CopyTiling& tiling,
                      int kind) {
  Offsets offsets(tiling.count_of(axes, kind));
  std::int64_t done = 1;
  for (const std::int64_t axis : axes) {
    const std::int64_t end = done * tiling.extent_of(axis, kind);
    for (std::int64_t i = done; i < end; ++i) offsets[i] = offsets[i - done] + steps.at(axis);
    done = end;
  }
  return offsets;
}

// In a tensor or, with a pitch, in the buffer that has `inside` along each line and `across` down.
AxisSteps steps_of(std::int64_t CopyAxis::* stride, std::int64_t pitch, const Dims& inside,
                   const Dims& across, const CopyTiling& tiling) {
  AxisSteps steps{};
  std::ranges::transform(tiling.axes, steps.begin(), stride);
  if (pitch == 0) return steps;
  lay_out(inside, tiling.unit_bytes, tiling, steps);
  lay_out(across, pitch, tiling, steps);
  return steps;
}

// How many of a row's axes are a Shuffle's columns, and how many of a run's are its rows. The
// shorter side takes its next axis, unless the other has it.
std::array<Dims, 2> share_axes(const CopyTiling& tiling) {
  const std::array<Dims, 2> chains = {tiling.box.in_row, tiling.box.in_run};
  std::array<Dims, 2> taken = {chains[0].slice(0, 1), chains[1].slice(0, 1)};
  const auto can_grow = [&](int side) {
    const int next = taken.at(side).rank();
    return next < chains.at(side).rank() && !has_axis(taken.at(1 - side), chains.at(side)[next]);
  };
  while (can_grow(0) || can_grow(1)) {
    const int side =
        !can_grow(1) || (can_grow(0) && tiling.count_of(taken[0]) < tiling.count_of(taken[1])) ? 0
                                                                                               : 1;
    taken.at(side) = chains.at(side).slice(0, taken.at(side).rank() + 1);
  }
  return taken;
}

// `columns` and `rows` are the Shuffle's axes. With `pieces`, its columns are moved as one.
TileTables make_tables(const CopyTiling& tiling, int kind, const Dims& columns, const Dims& rows,
                       bool pieces) {
  const CopyBox& box = tiling.box;
  const auto offsets = [&](const Dims& axes, const AxisSteps& steps) {
    return offsets_along(axes, steps, tiling, kind);
  };
  const AxisSteps input =
      steps_of(&CopyAxis::source, tiling.cpu.row_pitch, box.in_row, box.rows, tiling);
  const AxisSteps output =
      steps_of(&CopyAxis::target, tiling.cpu.run_pitch, box.in_run, box.runs, tiling);
  Dims rest;
  for (const Dims& list : {box.in_run, box.runs}) {
    for (const std::int64_t axis : list) {
      if (!has_axis(columns, axis) && !has_axis(rows, axis)) rest = rest.append(axis);
    }
  }
  TileTables tables{
      .row_units = tiling.count_of(box.in_row, kind),
      .run_units = tiling.count_of(box.in_run, kind),
      .source_rows = offsets(box.rows, steps_of(&CopyAxis::source, 0, {}, {}, tiling)),
      .target_runs = offsets(box.runs, steps_of(&CopyAxis::target, 0, {}, {}, tiling)),
      .shuffle_rows = offsets(rows, input),
      .shuffle_columns = offsets(pieces ? Dims{} : columns, output),
      .inputs = offsets(rest, input),
      .outputs = offsets(rest, output),
      .element_bytes = tiling.unit_bytes * (pieces ? tiling.count_of(columns, kind) : 1)};
  tables.loop = pieces ? piece_loop() : block_loop(tables.shuffle());
  return tables;
}

TileTables make_tables(const CopyTiling& tiling, int kind) {
  const Dims& in_run = tiling.box.in_run;
  if (tiling.cpu.shuffle == CpuShuffle::kPieces)
    return make_tables(tiling, kind, {0}, in_run.slice(1, in_run.rank()), true);
  const auto [columns, rows] = share_axes(tiling);
  TileTables tables = make_tables(tiling, kind, columns, rows, false);
  if (tables.loop != nullptr) return tables;
  // Matrices too small for vectors are gathered a unit at a time, in whole runs.
  return make_tables(tiling, kind, {}, in_run, true);
}

class Worker {
 public:
  Worker(const std::byte* source, std::byte* target, const CopyTiling& tiling)
      : source_(source),
        target_(target),
        tiling_(tiling),
        write_(tiling.cpu.streams ? streaming_loop() : copy_bytes) {
    rows_.reserve(ceil_div(tiling.count_of(tiling.box.rows) * tiling.cpu.row_pitch, 4));
    runs_.reserve(ceil_div(tiling.count_of(tiling.box.runs) * tiling.cpu.run_pitch, 4));
  }

  void move_tile(std::int64_t index) {
    const auto place = tiling_.box.grid.at(index);
    const TileTables& tables = tables_for(place);
    const CpuCopy& plan = tiling_.cpu;
    const int unit = tiling_.unit_bytes;
    const std::byte* input = source_ + place[0];
    std::byte* target = target_ + place[1];
    if (plan.row_pitch != 0) {
      stage_rows(input, tables);
      input = rows_.bytes();
    }
    std::byte* output = plan.run_pitch != 0 ? runs_.bytes() : target;
    for (std::size_t i = 0; i < tables.inputs.size(); ++i) {
      tables.loop(tables.shuffle(), input + tables.inputs[i], output + tables.outputs[i]);
    }
    if (plan.run_pitch == 0) return;
    for (const std::int64_t run : tables.target_runs) {
      write_(target + run, output, tables.run_units * unit);
      output += plan.run_pitch;
    }
  }

 private:
  static void copy_bytes(std::byte* target, const std::byte* source, std::int64_t bytes) {
    std::memcpy(target, source, bytes);
  }

  void stage_rows(const std::byte* tile, const TileTables& tables) const {
    const int unit = tiling_.unit_bytes;
    const int ahead = tiling_.cpu.rows_ahead;
    const std::int64_t step = tiling_.axis(tiling_.box.in_row[0]).source;
    const Offsets& rows = tables.source_rows;
    for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
      if (ahead > 0 && row + ahead < std::ssize(rows)) {
        const std::int64_t bytes = std::min(tables.row_units * unit, kPrefetchedBytes);
        for (std::int64_t at = 0; at < bytes; at += kCacheLineBytes)
          hwy::Prefetch(tile + rows[row + ahead] + at);
      }
      copy_strided(rows_.bytes() + row * tiling_.cpu.row_pitch, unit, tile + rows[row], step, unit,
                   tables.row_units);
    }
  }

  const TileTables& tables_for(const decltype(CopyBox::grid)::Offsets& place) {
    const int kind = tiling_.box.kind_at(place);
    std::optional<TileTables>& tables = tables_.at(kind);
    if (!tables) tables = make_tables(tiling_, kind);
    return *tables;
  }

  const std::byte* source_;
  std::byte* target_;
  const CopyTiling& tiling_;
  CopyLoop write_;
  std::array<std::optional<TileTables>, CopyBox::kKinds> tables_;
  Buffer rows_;
  Buffer runs_;
};

// `source` is null for zeros.
void move_units(const std::byte* source, std::byte* target, const CopyTiling& tiling,
                TileQueue& queue) {
  static constexpr SixteenBytes kZero{};
  const Walk<2> walk = tiling.unit_walk();
  const CopyAxis& inner = tiling.axes[0];
  const CopyAxis outer = tiling.rank > 1 ? tiling.axes[1] : CopyAxis{};
  const RowStrides from =
      source == nullptr ? RowStrides{} : RowStrides{.column = inner.source, .row = outer.source};
  queue.drain([&](std::int64_t tile) {
    const std::int64_t end = std::min((tile + 1) * tiling.units_per_tile, tiling.units());
    for (std::int64_t index = tile * tiling.units_per_tile; index < end;) {
      const auto [count, rows] = block_from(index, end - index, inner.size, outer.size);
      const auto offsets = walk.at(index);
      copy_rows(
          target + offsets[1], {.column = inner.target, .row = outer.target},
          source == nullptr ? reinterpret_cast<const std::byte*>(&kZero) : source + offsets[0],
          from, tiling.unit_bytes, count, rows);
      index += count * rows;
    }
  });
}

}  // namespace

void run(const CopyProblem& problem, const CopyTiling& tiling, std::byte* /*workspace*/) {
  const std::byte* source = problem.clears ? nullptr : problem.source + tiling.source_origin;
  std::byte* target = problem.target + tiling.target_origin;
  run_tiles(tiling.tiles, tiling.cores, [&](TileQueue& queue) {
    if (tiling.goes_by_units()) {
      move_units(source, target, tiling, queue);
      return;
    }
    Worker worker(source, target, tiling);
    queue.drain([&](std::int64_t tile) { worker.move_tile(tile); });
    hwy::FlushStream();
  });
}

}  // namespace tilewright::cpu
