// The loops that read a weight which is in panels already, as plan/matmul/weight_layout.h has them.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "cpu/matmul/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/matmul/weight_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/matmul/runs-inl.h"
#include "cpu/simd/best_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

// From one word of a column to its next.
constexpr std::int64_t kWordStride = 4 * kWeightPanel;

// Turns stored words into those that the micro-kernel multiplies.
template <DType kDType, Codes kCodes, class WordFormat>
struct Decoder {
  using Format = WordFormat;
  static constexpr bool kInteger = Format::kIsInteger;
  static constexpr bool kHasBytes = kDType == DType::kInt8;
  /// The terms in a stored word, and the words that they become.
  static constexpr int kDepth = kCodes == Codes::kElements ? 4 / size_of(kDType) : 8;
  static constexpr int kWordsEach = kDepth * Format::kSize / 4 * Format::kExpansion;
  static constexpr bool kIsIdentity = kWordsEach == 1 && (!kInteger || Format::kHasOffset);
  /// 4-bit codes are too small to saturate AVX2's 8-bit multiply-add, so they needn't be widened.
  static constexpr bool kKeepsBytes =
      HWY_ARCH_X86 && Format::kExpansion > 1 && kInteger&& kCodes != Codes::kElements;
  /// What `RunColumns::zero` must include.
  static constexpr int kOffset =
      kInteger || kCodes != Codes::kElements ? code_offset<Format>(kCodes) : 128;

  /// Calls `take(i, words)`. Floats have `zero` taken off now, and integers when they are promoted.
  template <class Take>
  static HWY_INLINE void decode(Bits stored, Float zero, const Take& take) {
    if constexpr (kIsIdentity) {
      take(0, stored);
    } else if constexpr (!kHasBytes) {
      const auto expanded = PackedFormat<kDType>::expand(stored);
      HWY_UNROLL(4)
      for (int i = 0; i < kWordsEach; ++i) take(i, expanded[i]);
    } else if constexpr (kCodes == Codes::kElements) {
      decode_bytes(kInteger && !Format::kHasOffset ? stored ^ Format::offset() : stored, zero, 0,
                   take);
    } else {
      decode_bytes(from_halves(stored), zero, 0, take);
      decode_bytes(from_halves(shift_right<4>(stored)), zero, kWordsEach / 2, take);
    }
  }

  /// With kKeepsBytes: the sums of a stored word's terms by the 8 bytes of `a`.
  static HWY_INLINE Bits multiply_bytes(const std::uint32_t* a, Bits stored) {
    const hn::ScalableTag<std::int16_t> halves;
    const auto pairs = [&](Bits codes, std::uint32_t terms) HWY_ATTR {
      return hn::SatWidenMulPairwiseAdd(
          halves, hn::BitCast(hn::ScalableTag<std::uint8_t>(), from_halves(codes)),
          hn::BitCast(hn::ScalableTag<std::int8_t>(), splat_bits(terms)));
    };
    const auto sums = pairs(stored, a[0]) + pairs(shift_right<4>(stored), a[1]);
    return hn::BitCast(kWords, hn::WidenMulPairwiseAdd(kIntegers, sums, hn::Set(halves, 1)));
  }

 private:
  static HWY_INLINE Bits from_halves(Bits bytes) {
    const Bits codes = bytes & splat_bits(0x0F0F0F0F);
    if constexpr (kCodes == Codes::kInt4) return codes;
    const Bits table = hn::Dup128VecFromValues(
        kWords, doubled_e2m1_bytes(0, kE2m1Offset), doubled_e2m1_bytes(4, kE2m1Offset),
        doubled_e2m1_bytes(8, kE2m1Offset), doubled_e2m1_bytes(12, kE2m1Offset));
    return hn::TableLookupBytes(table, codes);
  }

  template <class Take>
  static HWY_INLINE void decode_bytes(Bits bytes, [[maybe_unused]] Float zero, int first,
                                      const Take& take) {
    if constexpr (kInteger) {
      const auto expanded = Format::expand(bytes);
      HWY_UNROLL(2)
      for (int i = 0; i < Format::kExpansion; ++i) take(first + i, expanded[i]);
    } else {
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i)
        take(first + i,
             bits_of(to_float(hn::ShiftRightSame(bytes, 8 * i) & splat_bits(0xFF)) - zero));
    }
  }
};

