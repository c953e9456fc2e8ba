// A consumer warp's 16 rows on their way in and out: queries to shared memory, and sums to results.
#pragma once

#include <cstdint>

#include "cuda/arch/cp_async.cuh"
#include "cuda/attention/channels.cuh"
#include "cuda/attention/shares.cuh"
#include "cuda/attention/sm90/prefill_shared.cuh"

namespace tilewright::cuda {

/// Rows past the tile's last are given that one's addresses, and are never written.
template <class Form>
class WarpRows {
 public:
  using Sums = float[Form::kWidth / 2];

  /// `warp` is its place among the consumers' warps.
  __device__ __forceinline__ explicit WarpRows(int warp) : warp_(warp) {}

  /// Of the thread's row `half`.
  [[nodiscard]] __device__ __forceinline__ RowRecord& record(int half) const {
    return record_of(8 * half + lane_in_warp() / 4);
  }

  /// Sets the rows' records.
  __device__ __forceinline__ void start(const AttentionProblem& problem,
                                        const QueryTile& tile) const {
    const int row = lane_in_warp();
    if (row < kRows)
      record_of(row) = {.visible = first_row() + row < tile.rows
                                       ? problem.visible(tile, first_row() + row)
                                       : KeyRange{},
                        .all = {}};
    __syncwarp();
  }

  /// Starts copying the rows' queries, if they lie in whole packets.
  __device__ __forceinline__ void request_queries(const AttentionProblem& problem,
                                                  const QueryTile& tile) const {
    if (!lies_in_packets(problem.q, problem.head_dim)) return;
    const Addresses queries(problem, problem.q, tile, first_row());
#pragma unroll
    for (int pass = 0; pass < kRows / kPassRows; ++pass) {
      const std::byte* query = queries.of(query_row(pass));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int byte = 2 * query_channel() + i * kPacketBytes;
        const bool exists = byte < 2 * problem.head_dim;
        cp_async_zfill(query_place(pass, byte), query + (exists ? byte : 0),
                       exists ? kPacketBytes : 0);
      }
    }
  }

  /// Makes the queries an operand, and gives the factors of the thread's two rows.
  __device__ __forceinline__ void encode_queries(const AttentionProblem& problem,
                                                 const QueryTile& tile, float (&factors)[2]) const {
    const int lane = lane_in_warp();
    const int channel = query_channel();
    const Heads& q = problem.q;
    const bool has_arrived = lies_in_packets(q, problem.head_dim);
    cp_async_wait_all();
    factors[0] = factors[1] = scalar::row_factor(1, problem.scale);
    if (has_arrived && q.dtype == Form::kDType) return;
#pragma unroll 1
    for (int pass = 0; pass < kRows / kPassRows; ++pass) {
      Channels values;
      if (has_arrived) {
        const uint4 low = *in_shared<uint4>(query_place(pass, 2 * channel));
        const uint4 high = *in_shared<uint4>(query_place(pass, 2 * channel + kPacketBytes));
        unpack<2>({low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, q.dtype, values);
      } else {
        ChannelRun(problem.address(q, tile, min(first_row() + query_row(pass), tile.rows - 1)),
                   q.channel_stride, q.dtype, channel, problem.head_dim)
            .load(values);
      }
      __syncwarp();
      const float factor =
          encode_query<Form::kDType>(problem, values, kQueryLanes, [&](int index, uint4 packet) {
            *in_shared<uint4>(
                query_place(pass, channel * size_of(Form::kDType) + index * kPacketBytes)) = packet;
          });
      if constexpr (Form::kIsInt8) {
        const float own = __shfl_sync(kAllLanes, factor, lane / 4 % kPassRows * kQueryLanes);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if ((8 * half + lane / 4) / kPassRows == pass) factors[half] = own;
        }
      }
    }
  }

