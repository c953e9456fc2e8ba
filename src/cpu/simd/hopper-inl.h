// numeric/hopper.h's recipe in vectors, as a micro-kernel on factors that are packed as float32.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_HOPPER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_HOPPER_INL_H
#undef TILEWRIGHT_CPU_SIMD_HOPPER_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_HOPPER_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "cpu/simd/operands-inl.h"
#include "numeric/hopper.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// While a step's exponent is moderate, every product that matters is exact in float32, and the
/// aligned terms add as int32. Other steps, and those with an infinity or NaN, go lane by lane.
template <DType kDType>
class HopperKernel {
 public:
  /// `words` is even.
  static HWY_NOINLINE void multiply(const std::uint32_t* a, std::int64_t rows,
                                    const std::uint32_t* b, std::int64_t words,
                                    Accumulators accumulators, bool is_first) {
    HWY_ALIGN std::array<std::array<std::uint32_t, kPitchOfA / 2 + kLanes>, kBaseRows> of_a;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t k = 0; k < words; k += 2 * kLanes) {
        const auto* line = reinterpret_cast<const std::byte*>(a + row * kPitchOfA + k);
        const Bits low = load_lanes(kWords, line, std::min(words - k, kLanes));
        const Bits high = load_lanes(kWords, line + 4 * kLanes,
                                     std::clamp<std::int64_t>(words - k - kLanes, 0, kLanes));
        hn::StoreU(exponents(hn::ConcatEven(kWords, high, low), hn::ConcatOdd(kWords, high, low)),
                   kWords, &of_a[row][k / 2]);
      }
      if (is_first) std::fill_n(accumulators.from(row, 0).data, 4 * kPanelColumns, std::byte{0});
    }
    HWY_ALIGN std::array<std::uint32_t, kRecipe.depth / 2 * kPanelColumns> of_b;
    for (std::int64_t k = 0; k < words; k += kRecipe.depth, b += kRecipe.depth * kPanelColumns) {
      const auto count = static_cast<int>(std::min<std::int64_t>(words - k, kRecipe.depth));
      for (int pair = 0; pair < count / 2; ++pair) {
        HWY_UNROLL(4)
        for (int i = 0; i < kPanelColumns; i += kLanes) {
          const std::uint32_t* first = b + 2 * pair * kPanelColumns + i;
          hn::Store(exponents(hn::LoadU(kWords, first), hn::LoadU(kWords, first + kPanelColumns)),
                    kWords, &of_b[pair * kPanelColumns + i]);
        }
      }
      for (std::int64_t row = 0; row < rows; ++row) {
        const std::uint32_t* line = a + row * kPitchOfA + k;
        auto* totals = reinterpret_cast<float*>(accumulators.from(row, 0).data);
        if (!step(line, &of_a[row][k / 2], b, of_b.data(), count, totals))
          step_by_lane(line, b, count, totals);
      }
    }
  }

 private:
  static constexpr HopperRecipe kRecipe = hopper_recipe(kDType);
  static constexpr hn::ScalableTag<std::int16_t> kHalves{};
  // A factor's exponent if it is zero, or not finite. No sum with the first is moderate, nor as
  // large as kOfZeros, and every sum with the second is too large.
  static constexpr int kOfZero = -1000;
  static constexpr int kOfSpecial = 2000;
  static constexpr int kOfZeros = -500;
  static constexpr int kLowest = -100;
  static constexpr int kHighest = 120;

  using Integers = hn::Vec<decltype(kIntegers)>;

  // The exponents of two factors, as the halves of a word. A factor that isn't zero has a bit in
  // the upper half of its float32.
  static HWY_INLINE Bits exponents(Bits one, Bits other) {
    const auto tops =
        hn::BitCast(kHalves, (shift_right<16>(one) | (other & splat_bits(0xFFFF0000))) &
                                 splat_bits(0x7FFF7FFF));
    const auto own = hn::Max(hn::ShiftRight<7>(tops) - hn::Set(kHalves, 127),
                             hn::Set(kHalves, kRecipe.lowest_exponent));
    const auto finite = hn::IfThenElse(tops == hn::Zero(kHalves), hn::Set(kHalves, kOfZero), own);
    return hn::BitCast(kWords, hn::IfThenElse(tops > hn::Set(kHalves, 0x7F7F),
                                              hn::Set(kHalves, kOfSpecial), finite));
  }

  static HWY_INLINE Float two_to(Integers power) {
    return hn::BitCast(kFloats, hn::ShiftLeft<23>(power + hn::Set(kIntegers, 127)));
  }

  // Towards zero.
  static HWY_INLINE Float kept_bits(Integers sum) {
    const Float nearest = hn::ConvertTo(kFloats, sum);
    if constexpr (kRecipe.kept_bits < 23) {
      return from_bits(bits_of(nearest) & splat_bits(~0U << (23 - kRecipe.kept_bits)));
    } else {
      const auto is_over = hn::Abs(hn::ConvertInRangeTo(kIntegers, nearest)) > hn::Abs(sum);
      return hn::BitCast(kFloats,
                         hn::BitCast(kIntegers, nearest) + hn::VecFromMask(kIntegers, is_over));
    }
  }

  // For a panel's columns. Returns false, and changes nothing, if any lane is out of range.
  static HWY_INLINE bool step(const std::uint32_t* a, const std::uint32_t* of_a,
                              const std::uint32_t* b, const std::uint32_t* of_b, int count,
                              float* totals) {
    std::array<hn::Vec<decltype(kHalves)>, kPanelVectors> largest{};
    largest.fill(hn::Set(kHalves, kOfZero));
    HWY_UNROLL(2)
    for (int pair = 0; pair < count / 2; ++pair) {
      const auto own = hn::BitCast(kHalves, splat_bits(of_a[pair]));
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelVectors; ++i)
        largest[i] = hn::Max(
            largest[i],
            own + hn::BitCast(kHalves, hn::Load(kWords, of_b + pair * kPanelColumns + i * kLanes)));
    }
    std::array<Integers, kPanelVectors> tops{};
    std::array<Float, kPanelVectors> per_unit{};
    std::array<Integers, kPanelVectors> sums{};
    Integers lowest = hn::Zero(kIntegers);
    Integers highest = lowest;
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i) {
      const Float total = hn::Load(kFloats, totals + i * kLanes);
      const Integers both = hn::BitCast(kIntegers, largest[i]);
      const Integers of_total =
          hn::ShiftRight<23>(hn::BitCast(kIntegers, magnitude(total))) - hn::Set(kIntegers, 127);
      const Integers top = hn::Max(
          hn::ShiftRight<16>(hn::BitCast(
              kIntegers, hn::Max(largest[i], hn::BitCast(kHalves, hn::ShiftLeft<16>(both))))),
          hn::IfThenElse(hn::RebindMask(kIntegers, total == splat(0.0F)),
                         hn::Set(kIntegers, kOfZero), of_total));
      tops[i] = hn::IfThenZeroElse(top < hn::Set(kIntegers, kOfZeros), top);
      lowest = hn::Min(lowest, tops[i]);
      highest = hn::Max(highest, tops[i]);
      per_unit[i] = two_to(hn::Set(kIntegers, kRecipe.aligned_bits) - tops[i]);
    }
    if (!hn::AllFalse(kIntegers, hn::Or(lowest<hn::Set(kIntegers, kLowest), highest> hn::Set(
                                     kIntegers, kHighest))))
      return false;
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i)
      sums[i] =
          hn::ConvertInRangeTo(kIntegers, hn::Load(kFloats, totals + i * kLanes) * per_unit[i]);
    HWY_UNROLL(2)
    for (int k = 0; k < count; ++k) {
      const Float own = from_bits(splat_bits(a[k]));
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelVectors; ++i) {
        const Float product =
            own * from_bits(hn::LoadU(kWords, b + k * kPanelColumns + i * kLanes));
        sums[i] = sums[i] + hn::ConvertInRangeTo(kIntegers, product * per_unit[i]);
      }
    }
    // The products alone stay below 2^31, so a sum that has wrapped is still this large.
    constexpr std::uint32_t kMayHaveWrapped = 0x80000000 - (4 << kRecipe.aligned_bits);
    Bits widest = splat_bits(0);
    HWY_UNROLL(4)
    for (const Integers sum : sums) widest = hn::Max(widest, hn::BitCast(kWords, hn::Abs(sum)));
    if (!hn::AllTrue(kWords, widest < splat_bits(kMayHaveWrapped))) return false;
    HWY_UNROLL(4)
    for (int i = 0; i < kPanelVectors; ++i)
      hn::Store(kept_bits(sums[i]) * two_to(tops[i] - hn::Set(kIntegers, kRecipe.aligned_bits)),
                kFloats, totals + i * kLanes);
    return true;
  }

  static HWY_NOINLINE void step_by_lane(const std::uint32_t* a, const std::uint32_t* b, int count,
                                        float* totals) {
    for (int column = 0; column < kPanelColumns; ++column) {
      totals[column] = scalar::hopper_step(
          kRecipe, totals[column], count, [&](int k) { return std::bit_cast<float>(a[k]); },
          [&](int k) { return std::bit_cast<float>(b[k * kPanelColumns + column]); });
    }
  }
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
