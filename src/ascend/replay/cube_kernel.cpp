// Replays a matrix product: global memory, L1, L0A and L0B, L0C, and out.

#include <cstring>
#include <vector>

#include "ascend/families.h"
#include "ascend/replay/cube_epilogue.h"
#include "ascend/replay/cube_feed.h"
#include "ascend/replay/machine.h"
#include "core/groups.h"

namespace tilewright::ascend {
namespace {

class CubeKernel {
 public:
  CubeKernel(Machine& machine, Core& core, const MatmulProblem& problem, const CubeTiles& tiles)
      : machine_(machine),
        core_(core),
        problem_(problem),
        tiles_(tiles),
        shared_(tiles.as_shared()),
        a_(core, problem, tiles, GemmOperand::kA),
        b_(core, problem, tiles, GemmOperand::kB),
        epilogue_(core, problem, tiles) {}

  void multiply(std::int64_t index) {
    const std::optional<MatmulTile> tile = find_tile(index);
    if (!tile) return;
    for_each_block(*tile, [&](const Block& block) {
      if (tile->is_past_groups()) {
        epilogue_.write(block, {});
      } else if (tiles_.shares_slices()) {
        const std::int64_t end =
            std::min(tile->first_slice + tiles_.slices_per_tile, tiles_.slices);
        for (std::int64_t slice = tile->first_slice; slice < end; ++slice) {
          accumulate(block, slice);
          Accumulators accumulators = shared_accumulators(block);
          if (tiles_.atomic_mode == 0) accumulators.address += slice * accumulators.slice_bytes;
          hand_over(block, accumulators, tiles_.atomic_mode == 0 ? Store::kPlain : atomic());
        }
      } else if (tiles_.uses_vector_core()) {
        const std::int64_t slot =
            times({2 * core_.id() + blocks_++ % 2, tiles_.accumulators_bytes()});
        const Accumulators accumulators{
            .address = machine_.workspace(slot, tiles_.accumulators_bytes()),
            .row_bytes = pitch(),
            .count = 1};
        for (std::int64_t slice = 0; slice < tiles_.slices; ++slice) {
          accumulate(block, slice);
          hand_over(block, accumulators, slice == 0 ? Store::kPlain : adding());
        }
        epilogue_.write(block, accumulators);
      } else {
        accumulate(block, 0);
        write_directly(block);
      }
    });
  }

  // These two take the tiles of one slice.
  void clear(std::int64_t index) {
    for_each_block(whole_tile(index), [&](const Block& block) {
      clear_accumulators(block);
      hand_over(block, shared_accumulators(block), Store::kPlain);
    });
  }
  void join(std::int64_t index) {
    for_each_block(whole_tile(index),
                   [&](const Block& block) { epilogue_.write(block, shared_accumulators(block)); });
  }

 private:
  [[nodiscard]] std::int64_t pitch() const { return 4 * tiles_.b.base; }
  [[nodiscard]] Store adding() const {
    return problem_.is_integer() ? Store::kAddIntegers : Store::kAddFloats;
  }
  [[nodiscard]] Store atomic() const {
    if (tiles_.atomic_mode == kAtomicAdd) return adding();
    throw ReplayError(fmt::format("atomic mode {} doesn't add", tiles_.atomic_mode));
  }

  [[nodiscard]] MatmulTile whole_tile(std::int64_t index) const {
    MatmulTiling unshared = shared_;
    unshared.split = SplitK::kNone;
    return tile_in_batches(problem_, unshared, index);
  }

  // With groups, the tiles are counted before their sizes are known, so some numbers have none.
  [[nodiscard]] std::optional<MatmulTile> find_tile(std::int64_t index) const {
    if (!problem_.groups.present) return tile_in_batches(problem_, shared_, index);
    for (RowRange range; range.batch <= problem_.batches;
         range.first += range.count, ++range.batch) {
      range.count = range.batch < problem_.batches ? group_size(problem_.groups, range.batch)
                                                   : problem_.m - range.first;
      const std::int64_t count = row_tiles_in(shared_, range.count) * shared_.column_tiles;
      if (index < count) return tile_in_rows(problem_, shared_, range, index);
      index -= count;
    }
    return std::nullopt;
  }

  template <class Visit>
  void for_each_block(const MatmulTile& tile, const Visit& visit) const {
    const std::int64_t columns = std::min(tiles_.b.single, problem_.n - tile.first_column);
    for (std::int64_t row = 0; row < tile.rows; row += tiles_.a.base) {
      for (std::int64_t column = 0; column < columns; column += tiles_.b.base) {
        visit(Block{.batch = tile.batch,
                    .first_row = tile.first_row + row,
                    .rows = std::min(tiles_.a.base, tile.rows - row),
                    .first_column = tile.first_column + column,
                    .columns = std::min(tiles_.b.base, columns - column)});
      }
    }
  }

  // They lie as [slice, batch, M, N].
  [[nodiscard]] Accumulators shared_accumulators(const Block& block) const {
    const std::int64_t row_bytes = shared_accumulators_row_bytes(problem_);
    return {.address = machine_.workspace(0, tiles_.workspace()) +
                       (block.batch * problem_.m + block.first_row) * row_bytes +
                       4 * block.first_column,
            .row_bytes = row_bytes,
            .slice_bytes = problem_.batches * problem_.m * row_bytes,
            .count = tiles_.atomic_mode != 0 ? 1 : tiles_.slices};
  }

  std::byte* clear_accumulators(const Block& block) {
    return core_["c0"].next_zeroed(times({round_up(block.rows, kFractalRows), pitch()}));
  }

