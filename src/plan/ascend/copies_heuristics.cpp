// Chooses a transpose's method and its tile.

#include <optional>

#include "plan/ascend/copies.h"
#include "plan/ascend/triton/planner.h"
#include "plan/layout/heuristics.h"

namespace tilewright::ascend {
namespace {

// A burst of this length makes good use of a copy.
constexpr std::int64_t kLongBurstBytes = 512;
// Block transposes borrow axes until each side has this many elements.
constexpr std::int64_t kLongBlockSide = 128;
constexpr std::int64_t kWidestGatheredBytes = 8;
// An extent starts this large, which saves planning time.
constexpr std::int64_t kFirstExtent = 64;
// It grows by all of itself at first, and by this fraction at the finest.
constexpr std::int64_t kFinestGrowth = 8;

CopyTiles describe_problem(std::string_view op, const CopyProblem& problem,
                           const Platform& platform) {
  CopyTiling merged;
  set_axes(problem, platform.techniques, merged);
  CopyTiles tiles{.element_bytes = problem.element_bytes, .split = {}};
  const auto add = [&](const CopyAxis& axis) {
    if (tiles.rank == kMaxRank) refuse(op, platform, "a tensor of 8 axes needs a contiguous one");
    tiles.sizes.at(tiles.rank) = axis.size;
    tiles.source_strides.at(tiles.rank) = axis.source;
    tiles.target_strides.at(tiles.rank++) = axis.target;
  };
  // Without a contiguous axis on both sides, the runs are single elements.
  const std::int64_t unit = problem.element_bytes;
  const std::span axes = std::span(merged.axes).first(merged.rank);
  if (axes[0].target != unit || std::ranges::find(axes, unit, &CopyAxis::source) == axes.end())
    add({.size = 1, .source = unit, .target = unit});
  for (const CopyAxis& axis : axes) add(axis);
  tiles.tile.fill(1);
  return tiles;
}

void pin(std::string_view op, const Platform& platform, CopyTiles& tiles) {
  std::vector<std::string> names(tiles.axes());
  for (int axis = 0; axis < tiles.axes(); ++axis) names[axis] = "tile_" + std::to_string(axis);
  const auto pins = pins_for(op, platform, names);
  for (int axis = 0; axis < tiles.axes(); ++axis) {
    tiles.pinned.at(axis) = std::min(pins[axis].value_or(0), tiles.sizes.at(axis));
    tiles.tile.at(axis) = std::max<std::int64_t>(tiles.pinned.at(axis), 1);
  }
}

// Grows a tile along chains of axes, for as long as it fits in UB.
class Box {
 public:
  Box(const CopyTiles& problem, CopyMethod method, const Platform& platform)
      : tiles_(problem),
        platform_(platform),
        reads_(chain(problem.source_order(), problem.source_strides)),
        writes_(chain(problem.target_order(), problem.target_strides)) {
    tiles_.method = static_cast<int>(method);
    if (method == CopyMethod::kGather) {
      reads_ = reads_.slice(0, std::min(reads_.rank(), kMaxGatherAxes));
      writes_ = writes_.slice(0, std::min(writes_.rank(), kMaxGatherAxes));
    }
    if (method == CopyMethod::kBlocks) part_chains();
    update();
  }

  [[nodiscard]] const CopyTiles& tiles() const { return tiles_; }
  [[nodiscard]] std::int64_t read_burst() const { return bytes_along(reads_); }

  // The side with the shorter bursts grows first.
  void grow_both_sides() {
    std::array<std::int64_t, 2> fractions = {1, 1};
    const auto grows = [&](int side) { return fractions.at(side) <= kFinestGrowth; };
    while (grows(0) || grows(1)) {
      const int side = grows(1) && (!grows(0) || bytes_along(writes_) <= read_burst()) ? 1 : 0;
      if (!grow(side == 0 ? reads_ : writes_, fractions.at(side))) fractions.at(side) *= 2;
    }
  }

