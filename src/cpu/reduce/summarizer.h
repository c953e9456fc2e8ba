// One thread's summaries of a tile, and the round in which all threads' summaries meet.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/reduce/kernels.h"
#include "cpu/reduce/tile_view.h"
#include "cpu/runtime/thread_pool.h"

namespace tilewright::cpu {

/// Floats that a thread keeps for its tile, in the shape of the tile's views.
class HeldValues {
 public:
  explicit HeldValues(FiberLayout layout) : rows_(layout == FiberLayout::kRows) {}

  /// For a piece of `tile`. Rows are aligned and padded to kCpuStep, and columns are dense.
  TileView view(const Window& tile, const Window& piece) {
    const std::int64_t pitch = rows_ ? round_up(tile.length, kCpuStep) : tile.fibers;
    float* first = buffer_.reserve(pitch * (rows_ ? tile.fibers : tile.length)) +
                   (piece.first - tile.first) * (rows_ ? 1 : pitch);
    return {.first = reinterpret_cast<std::byte*>(first),
            .pitch = 4 * pitch,
            .lines = rows_ ? piece.fibers : piece.length,
            .width = rows_ ? piece.length : piece.fibers};
  }

 private:
  bool rows_;
  Buffer buffer_;
};

template <class Summary>
class Summarizer {
 public:
  /// It reads x or, if the problem has one, the total.
  Summarizer(const ReduceProblem& problem, const ReduceTiling& tiling)
      : problem_(problem),
        kernels_(summary_kernels<Summary>(problem, tiling.layout)),
        input_(problem, tiling.layout, problem.has(Role::kTotal) ? Role::kTotal : Role::kX),
        held_(tiling.layout) {}

  TileAccess& input() { return input_; }
  /// After `summarize` it has a softmax's exponentials, which are relative to their chunks' maxima.
  HeldValues& held() { return held_; }

  /// Returns the summaries as [chunk][fiber].
  const Summary* summarize(const Window& tile) {
    chunks_ = chunks_in(tile.length);
    summaries_.resize(std::max<std::size_t>(summaries_.size(), chunks_ * tile.fibers));
    for_each_piece(problem_.reduced, tile, [&](const Window& piece) {
      const bool holds = problem_.statistic == Statistic::kExponentials;
      kernels_.summarize(
          {.problem = problem_,
           .x = input_.read(piece),
           .first = piece.first,
           .exponentials = holds ? held_.view(tile, piece) : TileView{},
           .scratch = scratch_},
          summaries_.data() + (piece.first - tile.first) / kChunkLength * tile.fibers);
    });
    return summaries_.data();
  }

  /// Merges what `summarize` gave, in place, into one summary for each fiber.
  const Summary* join(const Window& tile) {
    kernels_.join(summaries_.data(), chunks_, tile.fibers, tile.fibers);
    return summaries_.data();
  }

 private:
  const ReduceProblem& problem_;
  SummaryKernels<Summary> kernels_;
  TileAccess input_;
  HeldValues held_;
  Buffer scratch_;
  ScratchVector<Summary> summaries_;
  std::int64_t chunks_ = 0;
};

/// Calls `visit(worker, window)` for every tile, with a worker for each thread.
template <class Worker, class Visit>
void for_each_tile(const ReduceProblem& problem, const ReduceTiling& tiling, const Visit& visit) {
  run_tiles(tiling.tiles(), tiling.cores, [&](TileQueue& queue) {
    Worker worker(problem, tiling);
    queue.drain([&](std::int64_t tile) { visit(worker, tile_window(problem, tiling, tile)); });
  });
}

/// The group reduce. `summarize(worker, window)` gives a tile's summary of each of its fibers, and
/// these meet in `summaries`, as [segment][fiber]. The whole fibers' summaries end up at its start,
/// and go to `finish(first_fiber, count, summaries)`.
template <class Worker, class Summary, class Summarize, class Finish>
void reduce_in_groups(const ReduceProblem& problem, const ReduceTiling& tiling, Summary* summaries,
                      const Summarize& summarize, const Finish& finish) {
  const std::int64_t fibers = problem.kept.size;
  for_each_tile<Worker>(problem, tiling, [&](Worker& worker, const Window& tile) {
    std::copy_n(summarize(worker, tile), tile.fibers,
                &summaries[tile.first / tiling.segment * fibers + tile.first_fiber]);
  });
  const auto join = summary_kernels<Summary>(problem, tiling.layout).join;
  // The helpers are still awake, so small shares pay.
  const std::int64_t share = ceil_div(kTileBytes / 4, tiling.segments * sizeof(Summary));
  const std::int64_t shares = ceil_div(fibers, share);
  run_tiles(shares, static_cast<int>(std::min<std::int64_t>(shares, tiling.cores)),
            [&](TileQueue& queue) {
              queue.drain([&](std::int64_t index) {
                const std::int64_t first = index * share;
                const std::int64_t count = std::min(share, fibers - first);
                join(&summaries[first], tiling.segments, count, fibers);
                finish(first, count, &summaries[first]);
              });
            });
}

/// Runs a problem that `needs_only_extremes`.
void find_extremes(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace);

/// Runs a problem that has a result for each element.
void normalize(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace);

}  // namespace tilewright::cpu
