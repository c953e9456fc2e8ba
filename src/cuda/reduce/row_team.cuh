// The threads that hold a row. Eight lanes share a chunk, whose 16-byte packets are drawn to them
// in turn; a shorter row has fewer lanes. column_team.cuh has the same interface for columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/threads.cuh"
#include "cuda/common/transfer.cuh"
#include "cuda/reduce/fiber_tile.cuh"
#include "cuda/reduce/join.cuh"
#include "cuda/reduce/packets.cuh"
#include "cuda/reduce/row_staging.cuh"

namespace tilewright::cuda {

template <int kElementBytes, Access kRowAccess>
class RowTeam {
 public:
  static constexpr int kBytes = kElementBytes;
  static constexpr int kFibers = 1;
  static constexpr int kValues = kThreadValues;
  static constexpr int kPacket = 16 / kBytes;
  static constexpr int kPackets = kThreadValues / kPacket;
  static constexpr bool kHasRows = true;
  static constexpr Access kAccess = kRowAccess;
  static constexpr bool kFlat = kAccess != Access::kAnyRows;
  using Values = float[kValues];
  using Words = std::uint32_t[kThreadValues * kBytes / 4];

  __device__ __forceinline__ RowTeam(const ReduceProblem& problem, const FiberLaunch& launch)
      : problem_(problem), teams_(launch.teams), tile_(find_tile(launch)) {
    remaining_ = exists() ? length_from(problem, segment_start()) - offset() : 0;
  }

  [[nodiscard]] __device__ __forceinline__ std::int64_t fiber(int /*which*/ = 0) const {
    return std::int64_t{tile_.fiber_tile} * blockDim.y + threadIdx.y;
  }
  [[nodiscard]] __device__ __forceinline__ bool exists() const {
    return fiber() < problem_.kept.size;
  }
  [[nodiscard]] __device__ __forceinline__ unsigned segment() const { return tile_.segment; }
  [[nodiscard]] __device__ __forceinline__ std::int64_t segment_start() const {
    return std::int64_t{tile_.segment} * (blockDim.x * kThreadValues);
  }
  [[nodiscard]] __device__ __forceinline__ std::byte* address(Role role, int /*which*/ = 0) const {
    return kFlat ? problem_.operands[role].data + fiber() * problem_.kept.stride(role)
                 : problem_.address(role, fiber());
  }
  /// Whether this thread writes the results of its fiber's segment.
  [[nodiscard]] __device__ __forceinline__ bool leads() const {
    return threadIdx.x == 0 && exists();
  }

  /// Where value `i` is in the segment. A thread's values are in order.
  [[nodiscard]] __device__ __forceinline__ int position(int i) const {
    return offset() + i / kPacket * step() + i % kPacket;
  }
  [[nodiscard]] __device__ __forceinline__ bool has(int i) const {
    return (kAccess == Access::kAlignedRows ? 0 : i % kPacket) < remaining_ - i / kPacket * step();
  }
  [[nodiscard]] __device__ __forceinline__ int chunk_length() const {
    return min(max(remaining_ + lane() * kPacket, 0), kChunkLength);
  }

  /// Values past the row's end are left undefined.
  template <Caching kCaching = Caching::kNormal>
  __device__ __forceinline__ void fetch(Role role, Words& words) const {
    if (is_aligned(role)) {
      for_each_packet<kBytes>(role, [&](int packet, const std::byte* address) {
        spread(load_packet<kCaching>(address, has(packet * kPacket)), words + 4 * packet);
      });
      return;
    }
    __syncwarp();
    const int shift = fill_staging<kBytes>(stretch(role), staging());
    await_staging();
#pragma unroll
    for (int packet = 0; packet < kPackets; ++packet) {
      spread(read_shifted<kBytes>(staging() + in_staging(packet) * kBytes, shift),
             words + 4 * packet);
    }
  }

