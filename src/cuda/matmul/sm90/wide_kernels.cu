#include "cuda/matmul/sm90/gemm.cuh"

namespace tilewright::cuda {

void launch_wgmma(const MatmulLaunch& launch, const Queue& queue) {
  hopper_launcher_for<wgmma::kMaxRows>(launch.problem)(map_operands(launch), queue);
}

}  // namespace tilewright::cuda
