// Products of a few rows, which read B once, where it lies. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_GEMV_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_GEMV_INL_H
#undef TILEWRIGHT_CPU_MATMUL_GEMV_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_GEMV_INL_H
#endif

#include "cpu/matmul/kernels.h"
#include "cpu/simd/operands-inl.h"
#include "plan/matmul/tiling.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// The loops take a cache line of each column at a time.
inline constexpr int kVectorBytes = 64;

template <class Format, int kRows>
class MatrixVector {
 public:
  MatrixVector(const Lines& a, const Lines& b, Accumulators accumulators, Buffer& scratch)
      : b_(b), accumulators_(accumulators), pitch_(Format::words_in(a.depth)) {
    // A line as it is, for any that needs gathering, and then each as words.
    auto* words = reinterpret_cast<std::uint32_t*>(scratch.reserve((kRows + 1) * pitch_));
    words_ = words + pitch_;
    for (int row = 0; row < kRows; ++row) {
      const std::byte* line = a.data + row * a.line_stride;
      if (a.depth_stride != Format::kSize) {
        copy_strided(scratch.bytes(), Format::kSize, line, a.depth_stride, Format::kSize, a.depth);
        line = scratch.bytes();
      }
      if (takes_dot_products()) {
        excess_[row] = split_line(line, a.depth, words + (row + 1) * pitch_);
      } else {
        excess_[row] = Format::widen_line(line, a.depth, words + (row + 1) * pitch_);
      }
    }
  }

  void run() const {
    if (b_.depth_stride != Format::kSize) {
      sweep_across();
    } else if constexpr (Format::kIsInteger) {
      take_dot_products();
    } else {
      follow_lines();
    }
  }

 private:
  using Held = std::array<Bits, kRows>;
  static constexpr int kVectors = kVectorColumns / kLanes;

  [[nodiscard]] bool takes_dot_products() const {
    return Format::kIsInteger && b_.depth_stride == Format::kSize;
  }

  // As `widen_line`, but each vector's expansions follow one another whole.
  static std::uint32_t split_line(const std::byte* line, std::int64_t depth, std::uint32_t* words) {
    if constexpr (Format::kExpansion == 1) return Format::widen_line(line, depth, words);
    for (std::int64_t byte = 0; byte < depth * Format::kSize; byte += 4 * kLanes) {
      for (const Bits vector : Format::expand(load_lanes(kWords, line + byte, Whole{}))) {
        hn::StoreU(vector, kWords, std::exchange(words, words + kLanes));
      }
    }
    return 0;
  }

  // Multiplies a piece of B by the words of A from `first`.
  HWY_INLINE auto continuing(Held& held, const std::uint32_t* first) const {
    return [&held, first, pitch = pitch_](int i, Bits columns) HWY_ATTR {
      HWY_UNROLL(4)
      for (int row = 0; row < kRows; ++row) {
        held[row] = Format::multiply_add(splat_bits(first[row * pitch + i]), columns, held[row]);
      }
    };
  }

  // Asks for what lies `distance` further on in `lines` lines or, past their end, in those `next`
  // after them. The distances were measured on Zen 3.
  HWY_INLINE void prefetch(const std::byte* first, std::int64_t byte, int lines, int next,
                           int distance) const {
    const std::int64_t stride = b_.line_stride;
    const std::int64_t length = b_.depth * Format::kSize;
    const std::byte* ahead =
        first + byte + distance + (byte + distance < length ? 0 : next * stride - length);
    for (int line = 0; line < lines; ++line) hwy::Prefetch(ahead + line * stride);
  }

