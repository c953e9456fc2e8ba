// Carries out an elementwise plan, strip by strip. An operand that isn't contiguous, or not of a
// dtype that the function's loop takes, passes through buffers in L1.

#include <hwy/cache_control.h>
#include <bit>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "cpu/backend.h"
#include "cpu/elementwise/kernels.h"
#include "cpu/runtime/staging.h"
#include "cpu/runtime/thread_pool.h"
#include "plan/elementwise/tiling.h"

namespace tilewright::cpu {
namespace {

using Layout = ElementwiseTiling::Operand;

// Calls `copy(done, offset, strides, length, rows)` for the blocks of rows that together are
// `count` elements from `first` on.
template <class Copy>
void for_each_block(const Layout& layout, std::int64_t first, std::int64_t count,
                    const Copy& copy) {
  const int rank = layout.shape.rank();
  const RowStrides strides{.column = layout.stride(),
                           .row = rank > 1 ? layout.strides[rank - 2] : 0};
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t index = first + done;
    const auto [length, rows] =
        block_from(index, count - done, layout.run(), rank > 1 ? layout.shape[rank - 2] : 1);
    copy(done, layout.walk.at(index)[0], strides, length, rows);
    done += length * rows;
  }
}

// The loop of the function itself, and the dtype that it needs of each operand.
struct Recipe {
  StripLoop loop = nullptr;
  std::array<DType, kMaxOperands> dtypes{};
  // From an input to that dtype, or from that to the result's.
  std::array<StripLoop, kMaxOperands> conversions{};
};

StripLoop conversion(DType source, DType target) {
  return is_float_cast(source, target) ? float_cast_loop(target) : cast_loop(source, target);
}

StripLoop main_loop(const ElementwiseProblem& problem, const ElementwiseTiling& tiling) {
  const DType result = problem.operands[0].dtype;
  const DType input = cpu_loop_dtype(problem, 1);
  switch (problem.lanes) {
    case Lanes::kFloats:
      return float_loop(problem.function);
    case Lanes::kLibrary:
      if (const auto& exponent = problem.operands[2]; problem.function == Function::kPow &&
                                                      exponent.is_number &&
                                                      exponent.dtype == DType::kFloat32) {
        const StripLoop loop =
            power_loop(std::bit_cast<float>(static_cast<std::uint32_t>(exponent.bits)));
        if (loop != nullptr) return loop;
      }
      return library_loop(problem.function);
    case Lanes::kCast:
      return conversion(input, result);
    case Lanes::kLookup:
      return lookup_loop(input, result, tiling.stages_table);
    default:
      return integer_loop(problem.lanes, problem.function, result);
  }
}

Recipe recipe_for(const ElementwiseProblem& problem, const ElementwiseTiling& tiling) {
  Recipe recipe{.loop = main_loop(problem, tiling)};
  for (int index = 0; index <= problem.inputs; ++index) {
    const DType own = problem.operands.at(index).dtype;
    const DType needed = recipe.dtypes.at(index) = cpu_loop_dtype(problem, index);
    if (own == needed) continue;
    recipe.conversions.at(index) = index == 0 ? conversion(needed, own) : conversion(own, needed);
  }
  return recipe;
}

class Worker {
 public:
  Worker(const ElementwiseProblem& problem, const ElementwiseTiling& tiling, const Recipe& recipe)
      : problem_(problem), tiling_(tiling), recipe_(recipe), table_(problem.table) {
    if (tiling.stages_table) stage_table();
  }

  void run_tile(std::int64_t tile) {
    const Dims& shape = tiling_.shape;
    const std::int64_t end = std::min((tile + 1) * tiling_.tile, tiling_.count);
    for (std::int64_t first = tile * tiling_.tile; first < end;) {
      const std::int64_t most = std::min(end - first, tiling_.strip);
      const auto [count, rows] =
          tiling_.follows_rows ? block_from(first, most, shape.back(), shape[shape.rank() - 2])
                               : RowBlock{.count = most, .rows = 1};
      run_strip({.first = first, .rows = rows, .count = count});
      first += rows * count;
    }
  }

 private:
  // Consecutive elements. Unless they are fewer than a step, a loop can take them where they lie.
  struct Part {
    std::int64_t first;
    std::int64_t rows = 1;
    std::int64_t count = 0;

    [[nodiscard]] std::int64_t size() const { return rows * count; }
    [[nodiscard]] bool is_short() const { return count < kCpuStep; }
  };

  struct Buffers {
    Buffer gathered;
    Buffer converted;
    Buffer periods;
  };

  static std::byte* room(Buffer& buffer, std::int64_t count, DType dtype) {
    buffer.reserve(ceil_div(round_up(count, kCpuStep) * size_of(dtype), 4));
    return buffer.bytes();
  }

  void stage_table() {
    const DType dtype = problem_.operands[0].dtype;
    const int bytes = size_of(dtype);
    std::byte* staged = room(staged_table_, table_.size + 1, dtype);
    copy_strided(staged, bytes, table_.data, table_.stride, bytes, table_.size);
    std::memcpy(staged + table_.size * bytes, &table_.fill, bytes);
    table_.data = staged;
  }

