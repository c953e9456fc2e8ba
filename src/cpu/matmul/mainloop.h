// Multiplies one slice of one tile, with the loops that suit its shape.
#pragma once

#include "cpu/matmul/kernels.h"
#include "cpu/runtime/staging.h"
#include "plan/matmul/tiling.h"

namespace tilewright::cpu {

/// Room in `buffer` for accumulators, with the padding that the loops write into.
Accumulators reserve_accumulators(Buffer& buffer, std::int64_t rows, std::int64_t columns);

/// One thread's.
class Mainloop {
 public:
  Mainloop(const MatmulTiling& tiling, const MatmulKernels& kernels)
      : tiling_(tiling), kernels_(kernels) {}

  /// Sets `accumulators` to the products of each line of `a` with each of `b`.
  void multiply(const Lines& a, const Lines& b, const Summation& summation,
                Accumulators accumulators);

 private:
  void multiply_along_b(const Lines& a, const Lines& b, const Summation& summation,
                        Accumulators accumulators);
  void multiply_packed(const Lines& a, const Lines& b, const Summation& summation,
                       Accumulators accumulators, bool is_first);

  const MatmulTiling& tiling_;
  const MatmulKernels& kernels_;
  Buffer room_;
  Buffer excess_;
  Buffer scratch_;
  Buffer transposed_;
  /// What has been packed last, and where it is.
  Lines packed_;
  Panels panels_{};
};

}  // namespace tilewright::cpu
