// The 32-bit words that the CPU's products multiply: a float, two int16 or, with dot-product
// instructions, four bytes or two bfloat16. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_OPERANDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_OPERANDS_INL_H
#undef TILEWRIGHT_CPU_SIMD_OPERANDS_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_OPERANDS_INL_H
#endif

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/bytes.h"
#include "cpu/simd/memory-inl.h"
#include "cpu/simd/panels.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

// AVX2's 8-bit multiply-add saturates, so without these instructions bytes are widened to int16.
inline constexpr bool kHasDotProducts = HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_NEON_BF16;

/// B is read 16 bytes of K at a time: a piece.
inline constexpr int kPieceBytes = 16;

/// With kBaseRows, the accumulators take 12 of 16 registers, or 24 of 32.
inline constexpr int kPanelVectors = HWY_ARCH_X86 && kLanes < 16 ? 2 : 4;
inline constexpr std::int64_t kPanelColumns = kPanelVectors * kLanes;
static_assert(kCpuStep % kPanelColumns == 0);

/// From one row's words to the next in a panel of A. As a constant, one register addresses them
/// all.
inline constexpr int kPitchOfA = kMaxCpuStepBytes / 4 + 16;

/// Intrinsics change a vector's type. Unless a sum passes through this, or if its loop is unrolled,
/// GCC keeps it in both types, and runs out of registers.
template <class Vector>
HWY_INLINE Vector settled(Vector sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
  return sum;
}

/// Calls `visit` with a constant that is a float dtype, int8 or float8.
template <class Visit>
auto with_factor_type(DType dtype, const Visit& visit) {
  if (dtype == DType::kInt8) return visit(std::integral_constant<DType, DType::kInt8>{});
  if (dtype == DType::kFloat8E4M3)
    return visit(std::integral_constant<DType, DType::kFloat8E4M3>{});
  return with_float_type(dtype, visit);
}

/// With kDots, elements stay as they are, for a dot-product instruction. Where the target has none,
/// that takes an `Extension`.
template <DType kDType, bool kDots = kDType == DType::kInt8 && kHasDotProducts>
struct PackedFormat {
  static constexpr DType kElement = kDType;
  static constexpr int kSize = size_of(kDType);
  static constexpr bool kIsInteger = kDType == DType::kInt8;
  /// x86's takes one unsigned operand. B gets 128 added, and 128 times A's sum is taken off again.
  static constexpr bool kHasOffset = kIsInteger && kDots && HWY_ARCH_X86;
  /// The words that 4 bytes of an operand become.
  static constexpr int kExpansion = kDots ? 1 : 4 / kSize / (1 + int{kIsInteger});
  static constexpr int kPieceDepth = kPieceBytes / kSize;
  static constexpr int kPieceWords = 4 * kExpansion;

  /// The format of the words themselves: all widened floats are alike.
  using Words =
      std::conditional_t<kIsInteger || kDots, PackedFormat, PackedFormat<DType::kFloat32>>;
  /// The format that gives strict results.
  using Strict = std::conditional_t<kIsInteger, PackedFormat, PackedFormat<kDType>>;
  using Sum = std::conditional_t<kIsInteger, Bits, Float>;
  using Expanded = std::array<Bits, kExpansion>;

  static constexpr std::int64_t words_in(std::int64_t depth) {
    return ceil_div(depth, kPieceDepth) * kPieceWords;
  }

