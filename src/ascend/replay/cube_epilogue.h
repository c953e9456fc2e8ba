// What a replayed vector core does with a product's sums.
#pragma once

#include <array>

#include "ascend/replay/values.h"
#include "plan/ascend/cube.h"

namespace tilewright::ascend {

/// A base block of the result.
struct Block {
  std::int64_t batch = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_column = 0;
  std::int64_t columns = 0;

  [[nodiscard]] std::byte* address(const MatmulProblem& problem, GemmOperand operand,
                                   std::int64_t row = 0) const {
    const Matrix& matrix = problem[operand];
    return matrix.data + problem.offset(matrix, batch) + (first_row + row) * matrix.row_stride +
           first_column * matrix.column_stride;
  }
};

/// A block's sums in the workspace, as `count` slices to add in order. With none, it is all zeros.
struct Accumulators {
  std::byte* address = nullptr;
  std::int64_t row_bytes = 0;
  std::int64_t slice_bytes = 0;
  std::int64_t count = 0;
};

class Epilogue {
 public:
  Epilogue(Core& core, const MatmulProblem& problem, const CubeTiles& tiles);

  void write(const Block& block, const Accumulators& accumulators);

 private:
  void add_slices(const Block& slab, const Accumulators& accumulators, std::int64_t first_row);
  void finish_row(const Block& slab, std::int64_t row, std::byte* results);
  Resident& operand(GemmOperand which) {
    return operands_.at(static_cast<int>(which) - static_cast<int>(GemmOperand::kAdd));
  }

  Core& core_;
  const MatmulProblem& problem_;
  const CubeTiles& tiles_;
  /// From kAdd on.
  std::array<Resident, 6> operands_;
};

}  // namespace tilewright::ascend
