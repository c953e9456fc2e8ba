// Chooses the tiles of a reduction, softmax or norm.

#include "core/bytes.h"
#include "plan/ascend/fibers.h"
#include "plan/ascend/triton/planner.h"
#include "plan/reduce/heuristics.h"

namespace tilewright::ascend {
namespace {

// A vector of float32. Tiles of columns are multiples of it where UB has the room.
constexpr std::int64_t kVectorColumns = kVectorBytes / 4;

void check_supported(std::string_view op, const ReduceProblem& problem, FiberLayout layout,
                     const Platform& platform) {
  const AxisGroup& line = layout == FiberLayout::kRows ? problem.reduced : problem.kept;
  for (const Role role : {Role::kX, Role::kResidual, Role::kY, Role::kTotal, Role::kWeight,
                          Role::kBias, Role::kSmoothScale}) {
    const bool has_lines = role == Role::kX || (role >= Role::kWeight ? problem.weighs_positions()
                                                                      : problem.normalizes);
    if (has_lines && problem.has(role) && problem.kept.size * problem.reduced.size > 0 &&
        line.run() > 1 && line.stride(role) != problem.bytes(role)) {
      refuse(op, platform, "the tensors must all be contiguous along their innermost axis");
    }
  }
}

FiberTiles describe_problem(const ReduceProblem& problem, FiberLayout layout) {
  const bool columns = layout == FiberLayout::kColumns;
  const auto flag = [](bool value) { return value ? 1 : 0; };
  const auto by_position = [&](Role role) {
    return flag(problem.weighs_positions() && problem.has(role));
  };
  return {.fibers = problem.kept.size,
          .band = columns ? problem.kept.run() : std::max<std::int64_t>(problem.kept.size, 1),
          .length = problem.reduced.size,
          .run = problem.reduced.run(),
          .columns = flag(columns),
          .statistic = static_cast<int>(problem.statistic),
          .normalizes = flag(problem.normalizes),
          .given_statistics = flag(problem.has(Role::kVariance)),
          .input_bytes = problem.bytes(Role::kX),
          .integers = flag(is_integer(problem.dtype(Role::kX))),
          .output_bytes = problem.bytes(problem.has(Role::kY) ? Role::kY : Role::kIndex),
          .residual = flag(problem.has(Role::kResidual)),
          .quantizes = flag(problem.has(Role::kScale)),
          .weight = by_position(Role::kWeight),
          .bias = by_position(Role::kBias),
          .smooth_scale = by_position(Role::kSmoothScale),
          .split = {}};
}

class Fitter {
 public:
  Fitter(std::string_view op, FiberTiles& tiles, const Platform& platform)
      : tiles_(tiles),
        platform_(platform),
        pins_(pins_for(op, platform, {"fibers_per_tile", "segment", "segments_per_group"})) {}

  // Sets the tile, and what follows from it. Returns whether it fits in UB.
  bool set(std::int64_t fibers, std::int64_t segment) {
    tiles_.fibers_per_tile = fibers;
    tiles_.index_span = tiles_.segment = segment;
    tiles_.compare_count = round_up(tiles_.line_length(), kVectorColumns);
    const std::int64_t bytes = tiles_.line_length() * tiles_.input_bytes;
    tiles_.right_padding_bytes = in_blocks(bytes) - bytes;
    tiles_.derive(platform_);
    return tiles_.needs(platform_).fit(platform_);
  }

  void shape() {
    const std::int64_t whole = std::max<std::int64_t>(tiles_.length, 1);
    // A full load of columns must leave room for a vector of them.
    const std::int64_t fewest =
        pins_[0].value_or(tiles_.columns != 0 ? std::min(tiles_.band, kVectorColumns) : 1);
    const bool is_whole =
        whole <= kChunkLength || (whole <= platform_.on_chip_bytes && set(fewest, whole));
    const bool is_settled = is_whole || pins_[1];
    std::int64_t segment = pins_[1].value_or(is_whole ? whole : kChunkLength);
    std::int64_t fibers =
        pins_[0].value_or(is_settled || tiles_.columns != 0 ? balance_fibers(segment) : 1);
    while (!is_settled && 2 * segment < whole && set(fibers, 2 * segment)) segment *= 2;
    // Runs of a few elements may leave room for no more.
    while (!pins_[0] && fibers > 1 && !set(fibers, segment)) fibers /= 2;
    set(fibers, segment);
  }

