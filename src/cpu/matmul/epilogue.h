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
  /// Whether the results' rows follow one another, and all elements are treated alike.
  [[nodiscard]] bool joins_rows() const { return joins_rows_; }
  /// If so, this writes `count` of them from the tile's corner on.
  void write_line(MatmulTile tile, std::int64_t count, std::byte* accumulators);
  void write_zeros(const MatmulTile& tile, std::int64_t columns) const;

 private:
  void write_rows(const MatmulTile& tile, std::int64_t columns, Accumulators accumulators);
  [[nodiscard]] std::byte* corner(GemmOperand operand, const MatmulTile& tile) const;

  const MatmulProblem& problem_;
  const MatmulKernels& kernels_;
  RowKernels sinks_;
  bool joins_rows_;
  std::array<HoistedParameter, kGemmOperands> hoisted_;
  Buffer staged_;
};

}  // namespace tilewright::cpu
