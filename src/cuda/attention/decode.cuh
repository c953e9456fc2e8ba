// Attention for tiles of few rows, on any GPU. It streams keys and values at the speed of memory.
//
// Some warps load, which is a policy, and eight take each block of keys through three steps:
//
//   scores    each warp has 16 keys, and all rows       --> shared memory
//   weights   each warp has whole rows                  --> shared memory
//   sums      each warp has 16 or 32 channels, and all rows, in registers
//
// Both products are transposed, so that the rows are mma's narrow side.
#pragma once

#include "cuda/attention/channels.cuh"
#include "cuda/attention/decode_products.cuh"
#include "cuda/attention/shares.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

struct DecodeControl {
  JobQueue queue;
  SlotBarriers slots[DecodeTiling::kMaxSlots];

  [[nodiscard]] __device__ __forceinline__ PipelineState
  ring(const DecodeTiling::Layout& layout) const {
    return {slots, layout.slot_count, shared_address(this) + layout.slots,
            static_cast<std::uint32_t>(layout.slot_bytes)};
  }
};
static_assert(sizeof(DecodeControl) <= DecodeTiling::kControlBytes);

struct RowState {
  // Only the warp that weighs the row uses these.
  scalar::Seen seen;
  scalar::Seen all;
  float factor;
  KeyRange visible;
  // It leaves these for the sums of each block, of each segment, and of the tile.
  float kept;
  float step;
  scalar::Joining joining;
  float final_factor;
};
static_assert(sizeof(RowState) <= DecodeTiling::kRowStateBytes);

template <DType kDType, int kRows, bool kImitates>
class Decoder {
 public:
  static constexpr int kWarps = kBlockKeys / kStripKeys;
  static constexpr int kThreads = kWarps * kWarpThreads;

  __device__ __forceinline__ Decoder(const AttentionLaunch& launch, std::byte* shared, int warp)
      : launch_(launch),
        problem_(launch.problem),
        layout_(launch.tiling.decode.layout),
        shared_(shared),
        ring_(reinterpret_cast<DecodeControl*>(shared)->ring(layout_)),
        warp_(warp) {}

  __device__ __forceinline__ void attend(const AttentionJob& job) {
    const QueryTile& tile = job.tile;
    rows_ = tile.rows;
    Sums totals{};
    if (job.first_block == job.end_block) {
      write(job, kWholeTile, totals, /*is_empty=*/true);
      return;
    }
    prepare_rows(tile);
    // Segments after a tile's first are left apart, unless they follow it in this job.
    const bool joins = job.first_block == tile.any.first_block();
    int part = job.part;
    Sums sums{};
    for (int block = job.first_block; block < job.end_block; ++block) {
      const bool is_last = block + 1 == job.end_block;
      const bool closes = is_last || (block + 1) % kSegmentBlocks == 0;
      const bool writes = joins ? is_last : closes;
      find_scores();
      ring_.wait_full();
      named_barrier_sync(1, kThreads);
#pragma unroll 1
      for (int row = warp_; row < rows_; row += kWarps) {
        weigh(row, block);
        if (closes) close_segment(tile, row, writes, part);
      }
      named_barrier_sync(1, kThreads);
      add_values(tile, block, sums);
      if (!closes) continue;
      for_each_sum([&](int row, int /*channel*/, const auto& of) {
        set(of(totals), scalar::joined(get(of(totals)), get(of(sums)), state(row).joining));
        of(sums) = 0;
      });
      if (writes) write(job, part++, totals, /*is_empty=*/false);
    }
  }

 private:
  static constexpr bool kIsInt8 = kDType == DType::kInt8;
  static constexpr int kRowTiles = kRows / 8;
  static constexpr int kChannelTiles = kMaxHeadDim / 16 / kWarps;
  static constexpr int kLaneKeys = kBlockKeys / kWarpThreads;
  // The bits of floats, as `mma` has them.
  using Sums = std::uint32_t[kChannelTiles][kRowTiles][4];

  static __device__ __forceinline__ float get(std::uint32_t bits) { return __uint_as_float(bits); }
  static __device__ __forceinline__ void set(std::uint32_t& bits, float value) {
    bits = __float_as_uint(value);
  }

