// The warps that feed Hopper's prefill kernel: the scheduler, two loaders and the scrubbers.
#pragma once

#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/attention/shares.cuh"
#include "cuda/attention/sm90/block_loader.cuh"
#include "cuda/attention/sm90/prefill_shared.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

/// Calls `take(job)` for each tile that this block claims. A job's `part` is its first channel of
/// values. Within a sequence the longest tiles come first, so that the blocks end together.
template <class Form, class Take>
__device__ __forceinline__ void for_each_prefill_job(const MappedAttention& launch,
                                                     const Take& take) {
  constexpr int kParts = Form::kDepth / Form::kWidth;
  const int tile_rows = launch.tiling.prefill.tile_rows;
  const AttentionProblem& problem = launch.problem;
  const auto tiles_of = [&](const Sequence& sequence) {
    const int rows = sequence.tokens * problem.group_size();
    return rows > launch.tiling.max_decode_rows ? (rows + tile_rows - 1) / tile_rows : 0;
  };
  SequenceCursor cursor(problem, [&](const Sequence& sequence) {
    return tiles_of(sequence) * problem.kv_heads * kParts;
  });
  Sequence sequence;
  std::int64_t start = 0;
  for (unsigned place = blockIdx.x; cursor.find(place, sequence, start);) {
    const auto index = static_cast<int>(place - start);
    if (lane_in_warp() == 0) place = gridDim.x + atomicAdd(launch.tile_counter, 1);
    const int tile = tiles_of(sequence) - 1 - index / kParts / problem.kv_heads;
    AttentionJob job{.tile = problem.tile(sequence, index / kParts % problem.kv_heads,
                                          tile * tile_rows, tile_rows),
                     .part = index % kParts * Form::kWidth};
    job.first_block = job.tile.any.first_block();
    job.end_block = job.tile.any.end_block();
    take(job);
    place = __shfl_sync(kAllLanes, place, 0);
  }
}

/// The same for this block's share. A job has one result, so each segment that must be left apart
/// is a job of its own.
template <class Take>
__device__ __forceinline__ void for_each_cut_prefill_job(const MappedAttention& launch,
                                                         const Take& take) {
  const CutRecord record = for_each_job_in_share(launch, [&](AttentionJob job) {
    const int end = job.end_block;
    const bool starts_tile = job.first_block == job.tile.any.first_block();
    do {
      job.end_block = starts_tile ? end : min(job.first_block + kSegmentBlocks, end);
      take(job);
      job.first_block = job.end_block;
      ++job.part;
    } while (job.first_block < end);
  });
  if (lane_in_warp() == 0 && launch.tiling.shares.joins) launch.records[blockIdx.x] = record;
}

template <class Form, bool kValues>
__device__ __forceinline__ void load_blocks(const MappedAttention& launch, const AttentionJob& job,
                                            unsigned& count) {
  for (int block = job.first_block; block < job.end_block; ++block, ++count) {
    const BlockLoader<Form::kIsInt8> loader(launch, job.tile, block, /*evict_first=*/false);
    Form::wait(kValues ? Form::kValuesEmpty : Form::kKeysEmpty, count);
    if constexpr (kValues) {
      loader.copy({Form::values(count), Form::barrier(Form::kValuesFull, count)},
                  {.is_values = true,
                   .first_channel = Form::first_channel(job),
                   .slabs = Form::kValueBytes / kSlabBytes});
    } else {
      loader.copy(
          {Form::keys(count), Form::barrier(Form::kKeysFull, count)},
          {.is_values = false, .scales = Form::kCodeBytes, .slabs = Form::kKeyBytes / kSlabBytes});
    }
  }
}

/// A weight of 0 wouldn't hide a 16-bit value that isn't finite. So in each block that has masked
/// keys, such values become 0, and the job says if a query saw one.
template <class Form>
__device__ __forceinline__ void scrub_values(AttentionJob& job, unsigned& count) {
  constexpr std::uint32_t kExponents = Form::kDType == DType::kFloat16 ? 0x7C007C00 : 0x7F807F80;
  constexpr int kPackets = Form::kValueBytes / kPacketBytes;
  const int thread = static_cast<int>(threadIdx.x % kScrubberThreads);
  for (int block = job.first_block; block < job.end_block; ++block, ++count) {
    Form::wait(Form::kValuesFull, count);
    auto* packets = in_shared<uint4>(Form::values(count));
    // An exponent of all ones carries into its sign's place.
    const auto carry = [](std::uint32_t word) {
      return (word & kExponents) + (0x80008000 - kExponents);
    };
    std::uint32_t carries = 0;
    if (job.tile.needs_mask(block)) {
#pragma unroll 4
      for (int i = thread; i < kPackets; i += kScrubberThreads) {
        const uint4 packet = packets[i];
        carries |= carry(packet.x) | carry(packet.y) | carry(packet.z) | carry(packet.w);
      }
    }
    if ((carries & 0x80008000) != 0) {
      const auto clean = [](std::uint32_t word) {
        return word & ~__vcmpeq2(word & kExponents, kExponents);
      };
#pragma unroll 1
      for (int i = thread; i < kPackets; i += kScrubberThreads) {
        const uint4 packet = packets[i];
        if (((carry(packet.x) | carry(packet.y) | carry(packet.z) | carry(packet.w)) &
             0x80008000) == 0)
          continue;
        packets[i] = {clean(packet.x), clean(packet.y), clean(packet.z), clean(packet.w)};
        if (job.tile.any.has(block * kBlockKeys + i * kPacketBytes % kSlabBytes / kSlabLine))
          atomicOr(&job.scrubbed, 1);
      }
      fence_proxy_async();
    }
    Form::arrive(Form::kValuesClean, count);
  }
}

template <class Form>
__device__ __forceinline__ void produce(const MappedAttention& launch, int warp) {
  JobQueue& queue = Form::queue();
  unsigned count = 0;
  if (warp == 0) {
    unsigned jobs = 0;
    const auto take = [&](const AttentionJob& job) {
      queue.push(jobs, launch.problem, job);
      load_blocks<Form, false>(launch, queue.jobs[jobs++ % JobQueue::kJobs], count);
    };
    if constexpr (Form::kShares) {
      for_each_cut_prefill_job(launch, take);
    } else {
      for_each_prefill_job<Form>(launch, take);
    }
    queue.push(jobs, launch.problem, {});
    pdl_launch_dependents();
  } else if (warp == 1) {
    queue.drain([&](const AttentionJob& job) { load_blocks<Form, true>(launch, job, count); });
  } else if constexpr (!Form::kIsInt8) {
    queue.drain([&](AttentionJob& job) { scrub_values<Form>(job, count); });
  }
}

}  // namespace tilewright::cuda
