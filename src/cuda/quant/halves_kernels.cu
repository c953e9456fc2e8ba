// The kernels for a gate in one half of the row.

#include "cuda/quant/kernel.cuh"

namespace tilewright::cuda {

template void launch_quant<2, Pairing::kHalves>(const QuantProblem&, const RowTiling&, const Queue&,
                                                Pass);
template void launch_quant<4, Pairing::kHalves>(const QuantProblem&, const RowTiling&, const Queue&,
                                                Pass);

}  // namespace tilewright::cuda
