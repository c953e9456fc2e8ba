#include "cpu/attention/kernels.h"

#include <algorithm>
#include <array>

#include "cpu/attention/head_buffer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/attention/kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/attention/blocks-inl.h"
#include "cpu/simd/best_kernel-inl.h"
#include "cpu/simd/hopper-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

#include "numeric/functions-inl.h"
// It uses the above.
#include "numeric/attention/formulas-inl.h"

namespace {

constexpr int kBlockVectors = kBlockKeys / kLanes;

// The end of `fold_halves`, within a vector.
template <class Vector>
HWY_INLINE float fold_lanes(Vector terms) {
  const hn::DFromV<Vector> tag;
  if constexpr (hn::MaxLanes(tag) == 1) {
    return hn::GetLane(terms);
  } else {
    const hn::Half<decltype(tag)> half;
    return fold_lanes(hn::LowerHalf(half, terms) + hn::UpperHalf(half, terms));
  }
}

template <class Step>
HWY_INLINE void update(float* sums, std::int64_t count, const Step& step) {
  for (std::int64_t i = 0; i < count; i += kLanes)
    hn::Store(step(hn::Load(kFloats, sums + i), i), kFloats, sums + i);
}

void clear(RowSums found, int rows) {
  std::fill_n(found.seen, rows, scalar::Seen{});
  std::fill_n(found.sums, rows * found.pitch, 0.0F);
}

void join_segment(RowSums all, RowSums next, int rows) {
  for (int row = 0; row < rows; ++row) {
    const auto [earlier, later] = scalar::join(all.seen[row], next.seen[row]);
    const Joining factors{.earlier = splat(earlier), .later = splat(later)};
    update(all.from(row).sums, all.pitch, [&](Float sum, std::int64_t i) HWY_ATTR {
      return joined(sum, hn::Load(kFloats, next.from(row).sums + i), factors);
    });
  }
}

// A tile's queries against one block after another. Each block is packed once, and then meets
// a panel of rows at a time.
template <class Kernel>
class TileAttention {  // NOLINT(*-member-init): the arrays are written before they are read.
 public:
  TileAttention(const AttentionProblem& problem, const QueryTile& tile)
      : problem_(problem), tile_(tile), block_(problem, tile), rows_(tile.rows) {
    auto* words =
        reinterpret_cast<std::uint32_t*>(queries_.reserve(round_up(tile.rows, kRows) * kPitchOfA));
    HeadBuffer head(problem.q.dtype, kDType, problem.head_dim);
    for (int row = 0; row < tile.rows; ++row) {
      head.load(problem.q, problem.address(problem.q, tile, row));
      rows_[row].factor = scalar::row_factor(head.encode(/*rotates=*/true), problem.scale);
      rows_[row].excess = Format::widen_line(head.codes(), block_.width(), words + row * kPitchOfA);
      rows_[row].visible = problem.visible(tile, row);
    }
  }

  void add_block(int block, RowSums found) {
    block_.pack(block);
    if constexpr (kIsInt8) {
      sum_values();
    } else if (tile_.needs_mask(block)) {
      scrub_values(block, found);
    }
    for (int first = 0; first < tile_.rows; first += kRows) {
      const int rows = std::min(tile_.rows - first, int{kRows});
      KeyRange seen{.first = kBlockKeys, .end = 0};
      for (int row = first; row < first + rows; ++row) {
        const KeyRange own = rows_[row].visible.in_block(block);
        if (!own.is_empty())
          seen = {.first = std::min(seen.first, own.first), .end = std::max(seen.end, own.end)};
      }
      if (seen.is_empty()) continue;
      find_scores(first, rows, seen);
      for (int row = 0; row < rows; ++row)
        weigh(row, rows_[first + row], block, found.from(first + row));
      add_values(rows, seen, found.from(first));
    }
  }

 private:
  using Format = Kernel::Format;
  static constexpr int kRows = Kernel::kRows;
  static constexpr DType kDType = Format::kElement;
  static constexpr bool kIsInt8 = Format::kIsInteger;

  struct Row {
    float factor;
    std::uint32_t excess;
    KeyRange visible;
  };