  void grow_in_target_order() {
    const Dims order = tiles_.target_order();
    for (const std::int64_t axis : order) {
      const std::int64_t size = tiles_.sizes.at(axis);
      const std::int64_t most = std::min(size, platform_.on_chip_bytes);
      if (most <= tiles_.tile.at(axis) || tiles_.pinned.at(axis) > 0 || resize(axis, most))
        continue;
      const std::int64_t least = tiles_.tile.at(axis);
      largest_fitting(most, 1,
                      [&](std::int64_t extent) { return extent <= least || resize(axis, extent); });
      return;
    }
  }

  // Evens the cuts out, and shrinks the tile from the outside while that keeps more cores busy.
  void balance(std::int64_t least_bytes) {
    for (int axis = tiles_.axes() - 1; axis >= 0; --axis) {
      const std::int64_t size = tiles_.sizes.at(axis);
      const std::int64_t extent = tiles_.tile.at(axis);
      if (extent == 1) continue;
      const Cut cut{.size = size,
                    .repeats = tiles_.split.tiles / ceil_div(size, extent),
                    .most = extent,
                    .least = ceil_div(least_bytes * extent, tiles_.bytes_of(tiles_.tile))};
      // Only a tile's outermost axes may become cuts.
      if (extent < size || std::all_of(
                               tiles_.tile.begin() + axis + 1, tiles_.tile.end(),
                               [](std::int64_t outer) { return outer == 1; })) {
        resize(axis, balanced_tile(cut, platform_.cores));
      }
    }
  }

  // Shortens the loaded rows until a gather's step is an odd number of sub-banks.
  void avoid_bank_conflict() {
    const std::int64_t axis = reads_[static_cast<int>(tiles_.read_axes) - 1];
    const std::int64_t extent = tiles_.tile.at(axis);
    if (extent == tiles_.sizes.at(axis)) return;
    for (int less = 1; less <= kSubBankBytes && less < extent && tiles_.has_bank_conflict(); ++less)
      resize(axis, extent - less);
  }

 private:
  [[nodiscard]] Dims chain(const Dims& order, const Extents& strides) const {
    return order.slice(0, std::max(tiles_.contiguous_axes(order, strides), 1));
  }

  // The two sides of a matrix share no axis.
  void part_chains() {
    std::array<Dims, 2> sides = {reads_.slice(0, 1), writes_.slice(0, 1)};
    for (int turn = 0; turn < 2 * kMaxRank; ++turn) {
      Dims& side = sides.at(turn % 2);
      const Dims& whole = turn % 2 == 0 ? reads_ : writes_;
      std::int64_t length = 1;
      for (const std::int64_t axis : side) length *= tiles_.sizes.at(axis);
      if (length < kLongBlockSide && side.rank() < whole.rank() &&
          !has_axis(sides.at(1 - turn % 2), whole[side.rank()])) {
        side = side.append(whole[side.rank()]);
      }
    }
    reads_ = sides[0];
    writes_ = sides[1];
  }

  // The axes of a chain that the tile has without a gap.
  [[nodiscard]] int unbroken(const Dims& chain) const {
    int count = 1;
    while (count < chain.rank() && tiles_.tile.at(chain[count]) > 1 &&
           tiles_.tile.at(chain[count - 1]) == tiles_.sizes.at(chain[count - 1])) {
      ++count;
    }
    return count;
  }

  [[nodiscard]] std::int64_t bytes_along(const Dims& chain) const {
    std::int64_t bytes = tiles_.element_bytes;
    for (const std::int64_t axis : chain.slice(0, unbroken(chain))) bytes *= tiles_.tile.at(axis);
    return bytes;
  }

  void update() {
    const bool has_runs = tiles_.is(CopyMethod::kRuns);
    const bool pads_runs = has_runs && tiles_.tile[0] * tiles_.element_bytes % kBlockBytes != 0;
    tiles_.read_axes = has_runs ? 1 : unbroken(reads_);
    tiles_.write_axes = pads_runs ? 1 : unbroken(writes_);
    tiles_.derive(platform_);
  }

