// Carries out a product's plan: threads claim tiles, and step through each along K.

#include <algorithm>
#include <cstring>

#include "core/groups.h"
#include "cpu/backend.h"
#include "cpu/matmul/epilogue.h"
#include "cpu/matmul/mainloop.h"
#include "cpu/runtime/thread_pool.h"

namespace tilewright::cpu {
namespace {

// The tiles of a batch, or of each group and then of the rows after the last.
class TileList {
 public:
  TileList(const MatmulProblem& problem, const MatmulTiling& tiling)
      : problem_(problem), tiling_(tiling) {
    if (!problem.groups.present) return;
    ranges_.reserve(problem.batches + 1);
    first_tiles_.reserve(problem.batches + 2);
    first_tiles_.push_back(0);
    std::int64_t row = 0;
    for (std::int64_t group = 0; group <= problem.batches; ++group) {
      const std::int64_t rows =
          group < problem.batches ? group_size(problem.groups, group) : problem.m - row;
      ranges_.push_back({.batch = group, .first = std::exchange(row, row + rows), .count = rows});
      first_tiles_.push_back(first_tiles_.back() +
                             row_tiles_in(tiling, rows) * tiling.column_tiles);
    }
  }

  [[nodiscard]] std::int64_t size() const {
    return problem_.groups.present ? first_tiles_.back() : tiling_.tiles;
  }

  MatmulTile operator[](std::int64_t index) const {
    if (!problem_.groups.present) return tile_in_batches(problem_, tiling_, index);
    const auto group = std::ranges::upper_bound(first_tiles_, index) - first_tiles_.begin() - 1;
    return tile_in_rows(problem_, tiling_, ranges_[group], index - first_tiles_[group]);
  }

 private:
  const MatmulProblem& problem_;
  const MatmulTiling& tiling_;
  ScratchVector<RowRange> ranges_;
  ScratchVector<std::int64_t> first_tiles_;
};

class Worker {
 public:
  Worker(const MatmulProblem& problem, const MatmulTiling& tiling, std::byte* shared_accumulators)
      : problem_(problem), tiling_(tiling), shared_accumulators_(shared_accumulators) {}

  /// Writes a tile's results or, if cores share K, its slice's accumulators.
  void multiply(const MatmulTile& tile) {
    const std::int64_t columns = columns_of(tile);
    if (tile.is_past_groups()) {
      epilogue_.write_zeros(tile, columns);
      return;
    }
    if (tiling_.kernel == MatmulKernel::kNarrow) {
      multiply_narrow(tile);
      return;
    }
    const Accumulators totals = accumulators_in(totals_, tile);
    add_up_slices(tile, totals);
    if (tiling_.shares_slices()) {
      copy(tile, totals, shared(tile, tile.first_slice));
    } else {
      epilogue_.write(tile, columns, totals);
    }
  }

  /// Writes a tile's results from the accumulators that cores have left for it.
  void join(const MatmulTile& tile) {
    const Accumulators totals = accumulators_in(totals_, tile);
    copy(tile, shared(tile, 0), totals);
    for (std::int64_t slice = 1; slice < tiling_.slices; ++slice) {
      add(tile, shared(tile, slice), totals);
    }
    epilogue_.write(tile, columns_of(tile), totals);
  }

 private:
  [[nodiscard]] std::int64_t columns_of(const MatmulTile& tile) const {
    return std::min(tiling_.tile_columns, problem_.n - tile.first_column);
  }

  Accumulators accumulators_in(Buffer& buffer, const MatmulTile& tile) const {
    return reserve_accumulators(buffer, tile.rows, columns_of(tile));
  }

  [[nodiscard]] Accumulators shared(const MatmulTile& tile, std::int64_t slice) const {
    const Accumulators all{.data = shared_accumulators_,
                           .row_stride = shared_accumulators_row_bytes(problem_)};
    return all.from((slice * problem_.batches + tile.batch) * problem_.m + tile.first_row,
                    tile.first_column);
  }

  void copy(const MatmulTile& tile, Accumulators source, Accumulators target) const {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      std::memcpy(target.from(row, 0).data, source.from(row, 0).data, 4 * columns_of(tile));
    }
  }

  void add(const MatmulTile& tile, Accumulators accumulators, Accumulators totals) const {
    for (std::int64_t row = 0; row < tile.rows; ++row) {
      kernels_.add(accumulators.from(row, 0).data, columns_of(tile), totals.from(row, 0).data);
    }
  }

