// Float products of few columns, which take one vector of columns by many rows, and many matrices
// at a time. Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_MATMUL_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_MATMUL_NARROW_INL_H
#undef TILEWRIGHT_CPU_MATMUL_NARROW_INL_H
#else
#define TILEWRIGHT_CPU_MATMUL_NARROW_INL_H
#endif

#include "cpu/matmul/dots-inl.h"
#include "cpu/matmul/kernels.h"
#include "cpu/simd/operands-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// Writes up to kLanes lines as a vector of floats for each k, with room to a whole piece.
template <DType kDType>
HWY_INLINE void widen_columns(const Lines& b, float* vectors) {
  using Format = PackedFormat<kDType>;
  if (b.count == 1 || b.line_stride == Format::kSize) {
    for (std::int64_t k = 0; k < b.depth; ++k) {
      const std::byte* first = b.data + k * b.depth_stride;
      hn::Store(b.count == 1 ? splat(scalar::read_float(first, kDType))
                             : load_as_float<kDType>(first, b.count),
                kFloats, vectors + k * kLanes);
    }
    return;
  }
  for (std::int64_t k = 0; k < b.depth; k += Format::kPieceDepth) {
    const auto take = [&](int i, Bits vector) HWY_ATTR {
      hn::Store(from_bits(vector), kFloats, vectors + (k + i) * kLanes);
    };
    const Lines piece = b.along(k, Format::kPieceDepth);
    if (b.depth_stride == Format::kSize && piece.depth == Format::kPieceDepth) {
      Format::read_lines(piece.data, b.line_stride, take, b.count);
    } else {
      Format::read_gathered(piece, take);
    }
  }
}

/// Returns the lines as float32, which are in `room` unless they are that already.
template <DType kDType>
HWY_INLINE Lines widen_rows(const Lines& a, Buffer& room) {
  if (kDType == DType::kFloat32) return a;
  float* floats = room.reserve(a.count * a.depth + kLanes);
  const bool is_one_line = a.line_stride == a.depth * a.depth_stride;
  const std::int64_t length = is_one_line ? a.count * a.depth : a.depth;
  for (std::int64_t row = 0; row < (is_one_line ? 1 : a.count); ++row, floats += length) {
    const std::byte* line = a.data + row * a.line_stride;
    if (a.depth_stride != size_of(kDType)) {
      for (std::int64_t k = 0; k < length; ++k)
        floats[k] = scalar::read_float(line + k * a.depth_stride, kDType);
      continue;
    }
    for_each_step<kLanes>(length, [&](std::int64_t k, auto count) HWY_ATTR {
      hn::StoreU(load_as_float<kDType>(line + k * size_of(kDType), count), kFloats, floats + k);
    });
  }
  return {.data = room.bytes(),
          .line_stride = 4 * a.depth,
          .depth_stride = 4,
          .count = a.count,
          .depth = a.depth};
}

/// Takes kRows at a time, which hide each other's latency, and then the rest by halves.
template <int kRows>
HWY_INLINE void multiply_by_vectors(Lines a, const float* vectors, Accumulators sums) {
  for (; a.count >= kRows; a = a.lines(kRows, a.count), sums = sums.from(kRows, 0)) {
    Float held[kRows];  // NOLINT(*-c-arrays): they must stay in registers.
    HWY_UNROLL(8)
    for (Float& sum : held) sum = splat(0.0F);
    const std::byte* terms = a.data;
    for (std::int64_t k = 0; k < a.depth; ++k, terms += a.depth_stride) {
      const Float columns = hn::Load(kFloats, vectors + k * kLanes);
      HWY_UNROLL(8)
      for (int row = 0; row < kRows; ++row) {
        held[row] =
            mul_add(splat(read_element<float>(terms + row * a.line_stride)), columns, held[row]);
      }
    }
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) store_lanes(held[row], sums.from(row, 0).data, Whole{});
  }
  if constexpr (kRows > 1) multiply_by_vectors<kRows / 2>(a, vectors, sums);
}

/// For matrices of very few results, the lanes lie along the batch.
template <DType kDType>
HWY_INLINE void multiply_side_by_side(const Lines& a, const Lines& b, const Matrices& matrices,
                                      Accumulators sums) {
  for (std::int64_t first = 0; first < matrices.count; first += kLanes) {
    const auto in_each = [&](const Lines& lines, std::int64_t line, std::int64_t stride) {
      Lines all = lines.lines(line, 1);
      all.line_stride = stride;
      all.count = matrices.count;
      return all.lines(first, kLanes);
    };
    for (std::int64_t row = 0; row < a.count; ++row) {
      const Lines rows = in_each(a, row, matrices.a_stride);
      for (std::int64_t column = 0; column < b.count; ++column) {
        const auto found = paired_dots<kDType>(rows, in_each(b, column, matrices.b_stride));
        for (std::int64_t i = 0; i < rows.count; ++i)
          write_element(sums.from((first + i) * a.count + row, column).data, found[i]);
      }
    }
  }
}

/// Vectors are stored whole. What spills into the next row is overwritten, as the last goes first.
template <DType kDType>
HWY_FLATTEN void multiply_narrow(Lines a, Lines b, const Matrices& matrices, Accumulators sums) {
  if (a.count * b.count <= std::min(matrices.count, kMaxDots) && a.depth >= kPieceBytes / 2 &&
      a.depth_stride == size_of(kDType) && b.depth_stride == size_of(kDType)) {
    multiply_side_by_side<kDType>(a, b, matrices, sums);
    return;
  }
  Buffer of_b;
  Buffer of_a;
  float* vectors = of_b.reserve(round_up(b.depth, kPieceBytes) * kLanes);
  for (std::int64_t index = 0; index < matrices.count; ++index) {
    const Lines rows = widen_rows<kDType>(a, of_a);
    for (std::int64_t column = (b.count - 1) / kLanes * kLanes; column >= 0; column -= kLanes) {
      widen_columns<kDType>(b.lines(column, kLanes), vectors);
      multiply_by_vectors<8>(rows, vectors, sums.from(index * a.count, column));
    }
    a.data += matrices.a_stride;
    b.data += matrices.b_stride;
  }
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