  /// Adds a segment to the rows' records, and its sums to those in shared memory.
  __device__ __forceinline__ void join(const scalar::Seen (&seen)[2], const Sums& own,
                                       bool is_first) const {
    const auto packet = [&](int j) -> float4& {
      return *in_shared<float4>(sums() + j * Form::kSumPitch + lane_in_warp() * kPacketBytes);
    };
    scalar::Seen all[] = {seen[0], seen[1]};
    if (is_first) {
#pragma unroll
      for (int j = 0; j < Form::kWidth / 8; ++j)
        packet(j) = {own[4 * j], own[4 * j + 1], own[4 * j + 2], own[4 * j + 3]};
    } else {
      all[0] = record(0).all;
      all[1] = record(1).all;
      const scalar::Joining joining[] = {scalar::join(all[0], seen[0]),
                                         scalar::join(all[1], seen[1])};
#pragma unroll
      for (int j = 0; j < Form::kWidth / 8; ++j) {
        const float4 earlier = packet(j);
        packet(j) = {scalar::joined(earlier.x, own[4 * j], joining[0]),
                     scalar::joined(earlier.y, own[4 * j + 1], joining[0]),
                     scalar::joined(earlier.z, own[4 * j + 2], joining[1]),
                     scalar::joined(earlier.w, own[4 * j + 3], joining[1])};
      }
    }
    __syncwarp();
    if (lane_in_warp() % 4 == 0) {
      record(0).all = all[0];
      record(1).all = all[1];
    }
    __syncwarp();
  }

