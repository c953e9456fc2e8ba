// From a tile's accumulators to its results, for every epilogue and any layout.
#pragma once

#include <array>

#include "cpu/matmul/kernels.h"
#include "cpu/runtime/staging.h"
#include "cpu/simd/row_kernels.h"
#include "plan/matmul/tiling.h"

namespace tilewright::cpu {

/// One thread's. Parameters that a tile's rows share are converted once.
class Epilogue {
 public:
  Epilogue(const MatmulProblem& problem, const MatmulKernels& kernels);

  /// Overwrites the accumulators.
  void write(const MatmulTile& tile, std::int64_t columns, Accumulators accumulators);
  void write_zeros(const MatmulTile& tile, std::int64_t columns) const;

 private:
  [[nodiscard]] std::byte* corner(GemmOperand operand, const MatmulTile& tile) const;

  const MatmulProblem& problem_;
  const MatmulKernels& kernels_;
  RowKernels sinks_;
  std::array<HoistedParameter, kGemmOperands> hoisted_;
  Buffer staged_;
};

}  // namespace tilewright::cpu
