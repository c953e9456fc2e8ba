// The kernels for a gate in the even columns.

#include "cuda/quant/kernel.cuh"

namespace tilewright::cuda {

template void launch_quant<2, Pairing::kInterleaved>(const QuantProblem&, const RowTiling&,
                                                     const Queue&, Pass);
template void launch_quant<4, Pairing::kInterleaved>(const QuantProblem&, const RowTiling&,
                                                     const Queue&, Pass);

}  // namespace tilewright::cuda
