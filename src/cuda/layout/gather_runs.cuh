// The second half of a transpose: gathers from the staging tile, and writes whole sectors.
//
// A *run* is a piece of the tile that is contiguous in the target. For a matrix, it is one column
// of the staging tile. Take a run of 600 bytes that starts 8 bytes into a 32-byte sector:
//
//   | head, 24 | segment, 256 | segment, 256 | segment, 64 |
//
// The *head*, and any *tail* after the last whole sector, are *edges*. They are written unit by
// unit, unless a neighbouring tile has read them as its halo. The rest is cut into *segments*. A
// warp writes a segment in *stores* of at least 4 bytes a lane.
//
// All divisions are done first, once for the block:
// - The *table* says where in the staging tile each unit of a run is. All runs share it.
// - A *record* for each segment and edge has its target, and its place in the table.
// So the main loop only reads a record, looks up the table, gathers and stores.
#pragma once

#include <bit>

#include "cuda/layout/gather_tile.cuh"

namespace tilewright::cuda {

// Whole sectors of a run, or the units before or after those.
struct alignas(kSegmentRecordBytes) Segment {
  std::byte* target;
  // What to add to the table's offsets, in both halves.
  std::uint32_t staging;
  // The address of its first entry in the table or, for units, that entry's number.
  std::uint16_t table;
  std::uint16_t count;
};
static_assert(sizeof(Segment) == kSegmentRecordBytes);

template <class Unit>
class RunWriter : GatherTile {
 public:
  __device__ __forceinline__ explicit RunWriter(const GatherTile& tile) : GatherTile(tile) {}

  // The table has an entry for a store that starts at each unit, so that one read finds all of a
  // store's units, however its run is aligned.
  __device__ __forceinline__ void fill_table() const {
    const int units = layout_.table_stores * kStoreUnits;
    for (int unit = thread(); unit < units + kStoreUnits - 1; unit += kCopyThreads) {
      const auto [row, byte] = layout_.unit_walk.at(unit);
      const int skew =
          kStoreUnits > 1
              ? skew_of<Unit>(source_ + layout_.row_walk.at(first_row_ + static_cast<int>(row))[0])
              : 0;
      const auto offset = static_cast<std::uint16_t>(static_cast<int>(row) * layout_.pitch +
                                                     static_cast<int>(byte) + skew);
#pragma unroll
      for (int i = 0; i < kStoreUnits; ++i) {
        const int start = unit - i;
        if (start >= 0 && start < units) write_element(at(entry_of(start) + 2 * i), offset);
      }
    }
  }

  __device__ __forceinline__ void fill_records() const {
    const auto per_run = static_cast<int>(layout_.segments.value());
    for (int index = thread(); index < padded_segments(); index += kCopyThreads) {
      const int number = layout_.segments.small_quotient(index);
      const Run run = run_of(min(number, runs_ - 1));
      const int first = run.head + (index - number * per_run) * kSegmentBytes;
      const int bytes = number < runs_ ? min(run.tail - first, kSegmentBytes) : 0;
      Segment segment = segment_of(run, bytes > 0 ? first : 0, max(bytes, 0) / kStoreBytes);
      segment.table = entry_of(segment.table);
      put_record(index, segment);
    }
    for (int index = thread(); has_edges_ && index < runs_; index += kCopyThreads) {
      const Run run = run_of(index);
      const int head = has_heads_ ? min(run.head, run_bytes_) : 0;
      const int tail = max(run.tail, run.head);
      put_record(padded_segments() + 2 * index, segment_of(run, 0, head / kUnitBytes));
      put_record(padded_segments() + 2 * index + 1,
                 segment_of(run, tail, max(run.end - tail, 0) / kUnitBytes));
    }
  }

