// The strategies of the reductions, which give one result for each fiber.

#include <type_traits>

#include "cpu/backend.h"
#include "cpu/reduce/summarizer.h"
#include "numeric/reduce/results.h"

namespace tilewright::cpu {
namespace {

template <class Summary>
void write_results(const ReduceProblem& shared, std::int64_t first, std::int64_t count,
                   const Summary* wholes) {
  if constexpr (std::is_same_v<Summary, scalar::Sum>) {
    if (shared.kept.stride(Role::kY) == shared.bytes(Role::kY) &&
        shared.kept.straight_from(first) >= count) {
      write_sums(shared, wholes, count, shared.address(Role::kY, first));
      return;
    }
  }
  // Results might alias the shared one, whose fields would be loaded again for each.
  const ReduceProblem problem = shared;
  for (std::int64_t done = 0; done < count;) {
    ByRole<std::byte*> starts;
    for (const Role role : {Role::kX, Role::kY, Role::kIndex, Role::kMean}) {
      starts[role] = problem.address(role, first + done);
    }
    const std::int64_t run = std::min(problem.kept.straight_from(first + done), count - done);
    for (std::int64_t i = 0; i < run; ++i) {
      scalar::write_result(
          problem, [&](Role role) { return starts[role] + i * problem.kept.stride(role); },
          wholes[done + i]);
    }
    done += run;
  }
}

template <class Summary>
void reduce(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  using Worker = Summarizer<Summary>;
  const auto summarize = [](Worker& worker, const Window& tile) {
    worker.summarize(tile);
    return worker.join(tile);
  };
  if (tiling.strategy != ReduceStrategy::kGroupReduce) {
    for_each_tile<Worker>(problem, tiling, [&](Worker& worker, const Window& tile) {
      write_results(problem, tile.first_fiber, tile.fibers, summarize(worker, tile));
    });
    return;
  }
  reduce_in_groups<Worker>(problem, tiling, reinterpret_cast<Summary*>(workspace), summarize,
                           [&](std::int64_t first, std::int64_t count, const Summary* wholes) {
                             write_results(problem, first, count, wholes);
                           });
}

}  // namespace

void run(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  if (problem.normalizes) {
    normalize(problem, tiling, workspace);
    return;
  }
  if (needs_only_extremes(problem)) {
    find_extremes(problem, tiling, workspace);
    return;
  }
  scalar::with_summary_type(problem.statistic, [&]<class Summary>(Summary /*empty*/) {
    if constexpr (!std::is_same_v<Summary, scalar::Exponentials>)
      reduce<Summary>(problem, tiling, workspace);
  });
}

}  // namespace tilewright::cpu