  /// Floats keep their order. Bytes part into the even ones and the odd ones.
  static HWY_INLINE Expanded expand(Bits raw) {
    const hn::ScalableTag<std::int16_t> halves;
    if constexpr (kExpansion == 1) {
      return {raw};
    } else if constexpr (kIsInteger) {
      const auto pairs = hn::BitCast(halves, raw);
      return {hn::BitCast(kWords, hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs))),
              hn::BitCast(kWords, hn::ShiftRight<8>(pairs))};
    } else if constexpr (kDType == DType::kFloat8E4M3) {
      return {bits_of(decode_float8(raw)), bits_of(decode_float8(shift_right<8>(raw))),
              bits_of(decode_float8(shift_right<16>(raw))),
              bits_of(decode_float8(shift_right<24>(raw)))};
    } else if constexpr (kDType == DType::kBFloat16) {
      return {shift_left<16>(raw), raw & splat_bits(0xFFFF0000)};
    } else if constexpr (kConvertsFloat16) {
      const hn::Rebind<hwy::float16_t, decltype(kFloats)> narrow;
      const auto pairs = hn::BitCast(halves, raw);
      const auto widen = [&](auto codes) HWY_ATTR {
        return bits_of(hn::PromoteTo(kFloats, hn::BitCast(narrow, hn::LowerHalf(codes))));
      };
      return {widen(hn::ConcatEven(halves, pairs, pairs)),
              widen(hn::ConcatOdd(halves, pairs, pairs))};
    } else {
      return {bits_of(decode_float16(raw & splat_bits(0xFFFF))),
              bits_of(decode_float16(shift_right<16>(raw)))};
    }
  }

  static HWY_INLINE Bits offset() { return splat_bits(0x80808080); }

  static HWY_INLINE Expanded expand_b(Bits raw) {
    return expand(kHasOffset ? raw ^ offset() : raw);
  }

  /// `sum` may be any kind of vector. In a hot loop it must be a Sum, or compilers copy it each
  /// time.
  template <class Vector>
  static HWY_INLINE Vector multiply_add(Bits a, Bits b, Vector sum) {
    const hn::DFromV<Vector> own;
    if constexpr (kDots && !(kIsInteger && kHasDotProducts)) {
#if HWY_TARGET == HWY_AVX3_DL
      asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(a.raw));
#elif HWY_TARGET == HWY_AVX2
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(b.raw), "x"(a.raw));
#endif
      return sum;
    } else if constexpr (!kIsInteger) {
      return hn::BitCast(own, mul_add(from_bits(a), from_bits(b), hn::BitCast(kFloats, sum)));
    } else if constexpr (kDots) {
      const hn::ScalableTag<std::int8_t> bytes;
      const hn::ScalableTag<std::conditional_t<kHasOffset, std::uint8_t, std::int8_t>> b_bytes;
      return hn::BitCast(
          own, hn::SumOfMulQuadAccumulate(kIntegers, hn::BitCast(b_bytes, b), hn::BitCast(bytes, a),
                                          hn::BitCast(kIntegers, sum)));
    } else {
      const hn::ScalableTag<std::int16_t> halves;
      return sum + hn::BitCast(own, hn::WidenMulPairwiseAdd(kIntegers, hn::BitCast(halves, a),
                                                            hn::BitCast(halves, b)));
    }
  }

  /// Writes a contiguous line of A as words, with zeros to the end of a vector and of a piece.
  /// Returns what B's offset adds to each of its accumulators.
  static HWY_INLINE std::uint32_t widen_line(const std::byte* line, std::int64_t depth,
                                             std::uint32_t* words) {
    Bits excess = splat_bits(0);  // NOLINT(misc-const-correctness): only an offset changes it.
    for_each_step<4 * kLanes>(depth * kSize, [&](std::int64_t byte, auto count) HWY_ATTR {
      const Bits raw =
          hn::BitCast(kWords, load_lanes(hn::ScalableTag<std::uint8_t>(), line + byte, count));
      const Expanded expanded = expand(raw);
      if constexpr (kExpansion == 1) {
        hn::StoreU(expanded[0], kWords, words + byte / 4);
      } else if constexpr (kExpansion == 2) {
        hn::StoreInterleaved2(expanded[0], expanded[1], kWords, words + byte / 2);
      } else {
        hn::StoreInterleaved4(expanded[0], expanded[1], expanded[2], expanded[3], kWords,
                              words + byte);
      }
      if constexpr (kHasOffset) excess = multiply_add(raw, offset(), excess);
    });
    return kHasOffset ? hn::ReduceSum(kWords, excess) : 0;
  }

  /// Makes lines contiguous. It goes across them, as a transposed matrix lies in memory.
  static HWY_INLINE Lines gather(Lines lines, std::byte* target, std::int64_t pitch) {
    for (std::int64_t k = 0; k < lines.depth; ++k) {
      const std::byte* source = lines.data + k * lines.depth_stride;
      for (std::int64_t line = 0; line < lines.count; ++line) {
        std::memcpy(target + line * pitch + k * kSize, source + line * lines.line_stride, kSize);
      }
    }
    return {.data = target,
            .line_stride = pitch,
            .depth_stride = kSize,
            .count = lines.count,
            .depth = lines.depth};
  }

  // Each `read_*` calls `take(i, words)` with word i of a piece, for kLanes columns of B.

  /// For columns that are contiguous lines, `stride` apart. Those past `count` repeat the last.
  template <class Take>
  static HWY_INLINE void read_lines(const std::byte* first, std::int64_t stride, const Take& take,
                                    std::int64_t count = kLanes) {
    const hn::ScalableTag<std::uint64_t> pairs;
    std::array<Bits, 4> lines{};
    HWY_UNROLL(4)
    for (int i = 0; i < 4; ++i)
      lines[i] = load_blocks(kWords, 0, [&](int block) {
        return first + std::min<std::int64_t>(4 * block + i, count - 1) * stride;
      });
    const auto emit = [&](int index, Bits upper_lines, Bits lower_lines) HWY_ATTR {
      const auto one = hn::BitCast(pairs, upper_lines);
      const auto other = hn::BitCast(pairs, lower_lines);
      take_expanded(index, hn::BitCast(kWords, hn::InterleaveLower(pairs, one, other)), take);
      take_expanded(index + 1, hn::BitCast(kWords, hn::InterleaveUpper(pairs, one, other)), take);
    };
    emit(0, hn::InterleaveLower(kWords, lines[0], lines[1]),
         hn::InterleaveLower(kWords, lines[2], lines[3]));
    emit(2, hn::InterleaveUpper(kWords, lines[0], lines[1]),
         hn::InterleaveUpper(kWords, lines[2], lines[3]));
  }

  /// For columns that lie side by side, with `stride` from one k to the next.
  template <class Take>
  static HWY_INLINE void read_across(const std::byte* first, std::int64_t stride,
                                     const Take& take) {
    if constexpr (kIsInteger) {
      const hn::Rebind<std::uint8_t, decltype(kWords)> bytes;
      const auto load = [&](int k) HWY_ATTR {
        return hn::PromoteTo(kWords, load_lanes(bytes, first + k * stride, Whole{}));
      };
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i) {
        take_expanded(i,
                      load(4 * i) | shift_left<8>(load(4 * i + 1)) |
                          shift_left<16>(load(4 * i + 2)) | shift_left<24>(load(4 * i + 3)),
                      take);
      }
    } else {
      const auto load = [&](int k) HWY_ATTR {
        return bits_of(load_as_float<kDType>(first + k * stride, Whole{}));
      };
      HWY_UNROLL(8)
      for (int i = 0; i < kPieceWords; ++i)
        take(i, kDots ? shift_right<16>(load(2 * i)) | load(2 * i + 1) : load(i));
    }
  }

  /// For any strides, and for a piece that has fewer columns or less depth. The rest are zeros.
  template <class Take>
  static HWY_INLINE void read_gathered(const Lines& piece, const Take& take) {
    std::array<std::byte, kLanes * kPieceBytes> lines{};
    if (piece.depth_stride == kSize && piece.depth == kPieceDepth) {
      for (std::int64_t line = 0; line < piece.count; ++line) {
        std::memcpy(&lines[line * kPieceBytes], piece.data + line * piece.line_stride, kPieceBytes);
      }
    } else {
      gather(piece, lines.data(), kPieceBytes);
    }
    read_lines(lines.data(), kPieceBytes, take);
  }

 private:
  // A vector's blocks of 16 bytes, from `address(first)` on.
  template <class Tag, class Address>
  static HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, int first, const Address& address) {
    if constexpr (Tag().MaxBytes() == kPieceBytes) {
      return load_lanes(tag, address(first), Whole{});
    } else {
      const hn::Half<Tag> half;
      return hn::Combine(tag, load_blocks(half, first + half.MaxBytes() / kPieceBytes, address),
                         load_blocks(half, first, address));
    }
  }

  template <class Take>
  static HWY_INLINE void take_expanded(int index, Bits raw, const Take& take) {
    const Expanded expanded = expand_b(raw);
    HWY_UNROLL(4)
    for (int i = 0; i < kExpansion; ++i) take(index * kExpansion + i, expanded[i]);
  }
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