  __device__ __forceinline__ void widen(const Words& words, int /*which*/, Values& values) const {
    unpack<kBytes>(words, kBytes == 4 ? DType::kFloat32 : problem_.dtype(Role::kX), values);
  }

  /// Writes packed elements of kSize bytes.
  template <int kSize>
  __device__ __forceinline__ void store(
      Role role, const std::uint32_t (&words)[kThreadValues * kSize / 4]) const {
    constexpr int kWidth = kPacket * kSize;
    if (is_aligned(role)) {
      for_each_packet<kSize>(role, [&](int packet, std::byte* address) {
        if (has(packet * kPacket)) store_bits<kWidth>(address, words, packet * kWidth);
      });
      return;
    }
    __syncwarp();
#pragma unroll
    for (int packet = 0; packet < kPackets; ++packet) {
      store_bits<kWidth>(staging() + in_staging(packet) * kSize, words, packet * kWidth);
    }
    __syncwarp();
    empty_staging<kSize>(stretch(role), staging());
  }

  /// Calls `use(i, value)` with a parameter's value at each of the thread's positions.
  template <class Use>
  __device__ __forceinline__ void read_parameter(Role role, const Use& use) const {
    const DType dtype = problem_.dtype(role);
    const bool packets =
        kAccess == Access::kAlignedRows || (teams_.aligned[role] && has(0) && !has_cut_packet());
    // Half at a time, which is what the registers have room for.
#pragma unroll
    for (int first = 0; first < kValues; first += kHalf) {
      float values[kHalf];
      if (dtype == DType::kFloat32) {
        read_half<4>(role, first, packets, values);
      } else {
        read_half<2>(role, first, packets, values);
      }
#pragma unroll
      for (int i = 0; i < kHalf; ++i) use(first + i, values[i]);
    }
  }

  /// Asks the L2 cache for this thread's share of a later row of x.
  __device__ __forceinline__ void prefetch_ahead() const {
    if (teams_.rows_ahead == 0 || fiber() + teams_.rows_ahead >= problem_.kept.size) return;
    const std::int64_t position = segment_start() + threadIdx.x * kValues;
    if (position < problem_.reduced.size) {
      prefetch_line(kFlat ? address(Role::kX) + teams_.rows_ahead * problem_.kept.stride(Role::kX) +
                                position * kBytes
                          : problem_.address(Role::kX, fiber() + teams_.rows_ahead) +
                                problem_.reduced.offset(Role::kX, position));
    }
  }

  /// The sum of a chunk's terms, folded by halves: packets, then lanes, then a packet's elements.
  template <class Term>
  __device__ __forceinline__ float fold(const Term& term) const {
    float sums[kPacket];
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      sums[i] =
          scalar::fold_halves<kPackets>([&](int packet) { return term(packet * kPacket + i); });
    }
    if (teams_.lanes == kChunkLanes) return fold_lanes(sums);
#pragma unroll
    for (int distance = 2; distance > 0; distance /= 2) {
      if (distance >= teams_.lanes) continue;
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    return scalar::fold_halves<kPacket>([&](int i) { return sums[i]; });
  }

  /// Whether it holds for any of the threads that must call `chunk_max` together.
  static __device__ __forceinline__ bool any(bool condition) {
    return __any_sync(kAllLanes, condition);
  }