// Where the first word of a column is.
const std::byte* first_word(const Lines& b, std::int64_t column) {
  const std::int64_t inside = column % kWeightPanel;
  return b.data + (column - inside) * b.line_stride + 4 * inside;
}

template <class Decoder>
Panels decode_panels(const Lines& b, const Summation& summation, Buffer& room) {
  if (Decoder::kIsIdentity && kPanelColumns == kWeightPanel)
    return {.data = b.data, .words = b.line_stride / 4};
  const std::int64_t depth = round_up(b.depth, kShortRun);
  const std::int64_t words = depth / Decoder::kDepth * Decoder::kWordsEach;
  const Runs& runs = summation.problem->runs;
  const std::int64_t run = runs.has_zeros ? runs.length : kLongRun;
  auto* panels =
      reinterpret_cast<std::uint32_t*>(room.reserve(round_up(b.count, kCpuStep) * words));
  for (std::int64_t column = 0; column < b.count; column += kPanelColumns) {
    const std::byte* source = first_word(b, column);
    std::uint32_t* target = panels + column * words;
    for (std::int64_t k = 0; k < depth; k += run) {
      std::array<Float, kPanelVectors> zeros{};
      if constexpr (Decoder::kHasBytes && !Decoder::kInteger) {
        const std::int64_t entry = table_entry(summation.from(0, column, k));
        for (int i = 0; i < kPanelVectors; ++i)
          zeros[i] = RunColumns(runs, entry + i * kLanes, Decoder::kOffset).zero();
      }
      for (std::int64_t left = std::min(run, depth - k); left > 0; left -= Decoder::kDepth) {
        prefetch_ahead(source, 4 * kPanelColumns);
        HWY_UNROLL(4)
        for (int i = 0; i < kPanelVectors; ++i) {
          Decoder::decode(load_lanes(kWords, source + 4 * i * kLanes, Whole{}), zeros[i],
                          [&](int word, Bits vector) HWY_ATTR {
                            hn::Store(vector, kWords, target + word * kPanelColumns + i * kLanes);
                          });
        }
        source += kWordStride;
        target += Decoder::kWordsEach * kPanelColumns;
      }
    }
  }
  return {.data = room.bytes(), .words = words};
}

// A few rows as words, with zeros to a whole kShortRun, and what they bring to each run.
struct FewRows {
  const std::uint32_t* words;
  std::int64_t pitch;
  std::array<std::uint32_t, kGemvRows> excess;
  /// [run, row]
  const RunRow* runs;
  /// Whether to prefetch by `distance_across_pages`. Sapphire Rapids then reads 35% faster, and Zen
  /// 5 10% slower.
  bool across_pages = extension() == Extension::kAmx;
};

template <class Format>
FewRows prepare_rows(const Lines& a, const Summation& at, bool keeps_bytes, Buffer& scratch) {
  const int run = at.problem->runs.length;
  // Room for a line as it is, for any that needs gathering, then each as words, then the runs.
  const std::int64_t pitch = Format::words_in(round_up(a.depth, 4 * kCpuStep / Format::kSize));
  const std::int64_t runs = run > 0 ? ceil_div(a.depth, run) : 0;
  auto* words = reinterpret_cast<std::uint32_t*>(
                    scratch.reserve((a.count + 1) * pitch + 2 * runs * kGemvRows)) +
                pitch;
  auto* terms = reinterpret_cast<RunRow*>(words + a.count * pitch);
  FewRows rows{.words = words, .pitch = pitch, .excess = {}, .runs = terms};
  for (int row = 0; row < a.count; ++row, words += pitch) {
    const std::byte* line = a.data + row * a.line_stride;
    if (a.depth_stride != Format::kSize) {
      copy_strided(scratch.bytes(), Format::kSize, line, a.depth_stride, Format::kSize, a.depth);
      line = scratch.bytes();
    }
    std::fill(words + (keeps_bytes ? a.depth / 4 : Format::words_in(a.depth)), words + pitch, 0);
    if (keeps_bytes) {
      std::memcpy(words, line, a.depth);
    } else {
      rows.excess.at(row) = Format::widen_line(line, a.depth, words);
    }
    for (std::int64_t index = 0, k = 0; index < runs; ++index, k += run) {
      terms[index * kGemvRows + row] = run_row<Format::kIsInteger>(
          at.from(row, 0, k), line + k, std::min<std::int64_t>(run, a.depth - k));
    }
  }
  return rows;
}

