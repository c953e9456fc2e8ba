// One thread's part of the quantization pipeline, from x to the values that go to the sink.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "core/problems/quant.h"
#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/common/gate.cuh"
#include "cuda/common/realign.cuh"
#include "cuda/common/slots.cuh"
#include "cuda/common/transfer.cuh"
#include "cuda/quant/team.cuh"
#include "cuda/quant/team_max.cuh"
#include "numeric/scalar.h"
#include "plan/quant/work.h"

namespace tilewright::cuda {

/// Byte offsets in a thread's own shared memory. A thread has the same columns in every row, so it
/// fetches their parameters once, as float32. Those that the call doesn't have take no room.
///
///   | weight_scale | bias | smooth_scale | static_scale | static_offset | x | x | y_staging |
///   '------------------ kept from row to row ---------------------------'   |        |
///                          `stages`: one row is read while the next arrives-'        |
///                          only if rows aren't aligned: y on its way out ------------'
///
/// These are offsets as a thread sees them. In memory, Slots interleaves a warp's lanes.
struct QuantSlots {
  int weight_scale = 0;
  int bias = 0;
  int smooth_scale = 0;
  int static_scale = 0;
  int static_offset = 0;
  int stages = 0;
  int y_staging = 0;
  /// See Realigning.
  bool realigns_x = false;
  bool realigns_y = false;
};

/// kPlain is for the layout that `is_plain` accepts, which needs no checks in the loop over rows.
template <int kBytes, Pairing kPairing, bool kPlain>
class QuantThread {
 public:
  static constexpr QuantThreadShape kShape = quant_thread_shape(kBytes, kPairing);
  static constexpr int kPacket = kShape.packet;
  static constexpr int kValues = kShape.values;
  static constexpr int kChunks = kValues / kChunk;
  /// Elements of x for each value.
  static constexpr int kInputs = kPairing == Pairing::kNone ? 1 : 2;

  using Pointer = RowPointer<kPlain, kQuantOperands>;
  using Max = TeamMax<kPlain>;
  static constexpr bool kIsPlain = kPlain;

  /// Whether there is one pass, teams are whole warps, rows have one modest stride, and x and y
  /// consist of whole, aligned packets.
  static bool is_plain(const QuantProblem& problem, const RowTiling& tiling) {
    const auto packed = [](const RowOperand& operand, int run, std::int64_t other_half) {
      const std::int64_t size = size_of(operand.dtype);
      const std::int64_t offsets =
          reinterpret_cast<std::intptr_t>(operand.data) | operand.row_stride | other_half * size;
      return operand.column_stride == size && offsets % (run * size) == 0;
    };
    const auto modest = [&](const RowOperand& operand) {
      return std::abs(operand.row_stride) <= INT32_MAX / tiling.gpu.rows_per_block;
    };
    return tiling.strategy != RowStrategy::kTwoPass && tiling.gpu.team_threads >= kWarpThreads &&
           problem.outer_rank == 0 && std::ranges::all_of(problem.operands, modest) &&
           (problem.columns | problem.span) % kPacket == 0 &&
           packed(problem.operands[kX], kInputRun, problem.gate_column | problem.linear_column) &&
           packed(problem.operands[kY], kPacket, 0);
  }

  static QuantSlots lay_out(const QuantProblem& problem, const RowTiling& tiling) {
    const auto& operands = problem.operands;
    const auto after = [](int offset, bool hoisted, int per_value) {
      return offset + (hoisted ? 4 * kValues * per_value : 0);
    };
    QuantSlots at;
    at.bias = after(at.weight_scale, operands[kWeightScale].present, kInputs);
    at.smooth_scale = after(at.bias, operands[kBias].present, kInputs);
    at.static_scale = after(at.smooth_scale, operands[kSmoothScale].present, 1);
    at.static_offset = after(at.static_scale, varies_by_column(operands[kStaticScale]), 1);
    at.stages = after(at.static_offset, varies_by_column(operands[kStaticOffset]), 1);
    const Realigning realigning(problem);
    at.y_staging = tiling.gpu.thread_bytes - realigning.thread_bytes();
    at.realigns_x = tiling.gpu.realigns_rows && realigning.x;
    at.realigns_y = tiling.gpu.realigns_rows && realigning.y_bytes > 0;
    return at;
  }