  /// Neither `value` nor the result is NaN.
  [[nodiscard]] __device__ __forceinline__ float chunk_max(float value) const {
#pragma unroll
    for (int distance = 1; distance < kChunkLanes; distance *= 2) {
      if (distance < teams_.lanes)
        value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }

  /// Merges the summaries of the cluster's chunks or, with kOfThreads, those of its threads. For a
  /// row of 8 chunks that two warps hold:
  ///
  ///   chunks   c0  c1  c2  c3      c4  c5  c6  c7     8 lanes each
  ///             '---'   '---'       '---'   '---'     1. Shuffles merge neighbours in a warp.
  ///               '---+---'           '---+---'
  ///   mailbox      slot 0              slot 1         2. Each warp delivers to its slot, in every
  ///                   '---------+---------'              block of the cluster.
  ///                            row                    3. Lanes read the slots and shuffle again.
  ///
  /// Where a row doesn't fill whole warps, `teams_.joined` is one chunk, and each has its own slot.
  /// The tree is the same either way, and so are the bits.
  template <Audience kAudience, bool kOfThreads = false, class Summary>
  __device__ __forceinline__ Summary join(Summary summary, int mailbox) const {
    const int joined = teams_.joined;
    summary = join_lanes(summary, kOfThreads ? 1 : kChunkLanes, joined);
    if (teams_.slots == 1) return summary;
    const unsigned block = teams_.cluster > 1 ? tile_.segment : 0;
    const bool by_warp = kAccess != Access::kAlignedRows || joined == kWarpThreads;
    const int copies = by_warp ? kWarpThreads : kChunkLanes;
    const Post post{
        .fiber = static_cast<int>(threadIdx.y),
        .fibers = static_cast<int>(blockDim.y),
        .slot = static_cast<int>(by_warp ? (block * blockDim.x + threadIdx.x) / kWarpThreads
                                         : threadIdx.x / kChunkLanes),
        .slots = teams_.slots,
        .copy = static_cast<int>(threadIdx.x) & (copies - 1),
        .copies = copies,
        .cluster = teams_.cluster};
    auto* slots = reinterpret_cast<Summary*>(shared_memory() + mailbox);
    deliver(summary, post, slots);
    if (post.slots > kWarpThreads) return join_delivered(post, slots);
    // The lanes that posted together merge a few slots for themselves, which saves a barrier.
    if (kAudience == Audience::kLeader && by_warp && post.slot != 0) return summary;
    const int width = 1 << (32 - __clz(post.slots - 1));
    const int slot = post.copy & (width - 1);
    return join_lanes(slot < post.slots ? slots[post.fiber * post.slots + slot] : Summary{}, 1,
                      width);
  }

 private:
  static constexpr int kHalf = kValues / 2;

  [[nodiscard]] __device__ __forceinline__ bool is_aligned(Role role) const {
    return kAccess == Access::kAlignedRows || teams_.aligned[role];
  }

  static __device__ __forceinline__ int lane() {
    return static_cast<int>(threadIdx.x % kChunkLanes);
  }
  static __device__ __forceinline__ int offset() {
    return static_cast<int>(threadIdx.x / kChunkLanes * kChunkLength) + lane() * kPacket;
  }
  /// From one of the thread's packets to the next.
  [[nodiscard]] __device__ __forceinline__ int step() const { return teams_.lanes * kPacket; }

  /// Calls `visit(packet, address)` for each packet, whether it exists or not.
  template <int kSize, class Visit>
  __device__ __forceinline__ void for_each_packet(Role role, const Visit& visit) const {
    std::byte* row = address(role);
    const std::int64_t first = segment_start() + offset();
    const AxisGroup& axes = problem_.reduced;
    if (kFlat || axes.rank == 1 || axes.straight_from(first) > (kPackets - 1) * step()) {
      std::byte* start = row + (kFlat ? first * kSize : axes.offset(role, first));
#pragma unroll
      for (int packet = 0; packet < kPackets; ++packet)
        visit(packet, start + packet * step() * kSize);
    } else {
#pragma unroll
      for (int packet = 0; packet < kPackets; ++packet) {
        visit(packet, row + axes.offset(role, first + packet * step()));
      }
    }
  }

  /// Whether the row ends inside one of the thread's packets.
  [[nodiscard]] __device__ __forceinline__ bool has_cut_packet() const {
    const int inside = remaining_ & (step() - 1);
    return !has(kValues - 1) && inside > 0 && inside < kPacket;
  }

  /// Reads a parameter of kSize bytes for values `first` on. Values that don't exist read its
  /// start.
  template <int kSize>
  __device__ __forceinline__ void read_half(Role role, int first, bool packets,
                                            float (&values)[kHalf]) const {
    const std::int64_t start = has(0) ? segment_start() + offset() : 0;
    const auto after_start = [&](int i) {
      return has(first + i) ? position(first + i) - offset() : 0;
    };
    const std::byte* own = problem_.operands[role].data + start * kSize;
    std::uint32_t words[kHalf * kSize / 4] = {};
    if (packets) {
      // A packet of the parameter is half a request, a whole one, or two.
      constexpr int kUnit = std::min(kPacket, 16 / kSize);
#pragma unroll
      for (int i = 0; i < kHalf; i += kUnit) {
        using Unit = std::conditional_t<kUnit * kSize == 16, uint4, uint2>;
        spread(read_element<Unit>(own + after_start(i) * kSize), words + i * kSize / 4);
      }
    } else if (has(0)) {
#pragma unroll
      for (int i = 0; i < kHalf; ++i) {
        const std::byte* element =
            kFlat ? own + after_start(i) * kSize : locate(problem_, role, start + after_start(i));
        words[i * kSize / 4] |= load_bits<kSize>(element) << (i * kSize % 4 * 8);
      }
    }
    unpack<kSize>(words, kSize == 4 ? DType::kFloat32 : problem_.dtype(role), values);
  }

  static __device__ __noinline__ const std::byte* locate(const ReduceProblem& problem, Role role,
                                                         std::int64_t position) {
    return problem.operands[role].data + problem.reduced.offset(role, position);
  }

  // A lane gives away half of its sums at each step, which takes 10 shuffles in place of 24.
  static __device__ __forceinline__ float fold_lanes(float (&sums)[kPacket]) {
#pragma unroll
    for (int distance = kChunkLanes / 2, half = kPacket / 2; distance > 0;
         distance /= 2, half /= 2) {
      const bool upper = (lane() & distance) != 0;
      if (half == 0) sums[0] += __shfl_xor_sync(kAllLanes, sums[0], distance);
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float given = upper ? sums[i] : sums[i + half];
        sums[i] = (upper ? sums[i + half] : sums[i]) + __shfl_xor_sync(kAllLanes, given, distance);
      }
    }
    // The lane's high bits now tell which of a packet's elements it has the sum of.
#pragma unroll
    for (int distance = kChunkLanes / 2; distance >= kChunkLanes / kPacket; distance /= 2) {
      sums[0] += __shfl_xor_sync(kAllLanes, sums[0], distance);
    }
    return sums[0];
  }

