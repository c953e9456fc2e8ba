// The two ends of the quantization pipeline on a GPU.
#pragma once

#include <cstdint>

#include "cuda/common/dynamic_codes.cuh"
#include "cuda/common/rotate.cuh"
#include "cuda/quant/known_divisor.cuh"
#include "cuda/quant/launch.h"
#include "cuda/quant/thread.cuh"

namespace tilewright::cuda {

struct QuantLaunch {
  Schedule schedule;
  QuantSlots slots;
  Pass pass;
  /// Each span's largest magnitude, between two passes.
  std::uint32_t* amaxes;
};

/// One row as a thread sees it.
struct QuantRow {
  int step;
  bool exists;
  /// Values to compute: a row past the last group is written as zeros.
  int computed;
  float activation_scale;
};

/// Holds a row in registers until its team knows the largest magnitude.
template <class Thread>
class DynamicSink {
 public:
  __device__ __forceinline__ DynamicSink(const QuantProblem& problem, const QuantLaunch& launch,
                                         const Thread& thread, std::uint32_t mailbox)
      : problem_(problem),
        launch_(launch),
        thread_(thread),
        y_(thread.pointer(kY)),
        scale_(thread.pointer(kDynamicScale)),
        team_max_(mailbox, launch.schedule.cluster) {}

  __device__ __forceinline__ void connect() const { team_max_.connect(); }
  [[nodiscard]] __device__ __forceinline__ bool changes_every_row() const { return false; }
  __device__ __forceinline__ void fetch_parameters(int /*step*/, int /*group*/,
                                                   bool /*new_group*/) const {}

  /// The previous row is written only after this one's first chunk is computed, by when the team
  /// has usually agreed on its maximum.
  __device__ __forceinline__ void consume(const QuantRow& row) {
    float first[kChunk];
    float amax = 0;
    compute(row, 0, first, amax);
    if (Thread::kChunks == 1) fetch_ahead(row);
    if (row.step > 0) flush(row.step - 1);
#pragma unroll
    for (int i = 0; i < kChunk; ++i) values_[0][i] = first[i];
#pragma unroll
    for (int chunk = 1; chunk < Thread::kChunks; ++chunk) compute(row, chunk, values_[chunk], amax);
    if (Thread::kChunks > 1) fetch_ahead(row);
    // Magnitudes order as their bits do, with NaN on top.
    team_max_.post(__float_as_uint(amax));
  }

  /// Writes the row that is held.
  __device__ __forceinline__ void flush(int step) {
    const Columns& columns = thread_.columns();
    const bool exists = step < thread_.rows().count;
    std::uint32_t amax = team_max_.collect();
    if (!Thread::kIsPlain && launch_.pass != Pass::kOnly) {
      std::uint32_t* shared =
          launch_.amaxes + thread_.rows().at(step) * problem_.spans + columns.span;
      if (launch_.pass == Pass::kAmaxes) {
        if (threadIdx.x == 0 && amax != 0) atomicMax(shared, amax);
        return;
      }
      if (exists && columns.count > 0) amax = *shared;
    }
    const DType codes = problem_.operands[kY].dtype;
    const scalar::DynamicScale found = scalar::dynamic_scale(__uint_as_float(amax), codes);
    if (columns.leads && exists) *reinterpret_cast<float*>(scale_.at(step)) = found.scale;

    std::uint32_t words[Thread::kValues / 4];
    encode_dynamically([&](int i) { return values_[i / kChunk][i % kChunk]; }, found, codes, words);
    thread_.template write<1>(y_.at(step), 0, exists, words);
  }

 private:
  __device__ __forceinline__ void fetch_ahead(const QuantRow& row) const {
    thread_.fetch_row(row.step + 2);
    cp_async_commit();
  }

  __device__ __forceinline__ void compute(const QuantRow& row, int chunk, float (&values)[kChunk],
                                          float& amax) const {
    const int count = row.computed - chunk * kChunk;
    // Without columns, this reads stale shared memory and keeps none of it.
    thread_.compute(row.step, chunk, row.activation_scale, values);
    if (problem_.rotation > 1)
      rotate<Thread::kPacket, Thread::kIsPlain>(values, problem_.rotation, thread_.columns().lanes,
                                                kAllLanes);
    if (count < kChunk) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) values[i] = i < count ? values[i] : 0.0F;
      asm volatile("");  // Keeps this a branch, which full chunks skip.
    }
    amax = largest_magnitude(values, amax);
  }

  const QuantProblem& problem_;
  const QuantLaunch& launch_;
  const Thread& thread_;
  Thread::Pointer y_;
  Thread::Pointer scale_;
  Thread::Max team_max_;
  float values_[Thread::kChunks][kChunk];
};

/// Writes each chunk as soon as it is computed.
template <class Thread>
class StreamSink {
 public:
  __device__ __forceinline__ StreamSink(const QuantProblem& problem, const QuantLaunch& launch,
                                        const Thread& thread, std::uint32_t /*mailbox*/)
      : problem_(problem), launch_(launch), thread_(thread), y_(thread.pointer(kY)) {}

