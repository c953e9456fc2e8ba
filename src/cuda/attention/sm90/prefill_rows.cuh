// A consumer warp's 16 rows on their way in and out: queries to shared memory, and sums to results.
#pragma once

#include <cstdint>

#include "cuda/arch/cp_async.cuh"
#include "cuda/attention/channels.cuh"
#include "cuda/attention/sm90/prefill_softmax.cuh"

namespace tilewright::cuda {

template <class Form>
class WarpRows {
 public:
  using Sums = float[Form::kWidth / 2];

  /// Writes the rows' operand, swizzled, and gives the factors of the thread's two.
  static __device__ __forceinline__ void load_queries(const AttentionProblem& problem, const QueryTile& tile, float (&factors)[2]) {
    constexpr int kLanes = Form::kDepth / kThreadChannels;
    constexpr int kPassRows = kWarpThreads / kLanes;
    const int lane = lane_in_warp();
    const int channel = lane % kLanes * kThreadChannels;
    const auto place = [&](int row, int index) {
      const int byte = channel * size_of(Form::kDType) + index * kPacketBytes;
      return Form::start() + Form::kQueries + byte / kSlabLine * kSlabBytes + row * kSlabLine + (byte % kSlabLine ^ row % 8 * kPacketBytes);
    };
    // Queries that lie in whole packets are all in flight at once. Those that need work wait where the
    // sums will be.
    const Heads& q = problem.q;
    const bool in_packets = q.dtype != DType::kFloat32 && q.channel_stride == 2 && problem.head_dim % 8 == 0 &&
                            (reinterpret_cast<std::uintptr_t>(q.data) | q.batch_stride | q.token_stride | q.head_stride) % kPacketBytes == 0;
    const bool is_operand = in_packets && q.dtype == Form::kDType;
    const auto waiting = [&](int pass) { return sums() + (pass * kWarpThreads + lane) * 2 * kPacketBytes; };
    if (in_packets) {
#pragma unroll
      for (int pass = 0; pass < kRows / kPassRows; ++pass) {
        const int row = first_row() + pass * kPassRows + lane / kLanes;
        const std::byte* query = problem.address(q, tile, min(row, tile.rows - 1));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const bool exists = channel + 8 * i < problem.head_dim;
          cp_async_zfill(is_operand ? place(row, i) : waiting(pass) + i * kPacketBytes, query + (exists ? 2 * channel + i * kPacketBytes : 0), exists ? kPacketBytes : 0);
        }
      }
      cp_async_wait_all();
    }
    factors[0] = factors[1] = scalar::row_factor(1, problem.scale);
    if (is_operand) return;
#pragma unroll 1
    for (int pass = 0; pass < kRows / kPassRows; ++pass) {
      const int row = first_row() + pass * kPassRows + lane / kLanes;
      Channels values;
      if (in_packets) {
        const uint4 low = in_shared<uint4>(waiting(pass))[0];
        const uint4 high = in_shared<uint4>(waiting(pass))[1];
        unpack<2>({low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, q.dtype, values);
      } else {
        ChannelRun(problem.address(q, tile, min(row, tile.rows - 1)), q.channel_stride, q.dtype, channel, problem.head_dim).load(values);
      }
      const float factor = encode_query<Form::kDType>(problem, values, kLanes, [&](int index, uint4 packet) { *in_shared<uint4>(place(row, index)) = packet; });
      if constexpr (Form::kIsInt8) {
        const float own = __shfl_sync(kAllLanes, factor, lane / 4 % kPassRows * kLanes);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if ((8 * half + lane / 4) / kPassRows == pass) factors[half] = own;
        }
      }
    }
  }

  /// Adds a segment's sums to those in shared memory, unless it is the tile's first.
  static __device__ __forceinline__ void join(const Sums& own, const scalar::Joining (&joining)[2], bool is_first) {
    const auto packet = [](int j) -> float4& { return *in_shared<float4>(sums() + j * Form::kSumPitch + lane_in_warp() * kPacketBytes); };
    if (is_first) {
#pragma unroll
      for (int j = 0; j < Form::kWidth / 8; ++j) packet(j) = {own[4 * j], own[4 * j + 1], own[4 * j + 2], own[4 * j + 3]};
      return;
    }
#pragma unroll
    for (int j = 0; j < Form::kWidth / 8; ++j) {
      const float4 earlier = packet(j);
      packet(j) = {scalar::joined(earlier.x, own[4 * j], joining[0]), scalar::joined(earlier.y, own[4 * j + 1], joining[0]),
                   scalar::joined(earlier.z, own[4 * j + 2], joining[1]), scalar::joined(earlier.w, own[4 * j + 3], joining[1])};
    }
  }

  /// Reads the joined sums by rows, 8 channels a thread. `factors` are those of `final_factor`.
  static __device__ __forceinline__ void write(const AttentionProblem& problem, const AttentionJob& job, const float (&factors)[2]) {
    constexpr int kLanes = Form::kWidth / 8;
    const int piece = lane_in_warp() % kLanes;
    const int channel = job.part + 8 * piece;
    const Heads& y = problem.y;
    __syncwarp();
#pragma unroll 1
    for (int quad = lane_in_warp() / kLanes; quad < 8; quad += kWarpThreads / kLanes) {
      float values[2][8];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float4 packet = *in_shared<float4>(sums() + piece * Form::kSumPitch + (4 * quad + i) * kPacketBytes);
        values[0][2 * i] = packet.x;
        values[0][2 * i + 1] = packet.y;
        values[1][2 * i] = packet.z;
        values[1][2 * i + 1] = packet.w;
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = first_row() + 8 * half + quad;
        const float factor = __shfl_sync(kAllLanes, factors[half], 4 * quad);
        if (!Form::kIsInt8 && job.scrubbed != 0) restore_nans(problem, job.tile, row, channel, values[half]);
#pragma unroll
        for (float& value : values[half]) value = scalar::result_of(value, factor);
        if (row < job.tile.rows)
          ChannelRun(problem.address(y, job.tile, row), y.channel_stride, y.dtype, channel, problem.head_dim).store(values[half]);
      }
    }
    __syncwarp();
  }

 private:
  static constexpr int kRows = 16;

  static __device__ __forceinline__ int first_row() { return row_in_tile(0) - lane_in_warp() / 4; }
  static __device__ __forceinline__ std::uint32_t sums() { return Form::start() + Form::kSums + first_row() / kRows * Form::kWarpSumBytes; }

  // Looks in global memory for the values that were scrubbed. Blocks with masked keys are within two
  // blocks of the ends of what a row sees.
  static __device__ __forceinline__ void restore_nans(const AttentionProblem& problem, const QueryTile& tile, int row, int channel, float (&sums)[8]) {
    if (row >= tile.rows || channel >= problem.head_dim) return;
    const KeyRange seen = problem.visible(tile, row);
#pragma unroll 1
    for (int key = seen.first; key < seen.end; ++key) {
      if (key >= seen.first + 2 * kBlockKeys) key = max(key, seen.end - 2 * kBlockKeys);
      const auto [page, token] = problem.slot_of(tile.sequence, key);
      const auto packet = read_element<uint4>(problem.pages.values.at(page, token, tile.kv_head) + 2 * channel);
      float values[8];
      unpack<2>({packet.x, packet.y, packet.z, packet.w}, Form::kDType, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = isfinite(values[i]) ? sums[i] : scalar::kNan;
    }
  }
};

}  // namespace tilewright::cuda