  static __device__ __forceinline__ int warp_lanes() {
    return min(static_cast<int>(blockDim.x), kWarpThreads);
  }

  /// The part of the row that this warp has.
  [[nodiscard]] __device__ __forceinline__ Stretch<kFlat> stretch(Role role) const {
    const int inside = in_staging(0);
    return {.axes = problem_.reduced,
            .role = role,
            .fiber = address(role),
            .first = segment_start() + offset() - inside,
            .count = exists() ? min(max(remaining_ + inside, 0), warp_lanes() * kThreadValues) : 0,
            .lane = lane_in_warp(),
            .lanes = warp_lanes()};
  }

  static __device__ __forceinline__ std::byte* staging() {
    const unsigned warps = (blockDim.x + kWarpThreads - 1) / kWarpThreads;
    return shared_memory() +
           (threadIdx.y * warps + threadIdx.x / kWarpThreads) * staging_bytes(warp_lanes(), kBytes);
  }

  [[nodiscard]] __device__ __forceinline__ int in_staging(int packet) const {
    return (offset() & (kWarpThreads * kValues - 1)) + packet * step();
  }

  const ReduceProblem& problem_;
  const FiberTeams& teams_;
  FiberTile tile_;
  /// The row's elements from this thread's first one on.
  int remaining_;
};

}  // namespace tilewright::cuda
