// The pass over heads: norms, RoPE, and storing into pages. A block takes a few heads of 16 items.

#include "cuda/attention/channels.cuh"
#include "cuda/backend.h"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {
namespace {

using enum HeadProblem::Role;

constexpr int kMaxThreads = kStripKeys * lanes_for_head(kMaxHeadDim);
// A thread's channels in shared memory. The odd pitch keeps threads in different banks.
constexpr int kThreadPitch = kThreadChannels + 1;

class HeadThread {
 public:
  __device__ __forceinline__ HeadThread(const HeadProblem& problem, float* shared)
      : problem_(problem),
        shared_(shared),
        item_(problem.item(static_cast<int>(blockIdx.x * kStripKeys + threadIdx.y))) {}

  __device__ __forceinline__ void run(int first_head, int end_head) {
    const auto offsets = problem_.walk.at(max(item_.token, 0));
    const auto source_of = [&](int head) {
      const HeadProblem::Role role = problem_.take_role(head);
      const Heads& source = problem_.parts[role].source;
      // Indexing by `role` would put the offsets in memory.
      const std::int64_t cached = role == kKeys ? offsets[kKeys] : offsets[kValues];
      return run_of(source,
                    source.at(0, 0, head) + (role == kQueries ? offsets[kQueries] : cached));
    };
    for (int index = first_head; index < end_head; ++index) source_of(index).prefetch();
    if (problem_.rotary_dim > 0 && first_head < problem_.heads() - problem_.parts[kValues].heads)
      read_angles(offsets[HeadProblem::kPositions]);
    for (int index = first_head; index < end_head; ++index) {
      int head = index;
      const HeadProblem::Role role = problem_.take_role(head);
      const HeadProblem::Part& part = problem_.parts[role];
      Channels values;
      source_of(index).load(values);
      if (part.norm_weight.present) normalize(part, values);
      if (role != kValues && problem_.rotary_dim > 0) {
        turn(values);
        if (role == kKeys) round_to(part.source.dtype, values);
      }
      if (role == kQueries) {
        run_of(problem_.y, problem_.y.at(0, 0, head) + offsets[HeadProblem::kResult]).store(values);
      } else {
        append(role, head, values);
      }
    }
  }

 private:
  static __device__ __forceinline__ int lanes() { return static_cast<int>(blockDim.x); }
  static __device__ __forceinline__ int first_channel() {
    return static_cast<int>(threadIdx.x) * kThreadChannels;
  }

  [[nodiscard]] __device__ __forceinline__ ChannelRun run_of(const Heads& heads,
                                                             std::byte* head) const {
    return {head, heads.channel_stride, heads.dtype, first_channel(),
            item_.token != HeadProblem::kNone ? problem_.head_dim : 0};
  }

  static __device__ __forceinline__ void round_to(DType dtype, Channels& values) {
    if (dtype == DType::kFloat32) return;
    std::uint32_t words[kThreadChannels / 2];
    pack<2>(values, dtype, words);
    unpack<2>(words, dtype, values);
  }

  [[nodiscard]] __device__ __forceinline__ scalar::RotaryPair pair_of(int i) const {
    return scalar::rotary_pair(first_channel() + i, problem_.rotary_dim, problem_.interleaved);
  }

  // Gives each channel its pair's entry in a row of `count` cosines or sines.
  __device__ __forceinline__ void read_entries(std::byte* row, int count, Channels& entries) const {
    const std::int64_t stride = problem_.table.channel_stride;
    if (problem_.interleaved || has_even_halves(problem_)) {
      ChannelRun(row, stride, DType::kFloat32, pair_of(0).column, count).load(entries);
#pragma unroll
      for (int i = kThreadChannels - 1; i > 0 && problem_.interleaved; --i)
        entries[i] = entries[i / 2];
      return;
    }
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i) {
      const int column = pair_of(i).column;
      entries[i] = column < count ? read_element<float>(row + column * stride) : 0;
    }
  }

