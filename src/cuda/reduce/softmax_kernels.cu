// softmax and log_softmax. A thread's values wait in registers until the whole fiber's sum is
// known.

#include "cuda/reduce/normalize.cuh"

namespace tilewright::cuda {
namespace {

template <class Team, bool kLogarithm>
__global__ void __maxnreg__(thread_registers(Team::kAccess, Load::kResults, Team::kBytes))
    softmax_kernel(const __grid_constant__ FiberLaunch launch,
                   const __grid_constant__ ReduceProblem problem) {
  Team team(problem, launch);
  open_mailboxes(launch.teams);
  pdl_wait_and_launch_dependents();
  typename Team::Values values;
  load_values(team, values);

  scalar::Exponentials chunk;
  if (!kLogarithm || launch.phase != Phase::kResults) {
    chunk = exponentials_of<!kLogarithm>(team, values, problem.fast);
  }
  scalar::Exponentials whole;
  if (!find_whole(problem, launch, team, [&] { return chunk; }, whole)) return;

  if constexpr (kLogarithm) {
    const float centre = scalar::log_softmax_centre(whole);
    const float bias = scalar::log_softmax_bias(whole);
#pragma unroll
    for (float& value : values) value = (value - centre) + bias;
  } else {
    const float scale = scalar::softmax_scale(chunk.maximum, whole);
#pragma unroll
    for (float& value : values) value *= scale;
  }
  write_values<Team::kBytes>(problem, team, values);
}

}  // namespace

void launch_softmax(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue,
                    Phase phase) {
  with_team(problem, tiling.gpu, [&]<class Team>(std::type_identity<Team>) {
    (problem.logarithm ? launch_tiles<softmax_kernel<Team, true>>
                       : launch_tiles<softmax_kernel<Team, false>>)(problem, tiling, queue, phase);
  });
}

}  // namespace tilewright::cuda
