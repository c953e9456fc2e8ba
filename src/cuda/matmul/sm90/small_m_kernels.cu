#include "cuda/matmul/sm90/gemm.cuh"

namespace tilewright::cuda {

void launch_wgmma_small_m(const MatmulLaunch& launch, const Queue& queue) {
  hopper_launcher_for<wgmma::kMaxSmallRows>(launch.problem)(map_operands(launch), queue);
}

}  // namespace tilewright::cuda
