// The launches that a matrix product is made of.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/backend.h"
#include "plan/matmul/tiling.h"

namespace tilewright::cuda {

/// A product whose A and B have aligned lines.
struct MatmulLaunch {
  MatmulProblem problem;
  MatmulTiling tiling;
  /// Each block's running total, where one block takes a tile's slices in turn.
  std::byte* running_accumulators = nullptr;
  /// Counts the tiles that blocks have drawn, if the plan deals them as blocks become free.
  unsigned* tile_counter = nullptr;
  /// From one slice's kC to the next, where blocks share the slices.
  std::int64_t slice_stride = 0;
};

void launch_wgmma(const MatmulLaunch& launch, const Queue& queue);
void launch_wgmma_small_m(const MatmulLaunch& launch, const Queue& queue);
void launch_wgmma_runs(const MatmulLaunch& launch, const Queue& queue);
void launch_wgmma_small_m_runs(const MatmulLaunch& launch, const Queue& queue);
void launch_portable(const MatmulLaunch& launch, const Queue& queue);

/// Adds `slices` matrices of accumulators in order, and applies the problem's epilogue.
void launch_join(const MatmulProblem& problem, const std::byte* accumulators, std::int64_t slices,
                 const Queue& queue);

}  // namespace tilewright::cuda