// How far ahead to prefetch so that, while a loop reads four pages in order, it asks for the next
// four side by side. Each page is then a stream of its own to the hardware's prefetcher.
HWY_INLINE std::int64_t distance_across_pages(const std::byte* address) {
  constexpr std::uintptr_t kPage = 4096;
  constexpr std::uintptr_t kPages = 4;
  constexpr std::uintptr_t kUnit = kWordStride;
  const std::uintptr_t unit = reinterpret_cast<std::uintptr_t>(address) % (kPages * kPage) / kUnit;
  return static_cast<std::int64_t>((kPages + unit % kPages) * kPage + unit / kPages * kUnit -
                                   unit * kUnit);
}

// Reads each panel once, from its first byte to its last.
template <class Decoder, int kRows>
class PanelGemv {
 public:
  static HWY_NOINLINE void run(const FewRows& a, const Lines& b, const Summation& at,
                               Accumulators totals) {
    const Runs runs = at.problem->runs;
    const float gain = missing_gain(*at.problem);
    const std::int64_t depth = round_up(b.depth, kShortRun);
    // Where a panel takes several passes, they follow each other closely enough to share the cache.
    const std::int64_t pass = kColumns == kWeightPanel ? depth : kLongRun;
    const std::int64_t length = runs.length > 0 ? runs.length : pass;
    for (std::int64_t panel = 0; panel < b.count; panel += kWeightPanel) {
      std::int64_t entry = table_entry(at.from(0, panel, 0));
      const RunRow* terms = a.runs;
      for (std::int64_t k = 0, block_end = runs.block; k < depth; k += length, terms += kGemvRows) {
        if (k == block_end) {
          block_end += runs.block;
          entry += kWeightPanel;
        }
        if (runs.has_scales)
          prefetch_ahead(runs.scales + entry * size_of(runs.scale_dtype),
                         kWeightPanel * size_of(runs.scale_dtype), 1024);
        for (std::int64_t first = 0; first < kWeightPanel; first += kColumns) {
          const Accumulators own = totals.from(0, panel + first);
          std::array<RunColumns, kVectors> columns{};
          Sums sums{};
          for_each_sum([&](int row, int i) HWY_ATTR {
            if (row == 0)
              columns[i] = RunColumns(runs, entry + first + i * kLanes, Decoder::kOffset);
            Bits start = splat_bits(0);
            if (runs.length == 0)
              start = k == 0 ? splat_bits(-a.excess[row])
                             : load_lanes(kWords, own.from(row, i * kLanes).data, Whole{});
            sums[row][i] = hn::BitCast(hn::DFromV<Sum>(), start);
          });
          add_products(a, k, std::min(length, depth - k), first_word(b, panel + first), columns,
                       sums);
          for_each_sum([&](int row, int i) HWY_ATTR {
            std::byte* total = own.from(row, i * kLanes).data;
            Bits sum = hn::BitCast(kWords, sums[row][i]);
            if (runs.length > 0) {
              const Float earlier = k == 0 ? splat(0.0F) : load_lanes(kFloats, total, Whole{});
              sum = bits_of(
                  columns[i].template promoted<Decoder::kInteger>(earlier, sum, terms[row], gain));
            }
            store_lanes(sum, total, Whole{});
          });
        }
      }
    }
  }

 private:
  static constexpr int kVectors = kRows == 1 ? 4 : kPanelVectors;
  static constexpr std::int64_t kColumns = kVectors * kLanes;
  // How far ahead it asks for the panel. Measured on Zen 4.
  static constexpr std::int64_t kDistance = 4096;
  using Sum = Decoder::Format::Sum;
  using Sums = std::array<std::array<Sum, kVectors>, kRows>;

