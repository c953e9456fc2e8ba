// The planner of reductions, softmax and norms: how fibers are cut and dealt to cores.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/problems/reduce.h"
#include "plan/hardware.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

/// Which way x's memory runs.
enum class FiberLayout : std::uint8_t {
  kRows,     // Along the fibers (AR).
  kColumns,  // Across them (ARA).
};

enum class ReduceStrategy : std::uint8_t {
  kStream,       // The statistics are given, so any cut will do.
  kShortRows,    // A core works on many rows at a time.
  kFullLoad,     // A core holds whole fibers.
  kCluster,      // Several cores hold whole fibers, and exchange summaries on chip.
  kGroupReduce,  // Cores summarize segments, whose summaries meet in the workspace.
  kTwoPass,      // A group reduce, then a second reading to normalize.
};

/// A GPU thread holds this many elements of a fiber, so a chunk takes kChunkLanes threads.
inline constexpr int kThreadValues = 32;
inline constexpr int kChunkLanes = kChunkLength / kThreadValues;
/// Fibers up to this length take one thread each, in a kernel that holds no more.
inline constexpr int kTinyFiber = 8;
/// A GPU thread merges this many summaries from the workspace.
inline constexpr int kThreadSummaries = 8;

/// How GPU threads reach their elements. The less a kernel must allow for, the leaner it is.
enum class Access : std::uint8_t {
  kAlignedRows,  // In 16-byte packets. Every operand's rows are aligned and one stride apart.
  kFlatRows,     // The same, at any alignment.
  kAnyRows,      // In packets where the strides allow.
  kElements,     // One at a time, at any stride.
  kTinyFibers,   // The same, with a whole fiber of at most kTinyFiber in each thread.
};

constexpr int thread_values(Access access) {
  return access == Access::kTinyFibers ? kTinyFiber : kThreadValues;
}

/// What a GPU kernel holds in registers, beside a thread's values.
enum class Load : std::uint8_t {
  kNothing,     // A reduction.
  kDeviations,  // A variance.
  kResults,     // softmax and batch_norm.
  kParameters,  // The norms with a weight for each position.
  kResidual,    // And a second input.
};

constexpr Load load_of(Statistic statistic) {
  return statistic == Statistic::kMoments ? Load::kDeviations : Load::kNothing;
}

/// The registers that a GPU kernel is compiled to use, which is the least that doesn't spill much.
constexpr int thread_registers(Access access, Load load, int element_bytes) {
  if (access == Access::kTinyFibers) return load <= Load::kDeviations ? 32 : 40;
  if (load == Load::kResidual && element_bytes == 4) return 96;
  if (load >= Load::kParameters && access == Access::kAnyRows) return 80;
  // Reading 16-bit rows needs more threads' loads in flight.
  if (load > Load::kDeviations || access > Access::kFlatRows || element_bytes != 2) return 64;
  return load == Load::kNothing ? 48 : 56;
}

/// A GPU block is a team of `threads` threads for each fiber of its tile.
struct FiberTeams {
  Access access = Access::kElements;
  /// Two neighbouring 16-bit columns share a thread, which halves the requests.
  int fibers_per_thread = 1;
  int threads = 1;
  /// The threads whose elements interleave: a chunk's, or more if the order doesn't matter.
  int lanes = 1;
  int cluster = 1;
  /// For rows: the neighbouring threads that merge by shuffles, and then take one slot.
  int joined = 1;
  /// The summaries of one fiber that meet in shared memory.
  int slots = 1;
  /// A block prefetches the rows this far ahead of its own, or none if it is 0.
  int rows_ahead = 0;
  /// Whether an operand's packets are whole and aligned. Other rows go through shared memory.
  ByRole<bool> aligned;
  /// Shared memory starts with the staging tiles of rows, or with room for columns to gather and
  /// fold in. These follow.
  int mailbox = 0;
  int amax_mailbox = 0;
  int shared_bytes = 0;

  [[nodiscard]] constexpr bool has_rows() const { return access < Access::kElements; }
};

/// Shared memory for the part of a row that `lanes` threads of one warp hold, at any alignment.
constexpr int staging_bytes(int lanes, int element_bytes) {
  return lanes * kThreadValues * element_bytes + 16;
}

/// The room for a barrier before each mailbox.
inline constexpr int kBarrierBytes = 8;

/// Threads that fold a column meet in this many words each, in turn.
inline constexpr int kFoldSides = 2;

/// One kernel that merges summaries in a GPU's workspace, where they lie as [summary][fiber].
struct MergeRound {
  /// Of each fiber, before and after.
  std::int64_t summaries = 0;
  std::int64_t merged = 0;
  /// Their offsets in the workspace.
  std::int64_t source = 0;
  std::int64_t target = 0;
  /// A block has `threads` threads for each of `fibers`.
  int fibers = 1;
  int threads = 1;
};

/// A tile is one segment of some neighbouring fibers. A GPU block takes one, and a CPU thread one
/// at a time. Unless it is in a cluster, a segment is a whole fiber or a subtree of the canonical
/// tree.
struct ReduceTiling {
  FiberLayout layout = FiberLayout::kRows;
  ReduceStrategy strategy = ReduceStrategy::kFullLoad;
  std::int64_t tile_fibers = 1;
  /// Tiles don't cross multiples of this many fibers.
  std::int64_t band = 1;
  std::int64_t fiber_tiles = 0;
  std::int64_t segment = 1;
  std::int64_t segments = 1;

  /// On a CPU: whether results are stored past the caches, which saves reading their lines first.
  bool streams = false;

  FiberTeams gpu;
  /// Each round divides the summaries by 1,024 or more.
  std::array<MergeRound, 6> rounds{};
  int round_count = 0;
  /// Where in the workspace the largest magnitudes for quantizing wait between passes.
  std::int64_t amaxes = 0;

  int cores = 0;
  /// Bytes a core uses of the platform's near and on-chip memory.
  std::int64_t near_bytes = 0;
  std::int64_t on_chip_bytes = 0;
  std::int64_t workspace = 0;
  std::string_view reason;

  [[nodiscard]] std::int64_t tiles() const { return fiber_tiles * segments; }
};

/// Whether it is a `max` or `min` that a CPU finds with no index, in any order of the elements.
/// Which byte stands for true depends on that order.
constexpr bool needs_only_extremes(const ReduceProblem& problem) {
  return problem.statistic == Statistic::kExtreme && !problem.has(Role::kIndex) &&
         problem.dtype(Role::kY) != DType::kBool;
}

ReduceTiling plan_reduction(const ReduceProblem& problem, const Platform& platform);

/// Everything of a Plan but the operator's name.
Plan describe(const ReduceProblem& problem, const ReduceTiling& tiling, const Platform& platform);

}  // namespace tilewright
