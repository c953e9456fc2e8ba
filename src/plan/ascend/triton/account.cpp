#include "plan/ascend/triton/account.h"

#include <algorithm>
#include <array>

namespace tilewright::ascend::triton {
namespace {

// For the compiler's own scratch, and for alignment.
constexpr std::int64_t kReserveBytes = 4 << 10;

// Counts buffers of one tile size. The narrowest dtype sets the padding of them all.
class Account {
 public:
  Account(TileSize tile, std::int64_t narrowest)
      : lines_(tile.lines),
        width_(round_up(tile.width, std::max<std::int64_t>(kBlockBytes / narrowest, 1))) {
    needs.add("reserve", kReserveBytes);
  }

  // Each takes the bytes of an element.
  void moved(std::string_view name, std::int64_t bytes) {
    needs.add(name, times({lines_, width_, bytes}), 2);
  }
  void intermediates(std::int64_t bytes) {
    needs.add("intermediates", times({lines_, width_, bytes}));
  }
  void by_column(std::string_view name, std::int64_t bytes, std::int64_t copies = 2) {
    needs.add(name, times({width_, bytes}), copies);
  }
  // A value for each line may be spread over a block.
  void by_line(std::int64_t vectors) {
    needs.add("by_line", times({vectors, round_up(lines_, 8), kBlockBytes}));
  }

  Needs needs;

 private:
  std::int64_t lines_;
  std::int64_t width_;
};

// These are one instruction, between casts.
constexpr auto kSimpleFunctions = std::to_array<std::string_view>(
    {"add", "subtract", "multiply", "maximum", "minimum", "clip", "relu", "abs", "negative"});

// Each of these returns the bytes of intermediates for an element of a tile.

std::int64_t intermediates_of(const QuantProblem& problem) {
  if (problem.pairing == Pairing::kNone) return problem.sink == Sink::kDynamic ? 14 : 10;
  return problem.pairing == Pairing::kInterleaved ? 36 : 28;
}

std::int64_t intermediates_of(const ReduceProblem& problem) {
  switch (problem.statistic) {
    case Statistic::kSum:
      return 8;
    case Statistic::kSquares:
      return problem.has(Role::kScale) ? 16 : 12;
    case Statistic::kMoments:
      return 14;
    case Statistic::kExponentials:
      return 16;
    default:
      return 22;
  }
}

std::int64_t intermediates_of(std::string_view function) {
  if (std::ranges::count(kSimpleFunctions, function) > 0) return 12;
  return function == "pow" || function == "copysign" ? 32 : 24;
}

}  // namespace

Needs row_needs(const QuantProblem& problem, TileSize tile, bool holds) {
  const auto bytes = [&](QuantOperand index) { return size_of(problem.operands.at(index).dtype); };
  const int sides = problem.pairing == Pairing::kNone ? 1 : 2;
  Account account(tile, std::min(bytes(kX), bytes(kY)));
  account.moved("x", sides * bytes(kX));
  account.moved("y", bytes(kY));
  account.intermediates(intermediates_of(problem) + (holds ? 8 : 0));
  for (const auto& [name, index] :
       {std::pair("weight_scale", kWeightScale), std::pair("bias", kBias),
        std::pair("smooth_scale", kSmoothScale), std::pair("static_scale", kStaticScale),
        std::pair("static_offset", kStaticOffset)}) {
    const RowOperand& operand = problem.operands.at(index);
    if (operand.present && operand.column_stride != 0)
      account.by_column(name, 4 * (index <= kBias ? sides : 1));
  }
  account.by_line(4);
  const std::int64_t segments = ceil_div(problem.span, tile.width);
  if (holds) {
    account.needs.add("held_row", times({segments, in_blocks(4 * tile.width)}));
  } else if (problem.sink == Sink::kDynamic && segments > 1) {
    account.needs.add("peaks", times({tile.lines, in_blocks(4 * std::min(segments, kMaxSegments))}),
                      2);
  }
  return account.needs;
}

Needs fiber_needs(const ReduceProblem& problem, TileSize tile, bool has_columns) {
  const int bytes = problem.bytes(Role::kX);
  Account account(tile, problem.normalizes ? problem.bytes(Role::kY) : bytes);
  account.moved("x", bytes);
  if (problem.has(Role::kResidual)) {
    account.moved("residual", bytes);
    account.moved("total", bytes);
  }
  if (problem.normalizes) account.moved("y", problem.bytes(Role::kY));
  account.intermediates(intermediates_of(problem));
  for (const auto& [name, role] :
       {std::pair("weight", Role::kWeight), std::pair("bias", Role::kBias),
        std::pair("smooth_scale", Role::kSmoothScale)}) {
    if (problem.has(role) && !problem.parameters_by_fiber) account.by_column(name, 4);
  }
  account.by_column("by_column", has_columns ? 64 : 8, 1);
  account.by_line(4);
  return account.needs;
}

Needs copy_needs(TileSize tile, std::int64_t element_bytes, bool transposes) {
  if (transposes)
    tile = {.lines = round_up(tile.lines, kBlockBytes), .width = round_up(tile.width, kBlockBytes)};
  Account account(tile, element_bytes);
  account.moved("x", element_bytes);
  if (transposes) account.moved("y", element_bytes);
  if (transposes && element_bytes == 8) account.intermediates(8);
  return account.needs;
}

Needs map_needs(std::string_view op, const ElementTiles& tiles) {
  std::int64_t narrowest = 4;
  for (const ElementTiles::Operand& operand : tiles.operands) {
    if (operand.bytes > 0) narrowest = std::min(narrowest, operand.bytes);
  }
  Account account(tiles.tile, narrowest);
  for (int i = 0; i < kMaxOperands; ++i)
    account.moved(ElementTiles::kNames.at(i), tiles.operands.at(i).bytes);
  account.intermediates(intermediates_of(op));
  account.by_line(4);
  account.needs.add("table", 2 * tiles.table_bytes);
  return account.needs;
}

Needs product_needs(const MatmulProblem& problem, TileSize base, std::int64_t depth,
                    const Platform& platform) {
  const int bytes = size_of(problem.dtype());
  Account account(base, 1);
  const auto add = [&](std::string_view name, std::string_view memory, std::int64_t size,
                       std::int64_t copies) {
    account.needs.add({.name = name, .bytes = size, .copies = copies, .memory = memory});
  };
  const std::int64_t rows = round_up(base.lines, kBlockBytes);
  const std::int64_t columns = round_up(base.width, kBlockBytes);
  add("a", "L1", times({rows, depth, bytes}), 2);
  add("b", "L1", times({columns, depth, bytes}), 2);
  add("sums", "L0C", times({rows, columns, 4}), is_new(platform) ? 2 : 1);
  if (problem[GemmOperand::kBias].present) add("bias", "L1", 4 * columns, 2);
  // The 950 clears the padding of its operands from there.
  if (is_new(platform)) add("operands", "UB", times({rows + columns, depth, bytes}), 1);
  account.intermediates(is_new(platform) ? 12 : 8);
  account.by_column("by_column", 16);
  account.by_line(2);
  return account.needs;
}

}  // namespace tilewright::ascend::triton
