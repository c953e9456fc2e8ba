#include "cuda/attention/sm90/prefill.cuh"

namespace tilewright::cuda {

void launch_prefill_floats(const AttentionLaunch& arguments, const Queue& queue) {
  const bool is_float16 = arguments.problem.pages.dtype() == DType::kFloat16;
  (is_float16 ? launch_prefill<DType::kFloat16> : launch_prefill<DType::kBFloat16>)(arguments,
                                                                                    queue);
}

}  // namespace tilewright::cuda
