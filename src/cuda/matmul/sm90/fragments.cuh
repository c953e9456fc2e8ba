// Turns a stage's codes into wgmma's first operand, in registers and in the activations' dtype.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/arch/wgmma.cuh"
#include "cuda/matmul/sm90/pipeline.cuh"
#include "numeric/mxfp4.h"

namespace tilewright::cuda {

/// The kinds of codes that take different instructions.
enum class Decoding : std::uint8_t { kInt8, kFloat8, kInt4, kInt4WithZeros, kMxfp4 };

/// A warp decodes 16 columns, of which a thread has two that are 8 apart. Every value is exact.
/// A chunk is what one instruction takes along K, and a line has 128 codes of each of its columns.
template <DType kDType, Decoding kDecoding>
class FragmentDecoder {
 public:
  static constexpr int kChunksInLine = kLongRun * size_of(kDType) / 32;
  static constexpr bool kHasPairs = kDecoding >= Decoding::kInt4;
  static constexpr bool kMayHaveZeros = kDecoding == Decoding::kInt4WithZeros ||
                                        (kDecoding == Decoding::kInt8 && kDType != DType::kInt8);
  /// A thread's part of a line, as it is stored.
  using Codes = std::uint32_t[kChunksInLine * (kHasPairs ? 2 : 4)];

  /// `column` is the warp's first in the tile.
  __device__ __forceinline__ explicit FragmentDecoder(int column) {
    const int lane = lane_in_warp();
    const int first = kHasPairs ? column / 2 : column;
    if constexpr (kDType == DType::kInt8) {  // The row that this lane names to ldmatrix.
      own_ =
          kHasPairs ? address(first + lane % 8, lane / 8) : address(first + lane % 16, lane / 16);
    } else {
      own_ = address(first + lane / 4, 0) + 2 * (lane % 4);
    }
  }

  /// `lines` is where the tile's are in shared memory.
  __device__ __forceinline__ void load(std::uint32_t lines, Codes& codes) const {
    constexpr int kCount = std::extent_v<Codes>;
    if constexpr (kDType == DType::kInt8) {
#pragma unroll
      for (int i = 0; i < kCount; i += 4) ldmatrix(lines + (own_ ^ 128 * i / kCount), codes + i);
    } else {
      // Two bytes for each word of a fragment, or for two words if they are 4-bit codes.
      constexpr int kEach = kCount / kChunksInLine;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int inside = kHasPairs ? i % 2 * 8 : i / 2 % 2 * 8 + i % 2 * 8 * kGpuStepBytes;
        codes[i] = *in_shared<std::uint16_t>(lines + (own_ ^ i / kEach * kCopyAlignment) + inside);
      }
    }
  }

