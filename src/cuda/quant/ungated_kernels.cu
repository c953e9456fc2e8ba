// The kernels of dynamic_quant, quantize and dequantize.

#include "cuda/quant/kernel.cuh"

namespace tilewright::cuda {

template void launch_quant<1, Pairing::kNone>(const QuantProblem&, const RowTiling&, const Queue&,
                                              Pass);
template void launch_quant<2, Pairing::kNone>(const QuantProblem&, const RowTiling&, const Queue&,
                                              Pass);
template void launch_quant<4, Pairing::kNone>(const QuantProblem&, const RowTiling&, const Queue&,
                                              Pass);

}  // namespace tilewright::cuda