  // Changes nothing, and returns false, if the tile would break a limit.
  bool resize(std::int64_t axis, std::int64_t extent) {
    if (tiles_.pinned.at(axis) > 0) return false;
    const std::int64_t before = std::exchange(tiles_.tile.at(axis), extent);
    update();
    const auto spanned = std::ranges::count_if(tiles_.tile, [](auto each) { return each > 1; });
    const bool takes_any_box = tiles_.is(CopyMethod::kRuns) || tiles_.is(CopyMethod::kBlocks);
    if ((!tiles_.is(CopyMethod::kNddma) || spanned <= kMaxNddmaAxes) &&
        (takes_any_box || tiles_.cut_axes <= 2) && tiles_.needs(platform_).fit(platform_) &&
        tiles_.compact_rows() <= kMaxCopyRows && tiles_.indices_fit()) {
      return true;
    }
    tiles_.tile.at(axis) = before;
    update();
    return false;
  }

  bool grow(const Dims& chain, std::int64_t fraction) {
    for (const std::int64_t axis : chain) {
      const std::int64_t size = tiles_.sizes.at(axis);
      const std::int64_t extent = tiles_.tile.at(axis);
      const std::int64_t wanted =
          std::max(extent + ceil_div(extent, fraction), kFirstExtent / (fraction * fraction));
      if (extent < size) return resize(axis, std::min(size, wanted));
    }
    return false;
  }