  __device__ __forceinline__ QuantThread(const QuantProblem& problem, const Schedule& schedule,
                                         const QuantSlots& at, std::uint32_t shared_base)
      : problem_(problem),
        at_(at),
        slots_(shared_base, schedule.thread_bytes),
        columns_(find_columns<kPacket, kValues>(
            problem, schedule,
            kPlain ? kWarpThreads : min(static_cast<int>(blockDim.x), kWarpThreads))),
        rows_(find_rows(schedule)),
        x_(problem, kX, rows_, first_input(kX)) {}

  [[nodiscard]] __device__ __forceinline__ const Columns& columns() const { return columns_; }
  [[nodiscard]] __device__ __forceinline__ const Rows& rows() const { return rows_; }

  /// For an operand that has y's columns, or none.
  [[nodiscard]] __device__ __forceinline__ Pointer pointer(QuantOperand index) const {
    return Pointer(problem_, index, rows_, first_output(index));
  }

  /// Writes packed elements of y from a chunk on, if the row `exists`. `row` is the thread's
  /// address in it. A warp's lanes call this together.
  template <int kOutputBytes, int kWords>
  __device__ __forceinline__ void write(std::byte* row, int chunk, bool exists,
                                        const std::uint32_t (&words)[kWords]) const {
    const std::int64_t stride = problem_.operands[kY].column_stride;
    const int skipped = chunk * kChunk * columns_.lanes;
    if (kPlain || !at_.realigns_y) {
      const int count = exists ? columns_.count - chunk * kChunk : 0;
      scatter<kPacket, kOutputBytes, kPlain>(
          {row + skipped * stride, stride, count, columns_.lanes}, words);
      return;
    }
    constexpr int kWidth = kPacket * kOutputBytes;
    std::byte* staging = in_shared(y_staging());
    __syncwarp();
#pragma unroll
    for (int byte = 0; byte < 4 * kWords; byte += kWidth)
      store_bits<kWidth>(staging + lane_in_warp() * kWidth + byte * kWarpThreads, words, byte);
    __syncwarp();
    const int bytes = min((columns_.stretch - skipped) * kOutputBytes, 4 * kWords * kWarpThreads);
    store_shifted<kOutputBytes, kWords / 4>(row + skipped * kOutputBytes - lane_in_warp() * kWidth,
                                            staging, exists ? bytes : 0,
                                            {lane_in_warp(), kWarpThreads});
  }

  /// Starts copying a step's row into its stage, if there is such a row.
  __device__ __forceinline__ void fetch_row(int step) const {
    if (step >= rows_.count) return;
    if (kPlain || !at_.realigns_x) {
      for_each_half<kBytes>(kX, x_.at(step), stage_slots(step),
                            [](Slots target, const Elements& source) {
                              fetch<kInputRun, kBytes, kInputCount, kPlain>(target, source);
                            });
      return;
    }
    const std::byte* first = x_.at(step) - lane_in_warp() * kRunBytes;
    __syncwarp();
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      fetch_shifted<kInputCount * kBytes / kPacketBytes>(
          x_staging(step, half), first + half * to_other_half(),
          columns_.stretch * kSpread * kBytes, lane_in_warp());
    }
  }

  /// Waits for the older of the two rows that are under way.
  __device__ __forceinline__ void await_row() const {
    cp_async_wait<1>();
    if (!kPlain && at_.realigns_x) __syncwarp();
  }

  /// Prefetches the first row. One block also prefetches the first group's weight scales for all.
  __device__ __forceinline__ void prefetch_start() const {
    if (!kPlain || rows_.count == 0) return;
    const auto prefetch_input = [&](QuantOperand index, std::byte* first) {
      for_each_half<4>(index, first, slots_, [](Slots, const Elements& source) {
        prefetch<kInputRun, kInputCount>(source);
      });
    };
    prefetch_input(kX, x_.at(0));
    if (kPairing == Pairing::kNone || blockIdx.y != 0) return;
    if (problem_.operands[kWeightScale].data != nullptr) {
      prefetch_input(kWeightScale, first_input(kWeightScale));
    }
  }