  [[nodiscard]] __device__ __forceinline__ RowState& state(int row) const {
    return reinterpret_cast<RowState*>(shared_ + layout_.row_states)[row];
  }
  [[nodiscard]] __device__ __forceinline__ float* scores(int row) const {
    return reinterpret_cast<float*>(shared_ + layout_.scores) + row * DecodeTiling::kScorePitch;
  }
  [[nodiscard]] __device__ __forceinline__ int line_bytes() const { return layout_.line_bytes; }
  [[nodiscard]] __device__ __forceinline__ int first_channel(int tile) const {
    return 16 * (warp_ + kWarps * tile);
  }

  // Calls `visit(row, channel, of)` for each of the thread's sums, which `of(array)` names.
  template <class Visit>
  __device__ __forceinline__ void for_each_sum(const Visit& visit) const {
#pragma unroll
    for (int c = 0; c < kChannelTiles; ++c) {
      if (first_channel(c) >= problem_.head_dim) break;
#pragma unroll
      for (int r = 0; r < kRowTiles; ++r) {
        if (8 * r >= rows_) break;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          visit(8 * r + lane_in_warp() % 4 * 2 + i % 2,
                first_channel(c) + i / 2 * 8 + lane_in_warp() / 4,
                [&](Sums& sums) -> std::uint32_t& { return sums[c][r][i]; });
        }
      }
    }
  }

  // Multiplies `a` by 32 bytes of each row, in lines that are `pitch` apart.
  template <bool kWeights>
  __device__ __forceinline__ void multiply(std::uint32_t (&sums)[kRowTiles][4],
                                           const std::uint32_t (&a)[4], int first,
                                           int pitch) const {
    const std::byte* own = shared_ + first + lane_in_warp() / 4 * pitch + lane_in_warp() % 4 * 4;
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r, own += 8 * pitch) {
      if (r > 0 && 8 * r >= rows_) break;
      const uint2 b{load_bits<4>(own), load_bits<4>(own + 16)};
      if constexpr (kImitates) {
        const uint4 next = imitate_mma<kDType>({sums[r][0], sums[r][1], sums[r][2], sums[r][3]},
                                               {a[0], a[1], a[2], a[3]}, b);
        std::memcpy(sums[r], &next, sizeof next);
      } else {
        mma<kDType, kWeights>(sums[r], a, b.x, b.y);
      }
    }
  }

  __device__ __forceinline__ void release_slot() {
    mbarrier_arrive(ring_.empty());
    ring_.advance();
  }

  __device__ __forceinline__ void prepare_rows(const QueryTile& tile) {
    const int shift = 32 - __clz(max(problem_.head_dim - 1, 31) / kThreadChannels);
    const int channel = (lane_in_warp() & ((1 << shift) - 1)) * kThreadChannels;
    for (int first = warp_ * kWarpThreads >> shift; first < rows_; first += kThreads >> shift) {
      const int row = first + (lane_in_warp() >> shift);
      const bool exists = row < rows_;
      Channels values;
      ChannelRun(problem_.address(problem_.q, tile, row), problem_.q.channel_stride,
                 problem_.q.dtype, channel, exists ? problem_.head_dim : 0)
          .load(values);
      const float factor =
          encode_query<kDType>(problem_, values, 1 << shift, [&](int index, uint4 packet) {
            const int byte = channel * size_of(kDType) + index * kPacketBytes;
            if (exists && byte < line_bytes())
              write_element(shared_ + layout_.queries + row * layout_.query_bytes + byte, packet);
          });
      if (!exists || channel > 0) continue;
      RowState& own = state(row);
      own.seen = own.all = {};
      own.factor = factor;
      own.visible = problem_.visible(tile, row);
    }
    named_barrier_sync(1, kThreads);
  }

  __device__ __forceinline__ void find_scores() {
    const int lane = lane_in_warp();
    const std::uint32_t keys =
        ring_.slot() + warp_ * kStripKeys * (kIsInt8 ? line_bytes() : kSlabLine);
    std::uint32_t sums[kRowTiles][4]{};
    ring_.wait_full();
#pragma unroll 4
    for (int byte = 0; byte < line_bytes(); byte += 32) {
      std::uint32_t a[4];
      ldmatrix(
          keys + (kIsInt8 ? GpuStrip::key_code(lane % 16, lane / 16 * 16, line_bytes()) + 8 * byte
                          : in_slabs(lane % 16, lane / 16 * 16 + byte)),
          a);
      multiply<false>(sums, a, layout_.queries + byte, layout_.query_bytes);
    }
#pragma unroll
    for (int r = 0; r < kRowTiles; ++r) {
      if (r > 0 && 8 * r >= rows_) break;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        scores(8 * r + lane % 4 * 2 + i % 2)[warp_ * kStripKeys + i / 2 * 8 + lane / 4] =
            kIsInt8 ? scalar::to_float(sums[r][i]) : get(sums[r][i]);
    }
    release_slot();
  }

  // A float's bits, changed so that they order as integers as it does. The GPU's own NaN is on top.
  static __device__ __forceinline__ int ordered(int bits) {
    return bits ^ (bits >> 31 & 0x7FFFFFFF);
  }

  static __device__ __forceinline__ float warp_max(const float (&values)[kLaneKeys]) {
    const float own = scalar::at_least_or_nan(scalar::at_least_or_nan(values[0], values[1]),
                                              scalar::at_least_or_nan(values[2], values[3]));
    return __int_as_float(ordered(__reduce_max_sync(kAllLanes, ordered(__float_as_int(own)))));
  }

  // A lane has every 32nd key.
  __device__ __forceinline__ void weigh(int row, int block) {
    RowState& own = state(row);
    const int lane = lane_in_warp();
    const int place = lane / kStripKeys * kStripKeys + GpuStrip::place(lane % kStripKeys);
    const float* scales = in_shared<float>(ring_.slot() + kBlockKeys * line_bytes()) + place +
                          lane / kStripKeys * kStripKeys;
    const KeyRange visible = own.visible;
    const auto is_visible = [&](int i) {
      return visible.has(block * kBlockKeys + i * kWarpThreads + lane);
    };
    const scalar::Seen before = own.seen;
    float factor = own.factor;
    float x[kLaneKeys];
    const auto each = [&](const auto& step) {
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) x[i] = step(i);
    };
    each([&](int i) { return scores(row)[i * kWarpThreads + lane]; });
    if constexpr (kIsInt8) each([&](int i) { return x[i] * scales[2 * i * kWarpThreads]; });
    if (problem_.cap != 0) {
      each([&](int i) { return scalar::soft_cap(x[i] * factor); });
      factor = problem_.cap;
    }
    each([&](int i) { return is_visible(i) ? x[i] : -scalar::kInfinity; });
    const float max = scalar::raised_max(before.max, warp_max(x) * factor);
    const scalar::Weighing weighing = scalar::weighing_for(factor, max);
    each([&](int i) { return scalar::weight_of<kIsInt8>(x[i], weighing); });
    // The first 16 lanes add the strips in order.
    float total = 0;
