#include "cpu/attention/checks.h"

#include <fmt/format.h>

#include "tilewright/error.h"

namespace tilewright::cpu {
namespace {

struct Bounds {
  std::string_view op;
  std::string_view name;
  /// What sets `most`.
  std::string_view limit;
  std::string_view each;

  void check(std::int64_t value, std::int64_t least, std::int64_t most, std::int64_t index) const {
    if (value >= least && value <= most) return;
    throw ArgumentError(fmt::format("{}: {} must be from {} to {}, {}, got {} for {} {}", op, name,
                                    least, most, limit, value, each, index));
  }

  void check(const Indices& values, std::int64_t most, std::int64_t index) const {
    if (values.present) check(values.at(index), 0, most, index);
  }
};

}  // namespace

void check_indices(const AttentionProblem& problem) {
  const bool paged = problem.is_paged();
  const auto bounds = [&](std::string_view name, std::string_view limit) {
    return Bounds{.op = problem.op, .name = name, .limit = limit, .each = "sequence"};
  };
  const Bounds queries =
      bounds("q_lengths", paged ? "the tokens that q has left" : "the tokens of q");
  const Bounds starts = bounds("kv_starts", "the tokens of k");
  const Bounds keys = bounds(
      "kv_lengths", paged ? "the keys in a row of page_table" : "the tokens of k from its start");
  const Bounds pages = bounds("each page in page_table that a query sees", "the cache's last");
  const KeyExtents& extents = problem.extents;
  int left = problem.tokens;
  for (int index = 0; index < problem.sequences; ++index) {
    queries.check(problem.q_lengths, left, index);
    starts.check(extents.starts, extents.capacity, index);
    keys.check(extents.lengths, extents.capacity - extents.of(index).first, index);
    const Sequence sequence = problem.sequence(index);
    if (!paged || sequence.queries == 0) continue;
    left -= sequence.queries;
    const KeyRange seen = problem.tile(sequence, 0, 0, kMaxPositions).any;
    for (int entry = seen.first / problem.pages.size;
         entry < ceil_div(seen.end, problem.pages.size); ++entry)
      pages.check(problem.page_table.at(index, entry), 0, problem.pages.count - 1, index);
  }
}

void check_indices(const HeadProblem& problem) {
  const Bounds slots{
      .op = problem.op, .name = "slots", .limit = "the cache's last", .each = "token"};
  const Bounds positions{
      .op = problem.op, .name = "positions", .limit = "the table's last row", .each = "token"};
  for (int token = 0; token < problem.items && !problem.fills_pages; ++token) {
    if (problem.slots.present)
      slots.check(problem.slots.at(token), HeadProblem::kNone,
                  problem.pages.count * problem.pages.size - 1, token);
    if (problem.positions.present) {
      positions.check(problem.position_at(problem.walk.at(token)[HeadProblem::kPositions]), 0,
                      problem.table_length - 1, token);
    }
  }
}

}  // namespace tilewright::cpu
