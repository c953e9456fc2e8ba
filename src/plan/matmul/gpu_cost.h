// Estimates how long a GPU takes over a product, so that its tilings can be compared.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.h"
#include "plan/clusters.h"
#include "plan/matmul/blocks.h"
#include "plan/matmul/tiling.h"

namespace tilewright {

inline std::int64_t steps_in(const MatmulProblem& problem, const MatmulTiling& tiling,
                             std::int64_t depth) {
  return ceil_div(depth * size_of(problem.dtype()), tiling.step_bytes);
}

/// Whether wgmma takes B from registers, into which its codes are decoded.
inline bool decodes(const MatmulProblem& problem) {
  return problem.has_runs() && problem.dtype() != DType::kFloat8E4M3;
}

inline int consumers_of(const MatmulTiling& tiling) {
  return static_cast<int>(ceil_div(tiling.tile_columns, wgmma::kWarpgroupColumns));
}

class GpuCostModel {
 public:
  GpuCostModel(const MatmulProblem& problem, const Platform& platform);

  /// In nanoseconds, without what all tilings pay alike. The tiles must have been counted.
  [[nodiscard]] double time_of(const MatmulTiling& tiling) const;

 private:
  const MatmulProblem& problem_;
  const Platform& platform_;
  double memory_time_;
};

}  // namespace tilewright
