// The micro-kernel for Intel's AMX. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_SIMD_AMX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_SIMD_AMX_INL_H
#undef TILEWRIGHT_CPU_SIMD_AMX_INL_H
#else
#define TILEWRIGHT_CPU_SIMD_AMX_INL_H
#endif

#include "cpu/simd/micro_kernel-inl.h"

#if HWY_TARGET == HWY_AVX3_DL
HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// A tile register has 16 rows of 64 bytes. Those of a panel of B are 16 columns' words, so AMX
/// reads the same panels as the vector kernel, which takes the rows and words that are too few for
/// it.
///
/// Registers 0 to 3 hold sums, 4 and 5 hold A, and 6 and 7 hold B. The instructions are written
/// out, as GCC's intrinsics don't tell it which memory they touch.
template <class PanelFormat>
class AmxKernel {
 public:
  using Format = PanelFormat;
  static constexpr int kRows = kAmxRows;
  /// A product is so quick that requests in a burst before it would take as long again.
  static constexpr bool kLooksAhead = true;

  /// It holds this thread's tile registers. Products of `usual_words` leave no words over.
  explicit AmxKernel(std::int64_t usual_words = kTile) : step_(usual_words < kTile ? 8 : kTile) {
    struct alignas(64) {
      std::array<std::uint8_t, 16> palette{1};
      std::array<std::uint16_t, 16> row_bytes{};
      std::array<std::uint8_t, 16> rows{};
    } shapes;
    for (int tile = 0; tile < 8; ++tile) {
      shapes.row_bytes.at(tile) = 4 * (tile / 2 == 2 ? step_ : kTile);
      shapes.rows.at(tile) = tile / 2 == 3 ? step_ : kTile;
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  AmxKernel(const AmxKernel&) = delete;
  AmxKernel& operator=(const AmxKernel&) = delete;
  ~AmxKernel() { asm volatile("tilerelease"); }

  HWY_INLINE void multiply(const PanelPair& pair, const std::uint32_t* excess,
                           Accumulators accumulators, bool is_first) const {
    const std::int64_t whole = whole_words(pair);
    if (whole == 0) return by_vectors(pair, excess, accumulators, is_first);
    if (whole == pair.words && pair.rows % kTile == 0 &&
        (!Format::kHasOffset || excess == kNoExcess.data()))
      return by_tiles(pair, accumulators, is_first);
    HWY_ALIGN std::array<std::byte, kRows * 4 * kPanelColumns> held;
    const Accumulators sums{.data = held.data(), .row_stride = 4 * kPanelColumns};
    set_sums(pair, sums);
    const hn::DFromV<typename Format::Sum> tag;
    for (int row = 0; row < pair.rows; ++row) {
      const std::byte* earlier =
          is_first ? kZeroAccumulators.data() : accumulators.from(row, 0).data;
      const Bits offsets = splat_bits(excess[row]);
      HWY_UNROLL(4)
      for (int i = 0; i < kPanelColumns; i += kLanes) {
        auto sum = load_lanes(tag, earlier + 4 * i, Whole{}) +
                   load_lanes(tag, sums.from(row, i).data, Whole{});
        if constexpr (Format::kHasOffset) sum = sum - offsets;
        store_lanes(sum, accumulators.from(row, i).data, Whole{});
      }
    }
  }

  HWY_INLINE void set_sums(const PanelPair& pair, Accumulators sums) const {
    const std::int64_t whole = whole_words(pair);
    if (whole > 0) by_tiles(pair, sums, true);
    if (whole < pair.words) by_vectors(pair.after(whole), kNoExcess.data(), sums, whole == 0);
  }

 private:
  static constexpr int kTile = 16;
  static_assert(kRows == 2 * kTile && kPanelColumns == 4 * kTile);

  [[nodiscard]] std::int64_t whole_words(const PanelPair& pair) const {
    return pair.rows > kBaseRows ? pair.words & -step_ : 0;
  }

  HWY_NOINLINE void by_tiles(const PanelPair& pair, Accumulators sums, bool is_first) const {
    if (pair.rows <= kTile) return fill_tiles<false>(pair, pair.b, sums, is_first);
    for (int column = 0; column < kPanelColumns; column += 2 * kTile)
      fill_tiles<true>(pair, pair.b + column, sums.from(0, column), is_first);
  }

  static void by_vectors(const PanelPair& pair, const std::uint32_t* excess,
                         Accumulators accumulators, bool is_first) {
    if (pair.ahead != nullptr) pair.ahead->take_turns(pair.words);
    for (int row = 0; row < pair.rows; row += kBaseRows) {
      PanelPair some = pair;
      some.a += row * kPitchOfA;
      some.rows = std::min(pair.rows - row, int{kBaseRows});
      VectorKernel<Format>().multiply(some, excess + row, accumulators.from(row, 0), is_first);
    }
  }

  template <int kRegister>
  static HWY_INLINE void load(const void* first, std::int64_t row_stride = 4 * kPitchOfA) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2"
                 :
                 : "r"(first), "r"(row_stride), "i"(kRegister)
                 : "memory");
  }