  template <class Visit>
  static HWY_INLINE void for_each_sum(const Visit& visit) {
    HWY_UNROLL(12)
    for (int i = 0; i < kRows * kVectors; ++i) visit(i % kRows, i / kRows);
  }

  static HWY_INLINE void add_products(const FewRows& a, std::int64_t k, std::int64_t depth,
                                      const std::byte* stored,
                                      const std::array<RunColumns, kVectors>& columns, Sums& sums) {
    constexpr int kWordsOfA = Decoder::kKeepsBytes ? 2 : Decoder::kWordsEach;
    const std::uint32_t* words = a.words + k / Decoder::kDepth * kWordsOfA;
    stored += k / Decoder::kDepth * kWordStride;
    const std::byte* end = stored + depth / Decoder::kDepth * kWordStride;
    const std::int64_t pitch = a.pitch;
    const bool across_pages = a.across_pages;
    for (; stored < end; stored += kWordStride, words += kWordsOfA) {
      prefetch_ahead(stored, 4 * kColumns,
                     across_pages ? distance_across_pages(stored) : kDistance);
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i) {
        const Bits codes = load_lanes(kWords, stored + 4 * i * kLanes, Whole{});
        if constexpr (Decoder::kKeepsBytes) {
          HWY_UNROLL(4)
          for (int row = 0; row < kRows; ++row)
            sums[row][i] =
                settled(sums[row][i] + Decoder::multiply_bytes(words + row * pitch, codes));
        } else {
          Decoder::decode(codes, columns[i].zero(), [&](int word, Bits vector) HWY_ATTR {
            HWY_UNROLL(4)
            for (int row = 0; row < kRows; ++row)
              sums[row][i] = settled(Decoder::Format::multiply_add(
                  splat_bits(words[row * pitch + word]), vector, sums[row][i]));
          });
        }
      }
    }
  }
};

template <class Decoder>
void gemv(const Lines& a, const Lines& b, const Summation& summation, Accumulators accumulators,
          Buffer& scratch) {
  const FewRows rows = with_factor_type(summation.problem->dtype(), [&](auto type) {
    using OfA =
        std::conditional_t<Decoder::kInteger, typename Decoder::Format, PackedFormat<type.value>>;
    return prepare_rows<OfA>(a, summation, Decoder::kKeepsBytes, scratch);
  });
  constexpr std::array kLoops = {PanelGemv<Decoder, 1>::run, PanelGemv<Decoder, 2>::run,
                                 PanelGemv<Decoder, 3>::run};
  static_assert(kLoops.size() == kGemvRows);
  kLoops.at(a.count - 1)(rows, b, summation, accumulators);
}

template <DType kDType, Codes kCodes>
void read_codes(const MatmulProblem& problem, MatmulKernels& kernels) {
  const auto use = [&]<class Kernel>(std::type_identity<Kernel>) {
    using Format = Kernel::Format;
    kernels.pack = decode_panels<Decoder<kDType, kCodes, typename Format::Words>>;
    kernels.gemv = gemv<Decoder<kDType, kCodes, typename Format::Strict::Words>>;
  };
  if (problem.dtype() == kDType) return with_best_kernel<kDType>(problem.is_fast_bfloat16(), use);
  with_best_kernel<DType::kFloat32>(false, use);
}

void pick_panel_loops(const MatmulProblem& problem, MatmulKernels& kernels) {
  if (problem.codes == Codes::kInt4) {
    read_codes<DType::kInt8, Codes::kInt4>(problem, kernels);
  } else if (problem.codes == Codes::kMxfp4) {
    read_codes<DType::kInt8, Codes::kMxfp4>(problem, kernels);
  } else {
    with_factor_type(problem[GemmOperand::kB].dtype, [&](auto type) {
      read_codes<type.value, Codes::kElements>(problem, kernels);
    });
  }
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_panel_loops);

void read_panels(const MatmulProblem& problem, MatmulKernels& kernels) {
  HWY_DYNAMIC_DISPATCH(pick_panel_loops)(problem, kernels);
}

}  // namespace tilewright::cpu
#endif
