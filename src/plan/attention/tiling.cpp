#include "plan/attention/tiling.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/arena.h"
#include "plan/schedule.h"

namespace tilewright {
namespace {

// Packing a block takes a CPU about as long as 3 rows' products do.
constexpr int kMinCpuTileRows = 4 * kBaseRows;
constexpr int kMaxCpuTileRows = 32 * kBaseRows;
// A CPU multiplies about this many pairs in the time that it takes to wake a thread.
constexpr double kProductsPerThread = 1 << 19;
// Shares keep every multiprocessor busy, but a tile then costs this many times as much as a whole
// one in Hopper's prefill: if that kernel takes them, and if the decoding kernel does.
constexpr int kCutPrefillCost = 3;
constexpr int kDecodeCost = 6;
// The most workspace for the results of tiles that are cut, for each kManyRows of a tile.
constexpr std::int64_t kMaxPartialBytes = 64 << 20;

// The rows of each key head, in the sequence that may have the most.
int rows_of(const AttentionProblem& problem) { return problem.tokens * problem.group_size(); }

// At most. Each paged sequence may end in a short one.
std::int64_t count_tiles(const AttentionProblem& problem, int tile_rows) {
  const std::int64_t tiles = ceil_div(rows_of(problem), tile_rows);
  if (!problem.is_paged()) return tiles * problem.sequences * problem.kv_heads;
  const std::int64_t used = std::min(problem.sequences, problem.tokens);
  return problem.kv_heads *
         std::min(tiles + used - 1, problem.tokens * ceil_div(problem.group_size(), tile_rows));
}

// The most keys that a query sees.
std::int64_t reach_of(const AttentionProblem& problem) {
  return std::min<std::int64_t>(problem.extents.capacity,
                                std::int64_t{problem.before} + problem.after + 1);
}

std::int64_t all_rows(const AttentionProblem& problem) {
  return std::int64_t{rows_of(problem)} * problem.kv_heads *
         (problem.is_paged() ? 1 : problem.sequences);
}

void fit_cpu(const AttentionProblem& problem, const Platform& platform, AttentionTiling& tiling) {
  constexpr int kTilesPerThread = 4;
  const int panel_rows = platform.has_amx && problem.pages.is_int8() ? kAmxRows : kBaseRows;
  const double products = 2.0 * static_cast<double>(all_rows(problem)) *
                          static_cast<double>(reach_of(problem)) * problem.head_dim;
  tiling.cores =
      static_cast<int>(std::clamp<double>(products / kProductsPerThread, 1, platform.cores));
  tiling.tile_rows = static_cast<int>(std::clamp<std::int64_t>(
      round_up(all_rows(problem) / (tiling.cores > 1 ? kTilesPerThread * tiling.cores : 1),
               panel_rows),
      std::max(kMinCpuTileRows, panel_rows), kMaxCpuTileRows));
}

DecodeTiling::Layout lay_out(const AttentionProblem& problem, int tile_rows, std::int64_t room) {
  const int element = size_of(problem.pages.dtype());
  const int line = static_cast<int>(round_up(std::int64_t{problem.head_dim} * element, 32));
  const int rows = static_cast<int>(round_up(tile_rows, 8));
  // 16 more bytes keep a matrix's lines in different banks.
  DecodeTiling::Layout layout{
      .line_bytes = line, .query_bytes = line + 16, .weight_bytes = kBlockKeys * element + 16};
  layout.slot_bytes =
      kBlockKeys *
      (problem.pages.is_int8() ? line + kScaleBytes : static_cast<int>(round_up(line, kSlabLine)));
  Arena arena(kSharedGranule);
  const auto take = [&](int bytes) { return static_cast<int>(arena.take(bytes)); };
  take(DecodeTiling::kControlBytes);
  layout.row_states = take(rows * DecodeTiling::kRowStateBytes);
  layout.queries = take(rows * layout.query_bytes);
  layout.scores = take(rows * DecodeTiling::kScorePitch * 4);
  layout.weights = take(rows * layout.weight_bytes);
  layout.slots = static_cast<int>(round_up(arena.bytes(), 8LL * kSlabLine));
  layout.slot_count = static_cast<int>(std::min<std::int64_t>(
      (room - kReservedSharedBytes - layout.slots) / layout.slot_bytes, DecodeTiling::kMaxSlots));
  return layout;
}

Shares share_out(const AttentionProblem& problem, int tile_rows, int most_blocks) {
  Shares shares{.tile_rows = tile_rows, .max_tiles = count_tiles(problem, tile_rows)};
  const std::int64_t span =
      std::clamp<std::int64_t>(ceil_div(problem.extents.capacity, kBlockKeys), 1,
                               ceil_div(reach_of(problem) + tile_rows, kBlockKeys) + 1);
  const std::int64_t keys = shares.max_tiles * span;
  shares.blocks = static_cast<int>(std::clamp<std::int64_t>(keys, 1, most_blocks));
  const bool cuts = problem.extents.capacity > kSegmentKeys;
  shares.joins = cuts || problem.is_paged();
  if (!cuts) return shares;
  // One more is for the start of a tile that is cut.
  const std::int64_t needed =
      ceil_div(std::min(span, ceil_div(keys, shares.blocks)), kSegmentBlocks) + 1;
  const std::int64_t room = kMaxPartialBytes * ceil_div(tile_rows, DecodeTiling::kManyRows);
  const std::int64_t affordable =
      room / (4LL * shares.blocks * tile_rows * partial_floats(problem.head_dim));
  shares.partials = static_cast<int>(std::max<std::int64_t>(std::min(needed, affordable), 2));
  if (shares.partials < needed) shares.max_share = (shares.partials - 1LL) * kSegmentBlocks;
  return shares;
}

// `rows` is the most that a tile should have.
void fit_decode(const AttentionProblem& problem, const Platform& platform, int rows,
                AttentionTiling& tiling) {
  DecodeTiling& decode = tiling.decode;
  decode.imitates_hopper = problem.hopper && !problem.pages.is_int8() && !platform.has_wgmma();
  rows = std::min(rows, DecodeTiling::kManyRows);
  if (lay_out(problem, rows, platform.on_chip_bytes).slot_count < 2)
    rows = std::min(rows, DecodeTiling::kFewRows);
  // Two blocks in a multiprocessor hide each other's waits between tiles.
  constexpr int kSlotsToPair = 3;
  decode.layout = lay_out(problem, rows, platform.on_chip_bytes / 2);
  const bool pairs = platform.has_wgmma() && rows <= DecodeTiling::kFewRows &&
                     decode.layout.slot_count >= kSlotsToPair;
  if (!pairs) decode.layout = lay_out(problem, rows, platform.on_chip_bytes);
  tiling.shares = share_out(problem, rows, (pairs ? 2 : 1) * platform.cores);
}

PrefillTiling fit_prefill(const AttentionProblem& problem, const Platform& platform) {
  const int depth =
      static_cast<int>(power_of_two_from(std::max(problem.head_dim, problem.cap != 0 ? 128 : 64)));
  const std::int64_t parts = ceil_div(depth, PrefillTiling::kMaxWidth);
  const std::int64_t heads =
      std::int64_t{problem.kv_heads} * (problem.is_paged() ? 1 : problem.sequences);
  int rows = PrefillTiling::kWarpgroupRows;
  while (rows < PrefillTiling::rows_for(problem.pages.dtype(), depth, problem.cap != 0) &&
         ceil_div(rows_of(problem), rows) * heads * parts > platform.cores)
    rows += PrefillTiling::kWarpgroupRows;
  const std::int64_t tiles = count_tiles(problem, rows) * parts;
  return {.blocks = static_cast<int>(std::clamp<std::int64_t>(tiles, 1, platform.cores)),
          .depth = depth,
          .tile_rows = rows};
}

void choose_kernels(const AttentionProblem& problem, const Platform& platform,
                    AttentionTiling& tiling) {
  constexpr int kRows = 2 * PrefillTiling::kWarpgroupRows;
  // With no more tokens than sequences, each is taken to have one.
  const bool only_decodes = problem.is_paged() && problem.tokens <= problem.sequences;
  const int rows = only_decodes ? problem.group_size() : rows_of(problem);
  tiling.max_decode_rows = std::numeric_limits<int>::max();
  if (tiling.piece_keys == 0 || rows <= DecodeTiling::kFewRows) {
    fit_decode(problem, platform, rows, tiling);
    return;
  }
  const bool are_mostly_few =
      problem.is_paged() &&
      rows_of(problem) <= std::int64_t{problem.sequences} * DecodeTiling::kFewRows &&
      problem.group_size() <= DecodeTiling::kFewRows;
  const bool prefill_can_cut =
      problem.head_dim <= PrefillTiling::kMaxWidth && problem.cap == 0 && !are_mostly_few;
  const bool is_narrow =
      ceil_div(all_rows(problem), kRows) * (prefill_can_cut ? kCutPrefillCost : kDecodeCost) <
          platform.cores &&
      reach_of(problem) > 2LL * kSegmentKeys;
  const Shares cut = share_out(problem, std::min(rows, kRows), platform.cores);
  if (is_narrow && prefill_can_cut && cut.max_share == Shares::kAnyShare) {
    tiling.shares = cut;
    tiling.prefill = {.blocks = tiling.shares.blocks,
                      .depth = PrefillTiling::kMaxWidth,
                      .tile_rows = tiling.shares.tile_rows,
                      .takes_shares = true};
  } else if (is_narrow && !prefill_can_cut) {
    fit_decode(problem, platform, are_mostly_few ? DecodeTiling::kFewRows : rows, tiling);
  } else {
    tiling.prefill = fit_prefill(problem, platform);
    tiling.max_decode_rows = problem.is_paged() ? DecodeTiling::kFewRows : 0;
    if (problem.is_paged()) fit_decode(problem, platform, DecodeTiling::kFewRows, tiling);
  }
}

void fit_gpu(const AttentionProblem& problem, const Platform& platform, AttentionTiling& tiling) {
  if (platform.has_wgmma() && problem.pages.size > 0)
    tiling.piece_keys = std::gcd(problem.reads_in_place ? 0 : problem.pages.size, kBlockKeys / 2);
  choose_kernels(problem, platform, tiling);
  const Shares& shares = tiling.shares;
  Arena arena;
  if (tiling.prefill.blocks > 0) arena.take(sizeof(unsigned));
  tiling.records_offset =
      arena.take(shares.joins ? std::int64_t{shares.blocks} * kCutRecordBytes : 0);
  tiling.partials_offset = arena.take(4LL * shares.blocks * shares.partials * shares.tile_rows *
                                      partial_floats(problem.head_dim));
  tiling.workspace = arena.bytes();
  tiling.cores = std::min(std::max(tiling.prefill.blocks, shares.blocks), platform.cores);
}

std::pair<std::string_view, std::string_view> name_strategy(const AttentionTiling& tiling,
                                                            const Platform& platform) {
  if (tiling.cores == 0) return {"tiles", "there is nothing to do"};
  if (platform.kind == Device::Kind::kCpu)
    return {"tiles", "threads take tiles of queries, or segments of a tile that has few"};
  if (tiling.prefill.takes_shares)
    return {"cut_prefill", "wgmma's tiles are few and long, so the cores share out the keys"};
  if (!tiling.decodes()) return {"prefill", "there are enough queries to fill wgmma's tiles"};
  if (tiling.prefill.blocks > 0)
    return {"mixed", "the lengths on the device send each sequence to prefill or to decode"};
  return {"decode", platform.has_wgmma() ? "queries are few, so the cores share out the keys"
                                         : "there is no wgmma, and the cores share out the keys"};
}

}  // namespace

AttentionTiling plan_attention(const AttentionProblem& problem, const Platform& platform) {
  AttentionTiling tiling;
  if (all_rows(problem) == 0) return tiling;
  (platform.kind == Device::Kind::kCpu ? fit_cpu : fit_gpu)(problem, platform, tiling);
  return tiling;
}

Plan describe(const AttentionProblem& problem, const AttentionTiling& tiling,
              const Platform& platform) {
  const DecodeTiling& decode = tiling.decode;
  const Shares& shares = tiling.shares;
  Plan plan;
  plan.target = platform.name;
  std::tie(plan.strategy, plan.reason) = name_strategy(tiling, platform);
  plan.tier = problem.pages.is_int8() || problem.hopper ? 1 : 2;
  plan.shape = {problem.sequences, problem.kv_heads, rows_of(problem), problem.extents.capacity,
                problem.head_dim};
  plan.cores = tiling.cores;
  plan.workspace = tiling.workspace;
  const int tile_rows = std::max({tiling.tile_rows, tiling.prefill.tile_rows, shares.tile_rows});
  plan.schedule = in_sequence(tiling.cores > 0 ? count_tiles(problem, tile_rows) : 0, plan.cores);
  plan.tiling = {
      {"block_keys", kBlockKeys}, {"segment_keys", kSegmentKeys}, {"tile_rows", tile_rows}};
  if (tiling.piece_keys > 0) plan.tiling.emplace_back("keys_per_copy", tiling.piece_keys);
  if (tiling.prefill.blocks > 0) plan.tiling.emplace_back("prefill_blocks", tiling.prefill.blocks);
  if (tiling.decodes()) {
    plan.buffers = {{"shared", decode.layout.bytes()}};
    plan.tiling.insert(plan.tiling.end(), {{"decode_blocks", shares.blocks},
                                           {"decode_rows", shares.tile_rows},
                                           {"decode_slots", decode.layout.slot_count}});
  }
  return plan;
}

HeadTiling plan_heads(const HeadProblem& problem, const Platform& platform) {
  const int heads = problem.heads();
  if (problem.items == 0 || heads == 0) return {};
  // A tile writes whole strips of a page, where its slots allow that.
  HeadTiling tiling{.tile_items = kStripKeys, .tile_heads = heads};
  tiling.item_tiles = ceil_div(problem.items, kStripKeys);
  std::int64_t workers = platform.cores;
  if (platform.kind == Device::Kind::kCpu) {
    // Each float takes several steps here.
    const std::int64_t bytes = 16LL * problem.items * heads * problem.head_dim;
    workers = std::min(workers, ceil_div(bytes, kBytesPerThread));
  } else {
    // A block reads its tokens' angles once for all its heads. Where they come in packets, 4
    // heads beat both 2 and 8 on Hopper.
    const int most_heads = problem.interleaved || has_even_halves(problem) ? 4 : 8;
    constexpr int kTilesPerCore = 16;
    constexpr int kMaxGridRows = 65535;
    tiling.tile_heads = static_cast<int>(
        std::max(std::clamp<std::int64_t>(tiling.item_tiles * heads / (kTilesPerCore * workers), 1,
                                          most_heads),
                 ceil_div(heads, kMaxGridRows)));
  }
  tiling.head_tiles = static_cast<int>(ceil_div(heads, tiling.tile_heads));
  tiling.cores = static_cast<int>(std::min(workers, tiling.item_tiles * tiling.head_tiles));
  return tiling;
}

Plan describe(const HeadProblem& problem, const HeadTiling& tiling, const Platform& platform) {
  Plan plan;
  plan.target = platform.name;
  plan.strategy = "heads";
  plan.reason = tiling.cores > 0 ? "each head is read once, and goes through every step on chip"
                                 : "there is nothing to do";
  plan.shape = {problem.items, problem.heads(), problem.head_dim};
  plan.cores = tiling.cores;
  plan.schedule = in_sequence(tiling.item_tiles * tiling.head_tiles, plan.cores);
  plan.tiling = {{"tile_tokens", tiling.tile_items}, {"tile_heads", tiling.tile_heads}};
  return plan;
}

}  // namespace tilewright
