// index_select on a GPU. A thread moves a few units at a time, whose loads are in flight together.

#include <array>
#include <utility>

#include "cuda/runtime/launch.cuh"
#include "plan/tokens/tiling.h"

namespace tilewright::cuda {
namespace {

constexpr int kThreads = TokenTiling::kSelectThreads;
constexpr int kUnits = TokenTiling::kSelectUnits;

// Units past the end read the last one again. An Index can count them all.
template <class Index>
__global__ __launch_bounds__(kThreads) void select_units(
    const __grid_constant__ SelectProblem problem, const Divisor run_units) {
  const std::int64_t last = problem.runs * run_units.value() - 1;
  pdl_wait_and_launch_dependents();
  for (std::int64_t first = std::int64_t{blockIdx.x} * kUnits * kThreads + threadIdx.x;
       first <= last; first += std::int64_t{gridDim.x} * kUnits * kThreads) {
    std::array<Index, kUnits> numbers;
    Index places[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const auto unit = static_cast<Index>(min(first + i * kThreads, last));
      numbers[i] = sizeof(Index) == 4 ? run_units.small_quotient(unit) : run_units.quotient(unit);
      places[i] = unit - numbers[i] * static_cast<Index>(run_units.value());
    }
    const auto offsets = problem.walk.at(numbers);
    SelectProblem::Run runs[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) runs[i] = problem.run(offsets[i]);
    with_unit_type(problem.unit_bytes, [&]<class Unit>(Unit zero) {
      Unit units[kUnits];
#pragma unroll
      for (int i = 0; i < kUnits; ++i)
        units[i] = runs[i].source == nullptr
                       ? zero
                       : read_element<Unit>(runs[i].source + places[i] * sizeof(Unit));
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        if (first + i * kThreads <= last)
          write_element(runs[i].target + places[i] * sizeof(Unit), units[i]);
      }
    });
  }
}

}  // namespace

void run(const SelectProblem& problem, const TokenTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  const LaunchShape shape{.grid = static_cast<unsigned>(tiling.blocks), .block = kThreads};
  const Divisor run_units(problem.run_bytes / problem.unit_bytes);
  if (std::in_range<int>(problem.runs * run_units.value())) {
    launch<select_units<int>>(shape, queue, problem, run_units);
  } else {
    launch<select_units<std::int64_t>>(shape, queue, problem, run_units);
  }
}

}  // namespace tilewright::cuda
