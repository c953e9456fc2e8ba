// The decoding kernel on Hopper, where one warp loads by TMA.

#include "cuda/attention/decode.cuh"
#include "cuda/attention/sm90/block_loader.cuh"

namespace tilewright::cuda {
namespace {

template <bool kIsInt8>
struct TmaLoader {
  using Launch = MappedAttention;
  static constexpr int kWarps = 1;
  static constexpr int kArrivals = 1;

  static __device__ __forceinline__ void start(const Launch& launch) {
    if (!kIsInt8 && threadIdx.x < 2) cute::prefetch_tma_descriptor(&launch.maps[threadIdx.x]);
    fence_proxy_async();
  }

  static __device__ __forceinline__ void load(const Launch& launch, const AttentionJob& job,
                                              PipelineState& ring) {
    const DecodeTiling::Layout& layout = launch.tiling.decode.layout;
    const int slabs = layout.slot_bytes / kSlabBytes;
    // Other tiles of the sequence would read the same keys again.
    const bool is_read_once =
        job.tile.rows == job.tile.sequence.tokens * launch.problem.group_size();
    for (int block = job.first_block; block < job.end_block; ++block) {
      const BlockLoader<kIsInt8> loader(launch, job.tile, block, is_read_once);
#pragma unroll
      for (const bool is_values : {false, true}) {
        ring.wait_empty();
        loader.copy({ring.slot(), ring.full()},
                    {.is_values = is_values,
                     .scales = is_values ? kBlockKeys * layout.line_bytes : 0,
                     .slabs = slabs});
        ring.advance();
      }
    }
  }

  static __device__ __forceinline__ void finish() {}
};

}  // namespace

void launch_decode_sm90(const AttentionLaunch& arguments, const Queue& queue) {
  const bool has_few = arguments.tiling.shares.tile_rows <= DecodeTiling::kFewRows;
  (has_few
       ? launch_decode_with<TmaLoader, DecodeTiling::kFewRows>
       : launch_decode_with<TmaLoader, DecodeTiling::kManyRows>)(MappedAttention(arguments), queue);
}

}  // namespace tilewright::cuda
