// Conversion instructions, which give the codes that numeric/formats-inl.h defines.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstddef>
#include <cstdint>

#include "core/bytes.h"
#include "numeric/scalar.h"
#include "tilewright/dtype.h"

namespace tilewright::cuda {

template <int kBytes>
__device__ __forceinline__ std::uint32_t load_bits(const std::byte* address) {
  return read_element<UnsignedOf<kBytes>>(address);
}

/// The bits of a float32, float16 or bfloat16. Apart from `widen`, so that a load can stay in
/// flight.
__device__ __forceinline__ std::uint32_t load_float_bits(const std::byte* address, DType dtype) {
  return dtype == DType::kFloat32 ? load_bits<4>(address) : load_bits<2>(address);
}

__device__ __forceinline__ float widen_float16(std::uint32_t bits) {
  return __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits)));
}

__device__ __forceinline__ float widen(std::uint32_t bits, DType dtype) {
  const float half = widen_float16(bits);
  const float other = __uint_as_float(bits << (dtype == DType::kFloat32 ? 0 : 16));
  return dtype == DType::kFloat16 ? half : other;
}

/// Packed elements of kBytes each, as floats.
template <int kBytes, int kCount>
__device__ __forceinline__ void unpack(const std::uint32_t (&words)[kCount * kBytes / 4],
                                       DType dtype, float (&values)[kCount]) {
  const auto each = [&](auto convert) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = convert(words[i * kBytes / 4], i * kBytes % 4 * 8);
    }
  };
  if constexpr (kBytes == 4) {
    if (dtype == DType::kInt32) {
      each([](std::uint32_t word, int) { return scalar::to_float(word); });
    } else {
      each([](std::uint32_t word, int) { return __uint_as_float(word); });
    }
  } else if constexpr (kBytes == 2) {
    if (dtype == DType::kBFloat16) {
      each([](std::uint32_t word, int shift) {
        return __uint_as_float(shift == 0 ? word << 16 : word & 0xFFFF0000);
      });
    } else {
      each([](std::uint32_t word, int shift) { return widen_float16(word >> shift); });
    }
  } else if (dtype == DType::kInt8) {
    each([](std::uint32_t word, int shift) {
      return scalar::to_float(static_cast<std::int32_t>(word << (24 - shift)) >> 24);
    });
  } else {
    each([](std::uint32_t word, int shift) { return scalar::decode_float8(word >> shift); });
  }
}

/// Four int8 codes. The assembler fuses this into two instructions.
__device__ __forceinline__ std::uint32_t pack_int8(const float* values) {
  std::uint32_t word = 0;
#pragma unroll
  for (int i = 2; i >= 0; i -= 2) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %0;"
        : "+r"(word)
        : "r"(__float2int_rn(values[i + 1])), "r"(__float2int_rn(values[i])));
  }
  return word;
}

__device__ __forceinline__ std::uint32_t pack_float8(const float* values) {
#if __CUDA_ARCH__ >= 890
  return __nv_fp8x4_e4m3(float4{values[0], values[1], values[2], values[3]}).__x;
#else
  std::uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) word |= (scalar::encode_float8(values[i]) & 0xFF) << (8 * i);
  return word;
#endif
}

/// Floats as packed elements of kBytes each.
template <int kBytes, int kCount>
__device__ __forceinline__ void pack(const float (&values)[kCount], DType dtype,
                                     std::uint32_t (&words)[kCount * kBytes / 4]) {
  const auto each = [&](auto convert) {
#pragma unroll
    for (int i = 0; i < kCount * kBytes / 4; ++i) words[i] = convert(values + i * 4 / kBytes);
  };
  if constexpr (kBytes == 4) {
    each([](const float* value) { return __float_as_uint(scalar::canonical(*value)); });
  } else if constexpr (kBytes == 2) {
    if (dtype == DType::kBFloat16) {
      each([](const float* pair) {
        const __nv_bfloat162_raw raw = __floats2bfloat162_rn(pair[0], pair[1]);
        return raw.x | (std::uint32_t{raw.y} << 16);
      });
    } else {
      each([](const float* pair) {
        const __half2_raw raw = __floats2half2_rn(pair[0], pair[1]);
        return raw.x | (std::uint32_t{raw.y} << 16);
      });
    }
  } else if (dtype == DType::kInt8) {
    each([](const float* four) { return pack_int8(four); });
  } else {
    each([](const float* four) { return pack_float8(four); });
  }
}

/// Adds packed floats of kBytes each. A 16-bit sum that is rounded once equals the float32 sum
/// rounded again, because float32 has more than twice the bits.
template <int kBytes, int kWords>
__device__ __forceinline__ void add_packed(std::uint32_t (&words)[kWords],
                                           const std::uint32_t (&others)[kWords], DType dtype) {
  const auto each = [&](auto add) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) add(words[i], others[i]);
  };
  if constexpr (kBytes == 4) {
    each([](std::uint32_t& word, std::uint32_t other) {
      word = __float_as_uint(__uint_as_float(word) + __uint_as_float(other));
    });
  } else if (dtype == DType::kBFloat16) {
    each([](std::uint32_t& word, std::uint32_t other) {
      constexpr std::uint32_t kOnes = 0x3F803F80;
      asm("fma.rn.bf16x2 %0, %0, %2, %1;" : "+r"(word) : "r"(other), "r"(kOnes));
    });
  } else {
    each([](std::uint32_t& word, std::uint32_t other) {
      asm("add.rn.f16x2 %0, %0, %1;" : "+r"(word) : "r"(other));
    });
  }
}

}  // namespace tilewright::cuda
