#include "cuda/matmul/sm90/run_mainloop.cuh"

namespace tilewright::cuda {

void launch_wgmma_small_m_runs(const MatmulLaunch& launch, const Queue& queue) {
  run_launcher_for<false>(launch.problem)(launch, queue);
}

}  // namespace tilewright::cuda
