// Hopper's warpgroup matrix instruction, for every dtype and width that the products use.
#pragma once

#include <cstdint>

#include "tilewright/dtype.h"

namespace tilewright::cuda {

/// wgmma counts shared memory in units of this many bytes.
inline constexpr int kAddressUnit = 16;

/// Describes lines of 128 bytes in shared memory, swizzled in groups of 8 as bulk copies lay them.
__device__ __forceinline__ std::uint64_t smem_descriptor(std::uint32_t address_in_units) {
  constexpr std::uint64_t kGroupStride = 8 * 128 / kAddressUnit;
  constexpr std::uint64_t kSwizzle128 = 1;
  return address_in_units | kGroupStride << 32 | kSwizzle128 << 62;
}

// Inline PTX needs its operands spelled out. %0 and %1 are the descriptors, and %2 says whether to
// add to the sums, which are the rest.
#define TW_SUMS_16 "%3, %4, %5, %6, %7, %8, %9, %10"
#define TW_SUMS_32 TW_SUMS_16 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define TW_SUMS_64 \
  TW_SUMS_32 ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define TW_SUMS_96 \
  TW_SUMS_64 ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50"
#define TW_SUMS_128 \
  TW_SUMS_96 ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define TW_SUMS_160 \
  TW_SUMS_128 ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82"
#define TW_SUMS_192 \
  TW_SUMS_160 ", %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define TW_SUMS_224                                                                       \
  TW_SUMS_192                                                                             \
  ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
  "%113, %114"
#define TW_SUMS_256                                                                        \
  TW_SUMS_224                                                                              \
  ", %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, " \
  "%129, %130"

#define TW_BIND_4(i) "+r"(sums[i]), "+r"(sums[(i) + 1]), "+r"(sums[(i) + 2]), "+r"(sums[(i) + 3])
#define TW_BIND_16(i) TW_BIND_4(i), TW_BIND_4((i) + 4), TW_BIND_4((i) + 8), TW_BIND_4((i) + 12)
#define TW_BIND_32(i) TW_BIND_16(i), TW_BIND_16((i) + 16)
#define TW_BIND_128(i) \
  TW_BIND_32(i), TW_BIND_32((i) + 32), TW_BIND_32((i) + 64), TW_BIND_32((i) + 96)

#define TW_WGMMA(width, count, types, modifiers)                            \
  asm volatile(                                                             \
      "{ .reg .pred adds; setp.ne.b32 adds, %2, 0;\n"                       \
      "wgmma.mma_async.sync.aligned.m64n" #width types " {" TW_SUMS_##width \
      "}, %0, %1, adds" modifiers "; }"                                     \
      : "+l"(columns), "+l"(rows), "+r"(adds), TW_BIND_##count(0))

#define TW_WGMMA_OF_WIDTH(width, count)                              \
  if constexpr (kWidth == (width) && kCount == (count)) {            \
    if constexpr (kDType == DType::kInt8) {                          \
      TW_WGMMA(width, count, "k32.s32.s8.s8", "");                   \
    } else if constexpr (kDType == DType::kFloat32) {                \
      TW_WGMMA(width, count, "k8.f32.tf32.tf32", ", 1, 1");          \
    } else if constexpr (kDType == DType::kFloat16 && kTransposed) { \
      TW_WGMMA(width, count, "k16.f32.f16.f16", ", 1, 1, 1, 0");     \
    } else if constexpr (kDType == DType::kFloat16) {                \
      TW_WGMMA(width, count, "k16.f32.f16.f16", ", 1, 1, 0, 0");     \
    } else if constexpr (kTransposed) {                              \
      TW_WGMMA(width, count, "k16.f32.bf16.bf16", ", 1, 1, 1, 0");   \
    } else {                                                         \
      TW_WGMMA(width, count, "k16.f32.bf16.bf16", ", 1, 1, 0, 0");   \
    }                                                                \
  }

/// Starts multiplying 64 `columns` by kWidth `rows`, over 32 bytes of K. kTransposed means that the
/// lines of `columns` run across the columns, not along K.
///
/// Thread t gets, in sums[4 j + 2 h + e], column 16 (t / 32) + 8 h + t % 32 / 4 of row
/// 8 j + 2 (t % 4) + e.
template <DType kDType, bool kTransposed, int kWidth, int kCount>
__device__ __forceinline__ void wgmma_async(std::uint32_t (&sums)[kCount], std::uint64_t columns,
                                            std::uint64_t rows, std::uint32_t adds) {
  static_assert(kCount == 32 || kCount == 128);
  // NOLINTBEGIN(bugprone-branch-clone): it doesn't read PTX.
  TW_WGMMA_OF_WIDTH(16, 32)
  TW_WGMMA_OF_WIDTH(32, 32)
  TW_WGMMA_OF_WIDTH(64, 32)
  TW_WGMMA_OF_WIDTH(32, 128)
  TW_WGMMA_OF_WIDTH(64, 128)
  TW_WGMMA_OF_WIDTH(96, 128)
  TW_WGMMA_OF_WIDTH(128, 128)
  TW_WGMMA_OF_WIDTH(160, 128)
  TW_WGMMA_OF_WIDTH(192, 128)
  TW_WGMMA_OF_WIDTH(224, 128)
  TW_WGMMA_OF_WIDTH(256, 128)
  // NOLINTEND(bugprone-branch-clone)
}

/// Comes before a batch of `wgmma_async`.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for the batches before the last that was closed.
__device__ __forceinline__ void wgmma_wait_older() {
  asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

/// Waits for every batch. The compiler may not read the sums before this.
template <int kCount>
__device__ __forceinline__ void wgmma_wait_all(std::uint32_t (&sums)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (std::uint32_t& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}

// These move four 8 x 8 matrices of 16-bit values between rows in shared memory, of which each lane
// names one, and the transposed places where `wgmma_async` leaves its sums.

// NOLINTNEXTLINE(readability-non-const-parameter): PTX writes them.
__device__ __forceinline__ void ldmatrix_trans(std::uint32_t row, std::uint32_t* words) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
}

__device__ __forceinline__ void stmatrix_trans(std::uint32_t row, const std::uint32_t* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], {%0, %1, %2, %3};"
               :
               : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(row)
               : "memory");
}

}  // namespace tilewright::cuda