  /// Reads the joined sums by rows, 8 channels a thread.
  __device__ __forceinline__ void write(const AttentionProblem& problem,
                                        const AttentionJob& job) const {
    const int lane = lane_in_warp();
    const int channel = Form::first_channel(job) + 8 * (lane % kLanes);
    const int rows = job.tile.rows - first_row();
    const Heads& y = problem.y;
    const Addresses results(problem, y, job.tile, first_row());
    const RowRecord own = record_of(lane % kRows);
    const float factor =
        own.visible.is_empty()
            ? 0
            : scalar::final_factor(problem, job.tile, first_row() + lane % kRows, own.all);
    // Calls `put(row, sums, factor, address)` for two of the thread's rows.
    const auto read = [&](int pass, const auto& put) {
      read_rows(pass, [&](int row, float (&values)[8]) {
        put(row, values, __shfl_sync(kAllLanes, factor, row), results.of(row));
      });
    };
    const auto write_packets = [&](DType dtype) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        read(pass, [&](int row, float (&values)[8], float row_factor, std::byte* result) {
#pragma unroll
          for (float& value : values) value = scalar::final_value(value, row_factor);
          std::uint32_t words[4];
          pack<2>(values, dtype, words);
          if (row < rows && channel < problem.head_dim)
            write_element(result + 2 * channel, uint4{words[0], words[1], words[2], words[3]});
        });
      }
    };
    const bool is_scrubbed = !Form::kIsInt8 && job.scrubbed != 0;
    if (!lies_in_packets(y, problem.head_dim) ||
        __any_sync(kAllLanes, is_scrubbed || (factor == 0 && lane % kRows < rows))) {
#pragma unroll 1
      for (int pass = 0; pass < kPasses; ++pass) {
        read(pass, [&](int row, float (&values)[8], float row_factor, std::byte* result) {
          if (is_scrubbed && channel < problem.head_dim)
            restore_nans(problem, job.tile, record_of(row).visible, channel, values);
#pragma unroll
          for (float& value : values) value = scalar::result_of(value, row_factor);
          if (row < rows)
            ChannelRun(result, y.channel_stride, y.dtype, channel, problem.head_dim).store(values);
        });
      }
    } else if (y.dtype == DType::kBFloat16) {
      write_packets(DType::kBFloat16);
    } else {
      write_packets(DType::kFloat16);
    }
    __syncwarp();
  }

  /// Leaves the joined sums for the kernel that finishes a tile which is cut.
  __device__ __forceinline__ void write_partial(const AttentionLaunch& launch,
                                                const AttentionJob& job) const {
    const AttentionProblem& problem = launch.problem;
    const int channel = 8 * (lane_in_warp() % kLanes);
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      read_rows(pass, [&](int row, float (&values)[8]) {
        if (first_row() + row >= job.tile.rows || channel >= problem.head_dim) return;
        const RowRecord own = record_of(row);
        if (!Form::kIsInt8 && job.scrubbed != 0)
          restore_nans(problem, job.tile, own.visible, channel, values);
        float* partial = launch.partial(blockIdx.x, job.part, first_row() + row);
        if (channel == 0)
          write_element(reinterpret_cast<std::byte*>(partial), float2{own.all.max, own.all.total});
        // If no row of the warpgroup saw a key, the sums are an earlier job's.
        const bool is_empty = job.part_of(own.visible).is_empty();
#pragma unroll
        for (int i = 0; i < 8; i += 2) {
          if (channel + i < problem.head_dim)
            write_element(reinterpret_cast<std::byte*>(partial + 2 + channel + i),
                          is_empty ? float2{} : float2{values[i], values[i + 1]});
        }
      });
    }
    __syncwarp();
  }

 private:
  static constexpr int kRows = 16;

  // This many lanes share a row of sums, and a thread takes two rows in each pass.
  static constexpr int kLanes = Form::kWidth / 8;
  static constexpr int kPasses = 8 * kLanes / kWarpThreads;

  // Calls `put(row, sums)` for both.
  template <class Put>
  __device__ __forceinline__ void read_rows(int pass, const Put& put) const {
    const int lane = lane_in_warp();
    const int quad = pass * (kWarpThreads / kLanes) + lane / kLanes;
    float values[2][8];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float4 packet = *in_shared<float4>(sums() + lane % kLanes * Form::kSumPitch +
                                               (4 * quad + i) * kPacketBytes);
      values[0][2 * i] = packet.x;
      values[0][2 * i + 1] = packet.y;
      values[1][2 * i] = packet.z;
      values[1][2 * i + 1] = packet.w;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) put(8 * half + quad, values[half]);
  }

  // This many lanes share a query, so the warp takes its rows in a few passes.
  static constexpr int kQueryLanes = Form::kDepth / kThreadChannels;
  static constexpr int kPassRows = kWarpThreads / kQueryLanes;
  static __device__ __forceinline__ int query_row(int pass) {
    return pass * kPassRows + lane_in_warp() / kQueryLanes;
  }
  static __device__ __forceinline__ int query_channel() {
    return lane_in_warp() % kQueryLanes * kThreadChannels;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t query_place(int pass, int byte) const {
    return Form::queries(warp_ / 4) +
           in_slabs<kConsumerRows>(warp_ % 4 * kRows + query_row(pass), byte);
  }

  // Each lane works out one row's, for the others too.
  class Addresses {
   public:
    __device__ __forceinline__ Addresses(const AttentionProblem& problem, const Heads& heads,
                                         const QueryTile& tile, int first_row)
        : data_(heads.data),
          offset_(
              problem.address(heads, tile, min(first_row + lane_in_warp() % kRows, tile.rows - 1)) -
              heads.data) {}

    [[nodiscard]] __device__ __forceinline__ std::byte* of(int row) const {
      return data_ + __shfl_sync(kAllLanes, offset_, row);
    }

   private:
    std::byte* data_;
    std::int64_t offset_;
  };

  // Of 8 channels each.
  static __device__ __forceinline__ bool lies_in_packets(const Heads& heads, int head_dim) {
    const auto low_bits =
        static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(heads.data) | heads.batch_stride |
                              heads.token_stride | heads.head_stride);
    return heads.dtype != DType::kFloat32 && heads.channel_stride == 2 &&
           (low_bits | 2 * head_dim) % kPacketBytes == 0;
  }

  [[nodiscard]] __device__ __forceinline__ int first_row() const { return warp_ * kRows; }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t sums() const {
    return Form::start() + Form::kSums + warp_ * Form::kWarpSumBytes;
  }
  [[nodiscard]] __device__ __forceinline__ RowRecord& record_of(int row) const {
    return *in_shared<RowRecord>(sums() + (row + 1) * Form::kSumPitch - sizeof(RowRecord));
  }

  // Looks in global memory for the values that were scrubbed. A tile's queries are few, so its
  // blocks with masked keys are near the ends of what a row sees.
  static __device__ __forceinline__ void restore_nans(const AttentionProblem& problem,
                                                      const QueryTile& tile, KeyRange seen,
                                                      int channel, float (&sums)[8]) {
    constexpr int kNear = Form::kTileRows + kBlockKeys;
#pragma unroll 1
    for (int key = seen.first; key < seen.end; ++key) {
      if (key >= seen.first + kNear) key = max(key, seen.end - kNear);
      const auto [page, token] = problem.slot_of(tile.sequence, key);
      const auto packet =
          read_element<uint4>(problem.pages.values.at(page, token, tile.kv_head) + 2 * channel);
      float values[8];
      unpack<2>({packet.x, packet.y, packet.z, packet.w}, Form::kDType, values);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] = isfinite(values[i]) ? sums[i] : scalar::kNan;
    }
  }

  int warp_;
};

}  // namespace tilewright::cuda