  // Each lane follows one column along K, which takes a transpose in registers.
  void follow_lines() const {
    constexpr int kDistance = 256;
    // Lines a power of two apart share cache sets, so each vector's run behind those of the last.
    constexpr int kLag = kVectorBytes;
    const std::int64_t length = b_.depth * Format::kSize;
    const std::int64_t stride = b_.line_stride;
    for (std::int64_t column = 0; column < b_.count; column += kVectorColumns) {
      std::array<Held, kVectors> held{};
      for (Held& rows : held) rows.fill(splat_bits(0));
      const std::byte* first = b_.data + column * stride;
      for (std::int64_t lead = 0; lead < length + (kVectors - 1) * kLag; lead += kVectorBytes) {
        HWY_UNROLL(4)
        for (int i = 0; i < kVectors; ++i) {
          const std::int64_t byte = lead - i * kLag;
          if (byte < 0 || byte >= length) continue;
          const std::byte* lines = first + i * kLanes * stride;
          prefetch(lines, byte, kLanes, kVectorColumns, kDistance);
          HWY_UNROLL(4)
          for (int piece = 0; piece < kVectorBytes / kPieceBytes; ++piece) {
            const std::uint32_t* words =
                words_ + byte / 4 * Format::kExpansion + piece * Format::kPieceWords;
            Format::read_lines(lines + byte + piece * kPieceBytes, stride,
                               continuing(held[i], words));
          }
        }
      }
      for (int i = 0; i < kVectors; ++i) store(held[i], column + i * kLanes);
    }
  }

  // Integer sums have no order, so the lanes lie along K.
  void take_dot_products() const {
    constexpr int kLines = kRows == 1 ? 4 : 2;
    constexpr int kDistance = 1024;
    const std::int64_t stride = b_.line_stride;
    for (std::int64_t column = 0; column < b_.count; column += kLines) {
      std::array<Held, kLines> held{};
      for (Held& rows : held) rows.fill(splat_bits(0));
      const std::byte* first = b_.data + column * stride;
      const std::uint32_t* words = words_;
      for (std::int64_t byte = 0; byte < b_.depth; byte += 4 * kLanes) {
        if (byte % kVectorBytes == 0) prefetch(first, byte, kLines, kLines, kDistance);
        HWY_UNROLL(4)
        for (int line = 0; line < kLines; ++line) {
          const auto expanded =
              Format::expand_b(load_lanes(kWords, first + line * stride + byte, Whole{}));
          HWY_UNROLL(8)
          for (int i = 0; i < kRows * Format::kExpansion; ++i) {
            const int row = i % kRows;
            held[line][row] =
                Format::multiply_add(hn::LoadU(kWords, words + row * pitch_ + i / kRows * kLanes),
                                     expanded[i / kRows], held[line][row]);
          }
        }
        words += Format::kExpansion * kLanes;
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kLines * kRows; ++i) {
        write_element(accumulators_.from(i % kRows, column + i / kRows).data,
                      hn::ReduceSum(kWords, held[i / kRows][i % kRows]) - excess_[i % kRows]);
      }
    }
  }

  // The columns lie side by side. Their accumulators wait in L1 between pieces.
  void sweep_across() const {
    const std::int64_t stride = b_.depth_stride;
    const std::uint32_t* words = words_;
    for (std::int64_t k = 0; k < b_.depth; k += Format::kPieceDepth, words += Format::kPieceWords) {
      for (std::int64_t column = 0; column < b_.count; column += kLanes) {
        const std::byte* first = b_.data + k * stride + column * Format::kSize;
        if (column * Format::kSize % kVectorBytes == 0) {
          for (int i = 0; i < Format::kPieceDepth; ++i) {
            __builtin_prefetch(first + (Format::kPieceDepth + i) * stride, 0, 2);
          }
        }
        Held held{};
        HWY_UNROLL(4)
        for (int row = 0; row < kRows; ++row) {
          held[row] = k == 0 ? splat_bits(-excess_[row])
                             : load_lanes(kWords, accumulators_.from(row, column).data, Whole{});
        }
        Format::read_across(first, stride, continuing(held, words));
        store(held, column);
      }
    }
  }

  HWY_INLINE void store(const Held& held, std::int64_t column) const {
    HWY_UNROLL(4)
    for (int row = 0; row < kRows; ++row)
      store_lanes(held[row], accumulators_.from(row, column).data, Whole{});
  }

  Lines b_;
  Accumulators accumulators_;
  std::int64_t pitch_;
  const std::uint32_t* words_;
  std::array<std::uint32_t, kRows> excess_{};
};

template <class Format, int kRows = kGemvRows>
void gemv(const Lines& a, const Lines& b, [[maybe_unused]] const Summation& summation,
          Accumulators accumulators, Buffer& scratch) {
  if constexpr (kRows > 1) {
    if (a.count < kRows) {
      gemv<Format, kRows - 1>(a, b, summation, accumulators, scratch);
      return;
    }
  }
  MatrixVector<Format, kRows>(a, b, accumulators, scratch).run();
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