  // Along all of the tile's slices.
  [[nodiscard]] Lines lines_of(GemmOperand operand, const MatmulTile& tile, std::int64_t first,
                               std::int64_t count) const {
    const Matrix& matrix = problem_[operand];
    const Lines all{
        .data = matrix.data + problem_.offset(matrix, tile.batch) + first * matrix.row_stride,
        .line_stride = matrix.row_stride,
        .depth_stride = matrix.column_stride,
        .count = count,
        .depth = problem_.k};
    return all.along(tile.first_slice * tiling_.slice_length,
                     (tile.end_slice - tile.first_slice) * tiling_.slice_length);
  }

  void multiply_narrow(MatmulTile tile) {
    tile.batch *= tiling_.cpu.tile_matrices;
    const Matrices matrices{
        .count = std::min(tiling_.cpu.tile_matrices, problem_.batches - tile.batch),
        .a_stride = problem_[GemmOperand::kA].batch_strides[0],
        .b_stride = problem_[GemmOperand::kB].batch_strides[0]};
    const std::int64_t n = problem_.n;
    const Matrix& c = problem_[GemmOperand::kC];
    const bool is_one_line =
        epilogue_.joins_rows() &&
        (matrices.count == 1 || c.batch_strides[0] == tile.rows * n * c.column_stride);
    const std::int64_t pitch = is_one_line ? n : round_up(n, kVectorColumns);
    totals_.reserve(matrices.count * tile.rows * pitch + kCpuStep);
    const Accumulators sums{.data = totals_.bytes(), .row_stride = 4 * pitch};
    kernels_.narrow(lines_of(GemmOperand::kA, tile, tile.first_row, tile.rows),
                    lines_of(GemmOperand::kB, tile, 0, n), matrices, sums);
    if (is_one_line) {
      epilogue_.write_line(tile, matrices.count * tile.rows * n, sums.data);
      return;
    }
    for (std::int64_t index = 0; index < matrices.count; ++index, ++tile.batch)
      epilogue_.write(tile, n, sums.from(index * tile.rows, 0));
  }

  void add_up_slices(const MatmulTile& tile, Accumulators totals) {
    if (problem_.k == 0) {  // The operands may have no memory to point into.
      std::memset(totals.data, 0, tile.rows * totals.row_stride);
      return;
    }
    const Lines a = lines_of(GemmOperand::kA, tile, tile.first_row, tile.rows);
    const Lines b = lines_of(GemmOperand::kB, tile, tile.first_column, columns_of(tile));
    const std::int64_t length = tiling_.slice_length;
    if (tiling_.kernel == MatmulKernel::kDots) {
      kernels_.dots(a, b, length, totals);
      return;
    }
    const Summation summation{.problem = &problem_,
                              .batch = tile.batch,
                              .row = tile.first_row,
                              .column = tile.first_column};
    mainloop_.multiply(a.along(0, length), b.along(0, length), summation, totals);
    for (std::int64_t k = length; k < a.depth; k += length) {
      const Accumulators accumulators = accumulators_in(slice_accumulators_, tile);
      mainloop_.multiply(a.along(k, length), b.along(k, length), summation, accumulators);
      add(tile, accumulators, totals);
    }
  }

  const MatmulProblem& problem_;
  const MatmulTiling& tiling_;
  std::byte* shared_accumulators_;
  MatmulKernels kernels_ = matmul_kernels(problem_);
  Mainloop mainloop_{tiling_, kernels_};
  Epilogue epilogue_{problem_, kernels_};
  Buffer totals_;
  Buffer slice_accumulators_;
};

}  // namespace

void run(const MatmulProblem& problem, const MatmulTiling& tiling, std::byte* workspace) {
  const auto for_each_tile = [&](const MatmulTiling& cut, void (Worker::*work)(const MatmulTile&)) {
    const TileList tiles(problem, cut);
    const auto threads = static_cast<int>(std::min<std::int64_t>(tiling.cores, tiles.size()));
    run_tiles(tiles.size(), threads, [&](TileQueue& queue) {
      Worker worker(problem, tiling, workspace);
      queue.drain([&](std::int64_t index) { (worker.*work)(tiles[index]); });
    });
  };
  for_each_tile(tiling, &Worker::multiply);
  if (!tiling.shares_slices()) return;
  MatmulTiling whole = tiling;
  whole.split = SplitK::kInOrder;
  whole.tiles /= tiling.slices;
  for_each_tile(whole, &Worker::join);
}

}  // namespace tilewright::cpu
