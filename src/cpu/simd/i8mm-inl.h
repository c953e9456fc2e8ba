// The micro-kernel for Arm's i8mm. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_I8MM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_I8MM_INL_H
#undef TILEWRIGHT_CPU_SIMD_I8MM_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_I8MM_INL_H
#endif

#include "cpu/simd/micro_kernel-inl.h"

#if HWY_TARGET == HWY_NEON_BF16
HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// SMMLA multiplies two rows by two columns, over two words, which is twice a dot product's work.
/// Interleaving a panel's vectors gives those columns, so it reads the same panels.
class I8mmKernel {
 public:
  using Format = PackedFormat<DType::kInt8>;
  static constexpr int kRows = kBaseRows;
  static constexpr bool kLooksAhead = false;

  explicit I8mmKernel(std::int64_t /*usual_words*/ = 0) {}

  static void multiply(const PanelPair& pair, const std::uint32_t* excess,
                       Accumulators accumulators, bool is_first) {
    if (pair.rows == 1) return VectorKernel<Format>::multiply(pair, excess, accumulators, is_first);
    constexpr std::array<decltype(&by_twos<1>), kRows / 2> kLoops = {by_twos<1>, by_twos<2>,
                                                                     by_twos<3>};
    kLoops.at((pair.rows - 1) / 2)(pair, accumulators, is_first);
  }

  static void set_sums(const PanelPair& pair, Accumulators sums) {
    multiply(pair, kNoExcess.data(), sums, true);
  }

 private:
  static HWY_INLINE void add_product(Bits rows, Bits columns, Bits& sums) {
    asm(".arch_extension i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(rows.raw), "w"(columns.raw));
  }

  template <int kTwos>
  static HWY_NOINLINE void by_twos(const PanelPair& pair, Accumulators accumulators,
                                   bool is_first) {
    // Each has two sums of the upper row, then two of the lower.
    Bits held[kTwos][2 * kPanelVectors];  // NOLINT(*-c-arrays): they must stay in registers.
    HWY_UNROLL(24)
    for (int i = 0; i < kTwos * 2 * kPanelVectors; ++i) held[i % kTwos][i / kTwos] = splat_bits(0);
    const hn::Half<decltype(kWords)> half;
    const std::uint32_t* b = pair.b;
    for (std::int64_t k = 0; k < pair.words; k += 2, b += 2 * kPanelColumns) {
      Bits rows[kTwos];  // NOLINT(*-c-arrays)
      HWY_UNROLL(3)
      for (int two = 0; two < kTwos; ++two) {
        const std::uint32_t* upper = pair.a + 2 * two * kPitchOfA + k;
        rows[two] = hn::Combine(kWords, hn::LoadU(half, upper + kPitchOfA), hn::LoadU(half, upper));
      }
      HWY_UNROLL(8)
      for (int i = 0; i < 2 * kPanelVectors; ++i) {
        const Bits first = hn::LoadU(kWords, b + i / 2 * kLanes);
        const Bits second = hn::LoadU(kWords, b + i / 2 * kLanes + kPanelColumns);
        const Bits columns = i % 2 == 0 ? hn::InterleaveLower(kWords, first, second)
                                        : hn::InterleaveUpper(kWords, first, second);
        HWY_UNROLL(3)
        for (int two = 0; two < kTwos; ++two) add_product(rows[two], columns, held[two][i]);
      }
    }
    HWY_UNROLL(6)
    for (int row = 0; row < 2 * kTwos; ++row) {
      if (row == pair.rows) break;
      std::byte* totals = accumulators.from(row, 0).data;
      const std::byte* earlier = is_first ? kZeroAccumulators.data() : totals;
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelVectors; ++i) {
        const Bits left = held[row / 2][2 * i];
        const Bits right = held[row / 2][2 * i + 1];
        const Bits sums = row % 2 == 0 ? hn::ConcatLowerLower(kWords, right, left)
                                       : hn::ConcatUpperUpper(kWords, right, left);
        store_lanes(sums + load_lanes(kWords, earlier + 4 * i * kLanes, Whole{}),
                    totals + 4 * i * kLanes, Whole{});
      }
    }
  }
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
