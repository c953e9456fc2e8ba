// One thread's view of a quantization problem: it finds a segment's operands and runs the loops.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/groups.h"
#include "cpu/quant/kernels.h"
#include "cpu/quant/row_tiles.h"
#include "cpu/runtime/staging.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/elements.h"

namespace tilewright::cpu {

class QuantWorker {
 public:
  QuantWorker(const QuantProblem& problem, const RowKernels& kernels)
      : problem_(problem),
        kernels_(kernels),
        gated_(problem.pairing == Pairing::kNone ? nullptr : gated_loop(problem)) {}

  /// Returns the bits of the values' largest magnitude.
  std::uint32_t compute(const Segment& segment, float* values) {
    if (segment.group == GroupCursor::kNone) return 0;
    SegmentInputs inputs;
    inputs.gate = input_stream(segment, problem_.gate_column, halves_[0]);
    if (problem_.pairing == Pairing::kHalves) {
      inputs.linear = input_stream(segment, problem_.linear_column, halves_[1]);
    }
    inputs.smooth_scale = hoist(kSmoothScale, segment, 0, 1, smooth_scale_);
    inputs.integer_bias = operand(kBias).dtype == DType::kInt32;
    if (operand(kActivationScale).present) {
      inputs.activation_scale = number(kActivationScale, segment);
    }
    const std::uint32_t amax =
        gated_ != nullptr
            ? gated_(inputs, problem_.gate, segment.columns, values)
            : kernels_.load(inputs.gate.x, inputs.smooth_scale, segment.columns, values);
    return problem_.rotation > 1 ? kernels_.rotate(values, segment.columns, problem_.rotation)
                                 : amax;
  }

  /// The dynamic sink.
  void encode(const Segment& segment, const float* values, float scale, float inverse) {
    if (segment.first == 0) write_element(span_address(kDynamicScale, segment), scale);
    write(segment, inverse == 0,
          [&](std::byte* y) { kernels_.encode(values, inverse, segment.columns, y); });
  }

  /// The other sinks.
  void store(const Segment& segment, const float* values) {
    write(segment, segment.group == GroupCursor::kNone, [&](std::byte* y) {
      kernels_.store(values, static_operand(kStaticScale, segment, static_scale_),
                     static_operand(kStaticOffset, segment, static_offset_), segment.columns, y);
    });
  }

 private:
  struct Half {
    Buffer x;
    HoistedParameter weight_scale;
    HoistedParameter bias;
  };

  [[nodiscard]] const RowOperand& operand(QuantOperand index) const {
    return problem_.operands[index];
  }

  [[nodiscard]] std::byte* row_address(QuantOperand index, const Segment& segment) const {
    return operand(index).data + segment.group * operand(index).group_stride +
           problem_.row_offset(index, segment.row);
  }

  [[nodiscard]] std::byte* span_address(QuantOperand index, const Segment& segment) const {
    return row_address(index, segment) + segment.span * operand(index).span_stride;
  }

  [[nodiscard]] float number(QuantOperand index, const Segment& segment) const {
    return scalar::read_float(span_address(index, segment), operand(index).dtype);
  }

  // The operand has `spread` elements for each column of y, from its column `start` on.
  const std::byte* hoist(QuantOperand index, const Segment& segment, std::int64_t start, int spread,
                         HoistedParameter& hoisted) const {
    const RowOperand& parameter = operand(index);
    if (!parameter.present) return nullptr;
    const std::byte* first = row_address(index, segment) +
                             (start + segment.tile_first * spread) * parameter.column_stride;
    const std::int64_t inside = segment.span * problem_.span + segment.first - segment.tile_first;
    return hoisted.get(parameter, first, segment.tile_columns * spread, kernels_.widen) +
           4 * inside * spread;
  }

  InputStream input_stream(const Segment& segment, std::int64_t start, Half& half) const {
    const int spread = problem_.pairing == Pairing::kInterleaved ? 2 : 1;
    const RowOperand& x = operand(kX);
    const std::byte* first =
        span_address(kX, segment) + (start + segment.first * spread) * x.column_stride;
    if (!is_contiguous(x)) {
      const int bytes = size_of(x.dtype);
      half.x.reserve(segment.columns * spread);
      copy_strided(half.x.bytes(), bytes, first, x.column_stride, bytes, segment.columns * spread);
      first = half.x.bytes();
    }
    return {.x = first,
            .weight_scale = hoist(kWeightScale, segment, start, spread, half.weight_scale),
            .bias = hoist(kBias, segment, start, spread, half.bias)};
  }

  ColumnsOrNumber static_operand(QuantOperand index, const Segment& segment,
                                 HoistedParameter& hoisted) const {
    if (!operand(index).present) return {.number = operand(index).fill};
    if (operand(index).column_stride == 0) return {.number = number(index, segment)};
    return {.columns = hoist(index, segment, 0, 1, hoisted)};
  }

  // `fill` writes contiguous outputs, which are copied to their places if y is strided.
  template <class Fill>
  void write(const Segment& segment, bool zeros, const Fill& fill) {
    if (segment.columns == 0) return;
    const RowOperand& y = operand(kY);
    const int bytes = size_of(y.dtype);
    std::byte* place = span_address(kY, segment) + segment.first * y.column_stride;
    if (!is_contiguous(y)) y_.reserve(segment.columns);
    std::byte* packed = is_contiguous(y) ? place : y_.bytes();
    if (zeros) {
      std::fill_n(packed, segment.columns * bytes, std::byte{0});
    } else {
      fill(packed);
    }
    if (packed != place)
      copy_strided(place, y.column_stride, packed, bytes, bytes, segment.columns);
  }

  const QuantProblem& problem_;
  RowKernels kernels_;
  GatedLoop gated_;
  std::array<Half, 2> halves_;
  HoistedParameter smooth_scale_;
  HoistedParameter static_scale_;
  HoistedParameter static_offset_;
  Buffer y_;
};

}  // namespace tilewright::cpu
