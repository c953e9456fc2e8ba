// The attention family's two problems. Plain data, which CUDA kernels take by value.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "core/attention/pages.h"
#include "core/bytes.h"
#include "core/walk.h"

namespace tilewright {

/// Keys fall into blocks, and blocks into segments, by their position alone. The bits follow.
inline constexpr int kBlockKeys = 128;
inline constexpr int kSegmentBlocks = 4;
inline constexpr int kSegmentKeys = kSegmentBlocks * kBlockKeys;

/// The most keys in a sequence, and the most heads of queries in a call. Sums of a few fit an int.
inline constexpr int kMaxPositions = 1 << 28;

/// As std::clamp, whose references would put a GPU's registers in memory.
template <class Number>
constexpr Number bounded(Number value, std::type_identity_t<Number> least,
                         std::type_identity_t<Number> most) {
  if (value < least) return least;
  return value > most ? most : value;
}

/// int32 or int64, with strides in bytes.
struct Indices {
  const std::byte* data = nullptr;
  std::int64_t stride = 0;
  std::int64_t column_stride = 0;
  bool wide = false;
  bool present = false;

  [[nodiscard]] TW_ANYWHERE std::int64_t at(std::int64_t row, std::int64_t column = 0) const {
    const std::byte* address = data + row * stride + column * column_stride;
    return wide ? read_element<std::int64_t>(address) : read_element<std::int32_t>(address);
  }

  [[nodiscard]] TW_ANYWHERE std::int64_t at_or(std::int64_t row, std::int64_t absent) const {
    return present ? at(row) : absent;
  }
};

/// One float of any dtype for each channel or head.
struct Floats {
  const std::byte* data = nullptr;
  std::int64_t stride = 0;
  DType dtype = DType::kFloat32;
  bool present = false;
};

/// From `first` up to, but not including, `end`.
struct KeyRange {
  int first = 0;
  int end = 0;

  [[nodiscard]] constexpr bool is_empty() const { return end <= first; }
  [[nodiscard]] constexpr bool has(int key) const { return key >= first && key < end; }
  [[nodiscard]] constexpr int first_block() const { return is_empty() ? 0 : first / kBlockKeys; }
  [[nodiscard]] constexpr int end_block() const {
    return is_empty() ? 0 : (end + kBlockKeys - 1) / kBlockKeys;
  }
  /// The part that is in a block, counted from the block's start.
  [[nodiscard]] constexpr KeyRange in_block(int block) const {
    return {.first = bounded(first - block * kBlockKeys, 0, kBlockKeys),
            .end = bounded(end - block * kBlockKeys, 0, kBlockKeys)};
  }
};

/// Which of a sequence's `capacity` places hold keys. Bad numbers are clamped.
struct KeyExtents {
  Indices starts;
  Indices lengths;
  int capacity = 0;

  [[nodiscard]] TW_ANYWHERE KeyRange of(std::int64_t sequence) const {
    const std::int64_t length = lengths.at_or(sequence, capacity);
    const auto start = static_cast<int>(bounded(starts.at_or(sequence, 0), 0, capacity));
    return {.first = start, .end = start + static_cast<int>(bounded(length, 0, capacity - start))};
  }
};

struct Sequence {
  int index = 0;
  /// In a paged call, where its queries start among all.
  int first_token = 0;
  /// Its rows of the result. Those after its queries are padding.
  int tokens = 0;
  int queries = 0;
  int keys = 0;
  /// Where its first key is in a dense tensor.
  int start = 0;
};

/// The queries that share a key head are *rows*, numbered token by token and then head by head. A
/// tile is some of one sequence's.
struct QueryTile {
  Sequence sequence;
  int kv_head = 0;
  int first_row = 0;
  int rows = 0;
  /// The keys that any of its queries sees, and those that all of them see.
  KeyRange any;
  KeyRange all;

  [[nodiscard]] constexpr bool needs_mask(int block) const {
    return block * kBlockKeys < all.first || (block + 1) * kBlockKeys > all.end;
  }
};

struct AttentionProblem {
  std::string_view op;
  /// A paged call's have one batch.
  Heads q;
  Heads y;
  Pages pages;
  /// Without it, sequence b has page b.
  Indices page_table;
  Indices q_lengths;
  KeyExtents extents;
  /// Whether the pages are dense tensors, which still have the keys before `extents.starts`.
  bool reads_in_place = false;
  Floats sinks;

  int sequences = 0;
  /// Of each sequence or, in a paged call, of all together.
  int tokens = 0;
  int kv_heads = 0;
  /// The query heads that share a key head.
  Divisor group;
  Divisor page_size;
  int head_dim = 0;

  /// How many keys a query sees before its own, and after it.
  int before = 0;
  int after = 0;
  /// Takes a sum of products to base 2 or, with a cap, to the argument of tanh.
  float scale = 1;
  /// In base 2, or 0 for none.
  float cap = 0;
  bool hopper = false;

  [[nodiscard]] constexpr bool is_paged() const { return page_table.present; }
  [[nodiscard]] constexpr int group_size() const { return static_cast<int>(group.value()); }

  /// In a paged call, `place` must follow.
  [[nodiscard]] TW_ANYWHERE Sequence sequence(int index) const {
    const std::int64_t given = q_lengths.at_or(index, tokens);
    const KeyRange held = extents.of(index);
    const auto queries = static_cast<int>(bounded(given, 0, tokens));
    return {.index = index,
            .tokens = is_paged() ? queries : tokens,
            .queries = queries,
            .keys = held.end - held.first,
            .start = reads_in_place ? held.first : 0};
  }

