// Hopper's warpgroup matrix instruction (wgmma), as CuTe's atoms chosen by dtype and width.
#pragma once

#include <cstdint>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/mma_sm90.hpp>
#include <cute/int_tuple.hpp>
#include <type_traits>
#include <utility>

#include "cuda/arch/mma.cuh"
#include "cuda/arch/shared.cuh"
#include "tilewright/dtype.h"

namespace tilewright::cuda {

/// wgmma counts shared memory in units of this many bytes.
inline constexpr int kAddressUnit = 16;

/// Describes lines of 128 bytes in shared memory, swizzled in groups of 8 as the TMA lays them.
__device__ __forceinline__ std::uint64_t smem_descriptor(std::uint32_t address_in_units) {
  constexpr std::uint64_t kGroupStride = 8 * 128 / kAddressUnit;
  constexpr std::uint64_t kSwizzle128 = 1;
  return address_in_units | kGroupStride << 32 | kSwizzle128 << 62;
}

/// Lines that aren't swizzled. Each 8 lines of 16 bytes are contiguous, and lie `along` bytes from
/// the next 16 bytes of those lines, and `across` bytes from the next 8 lines.
__device__ __forceinline__ std::uint64_t plain_descriptor(std::uint32_t address,
                                                          std::uint32_t along,
                                                          std::uint32_t across) {
  return (address / kAddressUnit | along / kAddressUnit << 16) |
         std::uint64_t{across / kAddressUnit} << 32;
}

/// CuTe's types for a dtype's operands and accumulators.
template <DType kDType>
struct WgmmaTypes;
template <>
struct WgmmaTypes<DType::kInt8> : std::pair<std::int8_t, std::int32_t> {};
template <>
struct WgmmaTypes<DType::kFloat8E4M3> : std::pair<cute::float_e4m3_t, float> {};
template <>
struct WgmmaTypes<DType::kFloat16> : std::pair<cute::half_t, float> {};
template <>
struct WgmmaTypes<DType::kBFloat16> : std::pair<cute::bfloat16_t, float> {};
template <>
struct WgmmaTypes<DType::kFloat32> : std::pair<cute::tfloat32_t, float> {};

/// Starts a product of 64 lines of `a` by kWidth lines of `b`, over 32 bytes of K. It continues the
/// accumulators if `adds`. kMajorM means that the memory of `a` runs across its lines, not along K.
///
/// With thread t of the warpgroup, accumulators[4 j + 2 h + e] is for line
/// 16 (t / 32) + 8 h + t % 32 / 4 of `a`, and line 8 j + 2 (t % 4) + e of `b`.
template <DType kDType, bool kMajorM, int kWidth, class Accumulator, int kCount>
__device__ __forceinline__ void wgmma_async(Accumulator (&accumulators)[kCount],
                                            std::uint64_t a_descriptor, std::uint64_t b_descriptor,
                                            bool adds) {
  using Operand = WgmmaTypes<kDType>::first_type;
  using Shape = cute::tuple<cute::_64, cute::Int<kWidth>, cute::Int<32 / size_of(kDType)>>;
  using cute::SM90::GMMA::Major, cute::SM90::GMMA::ScaleOut;
  using Atom =
      decltype(cute::SM90::GMMA::ss_op_selector<Operand, Operand,
                                                typename WgmmaTypes<kDType>::second_type, Shape,
                                                kMajorM ? Major::MN : Major::K, Major::K>());
  static_assert(std::extent_v<typename Atom::CRegisters> == kWidth / 2 && kWidth / 2 <= kCount);
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    Atom::fma(a_descriptor, b_descriptor, accumulators[kIndex]...,
              adds ? ScaleOut::One : ScaleOut::Zero);
  }(std::make_integer_sequence<int, kWidth / 2>());
}

/// The same with `a` in registers. Word 2 i + h has line 16 (t / 32) + 8 h + t % 32 / 4, and of
/// that the four bytes from 16 i + 4 (t % 4). kMajorN is for `b` what kMajorM is for `a`.
template <DType kDType, int kWidth, bool kMajorN = false, bool kUnsignedA = false,
          class Accumulator, int kCount>
__device__ __forceinline__ void wgmma_async(Accumulator (&accumulators)[kCount],
                                            const std::uint32_t (&a)[4], std::uint64_t b_descriptor,
                                            bool adds) {
  using Operand = WgmmaTypes<kDType>::first_type;
  using Shape = cute::tuple<cute::_64, cute::Int<kWidth>, cute::Int<32 / size_of(kDType)>>;
  using cute::SM90::GMMA::Major, cute::SM90::GMMA::ScaleOut;
  using Atom = decltype(cute::SM90::GMMA::rs_op_selector<
                        std::conditional_t<kUnsignedA, std::uint8_t, Operand>, Operand,
                        typename WgmmaTypes<kDType>::second_type, Shape, Major::K,
                        kMajorN ? Major::MN : Major::K>());
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    Atom::fma(a[0], a[1], a[2], a[3], b_descriptor, accumulators[kIndex]...,
              adds ? ScaleOut::One : ScaleOut::Zero);
  }(std::make_integer_sequence<int, kWidth / 2>());
}

/// Waits for every batch. The compiler may not read the accumulators before this.
template <class Accumulator, int kCount>
__device__ __forceinline__ void wgmma_wait_all(Accumulator (&accumulators)[kCount]) {
  cute::warpgroup_wait<0>();
#pragma unroll
  for (Accumulator& accumulator : accumulators) cute::warpgroup_fence_operand(accumulator);
}

/// The inverse of `ldmatrix_trans`.
__device__ __forceinline__ void stmatrix_trans(std::uint32_t row, const std::uint32_t* words) {
  cute::SM90_U16x8_STSM_T::copy(words[0], words[1], words[2], words[3],
                                *in_shared<cute::uint128_t>(row));
}

}  // namespace tilewright::cuda
