// The kernels that give one result for each fiber.

#include <algorithm>
#include <type_traits>

#include "cuda/reduce/summaries.cuh"
#include "cuda/reduce/teams.cuh"
#include "numeric/cast.h"
#include "numeric/reduce/results.h"

namespace tilewright::cuda {
namespace {

template <class Team, class Summary>
__device__ __forceinline__ void finish(const ReduceProblem& problem, const FiberLaunch& launch,
                                       const Team& team, int which, Summary summary) {
  if (!team.leads()) return;
  const std::int64_t fiber = team.fiber(which);
  if (launch.phase == Phase::kSummaries) {
    reinterpret_cast<Summary*>(launch.summaries)[team.segment() * problem.kept.size + fiber] =
        summary;
  } else if (team.segment() == 0) {
    scalar::write_result(problem, [&](Role role) { return team.address(role, which); }, summary);
  }
}

template <class Team, Statistic kStatistic>
__global__ void __maxnreg__(thread_registers(Team::kAccess, load_of(kStatistic), Team::kBytes))
    reduce_kernel(const __grid_constant__ FiberLaunch launch,
                  const __grid_constant__ ReduceProblem problem) {
  const FiberTeams& teams = launch.teams;
  Team team(problem, launch);
  open_mailboxes(teams);
  pdl_wait_and_launch_dependents();
  typename Team::Words words;
  // Tiny fibers share their cache lines, which are read several times.
  team.template fetch<Team::kAccess == Access::kTinyFibers ? Caching::kNormal
                                                           : Caching::kEvictFirst>(Role::kX, words);
  connect_cluster(teams);
#pragma unroll
  for (int which = 0; which < Team::kFibers; ++which) {
    if (which > 0 && teams.slots > 1) __syncthreads();  // The mailbox is used again.
    typename Team::Values values;
    team.widen(words, which, values);
    if constexpr (kStatistic == Statistic::kSum) {
      finish(problem, launch, team, which,
             team.template join<Audience::kLeader>(sum_of(team, values), teams.mailbox));
    } else if constexpr (kStatistic == Statistic::kMoments) {
      finish(problem, launch, team, which,
             team.template join<Audience::kLeader>(moments_of(team, values), teams.mailbox));
    } else {
      const std::int64_t origin = teams.cluster > 1 ? 0 : team.segment_start();
      const auto own = extreme_of(team, values, problem.smallest, team.segment_start() - origin);
      const auto word = team.template join<Audience::kLeader, true>(own, teams.mailbox).bits;
      finish(problem, launch, team, which,
             scalar::Candidate{.key = static_cast<std::int64_t>(word >> 32),
                               .index = origin + static_cast<std::uint32_t>(~word)});
    }
  }
}

template <Statistic kStatistic>
__global__ void __maxnreg__(thread_registers(Access::kElements, Load::kNothing, 8))
    integer_kernel(const __grid_constant__ FiberLaunch launch,
                   const __grid_constant__ ReduceProblem problem) {
  constexpr bool kSums = kStatistic == Statistic::kIntegerSum;
  const ColumnTeam<4> team(problem, launch);
  pdl_wait_and_launch_dependents();
  std::conditional_t<kSums, scalar::IntegerSum, scalar::Candidate> summary;
  const bool is_signed = is_signed_integer(problem.dtype(Role::kX));
  with_unsigned_type(problem.bytes(Role::kX), [&](auto zero) {
    using Unsigned = decltype(zero);
    using Signed = std::make_signed_t<Unsigned>;
    // Flipping the top bit takes an unsigned value to a signed one in the same order.
    const Unsigned top = is_signed ? 0 : Unsigned{1} << (8 * sizeof zero - 1);
    const Unsigned flip = problem.smallest ? ~top : top;
    const Unsigned largest =
        sizeof zero == 1 ? scalar::largest_byte_of(problem.dtype(Role::kX)) : ~Unsigned{0};
    const auto add = [&](int i, const std::byte* address) {
      const Unsigned bits = std::min(read_element<Unsigned>(address), largest);
      if constexpr (kSums) {
        summary.sum += static_cast<Signed>(bits ^ top) + std::uint64_t{top};
      } else {
        const auto key = static_cast<Signed>(bits ^ flip);
        if (i == 0 || key > summary.key) summary = {.key = key, .index = i};
      }
    };
    if (!team.walk_straight(Role::kX, add)) team.walk(Role::kX, add);
  });
  if constexpr (!kSums) {
    if (team.has(0))
      summary.index = team.segment_start() + team.position(static_cast<int>(summary.index));
  }
  finish(problem, launch, team, 0,
         team.join<Audience::kLeader, true>(summary, launch.teams.mailbox));
}

template <Statistic kStatistic>
auto pick_team(const ReduceProblem& problem, const FiberTeams& teams) {
  if (teams.fibers_per_thread == 2)
    return launch_tiles<reduce_kernel<ColumnTeam<2, Access::kElements, 2>, kStatistic>>;
  return with_team(problem, teams, []<class Team>(std::type_identity<Team>) {
    return launch_tiles<reduce_kernel<Team, kStatistic>>;
  });
}

auto pick_kernel(const ReduceProblem& problem, const FiberTeams& teams) {
  switch (problem.statistic) {
    case Statistic::kSum:
      return pick_team<Statistic::kSum>(problem, teams);
    case Statistic::kMoments:
      return pick_team<Statistic::kMoments>(problem, teams);
    case Statistic::kIntegerSum:
      return launch_tiles<integer_kernel<Statistic::kIntegerSum>>;
    default:
      return is_float(problem.dtype(Role::kX)) ? pick_team<Statistic::kExtreme>(problem, teams)
                                               : launch_tiles<integer_kernel<Statistic::kExtreme>>;
  }
}

}  // namespace

void launch_reduction(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                      Phase phase) {
  pick_kernel(problem, tiling.gpu)(problem, tiling, queue, phase);
}

}  // namespace tilewright::cuda
