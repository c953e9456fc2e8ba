// The quantization kernels, which are compiled in several files so that they build in parallel.
#pragma once

#include <cstdint>

#include "core/problems/quant.h"
#include "cuda/backend.h"
#include "plan/quant/tiling.h"

namespace tilewright::cuda {

enum class Pass : std::uint8_t { kOnly, kAmaxes, kCodes };

/// For elements of x that have kBytes each. cuda/quant/kernel.cuh defines it.
template <int kBytes, Pairing kPairing>
void launch_quant(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue,
                  Pass pass);

}  // namespace tilewright::cuda