#pragma unroll
    for (const float weight : x)
      total = total + weight + __shfl_down_sync(kAllLanes, weight, kStripKeys);

    std::byte* weights = shared_ + layout_.weights + row * layout_.weight_bytes;
    float step = 0;
    if constexpr (kIsInt8) {
      each([&](int i) {
        return is_visible(i) ? x[i] * scales[2 * i * kWarpThreads + kStripKeys] : 0;
      });
      const scalar::WeightScale scale = scalar::weight_scale(warp_max(x));
      step = scale.step;
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i)
        weights[i * kWarpThreads + place] =
            static_cast<std::byte>(scalar::weight_code(x[i], scale.multiplier));
    } else {
      std::uint32_t words[kLaneKeys / 2];
      pack<2>(x, kDType, words);
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i)
        write_element(weights + 2 * (i * kWarpThreads + lane),
                      static_cast<std::uint16_t>(words[i / 2] >> i % 2 * 16));
    }
#pragma unroll
    for (int distance = kStripKeys / 2; distance > 0; distance /= 2)
      total += __shfl_xor_sync(kAllLanes, total, distance);
    __syncwarp();
    if (lane > 0) return;
    own.kept = scalar::rescaling(before.max, max);
    own.step = step;
    own.seen = {.max = max, .total = scalar::mul_add(before.total, own.kept, total)};
  }

  __device__ __forceinline__ void close_segment(const QueryTile& tile, int row, bool writes,
                                                int part) {
    if (lane_in_warp() > 0) return;
    RowState& own = state(row);
    scalar::Seen all = own.all;
    own.joining = scalar::join(all, own.seen);
    own.seen = {};
    own.all = writes ? scalar::Seen{} : all;
    if (!writes) return;
    if (part == kWholeTile) {
      own.final_factor = scalar::final_factor_or_zero(problem_, tile, row, all);
    } else {
      float* partial = launch_.partial(blockIdx.x, part, row);
      partial[0] = all.max;
      partial[1] = all.total;
    }
  }

  __device__ __forceinline__ void add_values(const QueryTile& tile, int block, Sums& sums) {
    constexpr int kStepKeys = 32 / size_of(kDType);
    const int lane = lane_in_warp();
    const bool scrubs = !kIsInt8 && tile.needs_mask(block);
    for_each_sum([&](int row, int /*channel*/, const auto& of) {
      set(of(sums), get(of(sums)) * state(row).kept);
    });
    Sums exact{};
#pragma unroll
    for (int c = 0; c < kChannelTiles; ++c) {
      if (first_channel(c) >= problem_.head_dim) break;
      const int pitch = kIsInt8 ? line_bytes() : kSlabLine;
      const std::uint32_t values =
          ring_.slot() +
          (kIsInt8 ? lane / 16 * kStripKeys * pitch +
                         GpuStrip::value_code(0, first_channel(c) + lane % 16)
                   : in_slabs(lane / 16 * 8 + lane % 8, 2 * (first_channel(c) + lane / 8 % 2 * 8)));
      const auto step = [&](int key, bool checks) {
        std::uint32_t a[4];
        if constexpr (kIsInt8) {
          ldmatrix(values + key * pitch, a);
        } else {
          ldmatrix_trans(values + key * pitch, a);
          if (checks)
            scrub<kDType>(
                a, block * kBlockKeys + key, [&](int row) { return problem_.visible(tile, row); },
                sums[c]);
        }
        multiply<true>(kIsInt8 ? exact[c] : sums[c], a, layout_.weights + key * size_of(kDType),
                       layout_.weight_bytes);
      };
      if (scrubs) {
#pragma unroll 1
        for (int key = 0; key < kBlockKeys; key += kStepKeys) step(key, true);
      } else {
#pragma unroll
        for (int key = 0; key < kBlockKeys; key += kStepKeys) step(key, false);
      }
    }
    if constexpr (kIsInt8) {
      for_each_sum([&](int row, int /*channel*/, const auto& of) {
        set(of(sums), scalar::mul_add(scalar::to_float(of(exact)), state(row).step, get(of(sums))));
      });
    }
    release_slot();
  }

  // It leaves zeros in `totals`.
  __device__ __forceinline__ void write(const AttentionJob& job, int part, Sums& totals,
                                        bool is_empty) const {
    const Heads& y = problem_.y;
    for_each_sum([&](int row, int channel, const auto& of) {
      const float total = get(of(totals));
      of(totals) = 0;
      if (row >= rows_ || channel >= problem_.head_dim) return;
      if (part == kWholeTile) {
        scalar::write_float(problem_.address(y, job.tile, row) + channel * y.channel_stride,
                            y.dtype,
                            is_empty ? 0 : scalar::result_of(total, state(row).final_factor));
      } else {
        launch_.partial(blockIdx.x, part, row)[2 + channel] = total;
      }
    });
  }

  const AttentionLaunch& launch_;
  const AttentionProblem& problem_;
  const DecodeTiling::Layout& layout_;
  std::byte* shared_;
  PipelineState ring_;
  int warp_;
  int rows_ = 0;
};

