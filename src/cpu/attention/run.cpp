// Cuts attention into jobs for the threads. The lengths are at hand, so the jobs follow them.

#include <algorithm>
#include <atomic>

#include "cpu/attention/checks.h"
#include "cpu/attention/head_buffer.h"
#include "cpu/attention/kernels.h"
#include "cpu/backend.h"
#include "cpu/runtime/thread_pool.h"
#include "plan/attention/tiling.h"

namespace tilewright::cpu {
namespace {

// A whole tile, or one segment of a tile that is cut.
struct Job {
  QueryTile tile;
  int first_block = 0;
  int end_block = 0;
  // For a segment: its place among its tile's, their number, and where its rows' results wait.
  int segment = 0;
  int segments = 0;
  std::int64_t first_partial = 0;
  // Counted in a tile's first job.
  int finished = 0;
};

class Jobs {
 public:
  Jobs(const AttentionProblem& problem, const AttentionTiling& tiling)
      : problem_(problem),
        kernels_(attention_kernels(problem.pages.dtype())),
        pitch_(round_up(problem.head_dim, kCpuStep)) {
    int tokens = 0;
    for (int index = 0; index < problem.sequences; ++index) {
      Sequence sequence = problem.sequence(index);
      problem.place(sequence, tokens);
      if (problem.is_paged()) tokens += sequence.tokens;
      add(sequence, tiling);
    }
    if (problem.is_paged()) add({.first_token = tokens, .tokens = problem.tokens - tokens}, tiling);
    seen_.resize(partial_rows_);
    sums_.reserve(partial_rows_ * pitch_);
  }

  [[nodiscard]] std::int64_t count() const { return std::ssize(jobs_); }

  void run(std::int64_t index) {
    const Job& job = jobs_[index];
    const int rows = job.tile.rows;
    if (job.segments == 0) {
      ScratchVector<scalar::Seen> seen(rows);
      Buffer sums;
      const RowSums found{
          .seen = seen.data(), .sums = sums.reserve(rows * pitch_), .pitch = pitch_};
      kernels_.attend(problem_, job.tile, job.first_block, job.end_block, found);
      write(job.tile, found);
      return;
    }
    const RowSums partials{.seen = seen_.data(), .sums = sums_.floats(), .pitch = pitch_};
    kernels_.attend(problem_, job.tile, job.first_block, job.end_block,
                    partials.from(job.first_partial));
    // The last to finish joins them all, in their order.
    Job& first = jobs_[index - job.segment];
    if (std::atomic_ref(first.finished).fetch_add(1, std::memory_order_acq_rel) + 1 < job.segments)
      return;
    const RowSums all = partials.from(first.first_partial);
    for (std::int64_t segment = 1; segment < job.segments; ++segment)
      kernels_.join(all, all.from(segment * rows), rows);
    write(job.tile, all);
  }

 private:
  // Longer tiles come first, so that the threads end together.
  void add(const Sequence& sequence, const AttentionTiling& tiling) {
    const int rows = sequence.tokens * problem_.group_size();
    const bool cuts = tiling.cores > 1 && rows <= DecodeTiling::kFewRows;
    for (int head = 0; head < problem_.kv_heads; ++head) {
      for (auto index = static_cast<int>(ceil_div(rows, tiling.tile_rows)); index-- > 0;) {
        const QueryTile tile =
            problem_.tile(sequence, head, index * tiling.tile_rows, tiling.tile_rows);
        const int first = tile.any.first_block();
        const int end = tile.any.end_block();
        const int skipped = first / kSegmentBlocks;
        const int segments = static_cast<int>(ceil_div(end, kSegmentBlocks)) - skipped;
        if (!cuts || segments <= 1) {
          jobs_.push_back({.tile = tile, .first_block = first, .end_block = end});
          continue;
        }
        for (int segment = 0; segment < segments; ++segment, partial_rows_ += rows) {
          const int start = (skipped + segment) * kSegmentBlocks;
          jobs_.push_back({.tile = tile,
                           .first_block = std::max(start, first),
                           .end_block = std::min(start + kSegmentBlocks, end),
                           .segment = segment,
                           .segments = segments,
                           .first_partial = partial_rows_});
        }
      }
    }
  }

  void write(const QueryTile& tile, RowSums found) const {
    HeadBuffer head(DType::kFloat32, problem_.y.dtype, problem_.head_dim);
    for (int row = 0; row < tile.rows; ++row) {
      kernels_.finish(found.from(row).sums,
                      scalar::final_factor_or_zero(problem_, tile, row, found.seen[row]),
                      problem_.head_dim, head.values());
      head.store(problem_.y, problem_.address(problem_.y, tile, row));
    }
  }

  const AttentionProblem& problem_;
  AttentionKernels kernels_;
  std::int64_t pitch_;
  ScratchVector<Job> jobs_;
  std::int64_t partial_rows_ = 0;
  ScratchVector<scalar::Seen> seen_;
  Buffer sums_;
};

}  // namespace

void run(const AttentionProblem& problem, const AttentionTiling& tiling, std::byte* /*workspace*/) {
  check_indices(problem);
  Jobs jobs(problem, tiling);
  run_tiles(jobs.count(), static_cast<int>(std::clamp<std::int64_t>(jobs.count(), 1, tiling.cores)),
            [&](TileQueue& queue) { queue.drain([&](std::int64_t index) { jobs.run(index); }); });
}

}  // namespace tilewright::cpu