  CopyTiles tiles_;
  const Platform& platform_;
  Dims reads_;
  Dims writes_;
};

struct Choice {
  CopyTiles tiles;
  std::string_view strategy;
  std::string_view reason;
};

CopyTiles in_target_order(const CopyTiles& problem, CopyMethod method, const Platform& platform) {
  Box box(problem, method, platform);
  box.grow_in_target_order();
  box.balance(kMinTileBytes);
  return box.tiles();
}

std::optional<CopyTiles> try_gather(const CopyTiles& problem, const Platform& platform) {
  const std::span strides = std::span(problem.source_strides).first(problem.axes());
  if (!problem.last_axis_moves() || problem.element_bytes > kWidestGatheredBytes ||
      problem.bytes_of(problem.sizes) < kMinGatherBytes * platform.cores / 4) {
    return std::nullopt;
  }
  // A compact copy's rows go forwards and don't overlap.
  const Dims order = problem.source_order();
  for (int at = 1; at < order.rank(); ++at) {
    if (strides[order[at]] < strides[order[at - 1]] * problem.sizes.at(order[at - 1]))
      return std::nullopt;
  }
  Box box(problem, CopyMethod::kGather, platform);
  box.grow_both_sides();
  box.balance(kMinGatherBytes + kMinGatherBytes / 8);
  box.avoid_bank_conflict();
  const CopyTiles& tiles = box.tiles();
  if (tiles.has_bank_conflict() || tiles.bytes_of(tiles.tile) < kMinGatherBytes ||
      tiles.split.tiles < platform.cores / 2) {
    return std::nullopt;
  }
  return tiles;
}

// The first key that applies.
Choice choose_for_3510(const CopyTiles& problem, const Platform& platform) {
  const auto choice = [](CopyTiles tiles, TransposeKey key, std::string_view strategy,
                         std::string_view reason) {
    tiles.key = key;
    return Choice{.tiles = tiles, .strategy = strategy, .reason = reason};
  };
  if (const auto tiles = try_gather(problem, platform))
    return choice(*tiles, kGatherKey, "gather", "the last axis moves, so tiles are gathered in UB");
  const bool has_runs =
      problem.rank == 1 || (!problem.last_axis_moves() && problem.sizes[0] >= kShortestLastAxis);
  const auto simply = [&] {
    return in_target_order(problem, has_runs ? CopyMethod::kRuns : CopyMethod::kNddma, platform);
  };
  if (problem.rank == 1)
    return choice(simply(), kOneAxisKey, "copy", "one axis is left after merging");
  if (problem.bytes_of(problem.sizes) < kSmallBytes)
    return choice(simply(), kSmallKey, "small", "the tensor has under 4,000,000 bytes");
  if (has_runs) {
    return choice(simply(), kNLastKey, "n_last",
                  "the last axis stays last, and is long enough to move in runs");
  }
  if (problem.rank > kMaxNddmaAxes) {
    return choice(simply(), kHighRankKey, "nddma_high_rank",
                  "no gather applies, and software loops take the axes beyond NDDMA's five");
  }
  Box one_cut(problem, CopyMethod::kNddma, platform);
  one_cut.grow_in_target_order();
  Box both(problem, CopyMethod::kNddma, platform);
  if (one_cut.read_burst() < kLongBurstBytes) both.grow_both_sides();
  Box& best = both.read_burst() > one_cut.read_burst() ? both : one_cut;
  best.balance(kMinTileBytes);
  if (best.tiles().cut_axes < 2) {
    return choice(best.tiles(), kOneCutKey, "nddma_one_cut",
                  "no gather applies, so NDDMA puts the elements in order as it loads them");
  }
  return choice(best.tiles(), kTwoCutsKey, "nddma_two_cuts",
                "no gather applies, and a second cut lengthens the bursts that NDDMA reads");
}

Choice choose_for_2201(const CopyTiles& problem, const Platform& platform) {
  if (!problem.last_axis_moves()) {
    const bool is_plain = problem.rank == 1;
    return {.tiles = in_target_order(problem, CopyMethod::kRuns, platform),
            .strategy = is_plain ? "copy" : "n_last",
            .reason = is_plain ? "one axis is left after merging"
                               : "the last axis stays last, so its runs are moved whole"};
  }
  Box box(problem, CopyMethod::kBlocks, platform);
  box.grow_both_sides();
  box.grow_in_target_order();
  box.balance(kMinTileBytes);
  return {.tiles = box.tiles(),
          .strategy = "block_transpose",
          .reason = "the last axis moves, so tiles are transposed in UB, in blocks of 16 x 16"};
}

}  // namespace

Plan plan_for(std::string_view op, const CopyProblem& problem, const Platform& platform) {
  const std::int64_t unit = problem.element_bytes;
  const CopyProblem nothing{.element_bytes = problem.element_bytes,
                            .shape = {0},
                            .source_strides = {unit},
                            .target_strides = {unit}};
  CopyTiles described =
      describe_problem(op, problem.shape.product() == 0 ? nothing : problem, platform);
  if (platform.ascend.for_triton) return triton::plan_for(op, described, platform);
  pin(op, platform, described);
  Choice choice = (is_new(platform) ? choose_for_3510 : choose_for_2201)(described, platform);
  CopyTiles& tiles = choice.tiles;
  tiles.split = Split::even(tiles.split.tiles, platform.cores);

  Plan plan = to_plan(tiles, platform);
  plan.strategy = choice.strategy;
  plan.reason = choice.reason;
  for (int axis = tiles.axes() - 1; axis >= 0; --axis)
    plan.shape = plan.shape.append(tiles.sizes.at(axis));
  Schedule& schedule = plan.schedule;
  schedule.rows_are = "tiles along the result's outer axes";
  schedule.columns_are = "tiles along its innermost cut axis";
  for (int axis = 0; axis < tiles.axes() && schedule.columns == 1; ++axis)
    schedule.columns =
        std::max<std::int64_t>(ceil_div(tiles.sizes.at(axis), tiles.tile.at(axis)), 1);
  schedule.rows = tiles.split.tiles / schedule.columns;
  return plan;
}

}  // namespace tilewright::ascend