  // B passes through once for each panel of A, and shouldn't push that out of L1.
  template <int kRegister>
  static HWY_INLINE void load_b(const std::uint32_t* words) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2"
                 :
                 : "r"(words), "r"(4 * kPanelColumns), "i"(kRegister)
                 : "memory");
  }

  template <int kSums, int kA, int kB>
  static HWY_INLINE void add_product() {
    if constexpr (Format::kIsInteger) {
      asm volatile("tdpbsud %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(kB), "i"(kA), "i"(kSums));
    } else {
      asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" : : "i"(kB), "i"(kA), "i"(kSums));
    }
  }

  static HWY_INLINE void clear_sums() {
    asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  }

  template <int kRegister>
  static HWY_INLINE void store(Accumulators sums) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)"
                 :
                 : "r"(sums.data), "r"(sums.row_stride), "i"(kRegister)
                 : "memory");
  }

  // Four tiles of sums: side by side or, if kIsSquare, the last two below the first.
  template <bool kIsSquare>
  HWY_INLINE void fill_tiles(const PanelPair& pair, const std::uint32_t* b, Accumulators sums,
                             bool is_first) const {
    const Accumulators rest = kIsSquare ? sums.from(kTile, 0) : sums.from(0, 2 * kTile);
    if (is_first) {
      clear_sums();
    } else {
      load<0>(sums.data, sums.row_stride);
      load<1>(sums.from(0, kTile).data, sums.row_stride);
      load<2>(rest.data, sums.row_stride);
      load<3>(rest.from(0, kTile).data, sums.row_stride);
    }
    const std::int64_t step = step_;
    Lookahead* const ahead = pair.ahead;
    const std::uint32_t* a = pair.a;
    for (const auto* end = a + whole_words(pair); a < end; a += step, b += step * kPanelColumns) {
      load<4>(a);
      load_b<6>(b);
      add_product<0, 4, 6>();
      load_b<7>(b + kTile);
      add_product<1, 4, 7>();
      if (ahead != nullptr) ahead->b.take_turns(step / 2);
      if constexpr (kIsSquare) {
        load<5>(a + kTile * kPitchOfA);
        add_product<2, 5, 6>();
        add_product<3, 5, 7>();
        if (ahead != nullptr) ahead->a.take_turns(step / 2);
      } else {
        load_b<6>(b + 2 * kTile);
        add_product<2, 4, 6>();
        load_b<7>(b + 3 * kTile);
        add_product<3, 4, 7>();
        if (ahead != nullptr) ahead->b.take_turns(step / 2);
      }
    }
    store<0>(sums);
    store<1>(sums.from(0, kTile));
    store<2>(rest);
    store<3>(rest.from(0, kTile));
  }

  int step_;
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