/// The loaders read lengths 32 at a time, and then a page number. Other threads ask for these all
/// at once first, so that they are in the L1 cache. Of the page table, that helps for a few
/// sequences.
__device__ __forceinline__ void warm_indices(const AttentionProblem& problem, int threads) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto touch = [](const Indices& indices, int row, int column) {
    if (indices.present)
      asm volatile("prefetch.global.L1 [%0];" ::"l"(indices.data + row * indices.stride +
                                                    column * indices.column_stride));
  };
#pragma unroll 1
  for (int index = thread; index < problem.sequences; index += threads) {
    touch(problem.q_lengths, index, 0);
    touch(problem.extents.lengths, index, 0);
  }
  constexpr int kSectorEntries = kSectorBytes / 4;
  const int row = thread / (2 * kWarpThreads);
  const int entry = thread % (2 * kWarpThreads) * kSectorEntries;
  if (row < problem.sequences &&
      std::int64_t{entry} * problem.pages.size < problem.extents.capacity)
    touch(problem.page_table, row, entry);
}

/// A Loader fills one slot of the ring with a block's keys, and the next with its values. int8
/// strips keep their layout, and both kinds of scale follow the values.
template <class Loader, class Decoder, int kBlocksPerCore>
__global__ __launch_bounds__(Decoder::kThreads + Loader::kWarps * kWarpThreads,
                             kBlocksPerCore) void decode(const __grid_constant__
                                                         typename Loader::Launch launch) {
  extern __shared__ __align__(1024) std::byte decode_shared[];
  const DecodeTiling& tiling = launch.tiling.decode;
  auto& control = *reinterpret_cast<DecodeControl*>(decode_shared);
  control.queue.set_up(Decoder::kThreads);
  if (const unsigned slot = threadIdx.x / kWarpThreads;
      lane_in_warp() == 0 && slot < DecodeTiling::kMaxSlots) {
    mbarrier_init(shared_address(&control.slots[slot].full), Loader::kArrivals);
    mbarrier_init(shared_address(&control.slots[slot].empty), Decoder::kThreads);
  }
  Loader::start(launch);
  __syncthreads();
  pdl_wait_and_launch_dependents();
  const AttentionProblem& problem = launch.problem;
  const int warp = uniform(static_cast<int>(threadIdx.x) / kWarpThreads);
  if (warp < Decoder::kWarps) {
    warm_indices(problem, Decoder::kThreads);
    Decoder decoder(launch, decode_shared, warp);
    control.queue.drain([&](const AttentionJob& job) { decoder.attend(job); });
    return;
  }
  const bool leads = warp == Decoder::kWarps;
  PipelineState ring = control.ring(tiling.layout);
  unsigned count = 0;
  const CutRecord record = for_each_job_in_share(launch, [&](const AttentionJob& job) {
    if (leads) control.queue.push(count++, problem, job);
    Loader::load(launch, job, ring);
  });
  if (leads) control.queue.push(count, problem, {});
  if (threadIdx.x == Decoder::kThreads && launch.tiling.shares.joins)
    launch.records[blockIdx.x] = record;
  Loader::finish();
}

