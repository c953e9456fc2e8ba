// Picks a quantization kernel and runs its passes.

#include "cuda/backend.h"
#include "cuda/quant/launch.h"
#include "cuda/runtime/clear.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {
namespace {

template <int kBytes>
auto launcher_for(Pairing pairing) {
  if (pairing == Pairing::kHalves) return launch_quant<kBytes, Pairing::kHalves>;
  if (pairing == Pairing::kInterleaved) return launch_quant<kBytes, Pairing::kInterleaved>;
  return launch_quant<kBytes, Pairing::kNone>;
}

auto launcher_for(const QuantProblem& problem) {
  const int bytes = size_of(problem.operands[kX].dtype);
  if (bytes == 1) return launch_quant<1, Pairing::kNone>;
  return bytes == 2 ? launcher_for<2>(problem.pairing) : launcher_for<4>(problem.pairing);
}

}  // namespace

void run(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  const auto launch = launcher_for(problem);
  if (tiling.strategy != RowStrategy::kTwoPass) {
    launch(problem, tiling, queue, Pass::kOnly);
    return;
  }
  clear(queue.workspace, tiling.workspace, queue);
  launch(problem, tiling, queue, Pass::kAmaxes);
  launch(problem, tiling, queue, Pass::kCodes);
}

}  // namespace tilewright::cuda