  void gather(int index, std::int64_t first, std::int64_t count, std::byte* buffer) const {
    const Layout& layout = tiling_.operands.at(index);
    const std::byte* data = problem_.operands.at(index).data + layout.origin;
    const int bytes = size_of(problem_.operands.at(index).dtype);
    for_each_block(layout, first, count,
                   [&](auto done, auto offset, RowStrides strides, auto length, auto rows) {
                     copy_rows(buffer + done * bytes, {.column = bytes, .row = length * bytes},
                               data + offset, strides, bytes, length, rows);
                   });
  }

  void scatter(const Part& part, const std::byte* buffer) const {
    const Layout& layout = tiling_.operands[0];
    std::byte* data = problem_.operands[0].data + layout.origin;
    const int bytes = size_of(problem_.operands[0].dtype);
    for_each_block(layout, part.first, part.size(),
                   [&](auto done, auto offset, RowStrides strides, auto length, auto rows) {
                     copy_rows(data + offset, strides, buffer + done * bytes,
                               {.column = bytes, .row = length * bytes}, bytes, length, rows);
                   });
  }

  // Where a part starts in an operand, and the stride between its rows.
  [[nodiscard]] std::pair<std::byte*, std::int64_t> locate(int index, const Part& part) const {
    const Layout& layout = tiling_.operands.at(index);
    const auto offsets = layout.walk.at(std::array{part.first, part.first + part.count});
    return {problem_.operands.at(index).data + layout.origin + offsets[0][0],
            offsets[1][0] - offsets[0][0]};
  }

  ElementStrip::Input fetch(int index, const Part& part) {
    const ElementwiseProblem::Operand& operand = problem_.operands.at(index);
    const Layout& layout = tiling_.operands.at(index);
    Buffers& buffers = buffers_.at(index);
    const int bytes = size_of(operand.dtype);
    ElementStrip::Input input{.row_stride = part.count * bytes,
                              .dtype = operand.dtype,
                              .repeats = layout.reach <= Reach::kRepeated};
    if (layout.reach == Reach::kNumber) {
      input.data = reinterpret_cast<const std::byte*>(&operand.bits);
      input.row_stride = 0;
    } else if (input.repeats || (layout.reach == Reach::kPacked && !part.is_short())) {
      std::tie(input.data, input.row_stride) = locate(index, part);
    } else if (layout.reach == Reach::kPeriodic && !part.is_short()) {
      if (buffers.periods.bytes() == nullptr) {
        const std::int64_t length = std::min(layout.period + tiling_.strip, tiling_.count);
        gather(index, 0, length, room(buffers.periods, length, operand.dtype));
      }
      input.data = buffers.periods.bytes() + part.first % layout.period * bytes;
    } else {
      std::byte* gathered = room(buffers.gathered, part.size(), operand.dtype);
      if (part.is_short()) std::memset(gathered, 0, std::size_t{kCpuStep} * bytes);
      gather(index, part.first, part.size(), gathered);
      input.data = gathered;
    }
    return input;
  }

  // Returns the strip's result, as the input of another loop.
  static ElementStrip::Input run_into(Buffer& buffer, DType dtype, StripLoop loop,
                                      ElementStrip strip) {
    strip.result = room(buffer, strip.rows * strip.count, dtype);
    strip.row_stride = strip.count * size_of(dtype);
    strip.dtype = dtype;
    loop(strip);
    return {.data = strip.result, .row_stride = strip.row_stride, .dtype = dtype};
  }

  void run_strip(const Part& part) {
    ElementStrip strip{.rows = part.rows,
                       .count = std::max<std::int64_t>(part.count, kCpuStep),
                       .prefetches = tiling_.loads_first,
                       .table = table_};
    for (int index = 1; index <= problem_.inputs; ++index) {
      ElementStrip::Input input = fetch(index, part);
      if (const StripLoop convert = recipe_.conversions.at(index)) {
        input = run_into(buffers_.at(index).converted, recipe_.dtypes.at(index), convert,
                         {.inputs = {input},
                          .rows = strip.rows,
                          .count = strip.count,
                          .prefetches = strip.prefetches});
      }
      strip.inputs.at(index - 1) = input;
    }
    StripLoop loop = recipe_.loop;
    if (recipe_.conversions[0] != nullptr) {
      strip.inputs[0] = run_into(buffers_[0].converted, recipe_.dtypes[0], loop, strip);
      strip.prefetches = false;
      loop = recipe_.conversions[0];
    }
    const DType dtype = problem_.operands[0].dtype;
    if (part.is_short() || tiling_.operands[0].reach != Reach::kPacked) {
      scatter(part, run_into(buffers_[0].gathered, dtype, loop, strip).data);
      return;
    }
    std::tie(strip.result, strip.row_stride) = locate(0, part);
    strip.dtype = dtype;
    strip.streams = tiling_.streams;
    loop(strip);
  }

  const ElementwiseProblem& problem_;
  const ElementwiseTiling& tiling_;
  const Recipe& recipe_;
  LookupTable table_;
  Buffer staged_table_;
  std::array<Buffers, kMaxOperands> buffers_;
};

}  // namespace

void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling,
         std::byte* /*workspace*/) {
  const Recipe recipe = recipe_for(problem, tiling);
  run_tiles(tiling.tiles, tiling.cores, [&](TileQueue& queue) {
    Worker worker(problem, tiling, recipe);
    queue.drain([&](std::int64_t tile) { worker.run_tile(tile); });
    if (tiling.streams) hwy::FlushStream();
  });
}

}  // namespace tilewright::cpu
