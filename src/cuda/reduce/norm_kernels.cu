// The norms. A thread's values wait in registers until the whole fiber's statistic is known.

#include "cuda/common/dynamic_codes.cuh"
#include "cuda/common/rotate.cuh"
#include "cuda/reduce/normalize.cuh"

namespace tilewright::cuda {
namespace {

enum class Norm : std::uint8_t {
  kBatch,
  kLayer,
  kRms,
  kAddRms,  // With or without quantizing.
};

constexpr Load load_of(Norm norm) {
  if (norm == Norm::kBatch) return Load::kResults;
  return norm == Norm::kAddRms ? Load::kResidual : Load::kParameters;
}

/// Calls `use(i, value)` with the parameter's value for each of the thread's, if there is one.
template <Norm kNorm, class Team, class Use>
__device__ __forceinline__ void apply(const ReduceProblem& problem, const Team& team, Role role,
                                      const Use& use) {
  if (!problem.has(role)) return;
  if constexpr (kNorm == Norm::kBatch) {
    const float value = team.exists() ? scalar::fiber_value(problem, role, team.fiber()) : 0.0F;
#pragma unroll
    for (int i = 0; i < Team::kValues; ++i) use(i, value);
  } else {
    team.read_parameter(role, use);
  }
}

/// Loads x + residual, rounded to x's dtype.
template <class Team>
__device__ __forceinline__ void load_total(const ReduceProblem& problem, const FiberLaunch& launch,
                                           const Team& team, typename Team::Values& values) {
  typename Team::Words words;
  typename Team::Words residual;
  team.fetch(Role::kX, words);
  team.fetch(Role::kResidual, residual);
  add_packed<Team::kBytes>(words, residual, problem.dtype(Role::kX));
  // `total` may be an input, so only the last pass writes it.
  if (launch.phase == Phase::kWhole || launch.phase == Phase::kResults) {
    team.template store<Team::kBytes>(Role::kTotal, words);
  }
  team.widen(words, 0, values);
}

template <class Team>
__device__ __forceinline__ void quantize(const ReduceProblem& problem, const FiberLaunch& launch,
                                         const Team& team, typename Team::Values& values) {
  apply<Norm::kAddRms>(problem, team, Role::kSmoothScale,
                       [&](int i, float scale) { values[i] *= scale; });
  if (problem.rotation > 1)
    rotate<Team::kPacket, false>(values, problem.rotation, launch.teams.lanes, kAllLanes);
  // Magnitudes order as their bits do, with NaN on top.
  Largest<std::uint32_t> amax;
  if (launch.phase == Phase::kResults) {
    if (team.exists()) amax.bits = launch.amaxes[team.fiber()];
  } else {
    pad(team, values, 0.0F);
    amax.bits = team.has(0) ? __float_as_uint(largest_magnitude(values, 0.0F)) : 0;
    amax = team.template join<Audience::kAll, true>(amax, launch.teams.amax_mailbox);
  }
  if (launch.phase == Phase::kAmaxes) {
    if (team.leads()) atomicMax(launch.amaxes + team.fiber(), amax.bits);
    return;
  }
  const DType codes = problem.dtype(Role::kY);
  const scalar::DynamicScale found = scalar::dynamic_scale(__uint_as_float(amax.bits), codes);
  if (team.leads() && team.segment() == 0) {
    write_element(team.address(Role::kScale), found.scale);
  }
  std::uint32_t words[Team::kValues / 4];
  encode_dynamically([&](int i) { return values[i]; }, found, codes, words);
  team.template store<1>(Role::kY, words);
}

template <class Team, Norm kNorm>
__global__ void __maxnreg__(thread_registers(Team::kAccess, load_of(kNorm), Team::kBytes))
    norm_kernel(const __grid_constant__ FiberLaunch launch,
                const __grid_constant__ ReduceProblem problem) {
  constexpr bool kCentres = kNorm == Norm::kBatch || kNorm == Norm::kLayer;
  Team team(problem, launch);
  open_mailboxes(launch.teams);
  pdl_wait_and_launch_dependents();
  typename Team::Values values;
  if constexpr (kNorm == Norm::kAddRms) {
    load_total(problem, launch, team, values);
    if (launch.phase == Phase::kSummaries && problem.has(Role::kScale) && team.leads()) {
      launch.amaxes[team.fiber()] = 0;
    }
  } else {
    load_values(team, values);
  }

  scalar::Standard standard;
  if constexpr (!kCentres) {
    scalar::Sum whole;
    if (!find_whole(problem, launch, team, [&] { return squares_of(team, values); }, whole)) return;
    standard = scalar::standard_of(problem, whole);
    if (problem.has(Role::kRstd) && team.leads() && team.segment() == 0) {
      write_element(team.address(Role::kRstd), scalar::canonical(standard.scale));
    }
  } else if (kNorm == Norm::kLayer || !problem.has(Role::kVariance)) {
    scalar::Moments whole;
    if (!find_whole(problem, launch, team, [&] { return moments_of(team, values); }, whole)) return;
    standard = scalar::standard_of(problem, whole);
  } else if (team.exists()) {
    standard = scalar::given_standard(problem, team.fiber());
  }

#pragma unroll
  for (float& value : values) value = scalar::standardize(value, standard.centre, standard.scale);
  apply<kNorm>(problem, team, Role::kWeight, [&](int i, float weight) { values[i] *= weight; });
  if constexpr (kNorm != Norm::kRms) {
    apply<kNorm>(problem, team, Role::kBias, [&](int i, float bias) { values[i] += bias; });
  }
  if constexpr (kNorm == Norm::kAddRms) {
    if (problem.has(Role::kScale)) return quantize(problem, launch, team, values);
  }
  write_values<Team::kBytes>(problem, team, values);
}

template <class Team>
auto pick_kernel(const ReduceProblem& problem) {
  if constexpr (!Team::kHasRows) {
    return launch_tiles<norm_kernel<Team, Norm::kBatch>>;
  } else {
    if constexpr (!Team::kFlat) {  // The planner never calls its rows flat.
      if (problem.parameters_by_fiber) return launch_tiles<norm_kernel<Team, Norm::kBatch>>;
    }
    if (problem.has(Role::kResidual)) return launch_tiles<norm_kernel<Team, Norm::kAddRms>>;
    return problem.statistic == Statistic::kSquares ? launch_tiles<norm_kernel<Team, Norm::kRms>>
                                                    : launch_tiles<norm_kernel<Team, Norm::kLayer>>;
  }
}

}  // namespace

void launch_norm(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                 Phase phase) {
  with_team(problem, tiling.gpu, [&]<class Team>(std::type_identity<Team>) {
    pick_kernel<Team>(problem)(problem, tiling, queue, phase);
  });
}

}  // namespace tilewright::cuda
