// The rules of every Ascend plan: its fields agree, its cores cover its tiles, and its buffers fit.

#include <algorithm>
#include <type_traits>

#include "ascend/check/rules.h"

namespace tilewright {
namespace ascend {
namespace {

template <class Tiling>
void check_derived(Tiling given, Tiling right, Verdict& verdict) {
  const Fields stated = given.fields();
  const Fields expected = right.fields();
  for (std::size_t i = 0; i < stated.size(); ++i) {
    verdict.require(*stated[i].value == *expected[i].value, stated[i].name,
                    "{} is {}, but must be {}: {}", stated[i].name, *stated[i].value,
                    *expected[i].value, stated[i].formula);
  }
}

void check_tiling_data(const TilingData& expected, Verdict& verdict) {
  for (const auto& [name, value] : expected.fields) {
    // A plan may leave the vendor's form out.
    const std::int64_t stated = find_field(verdict.plan, name).value_or(value);
    verdict.require(stated == value, "tiling_data", "{}.{} is {}, but the tiling gives {}",
                    expected.name, name, stated, value);
  }
}

void check_split(const Split& split, int cores, Verdict& verdict) {
  verdict.require(split.cores <= cores, "cores", "cores is {}, but {} has {} for this kernel",
                  split.cores, verdict.platform.name, cores);
  verdict.require(split.cores <= split.tiles, "cores",
                  "cores is {}, but there are only {} tiles, so the others would run out of bounds",
                  split.cores, split.tiles);
  verdict.require_at_most("cores", "full_cores", split.full_cores, split.cores);
  const std::int64_t taken = split.first_of(split.cores);
  verdict.require(taken >= split.tiles, "coverage",
                  "the cores take {} of the {} tiles, so {} are dropped", taken, split.tiles,
                  split.tiles - taken);
  verdict.require(
      taken <= split.tiles, "coverage",
      "the cores take {} tiles, but there are {}, so {} would land on others or outside", taken,
      split.tiles, taken - split.tiles);
  const std::int64_t gap = split.tiles_per_core - split.tail_core_tiles;
  verdict.require(split.full_cores >= split.cores || gap == 0 || gap == 1, "balance",
                  "full cores take {} tiles and tail cores {}, but they may take only one fewer",
                  split.tiles_per_core, split.tail_core_tiles);
}

void check_needs(const Needs& needs, Verdict& verdict) {
  const std::vector<Allocation>& allocations = verdict.plan.allocations;
  for (const Need& need : needs.list()) {
    const auto found = std::ranges::find_if(allocations, [&](const Allocation& allocation) {
      return allocation.name == need.name && allocation.memory == need.memory;
    });
    const std::string_view rule =
        need.name == "select_reserve" || need.name == "reduce_scratch" ? need.name : "buffer_size";
    if (found == allocations.end()) {
      verdict.require(false, rule, "there is no {} in {}, which needs {} bytes", need.name,
                      need.memory, need.bytes);
      continue;
    }
    verdict.require(found->bytes >= need.bytes, rule, "{} has {} bytes, but this tiling needs {}",
                    need.name, found->bytes, need.bytes);
    verdict.require_multiple("alignment", fmt::format("the alignment of {}", need.name),
                             found->alignment, need.alignment);
    // In UB a single buffer is only slower. The cube's pipeline has its copies in the tiling.
    verdict.require(need.memory == "UB" || found->copies >= need.copies, "buffer_size",
                    "{} has {} copies, but this tiling needs {}", need.name, found->copies,
                    need.copies);
  }
}

void check_memories(Verdict& verdict) {
  const Plan& plan = verdict.plan;
  for (const std::string_view memory : kMemories) {
    std::int64_t end = 0;
    for (const Allocation& allocation : plan.allocations) {
      if (allocation.memory != memory) continue;
      verdict.require_multiple("alignment", fmt::format("the size of {}", allocation.name),
                               allocation.bytes, kBlockBytes);
      end = times(
          {round_up(end, allocation.alignment) + times({allocation.bytes, allocation.copies})});
    }
    const auto total = std::ranges::find(plan.buffers, memory, &Plan::Fields::value_type::first);
    const std::int64_t stated = total == plan.buffers.end() ? 0 : total->second;
    const std::int64_t capacity = capacity_of(memory, verdict.platform);
    verdict.require(std::max(end, stated) <= capacity, "capacity",
                    "the buffers take {} bytes of {}, which has {}", std::max(end, stated), memory,
                    capacity);
    verdict.require(stated >= end, "buffers", "buffers.{} is {}, but its allocations take {}",
                    memory, stated, end);
  }
}

}  // namespace
}  // namespace ascend

std::vector<Violation> check_plan(const Plan& plan) {
  using namespace ascend;
  Verdict verdict{.plan = plan, .platform = platform_for(plan)};
  check_ranges(plan);
  with_tiling(plan, [&]<class Tiling>(const Tiling& given) {
    constexpr bool kIsCube = std::is_same_v<Tiling, CubeTiles>;
    const Platform& platform = verdict.platform;
    // The family's own rules come first, as a broken one is the cause of the rest.
    Tiling tiling = given;
    tiling.derive(platform);
    if constexpr (std::is_same_v<Tiling, CopyTiles>)
      tiling.key = find_field(plan, "tilingKey").value_or(0);
    check_rules(tiling, verdict);
    check_split(tiling.split, kIsCube ? platform.ascend.cube_cores : platform.cores, verdict);
    check_memories(verdict);
    check_needs(tiling.needs(platform), verdict);
    verdict.require(plan.workspace >= tiling.workspace(), "workspace",
                    "workspace is {}, but this tiling needs {}", plan.workspace,
                    tiling.workspace());
    check_derived(given, tiling, verdict);
    if (!kIsCube) check_tiling_data(tiling.tiling_data(platform), verdict);
  });
  return verdict.violations;
}

}  // namespace tilewright
