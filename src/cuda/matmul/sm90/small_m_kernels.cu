#include "cuda/matmul/sm90/plain_mainloop.cuh"

namespace tilewright::cuda {

void launch_wgmma_small_m(const MatmulLaunch& launch, const Queue& queue) {
  plain_launcher_for<false>(launch.problem)(launch, queue);
}

}  // namespace tilewright::cuda