  // Lanes that have no store gather the first one, which is cheaper than a branch.
  __device__ __forceinline__ void store_segments() const {
    constexpr int kEach = kSegmentBytes / (kWarpThreads * kStoreBytes);
    const unsigned lane = threadIdx.x % kWarpThreads;
    const auto segments = runs_ * static_cast<int>(layout_.segments.value());
#pragma unroll 1
    for (int first = thread() / kWarpThreads; first < segments; first += kBatch / kEach * kWarps) {
      Segment records[kBatch / kEach];
      Store values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch / kEach; ++i) records[i] = record(first + i * kWarps);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Segment& segment = records[i / kEach];
        const unsigned store = lane + i % kEach * kWarpThreads;
        values[i] = gather(segment.table + (store < segment.count ? store * kEntryBytes : 0),
                           segment.staging);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Segment& segment = records[i / kEach];
        const unsigned store = lane + i % kEach * kWarpThreads;
        __builtin_assume(__isGlobal(segment.target));
        if (store < segment.count)
          write_element(
              segment.target + lane * kStoreBytes + i % kEach * kWarpThreads * kStoreBytes,
              values[i]);
      }
    }
  }

  // Where the target's own rows begin and end inside a sector.
  __device__ __forceinline__ void store_edges() const {
    constexpr unsigned kEach = kSectorBytes / kUnitBytes;
    if (!has_edges_) return;
#pragma unroll 2
    for (unsigned item = threadIdx.x; item < 2 * runs_ * kEach; item += kCopyThreads) {
      const Segment edge = record(padded_segments() + item / kEach);
      const unsigned unit = item % kEach;
      if (unit >= edge.count) continue;
      const std::uint32_t offset = read_element<std::uint16_t>(at(entry_of(edge.table + unit)));
      __builtin_assume(__isGlobal(edge.target));
      write_element(edge.target + unit * kUnitBytes,
                    read_element<Unit>(at(swizzle(offset + edge.staging))));
    }
  }

 private:
  static constexpr int kUnitBytes = sizeof(Unit);
  using Store = StoreOf<Unit>;
  static constexpr int kStoreBytes = sizeof(Store);
  static constexpr int kStoreUnits = kStoreBytes / kUnitBytes;
  static constexpr int kSegmentBytes = segment_bytes_of(kUnitBytes);
  static constexpr int kEntryBytes = kStoreUnits * sizeof(std::uint16_t);
  // The stores that a thread has under way together.
  static constexpr int kBatch = 4;
  static constexpr int kWarps = kCopyThreads / kWarpThreads;

  struct Run {
    std::byte* target;
    int staging;
    // Bytes from its start to its first whole sector, to the end of its last, and to its own end.
    int head;
    int tail;
    int end;
  };

  // Entries whose stores follow one another are neighbours.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t entry_of(unsigned unit) const {
    return window_ + layout_.table_offset +
           (unit % kStoreUnits * layout_.table_stores + unit / kStoreUnits) * kEntryBytes;
  }

  [[nodiscard]] __device__ __forceinline__ int padded_segments() const {
    return (runs_ * static_cast<int>(layout_.segments.value()) + kSegmentsAtOnce - 1) &
           -kSegmentsAtOnce;
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* record_address(unsigned index) const {
    return static_cast<std::byte*>(
        __cvta_shared_to_generic(window_ + layout_.records_offset + index * kSegmentRecordBytes));
  }

  [[nodiscard]] __device__ __forceinline__ Segment record(unsigned index) const {
    return std::bit_cast<Segment>(read_element<uint4>(record_address(index)));
  }

  __device__ __forceinline__ void put_record(unsigned index, const Segment& segment) const {
    write_element(record_address(index), std::bit_cast<uint4>(segment));
  }

  [[nodiscard]] __device__ __forceinline__ Run run_of(int number) const {
    const auto [staging, offset] = layout_.run_walk.at(first_run_ + number);
    std::byte* target = target_ + offset;
    const int start = misalignment(target, kSectorBytes);
    const int end = min(
        ((start + layout_.run_bytes.step + kSectorBytes - 1) & -kSectorBytes) - start, run_bytes_);
    return {.target = target,
            .staging = static_cast<int>(staging_ + static_cast<std::uint32_t>(staging)),
            .head = -start & (kSectorBytes - 1),
            .tail = ((start + end) & -kSectorBytes) - start,
            .end = end};
  }

  [[nodiscard]] __device__ __forceinline__ Segment segment_of(const Run& run, int first_byte,
                                                              int count) const {
    const auto unit = static_cast<int>(static_cast<unsigned>(first_byte) / kUnitBytes);
    const int periods = layout_.period.small_quotient(unit);
    return {.target = run.target + first_byte,
            .staging = static_cast<std::uint32_t>(run.staging + periods * layout_.period_bytes) *
                       kBothHalves,
            .table = static_cast<std::uint16_t>(unit -
                                                periods * static_cast<int>(layout_.period.value())),
            .count = static_cast<std::uint16_t>(count)};
  }

  [[nodiscard]] __device__ __forceinline__ Store gather(std::uint32_t entry,
                                                        std::uint32_t staging) const {
    if constexpr (kStoreUnits == 4) {
      const auto offsets = read_element<uint2>(at(entry));
      const auto pair = [&](std::uint32_t places) {
        return __byte_perm(read_element<Unit>(at(places, 0)), read_element<Unit>(at(places, 1)),
                           0x40);
      };
      return __byte_perm(pair(swizzle(offsets.x + staging)), pair(swizzle(offsets.y + staging)),
                         0x5410);
    } else if constexpr (kStoreUnits == 2) {
      const std::uint32_t places = swizzle(read_element<std::uint32_t>(at(entry)) + staging);
      return __byte_perm(read_element<Unit>(at(places, 0)), read_element<Unit>(at(places, 1)),
                         0x5410);
    } else {
      return read_element<Unit>(at(swizzle(read_element<std::uint16_t>(at(entry)) + staging)));
    }
  }
};

}  // namespace tilewright::cuda