  // A position that the table doesn't have gives NaN.
  __device__ __forceinline__ void read_angles(std::int64_t offset) {
    const std::int64_t position =
        item_.token != HeadProblem::kNone ? problem_.position_at(offset) : -1;
    const bool exists = position >= 0 && position < problem_.table_length;
    const int count = exists ? problem_.rotary_dim / 2 : 0;
    std::byte* row = problem_.table.at(0, 0, exists ? position : 0);
    read_entries(row, count, cosines_);
    read_entries(row + count * problem_.table.channel_stride, count, sines_);
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i) {
      cosines_[i] = exists ? cosines_[i] : scalar::kNan;
      sines_[i] *= pair_of(i).sign;
    }
  }

  __device__ __forceinline__ void turn(Channels& values) const {
    const auto turn_one = [&](int i, float partner) {
      if (first_channel() + i < problem_.rotary_dim)
        values[i] = scalar::turned(values[i], partner, cosines_[i], sines_[i]);
    };
    if (problem_.interleaved) {
#pragma unroll
      for (int i = 0; i < kThreadChannels; i += 2) {
        const float first = values[i];
        turn_one(i, values[i + 1]);
        turn_one(i + 1, first);
      }
    } else if (has_even_halves(problem_)) {
      const int lane = pair_of(0).partner / kThreadChannels;
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i)
        turn_one(i, __shfl_sync(kAllLanes, values[i], lane, lanes()));
    } else {
      float* head = shared_ + threadIdx.y * lanes() * kThreadPitch;
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i) head[threadIdx.x * kThreadPitch + i] = values[i];
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i) {
        const auto partner = static_cast<unsigned>(pair_of(i).partner);
        turn_one(i, head[partner + partner / kThreadChannels]);
      }
      __syncwarp();
    }
  }

  // As rms_norm does: a head is one chunk of its sum.
  __device__ __forceinline__ void normalize(const HeadProblem::Part& part, Channels& values) const {
    const Floats& weight = part.norm_weight;
    Channels weights;
    // NOLINTNEXTLINE(*-const-cast): it is only loaded.
    ChannelRun(const_cast<std::byte*>(weight.data), weight.stride, weight.dtype, first_channel(),
               problem_.head_dim)
        .load(weights);
    Channels squares;
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i) squares[i] = scalar::square(values[i]);
    for (int distance = lanes() / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (float& square : squares) square += __shfl_xor_sync(kAllLanes, square, distance);
    }
    const float sum = scalar::fold_halves<kThreadChannels>([&](int i) { return squares[i]; });
    const float scale =
        scalar::inverse_deviation(sum / static_cast<float>(problem_.head_dim), problem_.epsilon);
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i)
      values[i] = first_channel() + i < problem_.head_dim
                      ? scalar::standardize(values[i], 0, scale) * weights[i]
                      : 0;
    round_to(part.source.dtype, values);
  }

  __device__ __forceinline__ void append(HeadProblem::Role role, int head, Channels& values) const {
    const Pages& pages = problem_.pages;
    const Heads& target = role == kKeys ? pages.keys : pages.values;
    const bool has_slot = item_.slot != HeadProblem::kNone;
    const std::int64_t page = problem_.page_size.quotient(has_slot ? item_.slot : 0);
    const auto token = static_cast<int>(has_slot ? item_.slot - page * pages.size : 0);
    if (!pages.is_int8()) {
      if (has_slot) run_of(target, target.at(page, token, head)).store(values);
      return;
    }
    uint4 codes;
    const float scale =
        quantize_head(values, problem_.head_dim, lanes(), /*rotates=*/role == kKeys, codes);
    const int key = token % kStripKeys;
    if (has_slot && threadIdx.x == 0) {
      write_element(pages.scales.at(page, token - key, head) +
                        sizeof(float) * (GpuStrip::place(key) + (role == kKeys ? 0 : kStripKeys)),
                    scale);
    }
    std::byte* strip = target.at(page, token - key, head);
    const auto width = static_cast<int>(target.token_stride);
    const bool writes = has_slot && first_channel() < width;
    if (role == kKeys) {
      if (writes) write_element(strip + GpuStrip::key_code(key, first_channel(), width), codes);
    } else if (fills_strip(key)) {
      write_transposed(codes, strip, width);
    } else {
      write_scattered(codes, strip + GpuStrip::value_code(key, 0), has_slot ? width : 0);
    }
  }

  // Each code goes to a line of its own. Neighbouring lanes take neighbouring ones, so that their
  // stores share sectors.
  __device__ __forceinline__ void write_scattered(uint4 codes, std::byte* first, int width) const {
    auto* packets = reinterpret_cast<uint4*>(shared_) + threadIdx.y * lanes();
    packets[threadIdx.x] = codes;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i) {
      const int channel = i * lanes() + static_cast<int>(threadIdx.x);
      if (channel < width)
        first[GpuStrip::value_code(0, channel)] = reinterpret_cast<std::byte*>(packets)[channel];
    }
  }

  // Whether the block's items are the keys of one strip, in order.
  [[nodiscard]] __device__ __forceinline__ bool fills_strip(int key) const {
    const std::int64_t first = problem_.item(static_cast<int>(blockIdx.x * kStripKeys)).slot;
    return __syncthreads_and(first != HeadProblem::kNone && key == threadIdx.y &&
                             item_.slot == first + key) != 0;
  }

  // Each thread gathers one channel of all the keys.
  __device__ __forceinline__ void write_transposed(uint4 codes, std::byte* strip, int width) const {
    reinterpret_cast<uint4*>(
        shared_)[GpuStrip::place(static_cast<int>(threadIdx.y)) * lanes() + threadIdx.x] = codes;
    __syncthreads();
    const int channel = thread_in_block();
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(shared_) + channel;
    std::uint32_t words[4]{};
#pragma unroll
    for (int place = 0; place < kStripKeys; ++place)
      words[place / 4] |= std::uint32_t{bytes[place * lanes() * kThreadChannels]} << place % 4 * 8;
    if (channel < width)
      write_element(strip + GpuStrip::value_code(0, channel),
                    uint4{words[0], words[1], words[2], words[3]});
  }

  const HeadProblem& problem_;
  float* shared_;
  HeadProblem::Item item_;
  Channels cosines_{};
  Channels sines_{};
};

__global__ __launch_bounds__(kMaxThreads,
                             2) void pass_over_heads(const __grid_constant__ HeadProblem problem,
                                                     int tile_heads) {
  extern __shared__ __align__(16) float staged[];
  pdl_wait_and_launch_dependents();
  const int first = static_cast<int>(blockIdx.y) * tile_heads;
  HeadThread(problem, staged).run(first, min(first + tile_heads, problem.heads()));
}

}  // namespace

void run(const HeadProblem& problem, const HeadTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  const int lanes = lanes_for_head(problem.head_dim);
  launch<pass_over_heads>(
      {.grid = {static_cast<unsigned>(tiling.item_tiles), static_cast<unsigned>(tiling.head_tiles)},
       .block = {static_cast<unsigned>(lanes), kStripKeys},
       .shared_bytes = kStripKeys * lanes * kThreadPitch * 4},
      queue, problem, tiling.tile_heads);
}

}  // namespace tilewright::cuda
