// Hands an elementwise plan to its family of kernels.

#include "cuda/elementwise/launch.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {

void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  ElementwiseLaunch launch{.lanes = problem.lanes,
                           .function = problem.function,
                           .fast = problem.fast,
                           .interleaves = tiling.interleaves,
                           .stages_table = tiling.stages_table,
                           .inputs = problem.inputs,
                           .loads_first = tiling.loads_first,
                           .count = tiling.count,
                           .lead = tiling.lead,
                           .tile = tiling.tile,
                           .first_full_tile = tiling.lead > 0 ? 1 : 0,
                           .end_of_full_tiles = (tiling.lead + tiling.count) / tiling.tile,
                           .table = problem.table};
  for (int index = 0; index <= problem.inputs; ++index) {
    const ElementwiseProblem::Operand& operand = problem.operands.at(index);
    const ElementwiseTiling::Operand& layout = tiling.operands.at(index);
    launch.operands.at(index) = {.data = operand.data + layout.origin,
                                 .bits = operand.bits,
                                 .bytes = size_of(operand.dtype),
                                 .dtype = operand.dtype,
                                 .reach = layout.reach,
                                 .is_dense = layout.reach == Reach::kPacked &&
                                             layout.walk.rank() == 1 &&
                                             size_of(operand.dtype) == tiling.widest_bytes,
                                 .walk = layout.walk};
  }
  const bool floats = problem.lanes == Lanes::kFloats || problem.lanes == Lanes::kLibrary;
  (floats ? launch_floats : launch_integers)(launch, tiling, queue);
}

}  // namespace tilewright::cuda