  __device__ __forceinline__ void connect() const {}

  [[nodiscard]] __device__ __forceinline__ bool changes_every_row() const {
    return problem_.operands[kStaticScale].varies_by_row ||
           problem_.operands[kStaticOffset].varies_by_row;
  }

  __device__ __forceinline__ void fetch_parameters(int step, int group, bool new_group) {
    refresh(kStaticScale, launch_.slots.static_scale, step, group, new_group, scale_);
    refresh(kStaticOffset, launch_.slots.static_offset, step, group, new_group, offset_);
  }

  __device__ __forceinline__ void consume(const QuantRow& row) const {
    const RowOperand& y = problem_.operands[kY];
    std::byte* target = y_.at(row.step);
    const Columns& columns = thread_.columns();
    const int written = row.exists ? columns.stretch : 0;
#pragma unroll 1
    for (int chunk = 0; chunk * kChunk * columns.lanes < written; ++chunk) {
      float values[kChunk] = {};
      if (row.computed > 0) {
        thread_.compute(row.step, chunk, row.activation_scale, values);
        if (problem_.sink != Sink::kFloat) {
          apply_static_scale(chunk, values);
        } else if (problem_.rotation > 1) {
          rotate<Thread::kPacket, Thread::kIsPlain>(values, problem_.rotation,
                                                    thread_.columns().lanes, lanes_of_block());
        }
      }
      if (problem_.sink == Sink::kStatic) {
        write<1>(target, chunk, values);
      } else if (y.dtype != DType::kFloat32) {
        write<2>(target, chunk, values);
      } else if constexpr (Thread::kPacket <= 4) {  // Only 16-bit inputs have longer packets.
        write<4>(target, chunk, values);
      }
    }
    thread_.fetch_row(row.step + 2);
    cp_async_commit();
  }

  __device__ __forceinline__ void flush(int /*step*/) const {}

 private:
  // The lanes that share a block of the rotation. Unlike a warp's, they all have columns or none.
  [[nodiscard]] __device__ __forceinline__ unsigned lanes_of_block() const {
    const int lanes = min(max(problem_.rotation / Thread::kPacket, 1), thread_.columns().lanes);
    return kAllLanes >> (kWarpThreads - lanes) << (thread_in_block() % kWarpThreads & -lanes);
  }

  // Hoists an operand into its slots, or into `number` if it has one value for the span.
  __device__ __forceinline__ void refresh(QuantOperand index, int slot, int step, int group,
                                          bool new_group, float& number) const {
    const RowOperand& operand = problem_.operands[index];
    if (!operand.present || !(new_group || operand.varies_by_row)) return;
    std::byte* first = thread_.pointer(index).at(step) + group * operand.group_stride;
    if (varies_by_column(operand)) {
      thread_.fetch_output_parameter(index, slot, first);
      cp_async_wait_all();
    } else {
      number = widen(load_float_bits(first, operand.dtype), operand.dtype);
    }
  }

  __device__ __forceinline__ void read(QuantOperand index, int slot, int chunk, float number,
                                       float (&values)[kChunk]) const {
    if (varies_by_column(problem_.operands[index])) {
      thread_.read_output_parameter(slot, chunk, values);
    } else {
#pragma unroll
      for (float& value : values) value = number;
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has_known_divisor() const {
    return problem_.sink == Sink::kStatic && !varies_by_column(problem_.operands[kStaticScale]) &&
           !varies_by_column(problem_.operands[kStaticOffset]) &&
           KnownDivisor::suits(scale_, offset_);
  }

  __device__ __forceinline__ void apply_static_scale(int chunk, float (&values)[kChunk]) const {
    if (has_known_divisor()) {
      const KnownDivisor divisor(scale_);
#pragma unroll
      for (float& value : values) value = divisor.divide(value) + offset_;
      return;
    }
    float scales[kChunk];
    float offsets[kChunk];
    read(kStaticScale, launch_.slots.static_scale, chunk, scale_, scales);
    read(kStaticOffset, launch_.slots.static_offset, chunk, offset_, offsets);
    if (problem_.sink == Sink::kStatic) {
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        values[i] = scalar::scale_statically(values[i], scales[i], offsets[i]);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kChunk; ++i)
        values[i] = scalar::rescale(values[i], scales[i], offsets[i]);
    }
  }

  template <int kBytes>
  __device__ __forceinline__ void write(std::byte* target, int chunk,
                                        const float (&values)[kChunk]) const {
    std::uint32_t words[kChunk * kBytes / 4];
    pack<kBytes>(values, problem_.operands[kY].dtype, words);
    thread_.template write<kBytes>(target, chunk, true, words);
  }

  const QuantProblem& problem_;
  const QuantLaunch& launch_;
  const Thread& thread_;
  Thread::Pointer y_;
  float scale_ = problem_.operands[kStaticScale].fill;
  float offset_ = problem_.operands[kStaticOffset].fill;
};

}  // namespace tilewright::cuda