  void multiply(const std::uint32_t* a, int rows, const std::uint32_t* b, std::int64_t words,
                float* sums, std::int64_t pitch, bool is_first) const {
    const Accumulators accumulators{.data = reinterpret_cast<std::byte*>(sums),
                                    .row_stride = 4 * pitch};
    if constexpr (!kIsInt8) {
      if (problem_.hopper) {
        HopperKernel<kDType>::multiply(a, rows, b, words, accumulators, is_first);
        return;
      }
    }
    kernel_.multiply({.a = a, .rows = rows, .b = b, .words = words}, excess_.data(), accumulators,
                     is_first);
  }

  void scrub_values(int block, RowSums found) {
    for (int key = block_.packed().first; key < block_.packed().end; ++key) {
      const int position = block * kBlockKeys + key;
      if (tile_.all.has(position)) continue;
      block_.scrub(key, [&](int channel) {
        for (int row = 0; row < tile_.rows; ++row) {
          if (rows_[row].visible.has(position)) found.from(row).sums[channel] = kNan;
        }
      });
    }
  }

  void find_scores(int first, int rows, KeyRange seen) {
    for (int row = 0; row < rows; ++row) excess_[row] = rows_[first + row].excess;
    const auto* queries =
        reinterpret_cast<const std::uint32_t*>(queries_.floats()) + first * kPitchOfA;
    for (std::int64_t key = seen.first / kPanelColumns * kPanelColumns; key < seen.end;
         key += kPanelColumns)
      multiply(queries, rows, block_.keys(key), block_.key_words(), &scores_[0][key], kBlockKeys,
               true);
  }

  // From one row's sums of products to its weights, which are the next product's operand.
  HWY_INLINE void weigh(int index, const Row& row, int block, RowSums found) {
    const KeyRange visible = row.visible.in_block(block);
    const bool masks = visible.end - visible.first < kBlockKeys;
    const auto is_visible = [&](int vector) HWY_ATTR {
      const auto keys = hn::Iota(kIntegers, vector * kLanes);
      return hn::RebindMask(kFloats, hn::And(keys >= hn::Set(kIntegers, visible.first),
                                             keys < hn::Set(kIntegers, visible.end)));
    };
    std::array<Float, kBlockVectors> x{};
    const auto each = [&](const auto& step) HWY_ATTR {
      HWY_UNROLL(8)
      for (int i = 0; i < kBlockVectors; ++i) x[i] = step(i);
    };
    each([&](int i) HWY_ATTR {
      const Float sum = hn::Load(kFloats, &scores_[index][i * kLanes]);
      return kIsInt8 ? to_float(bits_of(sum)) * hn::Load(kFloats, block_.key_scales() + i * kLanes)
                     : sum;
    });
    float factor = row.factor;
    if (problem_.cap != 0) {
      each([&](int i) HWY_ATTR { return soft_cap(x[i] * splat(factor)); });
      factor = problem_.cap;
    }
    if (masks) each([&](int i) HWY_ATTR { return select(is_visible(i), x[i], splat(-kInfinity)); });

    Float largest = x[0];
    Mask has_nan = is_nan(x[0]);
    HWY_UNROLL(8)
    for (int i = 1; i < kBlockVectors; ++i) {
      largest = hn::Max(largest, x[i]);
      has_nan = hn::Or(has_nan, is_nan(x[i]));
    }
    scalar::Seen& seen = *found.seen;
    const float max = scalar::raised_max(
        seen.max, hn::AllFalse(kFloats, has_nan) ? hn::ReduceMax(kFloats, largest) * factor : kNan);
    const float kept = scalar::rescaling(seen.max, max);
    const Weighing weighing = weighing_for(splat(factor), splat(max));
    each([&](int i) HWY_ATTR { return weight_of<kIsInt8>(x[i], weighing); });
    constexpr int kStripVectors = kStripKeys / kLanes;
    const float total = fold_lanes(fold_halves<kStripVectors>([&](int first) HWY_ATTR {
      Float sum = x[first];
      HWY_UNROLL(8)
      for (int i = first + kStripVectors; i < kBlockVectors; i += kStripVectors) sum = sum + x[i];
      return sum;
    }));
    seen = {.max = max, .total = scalar::mul_add(seen.total, kept, total)};
    if (kept != 1)
      update(found.sums, found.pitch,
             [&](Float sum, std::int64_t) HWY_ATTR { return sum * splat(kept); });

    if constexpr (kIsInt8) {
      each([&](int i)
               HWY_ATTR { return x[i] * hn::Load(kFloats, block_.value_scales() + i * kLanes); });
      if (masks) each([&](int i) HWY_ATTR { return hn::IfThenElseZero(is_visible(i), x[i]); });
      encode_weights(index, x);
    } else {
      HWY_UNROLL(8)
      for (int i = 0; i < kBlockVectors; ++i)
        hn::Store(bits_of(rounded(x[i])), kWords, &weights_[index * kPitchOfA + i * kLanes]);
    }
  }