template <class Loader, DType kDType, int kRows, bool kImitates>
void launch_decode(const typename Loader::Launch& arguments, const Queue& queue) {
  using Form = Decoder<kDType, kRows, kImitates>;
  const AttentionTiling& tiling = arguments.tiling;
  launch<decode<Loader, Form, (kRows > DecodeTiling::kFewRows ? 1 : 2)>>(
      {.grid = static_cast<unsigned>(tiling.shares.blocks),
       .block = Form::kThreads + Loader::kWarps * kWarpThreads,
       .shared_bytes = tiling.decode.layout.bytes()},
      queue, arguments);
}

template <template <bool> class Loader, int kRows, bool kImitates = false>
void launch_decode_with(const typename Loader<true>::Launch& arguments, const Queue& queue) {
  const DType dtype = arguments.problem.pages.dtype();
  if (dtype == DType::kInt8) {
    launch_decode<Loader<true>, DType::kInt8, kRows, false>(arguments, queue);
  } else if (dtype == DType::kFloat16) {
    launch_decode<Loader<false>, DType::kFloat16, kRows, kImitates>(arguments, queue);
  } else {
    launch_decode<Loader<false>, DType::kBFloat16, kRows, kImitates>(arguments, queue);
  }
}

}  // namespace tilewright::cuda
