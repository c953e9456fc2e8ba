// index_select on a GPU. A thread moves one unit at a time.

#include "cuda/runtime/launch.cuh"
#include "plan/tokens/tiling.h"

namespace tilewright::cuda {
namespace {

__global__ __launch_bounds__(TokenTiling::kSelectThreads) void select_units(
    const __grid_constant__ SelectProblem problem, const Divisor run_units) {
  pdl_wait_and_launch_dependents();
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
       i < problem.runs * run_units.value(); i += threads) {
    const SelectProblem::Run run = problem.run(run_units.quotient(i));
    const std::int64_t byte = run_units.remainder(i) * problem.unit_bytes;
    with_unit_type(problem.unit_bytes, [&]<class Unit>(Unit zero) {
      write_element(run.target + byte,
                    run.source == nullptr ? zero : read_element<Unit>(run.source + byte));
    });
  }
}

}  // namespace

void run(const SelectProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  launch<select_units>(
      {.grid = static_cast<unsigned>(tiling.blocks), .block = TokenTiling::kSelectThreads}, queue,
      problem, Divisor(problem.run_bytes / problem.unit_bytes));
}

}  // namespace tilewright::cuda
