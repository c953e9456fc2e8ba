// The decoding kernel before Hopper, where four warps load by cp.async.

#include "cuda/arch/cp_async.cuh"
#include "cuda/attention/decode.cuh"

namespace tilewright::cuda {
namespace {

// Each warp copies every fourth strip, if a query sees any of it.
template <bool kIsInt8>
struct AsyncLoader {
  using Launch = AttentionLaunch;
  static constexpr int kWarps = 4;
  static constexpr int kArrivals = kWarps * kWarpThreads;

  static __device__ __forceinline__ void start(const Launch& /*launch*/) {}

  static __device__ __forceinline__ void load(const Launch& launch, const AttentionJob& job,
                                              PipelineState& ring) {
    const AttentionProblem& problem = launch.problem;
    const QueryTile& tile = job.tile;
    const int line = launch.tiling.decode.layout.line_bytes;
    const int warp = static_cast<int>(threadIdx.x) / kWarpThreads % kWarps;
    for (int half = 2 * job.first_block; half < 2 * job.end_block; ++half, ring.advance()) {
      const Heads& source = half % 2 != 0 ? problem.pages.values : problem.pages.keys;
      const KeyRange seen = tile.any.in_block(half / 2);
      ring.wait_empty();
#pragma unroll
      for (int strip = 0; strip < kBlockKeys / kStripKeys; strip += kWarps) {
        const int key = (strip + warp) * kStripKeys;
        if (key >= seen.end || key + kStripKeys <= seen.first) continue;
        const auto [page, token] = problem.slot_of(tile.sequence, half / 2 * kBlockKeys + key);
        const std::byte* first = source.at(page, token, tile.kv_head);
        if constexpr (kIsInt8) {
          copy_bytes(ring.slot() + key * line, first, kStripKeys * line);
          if (half % 2 != 0)
            copy_bytes(ring.slot() + kBlockKeys * line + key * kScaleBytes,
                       problem.pages.scales.at(page, token, tile.kv_head),
                       kStripKeys * kScaleBytes);
        } else {
          copy_rows(ring.slot() + key * kSlabLine, first, source.token_stride,
                    min(seen.end - key, kStripKeys), line, 2 * problem.head_dim);
        }
      }
      cp_async_arrive(ring.full());
    }
  }

  static __device__ __forceinline__ void finish() { cp_async_wait_all(); }

 private:
  static __device__ __forceinline__ void copy_bytes(std::uint32_t target, const std::byte* source,
                                                    int bytes) {
    for (int byte = lane_in_warp() * kPacketBytes; byte < bytes;
         byte += kWarpThreads * kPacketBytes)
      cp_async<kPacketBytes>(target + byte, source + byte);
  }

  // Zeros pad each row's `bytes` to a `line`. Eight lanes share a row of a slab.
  static __device__ __forceinline__ void copy_rows(std::uint32_t target, const std::byte* source,
                                                   std::int64_t stride, int rows, int line,
                                                   int bytes) {
    constexpr int kLanes = kSlabLine / kPacketBytes;
    for (int byte = lane_in_warp() % kLanes * kPacketBytes; byte < line; byte += kSlabLine) {
      const int own = bounded(bytes - byte, 0, kPacketBytes);
      for (int row = lane_in_warp() / kLanes; row < rows; row += kWarpThreads / kLanes)
        cp_async_zfill(target + in_slabs(row, byte), source + row * stride + (own > 0 ? byte : 0),
                       own);
    }
  }
};

}  // namespace

void launch_decode_portable(const AttentionLaunch& arguments, const Queue& queue) {
  constexpr int kRows = DecodeTiling::kManyRows;
  (arguments.tiling.decode.imitates_hopper
       ? launch_decode_with<AsyncLoader, kRows, true>
       : launch_decode_with<AsyncLoader, kRows>)(arguments, queue);
}

}  // namespace tilewright::cuda
