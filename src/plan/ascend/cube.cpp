#include "plan/ascend/cube.h"

namespace tilewright::ascend {
namespace {

constexpr std::int64_t kFractalBytes = kFractalRows * kBlockBytes;
constexpr std::int64_t kBiasAlignment = 64;

}  // namespace

Fields CubeTiles::fields() {
  Fields list = {
      given("M", a.size),
      given("N", b.size),
      given("Ka", a.k),
      given("Kb", b.k),
      given("element_bytes", element_bytes, 1),
      given("result_bytes", result_bytes, 1),
      given("transA", a.transposed),
      given("transB", b.transposed),
      given("lda", a.leading),
      given("ldb", b.leading),
      given("has_bias", has_bias),
      given("isHf32", is_hf32),
      given("needs_vector", needs_vector),
      given("grouped", grouped),
      given("batch_rank", batch_rank),
      given("biasWithBatch", bias_with_batch),
      chosen("singleCoreM", a.single),
      chosen("singleCoreN", b.single),
      chosen("baseM", a.base),
      chosen("baseN", b.base),
      chosen("baseK", base_k),
      chosen("depthA1", a.depth),
      chosen("depthB1", b.depth),
      chosen("stepM", a.step),
      chosen("stepN", b.step),
      chosen("stepKa", a.step_k),
      chosen("stepKb", b.step_k),
      chosen("dbL0A", a.l0_copies),
      chosen("dbL0B", b.l0_copies),
      chosen("dbL0C", l0c_copies),
      chosen("resident_b", resident_b, 0),
      chosen("slice_length", slice_length),
      chosen("slices_per_tile", slices_per_tile),
      chosen("atomic_mode", atomic_mode, 0),
      chosen("mTileBlock", a.l2_tile),
      chosen("nTileBlock", b.l2_tile),
      chosen("calOrder", order),
      chosen("serpentine", serpentine, 0),
      chosen("stagger", stagger, 0),
      chosen("epilogue_rows", epilogue_rows),
      derived("mTotalCnt", a.tiles, "ceil(M / singleCoreM)"),
      derived("nTotalCnt", b.tiles, "ceil(N / singleCoreN)"),
      derived("mBaseTail", a.tail, "the rows of the last tile"),
      derived("nBaseTail", b.tail, "the columns of the last tile"),
      derived("mTileCntL2", a.l2_tiles, "ceil(mTotalCnt / mTileBlock)"),
      derived("nTileCntL2", b.l2_tiles, "ceil(nTotalCnt / nTileBlock)"),
      derived("c0", c0, "the elements in 32 bytes"),
      derived("alignedM", a.aligned, "M rounded up to 16, or to c0 if A is transposed"),
      derived("alignedN", b.aligned, "N rounded up to c0, or to 16 if B is transposed"),
      derived("alignedK", aligned_k, "K rounded up to c0"),
      derived("slices", slices, "ceil(K / slice_length)"),
      derived("singleCoreK", single_k, "the part of K that one tile takes"),
      derived("slice_offset_a", a.slice_offset, "slice_length, times lda if A is transposed"),
      derived("slice_offset_b", b.slice_offset, "slice_length, times ldb unless B is transposed"),
      derived("aBatch", a.batches, "the product of A's batch axes"),
      derived("bBatch", b.batches, "the product of B's batch axes"),
      derived("cBatch", batches, "the product of the batch axes, which broadcast one by one"),
      derived("batchUsedCoreNum", batch_cores, "min(cBatch, the cube cores)"),
      derived("iterBatch", iter_batch, "ceil(cBatch / batchUsedCoreNum)")};
  for (int axis = 0; axis < batch_axes(); ++axis) {
    const std::string index = std::to_string(axis);
    list.insert(list.end(), {given("a_batch_" + index, a.batch_sizes.at(axis)),
                             given("b_batch_" + index, b.batch_sizes.at(axis)),
                             given("c_batch_" + index, batch_sizes.at(axis))});
  }
  return with_split(std::move(list), split,
                    "mTotalCnt * nTotalCnt for each batch and shared slice, or with groups "
                    "min(M, M / singleCoreM + cBatch + 1) * nTotalCnt");
}

void CubeTiles::derive(const Platform& platform) {
  c0 = std::max<std::int64_t>(kBlockBytes / element_bytes, 1);
  aligned_k = round_up(a.k, c0);
  slices = std::max<std::int64_t>(ceil_div(a.k, slice_length), 1);
  single_k = shares_slices() ? std::min(times({slices_per_tile, slice_length}), a.k) : a.k;
  const auto product = [&](const auto& sizes) {
    std::int64_t count = 1;
    for (int axis = 0; axis < batch_axes(); ++axis) count = times({count, sizes.at(axis)});
    return count;
  };
  for (CubeSide* side : {&a, &b}) {
    const bool along_k = runs_along_k(*side);
    side->tiles = ceil_div(side->size, side->single);
    side->tail = tail_of(side->size, side->single);
    side->l2_tiles = ceil_div(side->tiles, side->l2_tile);
    side->aligned = round_up(side->size, along_k ? kFractalRows : c0);
    side->batches = product(side->batch_sizes);
    side->slice_offset = times({slice_length, along_k ? 1 : side->leading});
  }
  batches = product(batch_sizes);
  batch_cores = std::min<std::int64_t>(batches, platform.ascend.cube_cores);
  iter_batch = batches == 0 ? 0 : ceil_div(batches, batch_cores);
  // Each group may end in a short tile, and so may the rows after the last.
  const std::int64_t row_tiles =
      grouped != 0 ? std::min(a.size, a.size / a.single + batches + 1) : times({a.tiles, batches});
  split.tiles = times({row_tiles, b.tiles, shares_slices() ? slices : 1});
}

Needs CubeTiles::needs(const Platform& /*platform*/) const {
  Needs needs;
  const auto add = [&](std::string_view name, std::string_view memory, std::int64_t bytes,
                       std::int64_t copies, std::int64_t alignment = kFractalBytes) {
    needs.add(
        {.name = name, .bytes = bytes, .copies = copies, .memory = memory, .alignment = alignment});
  };
  for (const CubeSide* side : {&a, &b}) {
    const std::int64_t blocks = times({side->step, side->step_k});
    add(side == &a ? "a1" : "b1", "L1", times({blocks, block_bytes(*side)}),
        std::max<std::int64_t>(side->depth / blocks, 1), kBlockBytes);
  }
  add("a0", "L0A", block_bytes(a), a.l0_copies);
  add("b0", "L0B", block_bytes(b), b.l0_copies);
  add("c0", "L0C", accumulators_bytes(), l0c_copies);
  if (uses_bias_table()) {
    add("bias1", "L1", 4 * b.base, 1, kBlockBytes);
    add("bias_table", "BT", 4 * b.base, 1, kBiasAlignment);
  }
  if (!uses_vector_core()) return needs;
  const std::int64_t strip = times({epilogue_rows, b.base, 4});
  needs.add("sums", strip, 2);
  needs.add("total", strip);
  needs.add("y", strip, 2);
  for (const std::string_view operand : {"add", "bias", "column_scale", "out_scale", "out_offset"})
    needs.add(operand, 4 * b.base);
  return needs;
}

std::int64_t CubeTiles::workspace() const {
  if (!uses_vector_core()) return 0;
  // Each cube core has two slots, so that it can fill one while the other is read.
  if (!shares_slices()) return times({split.cores, 2, accumulators_bytes()});
  return times({atomic_mode != 0 ? 1 : slices, batches, a.size, b.size, 4});
}

TilingData CubeTiles::tiling_data(const Platform& platform) const {
  if (is_new(platform)) return {};  // Its kernels have another interface.
  const std::int64_t l1_bytes = times({a.depth, block_bytes(a)}) +
                                times({b.depth, block_bytes(b)}) +
                                (uses_bias_table() ? 4 * b.base : 0);
  // In the order of kCubeTilingFields. The rest is 0.
  const std::array<std::int64_t, kCubeTilingFields.size()> values = {
      split.cores,
      a.size,
      b.size,
      a.k,
      b.k,
      a.single,
      b.single,
      single_k,
      a.base,
      b.base,
      base_k,
      a.depth,
      b.depth,
      a.step,
      b.step,
      uses_bias_table() ? 1 : 0,
      /*transLength=*/0,
      /*iterateOrder=*/0,
      /*shareMode=*/0,
      l1_bytes,
      times({accumulators_bytes(), l0c_copies}),
      /*shareUbSize=*/0,
      /*batchM=*/1,
      /*batchN=*/1,
      /*singleBatchM=*/1,
      /*singleBatchN=*/1,
      a.step_k,
      b.step_k,
      /*depthAL1CacheUB=*/0,
      /*depthBL1CacheUB=*/0,
      a.l0_copies,
      b.l0_copies,
      l0c_copies};
  TilingData data{.name = kCubeTilingName, .fields = {}};
  data.fields.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    data.fields.emplace_back(kCubeTilingFields.at(i), values.at(i));
  return data;
}

MatmulTiling CubeTiles::as_shared() const {
  const bool columns_first = order == kColumnsFirst;
  const auto within = [](const CubeSide& side) {
    return std::clamp<std::int64_t>(side.tiles, 1, side.l2_tile);
  };
  return {.tile_rows = a.single,
          .tile_columns = b.single,
          .row_granule = kFractalRows,
          .split = shares_slices() ? SplitK::kWorkspace : SplitK::kInOrder,
          .slices = slices,
          .slice_length = slice_length,
          .order = {.across = within(columns_first ? b : a),
                    .along = within(columns_first ? a : b),
                    .columns_first = columns_first,
                    .serpentine = serpentine != 0,
                    .stagger = stagger != 0},
          .column_tiles = b.tiles,
          .tiles = split.tiles,
          .cores = static_cast<int>(split.cores)};
}

}  // namespace tilewright::ascend