  static HWY_INLINE Float rounded(Float weight) {
    std::array<std::byte, 2 * kLanes> narrow;
    if constexpr (kDType == DType::kBFloat16) return decode_bfloat16(encode_bfloat16(weight));
    store_float<DType::kFloat16>(weight, narrow.data(), Whole{});
    return load_as_float<DType::kFloat16>(narrow.data(), Whole{});
  }

  // The micro-kernel's codes are signed, so it gets each less 128, and `sum_values` makes up for
  // that.
  HWY_INLINE void encode_weights(int index, const std::array<Float, kBlockVectors>& weights) {
    Bits largest = bits_of(weights[0]);  // Their bits order as they do, with NaN on top.
    HWY_UNROLL(8)
    for (int i = 1; i < kBlockVectors; ++i) largest = hn::Max(largest, bits_of(weights[i]));
    const auto [multiplier, step] =
        scalar::weight_scale(std::bit_cast<float>(hn::ReduceMax(kWords, largest)));
    steps_[index] = step;
    const auto code = [&](int i) HWY_ATTR {
      return weight_code(weights[i], splat(multiplier)) - bits_of(splat(0x1p23F + 128));
    };
    std::array<std::byte, kBlockKeys> codes;
    HWY_UNROLL(2)
    for (int i = 0; i < kBlockVectors; i += 4)
      store_codes(code(i), code(i + 1), code(i + 2), code(i + 3), &codes[i * kLanes], Whole{});
    set_codes(index, codes.data());
  }

  HWY_INLINE void set_codes(int index, const std::byte* codes) {
    const KeyRange packed = block_.packed();
    excess_[index] = Format::widen_line(codes + packed.first, packed.end - packed.first,
                                        &weights_[index * kPitchOfA]);
  }

  void multiply_codes(int rows, float* sums) const {
    const KeyRange packed = block_.packed();
    for (int channel = 0; channel < problem_.head_dim; channel += kPanelColumns) {
      multiply(weights_, rows, block_.values(channel, packed.first),
               Format::words_in(packed.end - packed.first), sums + channel, kMaxHeadDim, true);
    }
  }

  // What weights of zero come to.
  void sum_values() {
    std::array<std::byte, kBlockKeys> codes;
    codes.fill(std::byte{0x80});
    set_codes(0, codes.data());
    multiply_codes(1, of_zeros_.data());
  }

  void add_values(int rows, KeyRange seen, RowSums found) {
    if constexpr (kIsInt8) {
      multiply_codes(rows, products_[0].data());
      for (int row = 0; row < rows; ++row) {
        update(found.from(row).sums, problem_.head_dim, [&](Float sum, std::int64_t i) HWY_ATTR {
          const Bits product = bits_of(hn::Load(kFloats, &products_[row][i])) -
                               bits_of(hn::Load(kFloats, &of_zeros_[i]));
          return mul_add(to_float(product), splat(steps_[row]), sum);
        });
      }
    } else {
      // Steps of Hopper's rounding start where strips do.
      const int first = seen.first / kStripKeys * kStripKeys;
      for (int channel = 0; channel < problem_.head_dim; channel += kPanelColumns) {
        multiply(&weights_[first], rows, block_.values(channel, first),
                 Format::words_in(seen.end - first), found.sums + channel, found.pitch, false);
      }
    }
  }