  /// Puts a paged sequence after those before it, whose tokens total at most `tokens`.
  constexpr void place(Sequence& own, int tokens_before) const {
    if (!is_paged()) return;
    own.first_token = tokens_before;
    own.tokens = own.queries = bounded(own.queries, 0, tokens - tokens_before);
  }

  [[nodiscard]] constexpr KeyRange visible(const Sequence& own, int query) const {
    if (query >= own.queries) return {};
    const int position = query + own.keys - own.queries;
    return {.first = bounded(position - before, 0, own.keys),
            .end = bounded(position + after + 1, 0, own.keys)};
  }

  [[nodiscard]] constexpr QueryTile tile(const Sequence& own, int kv_head, int first_row,
                                         int most_rows) const {
    const int rows = bounded(own.tokens * group_size() - first_row, 0, most_rows);
    const int first = group.small_quotient(first_row);
    const int last = bounded(own.queries - 1, first, group.small_quotient(first_row + rows - 1));
    const KeyRange top = visible(own, first);
    const KeyRange bottom = visible(own, last);
    return {.sequence = own,
            .kv_head = kv_head,
            .first_row = first_row,
            .rows = rows,
            .any = {.first = top.first, .end = bottom.end},
            .all = {.first = bottom.first, .end = top.end}};
  }

  // These take a row that is counted from its tile's first.

  [[nodiscard]] constexpr int query_of(const QueryTile& own, int row) const {
    return group.small_quotient(own.first_row + row);
  }
  [[nodiscard]] constexpr int head_of(const QueryTile& own, int row) const {
    return (own.kv_head - query_of(own, row)) * group_size() + own.first_row + row;
  }
  [[nodiscard]] constexpr KeyRange visible(const QueryTile& own, int row) const {
    return visible(own.sequence, query_of(own, row));
  }
  /// In `q` or `y`.
  [[nodiscard]] constexpr std::byte* address(const Heads& heads, const QueryTile& own,
                                             int row) const {
    return heads.at(own.sequence.index, own.sequence.first_token + query_of(own, row),
                    head_of(own, row));
  }

  struct Slot {
    std::int64_t page;
    int token;
  };

  /// For a key that the sequence has. A bad page number is clamped.
  [[nodiscard]] TW_ANYWHERE Slot slot_of(const Sequence& own, int key) const {
    if (!is_paged()) return {.page = own.index, .token = own.start + key};
    const int entry = page_size.small_quotient(key);
    return {.page = bounded(page_table.at(own.index, entry), 0, pages.count - 1),
            .token = key - entry * pages.size};
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(q.data);
    visit(y.data);
    visit(sinks.data);
    pages.for_each_address(visit);
    for (Indices* each : {&page_table, &q_lengths, &extents.starts, &extents.lengths})
      visit(each->data);
  }
};

/// Takes each head of each token through an optional norm and RoPE, to a tensor or to pages.
struct HeadProblem {
  enum Role : std::uint8_t { kQueries, kKeys, kValues, kRoles };
  /// What `walk` gives offsets in, after each role's source.
  enum Walked : std::uint8_t { kResult = kRoles, kPositions, kWalked };

  struct Part {
    /// Tokens are found by `walk`, here and in `y`.
    Heads source;
    int heads = 0;
    Floats norm_weight;
  };

  std::string_view op;
  std::array<Part, kRoles> parts{};
  /// Where queries go.
  Heads y;
  Walk<kWalked> walk;
  int head_dim = 0;
  float epsilon = 0;

  /// float32 [length, rotary_dim]. It turns queries and keys, unless `rotary_dim` is 0.
  Heads table;
  std::int64_t table_length = 0;
  int rotary_dim = 0;
  bool interleaved = false;
  Indices positions;

  Pages pages;
  Divisor page_size;
  Indices slots;
  /// With this, sequence b's keys go to the start of page b, and there is an item for each slot.
  bool fills_pages = false;
  KeyExtents extents;
  /// Otherwise there is an item for each token.
  int items = 0;

  static constexpr int kNone = -1;

  struct Item {
    int token = kNone;
    std::int64_t slot = kNone;
  };

  /// A slot that is outside the cache is none.
  [[nodiscard]] TW_ANYWHERE Item item(int index) const {
    if (index >= items) return {};
    if (!fills_pages) {
      const std::int64_t slot = slots.present ? slots.at(index) : kNone;
      return {.token = index, .slot = slot >= 0 && slot < pages.count * pages.size ? slot : kNone};
    }
    const int sequence = page_size.small_quotient(index);
    const KeyRange held = extents.of(sequence);
    const int key = held.first + index - sequence * pages.size;
    return key < held.end ? Item{.token = sequence * extents.capacity + key, .slot = index}
                          : Item{};
  }

  [[nodiscard]] TW_ANYWHERE std::int64_t position_at(std::int64_t offset) const {
    Indices own = positions;
    own.data += offset;
    return own.at(0);
  }

  [[nodiscard]] constexpr int heads() const {
    return parts[kQueries].heads + parts[kKeys].heads + parts[kValues].heads;
  }

  /// Turns an index among all heads into one among its role's.
  [[nodiscard]] constexpr Role take_role(int& head) const {
    if (head < parts[kQueries].heads) return kQueries;
    head -= parts[kQueries].heads;
    if (head < parts[kKeys].heads) return kKeys;
    head -= parts[kKeys].heads;
    return kValues;
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (Part& part : parts) {
      visit(part.source.data);
      visit(part.norm_weight.data);
    }
    visit(y.data);
    visit(table.data);
    pages.for_each_address(visit);
    for (Indices* each : {&positions, &slots, &extents.starts, &extents.lengths}) visit(each->data);
  }
};

}  // namespace tilewright
