// The warps that feed Hopper's prefill kernel: the scheduler, two loaders and the scrubbers.
#pragma once

#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/tma.cuh"
#include "cuda/attention/sm90/prefill_shared.cuh"

namespace tilewright::cuda {

/// Calls `take(job)` for each tile that this block claims. A job's `part` is its first channel of
/// values. Within a sequence the longest tiles come first, so that the blocks end together.
template <class Form, class Take>
__device__ __forceinline__ void for_each_prefill_job(const PrefillLaunch& launch, const Take& take) {
  constexpr int kParts = Form::kDepth / Form::kWidth;
  constexpr int kRows = PrefillTiling::kTileRows;
  const AttentionProblem& problem = launch.problem;
  const auto tiles_of = [&](const Sequence& sequence) {
    const int rows = sequence.tokens * problem.group_size();
    return rows > launch.tiling.max_decode_rows ? (rows + kRows - 1) / kRows : 0;
  };
  SequenceCursor cursor(problem, [&](const Sequence& sequence) { return tiles_of(sequence) * problem.kv_heads * kParts; });
  Sequence sequence;
  std::int64_t start = 0;
  for (unsigned place = blockIdx.x; cursor.find(place, sequence, start);) {
    const auto index = static_cast<int>(place - start);
    if (lane_in_warp() == 0) place = gridDim.x + atomicAdd(launch.tile_counter, 1);
    const int tile = tiles_of(sequence) - 1 - index / kParts / problem.kv_heads;
    AttentionJob job{.tile = problem.tile(sequence, index / kParts % problem.kv_heads, tile * kRows, kRows), .part = index % kParts * Form::kWidth};
    job.first_block = job.tile.any.first_block();
    job.end_block = job.tile.any.end_block();
    take(job);
    place = __shfl_sync(kAllLanes, place, 0);
  }
}

/// Each lane copies one piece of a block. A piece that no query sees may have no page, so it gets a
/// copy of the nearest that one does.
template <class Form, bool kValues>
__device__ __forceinline__ void load_blocks(const PrefillLaunch& launch, const AttentionJob& job, unsigned& count) {
  const AttentionProblem& problem = launch.problem;
  const QueryTile& tile = job.tile;
  const int piece = launch.tiling.prefill.piece_keys;
  const int first = lane_in_warp() * piece;
  const Pages& pages = problem.pages;
  const auto width = static_cast<int>(pages.keys.token_stride);
  const int bytes = Form::kIsInt8 ? kBlockKeys * (width + (kValues ? 0 : 8)) : kValues ? Form::kValueBytes : Form::kKeyBytes;
  for (int block = job.first_block; block < job.end_block; ++block, ++count) {
    const auto [page, token] = problem.slot_of(tile.sequence, bounded(block * kBlockKeys + first, tile.any.first & -piece, (tile.any.end - 1) & -piece));
    const std::uint32_t stage = kValues ? Form::values(count) : Form::keys(count);
    const std::uint32_t full = Form::barrier(kValues ? Form::kValuesFull : Form::kKeysFull, count);
    Form::wait(kValues ? Form::kValuesEmpty : Form::kKeysEmpty, count);
    if (lane_in_warp() == 0) mbarrier_arrive_expect_tx(full, bytes);
    __syncwarp();
    if (first >= kBlockKeys) continue;
    if constexpr (Form::kIsInt8) {
      tma_load_bytes({stage + first * width, full}, (kValues ? pages.values : pages.keys).at(page, token, tile.kv_head), piece * width);
      if (!kValues) tma_load_bytes({stage + Form::kCodeBytes + first * 8, full}, pages.scales.at(page, token, tile.kv_head), piece * 8);
    } else {
#pragma unroll
      for (int slab = 0; slab < (kValues ? Form::kValueBytes : Form::kKeyBytes) / kSlabBytes; ++slab) {
        tma_load_4d({stage + slab * kSlabBytes + first * kSlabLine, full}, launch.maps[kValues ? 1 : 0],
                    {(kValues ? job.part : 0) + slab * kSlabLine / 2, token, tile.kv_head, static_cast<int>(page)}, cache_policy(false));
      }
    }
  }
}

/// A weight of 0 wouldn't hide a 16-bit value that isn't finite. So in each block that has masked keys,
/// such values become 0, and the job says if a query saw one.
template <class Form>
__device__ __forceinline__ void scrub_values(AttentionJob& job, unsigned& count) {
  constexpr std::uint32_t kExponents = Form::kDType == DType::kFloat16 ? 0x7C007C00 : 0x7F807F80;
  constexpr int kPackets = Form::kValueBytes / kPacketBytes;
  const int thread = static_cast<int>(threadIdx.x % kScrubberThreads);
  for (int block = job.first_block; block < job.end_block; ++block, ++count) {
    Form::wait(Form::kValuesFull, count);
    auto* packets = in_shared<uint4>(Form::values(count));
    // An exponent of all ones carries into its sign's place.
    const auto carry = [](std::uint32_t word) { return (word & kExponents) + (0x80008000 - kExponents); };
    std::uint32_t carries = 0;
    if (job.tile.needs_mask(block)) {
#pragma unroll 4
      for (int i = thread; i < kPackets; i += kScrubberThreads) {
        const uint4 packet = packets[i];
        carries |= carry(packet.x) | carry(packet.y) | carry(packet.z) | carry(packet.w);
      }
    }
    if ((carries & 0x80008000) != 0) {
      const auto clean = [](std::uint32_t word) { return word & ~__vcmpeq2(word & kExponents, kExponents); };
#pragma unroll 1
      for (int i = thread; i < kPackets; i += kScrubberThreads) {
        const uint4 packet = packets[i];
        if (((carry(packet.x) | carry(packet.y) | carry(packet.z) | carry(packet.w)) & 0x80008000) == 0) continue;
        packets[i] = {clean(packet.x), clean(packet.y), clean(packet.z), clean(packet.w)};
        if (job.tile.any.has(block * kBlockKeys + i * kPacketBytes % kSlabBytes / kSlabLine)) atomicOr(&job.scrubbed, 1);
      }
      fence_proxy_async();
    }
    Form::arrive(Form::kValuesClean, count);
  }
}

template <class Form>
__device__ __forceinline__ void produce(const PrefillLaunch& launch, int warp) {
  JobQueue& queue = Form::queue();
  unsigned count = 0;
  if (warp == 0) {
    unsigned jobs = 0;
    for_each_prefill_job<Form>(launch, [&](const AttentionJob& job) {
      queue.push(jobs, launch.problem, job);
      load_blocks<Form, false>(launch, queue.jobs[jobs++ % JobQueue::kJobs], count);
    });
    queue.push(jobs, launch.problem, {});
  } else if (warp == 1) {
    queue.drain([&](const AttentionJob& job) { load_blocks<Form, true>(launch, job, count); });
  } else if constexpr (!Form::kIsInt8) {
    queue.drain([&](AttentionJob& job) { scrub_values<Form>(job, count); });
  }
}

}  // namespace tilewright::cuda
