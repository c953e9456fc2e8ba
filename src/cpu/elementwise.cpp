// Carries out an elementwise plan, strip by strip. An operand that isn't contiguous, or not of a
// dtype that the function's loop takes, passes through buffers in L1.

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "core/bytes.h"
#include "cpu/backend.h"
#include "cpu/copy_kernels.h"
#include "cpu/elementwise_kernels.h"
#include "cpu/staging.h"
#include "cpu/thread_pool.h"
#include "numeric/cast.h"

namespace tilewright::cpu {
namespace {

using Layout = ElementwiseTiling::Operand;

// Shorter rows are copied across, a column at a time.
constexpr std::int64_t kShortRow = 8;

// Calls `copy(index, step, offset, stride, count)` for straight pieces that together are `count`
// elements from `first` on. A piece's elements are `step` apart among those, from `index`.
template <class Copy>
void for_each_piece(const Layout& layout, std::int64_t first, std::int64_t count,
                    const Copy& copy) {
  const int rank = layout.shape.rank();
  const std::int64_t run = layout.run();
  std::int64_t inside = first % run;
  for (std::int64_t done = 0; done < count; inside = 0) {
    const std::int64_t offset = layout.walk.at(first + done)[0];
    if (rank > 1 && run < kShortRow && inside == 0 && count - done >= run) {
      const std::int64_t height = layout.shape[rank - 2];
      const std::int64_t rows =
          std::min((count - done) / run, height - (first + done) / run % height);
      for (std::int64_t i = 0; i < run; ++i) {
        copy(done + i, run, offset + i * layout.stride(), layout.strides[rank - 2], rows);
      }
      done += rows * run;
    } else {
      const std::int64_t length = std::min(run - inside, count - done);
      copy(done, 1, offset, layout.stride(), length);
      done += length;
    }
  }
}

bool is_float_format(DType dtype) { return is_float(dtype) && size_of(dtype) <= 4; }

// The loop of the function itself, and the dtype that it needs of each operand.
struct Recipe {
  StripLoop loop = nullptr;
  std::array<DType, kMaxOperands> dtypes{};
  // From an input to that dtype, or from that to the result's.
  std::array<StripLoop, kMaxOperands> conversions{};
};

Recipe recipe_for(const ElementwiseProblem& problem, const ElementwiseTiling& tiling) {
  Recipe recipe;
  std::ranges::transform(problem.operands, recipe.dtypes.begin(),
                         &ElementwiseProblem::Operand::dtype);
  const auto widen_if = [&](auto needs) {
    std::ranges::replace_if(recipe.dtypes, needs, DType::kFloat32);
  };
  const DType result = recipe.dtypes[0];
  DType& input = recipe.dtypes[1];
  if (problem.lanes == Lanes::kFloats) {
    widen_if([](DType dtype) { return !is_float(dtype); });
    recipe.loop = float_loop(problem.function);
  } else if (problem.lanes == Lanes::kLibrary) {
    widen_if(scalar::is_narrow_float);
    recipe.loop = library_loop(problem.function);
  } else if (problem.lanes == Lanes::kLookup) {
    if (input != DType::kInt32) input = DType::kInt64;
    recipe.loop = lookup_loop(input, result, tiling.stages_table);
  } else if (problem.lanes != Lanes::kCast) {
    recipe.loop = word_loop(problem.lanes, problem.function, result);
  } else if (is_float_format(input) && is_float_format(result)) {
    recipe.loop = float_cast_loop();
  } else {
    widen_if(scalar::is_narrow_float);
    recipe.loop = cast_loop(input, result);
  }
  for (int index = 0; index <= problem.inputs; ++index) {
    DType from = problem.operands.at(index).dtype;
    DType to = recipe.dtypes.at(index);
    if (from == to) continue;
    if (index == 0) std::swap(from, to);
    recipe.conversions.at(index) =
        is_float_format(from) && is_float_format(to) ? float_cast_loop() : cast_loop(from, to);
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
    std::int64_t first = std::max<std::int64_t>(tile * tiling_.tile - tiling_.lead, 0);
    const std::int64_t end = std::min((tile + 1) * tiling_.tile - tiling_.lead, tiling_.count);
    while (first < end) {
      // Whole steps within a row go straight to the loop. The rest is gathered, a step at a time.
      const std::int64_t to_step = kCpuStep - (first + tiling_.lead) % kCpuStep;
      std::int64_t straight = std::min(end - first, tiling_.strip);
      if (tiling_.follows_rows)
        straight = std::min(straight, tiling_.shape.back() - first % tiling_.shape.back());
      const bool whole = to_step == kCpuStep && straight >= kCpuStep;
      const std::int64_t count =
          whole ? straight / kCpuStep * kCpuStep : std::min(to_step, end - first);
      run_strip(first, count, whole);
      first += count;
    }
  }

 private:
  struct Buffers {
    Buffer gathered;
    Buffer converted;
    // What `gathered` is full of copies of.
    const std::byte* repeated = nullptr;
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
    for_each_piece(
        layout, first, count, [&](auto at, auto step, auto offset, auto stride, auto length) {
          copy_strided(buffer + at * bytes, step * bytes, data + offset, stride, bytes, length);
        });
  }

  Strip::Input repeat(int index, const std::byte* element) {
    const DType dtype = problem_.operands.at(index).dtype;
    if (problem_.lanes == Lanes::kFloats && is_float(dtype))
      return {.data = element, .dtype = dtype, .repeats = true};
    Buffers& buffers = buffers_.at(index);
    const std::int64_t count = round_up(longest_strip(), kCpuStep);
    std::byte* copies = room(buffers.gathered, count, dtype);
    if (std::exchange(buffers.repeated, element) != element) {
      copy_strided(copies, size_of(dtype), element, 0, size_of(dtype), count);
    }
    return {.data = copies, .dtype = dtype};
  }

  Strip::Input fetch(int index, std::int64_t first, std::int64_t count, bool whole) {
    const ElementwiseProblem::Operand& operand = problem_.operands.at(index);
    const Layout& layout = tiling_.operands.at(index);
    Buffers& buffers = buffers_.at(index);
    const int bytes = size_of(operand.dtype);
    if (layout.reach == Reach::kNumber)
      return repeat(index, reinterpret_cast<const std::byte*>(&operand.bits));
    const std::byte* start = operand.data + layout.origin + layout.walk.at(first)[0];
    if (whole && layout.reach == Reach::kRepeated) return repeat(index, start);
    if (whole && layout.reach == Reach::kPacked) return {.data = start, .dtype = operand.dtype};
    if (whole && layout.reach == Reach::kPeriodic) {
      if (buffers.periods.bytes() == nullptr) {
        const std::int64_t length = std::min(layout.period + tiling_.strip, tiling_.count);
        gather(index, 0, length, room(buffers.periods, length, operand.dtype));
      }
      return {.data = buffers.periods.bytes() + first % layout.period * bytes,
              .dtype = operand.dtype};
    }
    std::byte* gathered = room(buffers.gathered, longest_strip(), operand.dtype);
    buffers.repeated = nullptr;
    gather(index, first, count, gathered);
    std::memset(gathered + count * bytes, 0, (round_up(count, kCpuStep) - count) * bytes);
    return {.data = gathered, .dtype = operand.dtype};
  }

  void run_strip(std::int64_t first, std::int64_t count, bool whole) {
    Strip strip{
        .count = round_up(count, kCpuStep), .prefetches = tiling_.prefetches, .table = table_};
    for (int index = 1; index <= problem_.inputs; ++index) {
      Strip::Input input = fetch(index, first, count, whole);
      if (const StripLoop convert = recipe_.conversions.at(index)) {
        const DType dtype = recipe_.dtypes.at(index);
        std::byte* converted = room(buffers_.at(index).converted, longest_strip(), dtype);
        convert({.inputs = {input},
                 .result = converted,
                 .dtype = dtype,
                 .count = strip.count,
                 .prefetches = strip.prefetches});
        input = {.data = converted, .dtype = dtype};
      }
      strip.inputs.at(index - 1) = input;
    }

    const Layout& layout = tiling_.operands[0];
    const DType dtype = problem_.operands[0].dtype;
    const int bytes = size_of(dtype);
    std::byte* data = problem_.operands[0].data + layout.origin;
    const bool packed = whole && layout.reach == Reach::kPacked;
    std::byte* place = data + layout.walk.at(first)[0];
    std::byte* results =
        packed && !tiling_.streams ? place : room(buffers_[0].gathered, longest_strip(), dtype);
    const StripLoop convert = recipe_.conversions[0];
    strip.dtype = recipe_.dtypes[0];
    strip.result =
        convert == nullptr ? results : room(buffers_[0].converted, longest_strip(), strip.dtype);
    recipe_.loop(strip);
    if (convert != nullptr) {
      convert({.inputs = {{{.data = strip.result, .dtype = strip.dtype}}},
               .result = results,
               .dtype = dtype,
               .count = strip.count});
    }
    if (tiling_.streams) {
      stream_(place, results, count * bytes);
    } else if (!packed) {
      for_each_piece(
          layout, first, count, [&](auto at, auto step, auto offset, auto stride, auto length) {
            copy_strided(data + offset, stride, results + at * bytes, step * bytes, bytes, length);
          });
    }
  }

  [[nodiscard]] std::int64_t longest_strip() const {
    return std::min(tiling_.strip, tiling_.count);
  }

  const ElementwiseProblem& problem_;
  const ElementwiseTiling& tiling_;
  const Recipe& recipe_;
  LookupTable table_;
  CopyLoop stream_ = streaming_loop();
  Buffer staged_table_;
  std::array<Buffers, kMaxOperands> buffers_;
};

}  // namespace

void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling) {
  const Recipe recipe = recipe_for(problem, tiling);
  run_tiles(tiling.tiles, tiling.cores, [&](TileQueue& queue) {
    Worker worker(problem, tiling, recipe);
    queue.drain([&](std::int64_t tile) { worker.run_tile(tile); });
    if (tiling.streams) hwy::FlushStream();
  });
}

}  // namespace tilewright::cpu
