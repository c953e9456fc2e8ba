#include "cuda/attention/sm90/prefill.cuh"

namespace tilewright::cuda {

void launch_prefill_int8(const AttentionLaunch& arguments, const Queue& queue) {
  launch_prefill<DType::kInt8>(arguments, queue);
}

}  // namespace tilewright::cuda
