// A warp's matrix instruction (mma), and the loads that feed it. Every GPU from sm_80 has them.
#pragma once

#include <cstdint>

#include "tilewright/dtype.h"

namespace tilewright::cuda {

// NOLINTBEGIN(bugprone-branch-clone,readability-non-const-parameter): they don't read PTX.

/// Each lane names a row of 16 bytes. Word i of lane t is then word t % 4 of lane 8 i + t / 4's.
__device__ __forceinline__ void ldmatrix(std::uint32_t row, std::uint32_t* words) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row));
}

/// The same, with each 8 x 8 matrix of 16-bit values transposed.
__device__ __forceinline__ void ldmatrix_trans(std::uint32_t row, std::uint32_t* words) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row));
}

/// Adds the product of 16 lines of `a` by 8 lines of `b`, over 32 bytes of K, to the bits of int32
/// or float32 accumulators. With lane t:
///
/// - a[2 i + h] has line 8 h + t / 4, and of that the four bytes from 16 i + 4 (t % 4);
/// - `b_low` and `b_high` have line t / 4, and the same bytes for i = 0 and 1;
/// - accumulators[2 h + e] is for line 8 h + t / 4 of `a`, and line 2 (t % 4) + e of `b`.
template <DType kDType, bool kUnsignedB = false>
__device__ __forceinline__ void mma(std::uint32_t* accumulators, const std::uint32_t (&a)[4],
                                    std::uint32_t b_low, std::uint32_t b_high) {
#define TW_MMA(shape_and_types)                                                                    \
  asm("mma.sync.aligned." shape_and_types                                                          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                                            \
      "{%0, %1, %2, %3};"                                                                          \
      : "+r"(accumulators[0]), "+r"(accumulators[1]), "+r"(accumulators[2]), "+r"(accumulators[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (kDType == DType::kInt8 && kUnsignedB) {
    TW_MMA("m16n8k32.row.col.s32.s8.u8.s32");
  } else if constexpr (kDType == DType::kInt8) {
    TW_MMA("m16n8k32.row.col.s32.s8.s8.s32");
  } else if constexpr (kDType == DType::kFloat16) {
    TW_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else {
    TW_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  }
#undef TW_MMA
}

// NOLINTEND(bugprone-branch-clone,readability-non-const-parameter)

}  // namespace tilewright::cuda