  // Leaves the sums over one slice of K in L0C.
  void accumulate(const Block& block, std::int64_t slice) {
    std::byte* accumulators = clear_accumulators(block);
    const auto add = problem_.is_integer() ? mmad<std::int32_t> : mmad<float>;
    const std::int64_t first = slice * tiles_.slice_length;
    const std::int64_t depth = std::min(tiles_.slice_length, problem_.k - first);
    const auto corner = [&](GemmOperand operand, std::int64_t line) {
      const Matrix& matrix = problem_[operand];
      return matrix.data + problem_.offset(matrix, block.batch) + line * matrix.row_stride +
             first * matrix.column_stride;
    };
    for (std::int64_t step = 0; step * tiles_.base_k < depth; ++step) {
      a_.bring(corner(GemmOperand::kA, block.first_row), block.rows, depth, step);
      b_.bring(corner(GemmOperand::kB, block.first_column), block.columns, depth, step);
      const std::int64_t length = std::min(tiles_.base_k, depth - step * tiles_.base_k);
      if (std::max({block.rows, block.columns, length}) > kMaxMmadSize)
        throw ReplayError(
            fmt::format("an Mmad of {} x {} x {} is too large", block.rows, block.columns, length));
      add(a_.operand(block.rows, length), b_.operand(block.columns, length), block, accumulators,
          pitch());
    }
  }

  template <class Sum>
  static void mmad(const std::vector<float>& a, const std::vector<float>& b, const Block& block,
                   std::byte* accumulators, std::int64_t pitch) {
    const std::int64_t length = std::ssize(a) / block.rows;
    std::vector<Sum> line(block.columns);
    for (std::int64_t row = 0; row < block.rows; ++row) {
      std::memcpy(line.data(), accumulators + row * pitch, 4 * block.columns);
      for (std::int64_t k = 0; k < length; ++k) {
        const float factor = a[k * block.rows + row];
        // A product of two int8 is exact as a float.
        for (std::int64_t i = 0; i < block.columns; ++i)
          line[i] += static_cast<Sum>(factor * b[k * block.columns + i]);
      }
      std::memcpy(accumulators + row * pitch, line.data(), 4 * block.columns);
    }
  }

  void hand_over(const Block& block, const Accumulators& accumulators, Store mode) {
    core_.store(
        core_["c0"],
        {.address = accumulators.address,
         .bytes = 4 * block.columns,
         .levels = {{.count = block.rows, .global = accumulators.row_bytes, .local = pitch()}}},
        mode);
  }

  // The bias comes through L1 and the bias table, and the way out of L0C casts.
  void write_directly(const Block& block) {
    const Matrix& bias = problem_[GemmOperand::kBias];
    const Matrix& c = problem_[GemmOperand::kC];
    const auto bits_of_bias = [&](const std::byte* element) {
      return problem_.is_integer() ? read_element<std::uint32_t>(element)
                                   : scalar::bits_of(widen(element, bias.dtype));
    };
    if (bias.present) {
      const int bytes = size_of(bias.dtype);
      Buffer& staged = core_["bias1"].next();
      core_.load(staged, Transfer{.address = block.address(problem_, GemmOperand::kBias),
                                  .bytes = block.columns * bytes});
      Buffer& table = core_["bias_table"].next();
      for (std::int64_t i = 0; i < block.columns; ++i)
        table.put(i, bits_of_bias(staged.read(i * bytes, bytes)));
    }
    const Buffer* table = bias.present ? &core_["bias_table"] : nullptr;
    Buffer& accumulators = core_["c0"];
    for (std::int64_t row = 0; row < block.rows; ++row) {
      for (std::int64_t i = 0; i < block.columns; ++i) {
        const auto sum = accumulators.get<std::uint32_t>(i, row * pitch());
        const std::uint32_t added = bias.present ? table->get<std::uint32_t>(i) : 0;
        std::byte* result =
            accumulators.write(row * pitch() + i * size_of(c.dtype), size_of(c.dtype));
        if (problem_.is_integer()) {
          write_element(result, sum + added);
        } else {
          narrow(result, c.dtype,
                 scalar::float_epilogue(
                     sum, {.integer_bias = 0, .scale = 1, .bias = scalar::from_bits(added)}));
        }
      }
    }
    core_.store(
        accumulators,
        Transfer{.address = block.address(problem_, GemmOperand::kC),
                 .bytes = block.columns * size_of(c.dtype),
                 .levels = {{.count = block.rows, .global = c.row_stride, .local = pitch()}}});
  }

  Machine& machine_;
  Core& core_;
  const MatmulProblem& problem_;
  const CubeTiles& tiles_;
  MatmulTiling shared_;
  Feed a_;
  Feed b_;
  Epilogue epilogue_;
  std::int64_t blocks_ = 0;
};

}  // namespace

void run(const MatmulProblem& problem, const Plan& plan, Machine& machine) {
  const auto tiles = tiling_to_run<CubeTiles>(plan, machine.platform());
  if (tiles.shares_slices() && problem.groups.present)
    throw ReplayError("cores can't share K in a grouped product");
  machine.launch(plan, machine.platform().ascend.cube_cores, tiles.workspace());
  const auto pass = [&](const Split& split, auto step) {
    machine.run(split, Schedule::Dealing::kInTurn, step, problem, tiles);
  };
  const bool joins = tiles.shares_slices() && tiles.split.cores > 0;
  const Split one_slice =
      joins ? Split::even(tiles.split.tiles / tiles.slices, tiles.split.cores) : Split{};
  if (tiles.atomic_mode != 0) pass(one_slice, &CubeKernel::clear);
  pass(tiles.split, &CubeKernel::multiply);
  pass(one_slice, &CubeKernel::join);
}

}  // namespace tilewright::ascend