  __device__ __forceinline__ void fetch_parameters(int group) const {
    if constexpr (kPairing != Pairing::kNone) {
      fetch_input_parameter(kWeightScale, at_.weight_scale, group);
      fetch_input_parameter(kBias, at_.bias, group);
    }
    const RowOperand& smooth = problem_.operands[kSmoothScale];
    if (smooth.present) {
      fetch_output_parameter(kSmoothScale, at_.smooth_scale,
                             first_output(kSmoothScale) + group * smooth.group_stride);
    }
  }

  /// Hoists an operand that has y's columns.
  __device__ __forceinline__ void fetch_output_parameter(QuantOperand index, int slot,
                                                         std::byte* first) const {
    const RowOperand& operand = problem_.operands[index];
    fetch_widened<kPacket, kValues>(slots_.skip(slot),
                                    {first, operand.column_stride, columns_.count, columns_.lanes},
                                    operand.dtype);
  }

  __device__ __forceinline__ void read_output_parameter(int slot, int chunk,
                                                        float (&values)[kChunk]) const {
    std::uint32_t words[kChunk];
    slots_.skip(slot).read(chunk * kChunk * 4, words);
    unpack<4>(words, DType::kFloat32, values);
  }

  /// Values past the thread's last column are garbage.
  __device__ __forceinline__ void compute(int step, int chunk, float activation_scale,
                                          float (&values)[kChunk]) const {
    if constexpr (kPairing == Pairing::kNone) {
      std::uint32_t words[kChunk * kBytes / 4];
      read_x(step, chunk, words);
      unpack<kBytes>(words, problem_.operands[kX].dtype, values);
    } else {
      float inputs[2 * kChunk];
      dequantize(step, chunk, activation_scale, inputs);
      gate(inputs, values);
    }
    if (problem_.operands[kSmoothScale].present) {
      float smooth[kChunk];
      read_output_parameter(at_.smooth_scale, chunk, smooth);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) values[i] *= smooth[i];
    }
  }

 private:
  // x, weight_scale and bias are copied in one piece, or in two for halves.
  static constexpr int kSpread = kPairing == Pairing::kInterleaved ? 2 : 1;
  static constexpr int kInputRun = kPacket * kSpread;
  static constexpr int kInputCount = kValues * kSpread;
  static constexpr int kRunBytes = kInputRun * kBytes;
  static constexpr int kHalves = kInputs / kSpread;

  [[nodiscard]] __device__ __forceinline__ std::int64_t to_other_half() const {
    return (problem_.linear_column - problem_.gate_column) * kBytes;
  }

  // A spare packet follows each of x's staging tiles, of which there are up to four, and then y's.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t x_staging(int step, int half) const {
    constexpr int kPitch = kWarpThreads * kInputCount * kBytes + kPacketBytes;
    return slots_.skip(at_.stages).warp_address() + ((step & 1) * kHalves + half) * kPitch;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t y_staging() const {
    return slots_.skip(at_.y_staging).warp_address() + 4 * kPacketBytes;
  }

  [[nodiscard]] __device__ __forceinline__ Slots stage_slots(int step) const {
    return slots_.skip(at_.stages + (step & 1) * (kValues * kInputs * kBytes));
  }

  // The thread's first element of an operand that has y's columns, in row 0 of group 0.
  [[nodiscard]] __device__ __forceinline__ std::byte* first_output(QuantOperand index) const {
    const RowOperand& operand = problem_.operands[index];
    return operand.data + columns_.span * operand.span_stride +
           columns_.first * operand.column_stride;
  }

  // The same for an operand that has x's columns.
  [[nodiscard]] __device__ __forceinline__ std::byte* first_input(QuantOperand index) const {
    const RowOperand& operand = problem_.operands[index];
    return operand.data + columns_.span * operand.span_stride +
           (problem_.gate_column + columns_.first * kSpread) * operand.column_stride;
  }

  template <int kSlotBytes, class Copy>
  __device__ __forceinline__ void for_each_half(QuantOperand index, std::byte* first, Slots target,
                                                Copy copy) const {
    const std::int64_t stride = problem_.operands[index].column_stride;
    copy(target, {first, stride, columns_.count * kSpread, columns_.lanes});
    if constexpr (kPairing == Pairing::kHalves) {
      copy(target.skip(kValues * kSlotBytes),
           {first + (problem_.linear_column - problem_.gate_column) * stride, stride,
            columns_.count, columns_.lanes});
    }
  }

  __device__ __forceinline__ void fetch_input_parameter(QuantOperand index, int slot,
                                                        int group) const {
    const RowOperand& operand = problem_.operands[index];
    if (!operand.present) return;
    for_each_half<4>(index, first_input(index) + group * operand.group_stride, slots_.skip(slot),
                     [&](Slots target, const Elements& source) {
                       fetch_widened<kInputRun, kInputCount>(target, source, operand.dtype);
                     });
  }

  // A chunk's inputs in the order of memory: the gates and then the linear terms, or in turn.
  template <int kSlotBytes, int kWords>
  static __device__ __forceinline__ void read_inputs(Slots source, int chunk,
                                                     std::uint32_t (&words)[kWords]) {
    if constexpr (kPairing == Pairing::kHalves) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        std::uint32_t part[kWords / 2];
        source.skip(half * kValues * kSlotBytes).read(chunk * kChunk * kSlotBytes, part);
#pragma unroll
        for (int i = 0; i < kWords / 2; ++i) words[half * kWords / 2 + i] = part[i];
      }
    } else {
      source.read(chunk * kWords * 4, words);
    }
  }

  // Single words collide in the banks, but leave the arithmetic units only a shift each.
  template <int kWords>
  __device__ __forceinline__ void read_x(int step, int chunk,
                                         std::uint32_t (&words)[kWords]) const {
    if (kPlain || !at_.realigns_x) {
      read_inputs<kBytes>(stage_slots(step), chunk, words);
      return;
    }
    constexpr int kHalfWords = kWords / kHalves;
    constexpr int kRunWords = kRunBytes / 4;
    const std::byte* first = x_.at(step) - lane_in_warp() * kRunBytes;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const unsigned shift = shift_of(first + half * to_other_half());
      const auto* own = reinterpret_cast<const std::uint32_t*>(in_shared(x_staging(step, half))) +
                        shift / 4 + lane_in_warp() * kRunWords + chunk * kHalfWords * kWarpThreads;
#pragma unroll
      for (int i = 0; i < kHalfWords; ++i) {
        const std::uint32_t* word = own + (i - i % kRunWords) * kWarpThreads + i % kRunWords;
        words[half * kHalfWords + i] =
            kBytes == 4 ? word[0] : __funnelshift_r(word[0], word[1], 8 * shift);
      }
    }
  }

  __device__ __forceinline__ void dequantize(int step, int chunk, float activation_scale,
                                             float (&inputs)[2 * kChunk]) const {
    constexpr int kCount = 2 * kChunk;
    const auto& operands = problem_.operands;
    const bool integer_bias = kBytes == 4 && operands[kBias].dtype == DType::kInt32;
    std::uint32_t words[kCount * kBytes / 4];
    std::uint32_t parameter[kCount];
    read_x(step, chunk, words);
    if constexpr (kBytes == 4) {
      if (integer_bias) {
        read_inputs<4>(slots_.skip(at_.bias), chunk, parameter);
#pragma unroll
        for (int i = 0; i < kCount; ++i) words[i] += parameter[i];
      }
    }
    unpack<kBytes>(words, operands[kX].dtype, inputs);

    // apply_scales, a step at a time so that absent ones cost nothing.
    if (operands[kWeightScale].present) {
      read_inputs<4>(slots_.skip(at_.weight_scale), chunk, parameter);
#pragma unroll
      for (int i = 0; i < kCount; ++i) inputs[i] *= __uint_as_float(parameter[i]);
    }
    if (operands[kBias].present && !integer_bias) {
      read_inputs<4>(slots_.skip(at_.bias), chunk, parameter);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        inputs[i] =
            scalar::apply_scales(inputs[i], 1.0F, activation_scale, __uint_as_float(parameter[i]));
      }
    } else if (operands[kActivationScale].present) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) inputs[i] *= activation_scale;
    }
  }

  __device__ __forceinline__ void gate(const float (&inputs)[2 * kChunk],
                                       float (&values)[kChunk]) const {
    float linear[kChunk];
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      values[i] = inputs[kSpread * i];
      linear[i] = inputs[kSpread == 2 ? 2 * i + 1 : kChunk + i];
    }
    gate_values<true>(problem_.gate, values, linear);
  }

  const QuantProblem& problem_;
  const QuantSlots& at_;
  Slots slots_;
  Columns columns_;
  Rows rows_;
  Pointer x_;
};

}  // namespace tilewright::cuda
