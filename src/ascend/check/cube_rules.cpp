// The rules of matrix products.

#include <limits>

#include "ascend/check/rules.h"

namespace tilewright::ascend {
namespace {

void check_side(const CubeTiles& tiles, const CubeSide& side, char axis, char name,
                Verdict& verdict) {
  verdict.require(!tiles.rows_overlap(side), "leading_dimension",
                  "{} is {}, but a stored row of {} has {} elements", name == 'A' ? "lda" : "ldb",
                  side.leading, name, tiles.row_length(side));
  const std::int64_t granule =
      tiles.runs_along_k(side) ? kFractalRows : std::max(kFractalRows, tiles.c0);
  verdict.require_multiple("fractal", fmt::format("base{}", axis), side.base, granule);
  verdict.require_multiple("fractal", fmt::format("singleCore{}", axis), side.single, kFractalRows);
  verdict.require(side.single >= side.base, "single_core",
                  "singleCore{0} is {1}, under base{0}, {2}", axis, side.single, side.base);
  verdict.require_at_most("mmad", fmt::format("base{}", axis), side.base, kMaxMmadSize);
  verdict.require_at_most("double_buffer", fmt::format("dbL0{}", name), side.l0_copies, 2);
  const std::int64_t bytes = times({tiles.block_bytes(side), side.l0_copies});
  verdict.require(
      bytes <= verdict.platform.ascend.l0_bytes, name == 'A' ? "l0a_capacity" : "l0b_capacity",
      "base{} * baseK * element_bytes * dbL0{} = {} * {} * {} * {} = {}, but L0{} has {}", axis,
      name, side.base, tiles.base_k, tiles.element_bytes, side.l0_copies, bytes, name,
      verdict.platform.ascend.l0_bytes);
  verdict.require(side.depth >= times({side.step, side.step_k}), "l1_depth",
                  "depth{}1 is {}, but one load brings {} x {} base blocks", name, side.depth,
                  side.step, side.step_k);
  for (int at = 0; at < tiles.batch_axes(); ++at) {
    const std::int64_t size = side.batch_sizes.at(at);
    verdict.require(size == 1 || size == tiles.batch_sizes.at(at), "broadcast",
                    "batch axis {} is {} in {} and {} in C, but must be the same or 1", at, size,
                    name, tiles.batch_sizes.at(at));
  }
}

void check_memories(const CubeTiles& tiles, Verdict& verdict) {
  const AscendChip& chip = verdict.platform.ascend;
  const CubeSide& a = tiles.a;
  const CubeSide& b = tiles.b;
  verdict.require_at_most("double_buffer", "dbL0C", tiles.l0c_copies, 2);
  const std::int64_t accumulators = times({tiles.accumulators_bytes(), tiles.l0c_copies});
  verdict.require(accumulators <= chip.l0c_bytes, "l0c_capacity",
                  "baseM * baseN * 4 * dbL0C = {} * {} * 4 * {} = {}, but L0C has {}", a.base,
                  b.base, tiles.l0c_copies, accumulators, chip.l0c_bytes);
  const std::int64_t bias = tiles.uses_bias_table() ? 4 * b.base : 0;
  const std::int64_t held =
      times({a.depth, tiles.block_bytes(a)}) + times({b.depth, tiles.block_bytes(b)}) + bias;
  verdict.require(
      held <= chip.l1_bytes, "l1_capacity",
      "(baseM * depthA1 + baseN * depthB1) * baseK * element_bytes + bias = ({} * {} + {} * {}) "
      "* {} * {} + {} = {}, but L1 has {}",
      a.base, a.depth, b.base, b.depth, tiles.base_k, tiles.element_bytes, bias, held,
      chip.l1_bytes);
  verdict.require_at_most("bias_table", "the bias, baseN * 4,", bias, chip.bias_table_bytes);
  verdict.require(tiles.resident_b == 0 ||
                      (b.tiles <= 1 && b.batches == 1 && times({b.step_k, tiles.base_k}) >= b.k),
                  "resident_b",
                  "resident_b needs one b for all tiles, and stepKb * baseK to cover K = {}", b.k);
}

void check_split_k(const CubeTiles& tiles, Verdict& verdict) {
  verdict.require(tiles.slices_per_tile == 1 || tiles.slices_per_tile == tiles.slices, "split_k",
                  "slices_per_tile is {}, but a tile takes one slice or all {}",
                  tiles.slices_per_tile, tiles.slices);
  verdict.require(tiles.atomic_mode <= kAtomicAdd, "atomic_mode",
                  "atomic_mode is {}, but adding is mode {}", tiles.atomic_mode, kAtomicAdd);
  verdict.require(tiles.atomic_mode == 0 || tiles.slices == 1 || tiles.shares_slices(), "split_k",
                  "slices_per_tile is {}, so each core that shares K would add all slices",
                  tiles.slices_per_tile);
  verdict.require(tiles.grouped == 0 || !tiles.shares_slices(), "split_k", "groups can't share K");
  if (tiles.slices > 1)
    verdict.require_multiple("fractal", "slice_length", tiles.slice_length, tiles.c0);
}

void check_l2(const CubeTiles& tiles, Verdict& verdict) {
  verdict.require_at_most("order", "calOrder", tiles.order, kColumnsFirst);
  if (tiles.grouped != 0 || tiles.split.tiles == 0) return;
  const std::int64_t depth =
      std::max<std::int64_t>(tiles.shares_slices() ? tiles.slice_length : tiles.a.k, 1);
  const std::int64_t bytes = times({tiles.a.size + tiles.b.size, depth, tiles.element_bytes}) +
                             times({tiles.a.size, tiles.b.size, tiles.result_bytes});
  const std::int64_t half = verdict.platform.shared_cache_bytes / 2;
  const std::int64_t l2_tiles = times({tiles.a.l2_tiles, tiles.b.l2_tiles});
  verdict.require(
      bytes > half || l2_tiles == 1, "l2_tiles",
      "there are {} L2 tiles, but A, B and C have {} bytes, which fit in half of L2, {}", l2_tiles,
      bytes, half);
  // An L2 tile must still have work for every core.
  const bool could_cut =
      times({tiles.a.tiles, tiles.b.tiles}) > 2 * verdict.platform.ascend.cube_cores;
  verdict.require(bytes <= half || l2_tiles > 1 || !could_cut, "l2_tiles",
                  "there is one L2 tile, but A, B and C have {} bytes, over half of L2, {}", bytes,
                  half);
  const auto span_of = [](const CubeSide& side) { return std::min(side.l2_tile, side.tiles); };
  const std::int64_t held =
      times({times({span_of(tiles.a), tiles.a.single}) + times({span_of(tiles.b), tiles.b.single}),
             depth, tiles.element_bytes});
  const bool could_shrink =
      times({span_of(tiles.a), span_of(tiles.b)}) > 2 * verdict.platform.ascend.cube_cores;
  verdict.require(held <= 2 * half || bytes <= half || !could_shrink, "l2_tiles",
                  "an L2 tile's A and B have {} bytes, but L2 has {}", held, 2 * half);
}

void check_structure(const CubeTiles& tiles, Verdict& verdict) {
  const Plan& plan = verdict.plan;
  if (is_new(verdict.platform)) {
    verdict.require(plan.tiling_data_name != kCubeTilingName, "tiling_data",
                    "{} takes no TCubeTiling", plan.target);
    return;
  }
  for (const std::string_view name : kCubeTilingFields) {
    const std::optional<std::int64_t> value = find_field(plan, name);
    verdict.require(value.has_value(), "tiling_data",
                    "TCubeTiling has no {}, one of CANN 9's 50 fields", name);
    verdict.require(value.value_or(0) >= 0, "tiling_data", "{} is {}, which is negative", name,
                    value.value_or(0));
    verdict.require_at_most("tiling_data", name, value.value_or(0),
                            std::numeric_limits<std::int32_t>::max());
  }
  const auto stated = [&](std::string_view name, std::int64_t otherwise) {
    return find_field(plan, name).value_or(otherwise);
  };
  const std::int64_t used = stated("usedCoreNum", plan.cores);
  verdict.require_at_most("cores", "usedCoreNum", used, verdict.platform.ascend.cube_cores);
  verdict.require(used == plan.cores, "cores", "usedCoreNum is {}, but cores is {}", used,
                  plan.cores);
  const std::int64_t has_bias = tiles.uses_bias_table() ? 1 : 0;
  verdict.require(stated("isBias", has_bias) == has_bias, "tiling_data", "isBias must be {}",
                  has_bias);
  for (const auto& [name, memory] :
       {std::pair("shareL1Size", "L1"), std::pair("shareL0CSize", "L0C"),
        std::pair("shareUbSize", "UB")}) {
    verdict.require_at_most("capacity", name, stated(name, 0),
                            capacity_of(memory, verdict.platform));
  }
  // 0 leaves these to the kernel.
  const TilingData own = tiles.tiling_data(verdict.platform);
  for (const auto& [name, least] : own.fields) {
    if (name != "shareL1Size" && name != "shareL0CSize") continue;
    verdict.require(stated(name, 0) == 0 || stated(name, 0) >= least, "tiling_data",
                    "{} is {}, but the tiling takes {}", name, stated(name, 0), least);
  }
  verdict.require(stated("BatchNum", 0) == 0 || stated("BatchNum", 0) == tiles.batches,
                  "tiling_data", "BatchNum is {}, but cBatch is {}", stated("BatchNum", 0),
                  tiles.batches);
  for (const char* name : {"iterateOrder", "shareMode"})
    verdict.require_at_most("tiling_data", name, stated(name, 0), 1);
  for (const char* name : {"batchM", "batchN", "singleBatchM", "singleBatchN"})
    verdict.require(stated(name, 1) != 0, "tiling_data", "{} is 0, but counts at least one matrix",
                    name);
  const std::int64_t cached =
      times({std::abs(stated("depthAL1CacheUB", 0)), tiles.block_bytes(tiles.a)}) +
      times({std::abs(stated("depthBL1CacheUB", 0)), tiles.block_bytes(tiles.b)});
  verdict.require_at_most("capacity", "what depthAL1CacheUB and depthBL1CacheUB keep in UB", cached,
                          capacity_of("UB", verdict.platform));
}

}  // namespace

void check_rules(const CubeTiles& tiles, Verdict& verdict) {
  verdict.require(tiles.a.k == tiles.b.k, "k", "Ka is {}, but Kb is {}", tiles.a.k, tiles.b.k);
  verdict.require_at_most("batch_rank", "batch_rank", tiles.batch_rank, kMaxBatchAxes);
  verdict.require(tiles.is_hf32 == 0 || tiles.element_bytes == 4, "hf32",
                  "isHf32 is set, but elements have {} bytes", tiles.element_bytes);
  check_side(tiles, tiles.a, 'M', 'A', verdict);
  check_side(tiles, tiles.b, 'N', 'B', verdict);
  // K is the rows of the fractals of an operand that doesn't run along it.
  const bool has_rows_of_k = !tiles.runs_along_k(tiles.a) || !tiles.runs_along_k(tiles.b);
  verdict.require_multiple("fractal", "baseK", tiles.base_k,
                           has_rows_of_k ? std::max(tiles.c0, kFractalRows) : tiles.c0);
  verdict.require_at_most("mmad", "baseK", tiles.base_k, kMaxMmadSize);
  verdict.require_at_most("repeats", "epilogue_rows", tiles.epilogue_rows, kMaxRepeats);
  check_memories(tiles, verdict);
  check_split_k(tiles, verdict);
  check_l2(tiles, verdict);
  check_structure(tiles, verdict);
}

}  // namespace tilewright::ascend