  /// `zeros` are the points of the thread's two columns.
  static __device__ __forceinline__ void decode(const Codes& codes, int chunk, int2 zeros,
                                                std::uint32_t (&fragment)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int half = i % 2;
      const std::uint32_t word = codes[kHasPairs ? 2 * chunk + i / 2 : 4 * chunk + i];
      const int zero = half == 0 ? zeros.x : zeros.y;
      if constexpr (kDType == DType::kInt8) {
        fragment[i] = to_int8(word, half, zero);
      } else if constexpr (kDecoding == Decoding::kInt4 || kDecoding == Decoding::kInt4WithZeros) {
        const std::uint32_t both = __byte_perm(codes[2 * chunk], codes[2 * chunk + 1], 0x5140);
        fragment[i] = subtract(masked(both >> 4 * i, 0x000F000F, kBase | 0x00080008),
                               kBase + (8 + zero) * 0x00010001U);
      } else {
        fragment[i] = to_floats(word, half, zero);
      }
    }
  }

 private:
  using Pair = std::conditional_t<kDType == DType::kFloat16, __half2, __nv_bfloat162>;
  // Two floats whose last place is 1, so that a small integer in their low bits is added to them.
  static constexpr std::uint32_t kBase = kDType == DType::kFloat16 ? 0x64006400 : 0x43004300;

  // Of a packet among a tile's lines. The swizzle is an exclusive or, so `^ 16 * i` moves on by i.
  static __device__ __forceinline__ int address(int line, int packet) {
    return line * kGpuStepBytes + (packet ^ line % 8) * kCopyAlignment;
  }

  // (word & mask) ^ flip. With two constants, the compiler makes that two instructions.
  static __device__ __forceinline__ std::uint32_t masked(std::uint32_t word, std::uint32_t mask,
                                                         std::uint32_t flip) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(word) : "r"(mask), "r"(flip));
    return word;
  }

  // The doubled values of four E2M1 codes, in a word's lower half, plus kOffset.
  template <int kOffset>
  static __device__ __forceinline__ std::uint32_t look_up(std::uint32_t codes) {
    const auto among = [&](unsigned first) {
      return __byte_perm(doubled_e2m1_bytes(first, kOffset), doubled_e2m1_bytes(first + 4, kOffset),
                         codes);
    };
    // Unlike __byte_perm, the instruction itself costs no mask of its selector.
    std::uint32_t values = 0;
    asm("prmt.b32 %0, %1, %2, %3;"
        : "=r"(values)
        : "r"(among(0)), "r"(among(8)), "r"(masked(codes >> 1, 0x4444, 0x3210)));
    return values;
  }

  static __device__ __forceinline__ std::uint32_t to_int8(std::uint32_t word, int half, int zero) {
    if constexpr (kDecoding == Decoding::kMxfp4) {
      return __byte_perm(look_up<0>(word), look_up<0>(word >> 16), half == 0 ? 0x6420 : 0x7531);
    } else if constexpr (kDecoding == Decoding::kInt4WithZeros) {
      // With 128 added, no byte borrows from its neighbour.
      return (masked(word >> 4 * half, 0x0F0F0F0F, 0x08080808) + (120 - zero) * 0x01010101U) ^
             0x80808080;
    } else {
      return kDecoding == Decoding::kInt4 ? (half == 0 ? word << 4 : word) & 0xF0F0F0F0 : word;
    }
  }

  static __device__ __forceinline__ std::uint32_t subtract(std::uint32_t a, std::uint32_t b) {
    const Pair difference =
        __hsub2(reinterpret_cast<const Pair&>(a), reinterpret_cast<const Pair&>(b));
    return reinterpret_cast<const std::uint32_t&>(difference);
  }

  static __device__ __forceinline__ std::uint32_t pair_of(float low, float high) {
    std::uint32_t word[1];
    pack<2>({low, high}, kDType, word);
    return word[0];
  }

  static __device__ __forceinline__ std::uint32_t to_floats(std::uint32_t bytes, int half,
                                                            int zero) {
    if constexpr (kDecoding == Decoding::kMxfp4) {
      return subtract(__byte_perm(look_up<kE2m1Offset>(bytes), kBase, half == 0 ? 0x5250 : 0x5351),
                      kBase + kE2m1Offset * 0x00010001U);
    } else if constexpr (kDecoding == Decoding::kInt8) {
      // The sign bit counts -128, as the difference of two floats that differ in it does.
      const std::uint32_t spread = __byte_perm(bytes, 0, 0x4140);
      const auto point = static_cast<float>(zero);
      return subtract(
          subtract(masked(spread, 0x007F007F, kBase), masked(spread, 0x00800080, kBase)),
          pair_of(point, point));
    } else {
      const __half2_raw wide = __nv_cvt_fp8x2_to_halfraw2(bytes, __NV_E4M3);
      return kDType == DType::kFloat16 ? wide.x | std::uint32_t{wide.y} << 16
                                       : pair_of(widen_float16(wide.x), widen_float16(wide.y));
    }
  }

  int own_;
};

}  // namespace tilewright::cuda
