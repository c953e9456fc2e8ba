#include "cuda/matmul/sm90/run_mainloop.cuh"

namespace tilewright::cuda {

void launch_wgmma_runs(const MatmulLaunch& launch, const Queue& queue) {
  run_launcher_for<true>(launch.problem)(launch, queue);
}

}  // namespace tilewright::cuda