  // Cores share a fiber only if whole fibers would leave them idle.
  void group() {
    const Cut cut{.size = std::max<std::int64_t>(tiles_.length, 1), .repeats = tiles_.fiber_tiles};
    std::int64_t& count = tiles_.segments_per_group;
    count = tiles_.given_statistics != 0 ? 1 : power_of_two_from(tiles_.segments);
    while (count > 1 && cut.repeats > 0 &&
           busy_share(cut, count * tiles_.segment, platform_.cores) < kBusyEnough) {
      count /= 2;
    }
    count = pins_[2].value_or(std::min(count, tiles_.segments));
    tiles_.derive(platform_);
  }

 private:
  std::int64_t balance_fibers(std::int64_t segment) {
    const auto fits = [&](std::int64_t fibers) { return set(fibers, segment); };
    std::int64_t granule = 1;
    std::int64_t most = 0;
    if (tiles_.columns == 0) {
      most = largest_fitting(kMaxRepeats, 1, fits);  // One repeat takes one row.
    } else {
      granule = fits(kVectorColumns) ? kVectorColumns : kBlockBytes / tiles_.input_bytes;
      most = largest_fitting(kMaxRepeats * kVectorColumns, granule, fits);
    }
    return balanced_tile({.size = tiles_.band,
                          .repeats = tiles_.fibers / tiles_.band * tiles_.segments,
                          .most = most,
                          .least = kMinTileBytes / (segment * tiles_.input_bytes),
                          .granule = granule},
                         platform_.cores);
  }

  FiberTiles& tiles_;
  const Platform& platform_;
  std::vector<std::optional<std::int64_t>> pins_;
};

}  // namespace

Plan plan_for(std::string_view op, const ReduceProblem& problem, const Platform& platform) {
  ReduceTiling shared;
  shared.layout = choose_layout(problem);
  check_supported(op, problem, shared.layout, platform);
  if (platform.ascend.for_triton)
    return triton::plan_for(op, problem, shared.layout == FiberLayout::kColumns, platform);
  FiberTiles tiles = describe_problem(problem, shared.layout);
  if (!tiles.can_select(platform))
    refuse(op, platform, "its Select takes only floats, which can't hold integers of over 16 bits");
  Fitter fitter(op, tiles, platform);
  fitter.shape();
  fitter.group();
  tiles.split = Split::even(tiles.split.tiles, platform.cores);

  Plan plan = to_plan(tiles, platform);
  shared.segments = tiles.segments;
  const auto [strategy, reason] = name_strategy(problem, shared);
  plan.strategy = name_of(strategy, shared.layout);
  plan.reason = reason;
  if (strategy == ReduceStrategy::kGroupReduce && tiles.groups == 1) {
    plan.strategy = tiles.columns != 0 ? "column_segments_in_turn" : "segments_in_turn";
    plan.reason = "the reduced axes don't fit in UB, but there are outputs enough for all cores";
  }
  if (plan.tiling_data_name == "NormTilingData") {
    plan.tiling_data.insert(
        plan.tiling_data.end(),
        {{"epsilon", problem.epsilon}, {"avg_factor", 1.0F / std::max(problem.divisor, 1.0F)}});
  }
  const std::int64_t inner = tiles.columns != 0 ? tiles.band : 1;
  plan.shape = {tiles.fibers / inner, tiles.length, inner};
  plan.schedule.rows_are = "tiles of fibers";
  plan.schedule.columns_are = "groups of segments";
  plan.schedule.rows = tiles.fiber_tiles;
  plan.schedule.columns = tiles.groups;
  return plan;
}

}  // namespace tilewright::ascend