  HWY_ALIGN std::array<std::array<float, kBlockKeys>, kRows> scores_{};
  Buffer weight_room_;
  std::uint32_t* weights_ =
      reinterpret_cast<std::uint32_t*>(weight_room_.reserve(kRows * kPitchOfA));
  // These two hold int32.
  HWY_ALIGN std::array<std::array<float, kMaxHeadDim>, kRows> products_;
  HWY_ALIGN std::array<float, kMaxHeadDim> of_zeros_;
  std::array<std::uint32_t, kRows> excess_{};
  std::array<float, kRows> steps_{};
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  Kernel kernel_;
  PackedBlock<Format> block_;
  ScratchVector<Row> rows_;
  Buffer queries_;
};

template <class Kernel>
void attend(const AttentionProblem& problem, const QueryTile& tile, int first_block, int end_block,
            RowSums found) {
  clear(found, tile.rows);
  if (first_block >= end_block) return;
  TileAttention<Kernel> attention(problem, tile);
  ScratchVector<scalar::Seen> seen(tile.rows);
  Buffer sums;
  const RowSums later{
      .seen = seen.data(), .sums = sums.reserve(tile.rows * found.pitch), .pitch = found.pitch};
  // Joining the first segment to nothing would change no bit.
  for (int block = first_block; block < end_block;) {
    const bool is_first = block == first_block;
    const auto end = std::min<std::int64_t>(round_up(block + 1, kSegmentBlocks), end_block);
    if (!is_first) clear(later, tile.rows);
    for (; block < end; ++block) attention.add_block(block, is_first ? found : later);
    if (!is_first) join_segment(found, later, tile.rows);
  }
}

void finish(const float* sums, float factor, int channels, float* values) {
  update(values, channels, [&](Float, std::int64_t i) HWY_ATTR {
    return factor == 0 ? splat(0.0F) : final_value(hn::Load(kFloats, sums + i), splat(factor));
  });
}

void turn(float* values, const float* angles, int rotary_dim, bool interleaved) {
  const int pairs = rotary_dim / 2;
  for (int pair = 0; pair < pairs; pair += kLanes) {
    const std::size_t count = pairs - pair;
    const auto load = [&](const float* first) HWY_ATTR { return hn::LoadN(kFloats, first, count); };
    const Float cosine = load(angles + pair);
    const Float sine = load(angles + pairs + pair);
    if (!interleaved) {
      const Float first = load(values + pair);
      const Float second = load(values + pairs + pair);
      hn::StoreN(turned(first, second, cosine, negate(sine)), kFloats, values + pair, count);
      hn::StoreN(turned(second, first, cosine, sine), kFloats, values + pairs + pair, count);
      continue;
    }
    Float first;
    Float second;
    hn::LoadInterleaved2(kFloats, values + 2 * pair, first, second);
    const Mask is_turned = hn::FirstN(kFloats, count);
    hn::StoreInterleaved2(select(is_turned, turned(first, second, cosine, negate(sine)), first),
                          select(is_turned, turned(second, first, cosine, sine), second), kFloats,
                          values + 2 * pair);
  }
}

AttentionKernels pick_attention_kernels(DType dtype) {
  AttentionKernels kernels{
      .attend = with_best_kernel<DType::kInt8>(
          false, []<class Kernel>(std::type_identity<Kernel>) { return &attend<Kernel>; }),
      .join = join_segment,
      .finish = finish,
      .turn = turn};
  if (dtype == DType::kFloat16)
    kernels.attend = attend<VectorKernel<PackedFormat<DType::kFloat16>>>;
  if (dtype == DType::kBFloat16)
    kernels.attend = attend<VectorKernel<PackedFormat<DType::kBFloat16>>>;
  return kernels;
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_attention_kernels);

AttentionKernels attention_kernels(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(pick_attention_kernels)(dtype);
}

}  // namespace tilewright::cpu
#endif
