// The transpose through shared memory. A block loads a tile's rows in aligned packets, and gathers
// its runs into whole sectors, whatever the words' size and the tensors' alignment.
// plan/gather_layout.h has the terms.

#include <bit>
#include <type_traits>

#include "core/bytes.h"
#include "cuda/copy_launch.h"
#include "cuda/launch.cuh"

namespace tilewright::cuda {
namespace {

// The stores that a thread has under way together.
constexpr int kBatch = 4;
constexpr int kWarps = kCopyThreads / kWarpThreads;
constexpr std::uint32_t kBothHalves = 0x10001;

struct GatherLaunch {
  const std::byte* source;
  std::byte* target;
  // The source's lowest byte, and the one past its highest.
  const std::byte* first;
  const std::byte* end;
  // The low bits of the addresses of the packets that those split, or else 1.
  std::array<std::uint32_t, 2> end_packets;
  GatherLayout layout;
};

// Whole sectors of a run, or the words before or after those.
struct alignas(kSegmentRecordBytes) Segment {
  std::byte* target;
  // What to add to the table's offsets, in both halves.
  std::uint32_t image;
  // The address of its first entry in the table or, for words, that entry's number.
  std::uint16_t table;
  std::uint16_t count;
};
static_assert(sizeof(Segment) == kSegmentRecordBytes);

template <class Word>
class Tile {
 public:
  __device__ __forceinline__ Tile(const GatherLaunch& launch, std::byte* shared)
      : launch_(launch),
        layout_(launch.layout),
        window_(static_cast<std::uint32_t>(__cvta_generic_to_shared(shared))) {
    const auto [source, target, along_rows, along_runs] =
        layout_.grid.at(static_cast<int>(blockIdx.x));
    source_ = launch.source + source;
    target_ = launch.target + target;
    row_bytes_ = layout_.row_bytes.at(along_rows);
    runs_ = layout_.runs.at(along_rows);
    rows_ = layout_.rows.at(along_runs);
    run_bytes_ = layout_.run_bytes.at(along_runs);
    first_row_ = static_cast<int>(along_runs) * layout_.first_row_step;
    first_run_ = static_cast<int>(along_rows) * layout_.first_run_step;
    const std::int64_t first_byte =
        layout_.first_run_step == 0 ? 0 : along_rows * layout_.row_bytes.step;
    image_ = (window_ & 0xFFFF) - static_cast<std::uint32_t>(first_byte);
    has_heads_ = !layout_.has_halo || along_runs == 0;
    const bool reaches_end =
        along_runs * layout_.run_bytes.step + run_bytes_ == layout_.run_bytes.total;
    has_edges_ = layout_.has_edges && (has_heads_ || reaches_end);
  }

  // The table has an entry for a store that starts at each word, so that one read finds all of a
  // store's words, however its run is aligned.
  __device__ __forceinline__ void fill_table() const {
    const int words = layout_.table_stores * kStoreWords;
    for (int word = thread(); word < words + kStoreWords - 1; word += kCopyThreads) {
      const auto [row, byte] = layout_.word_walk.at(word);
      const int skew =
          kStoreWords > 1
              ? skew_of(source_ + layout_.row_walk.at(first_row_ + static_cast<int>(row))[0])
              : 0;
      const auto offset = static_cast<std::uint16_t>(static_cast<int>(row) * layout_.pitch +
                                                     static_cast<int>(byte) + skew);
#pragma unroll
      for (int i = 0; i < kStoreWords; ++i) {
        const auto start = static_cast<unsigned>(word - i);
        if (start < static_cast<unsigned>(words))
          write_element(at(entry_of(start) + 2 * i), offset);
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
      put_record(padded_segments() + 2 * index, segment_of(run, 0, head / kWordBytes));
      put_record(padded_segments() + 2 * index + 1,
                 segment_of(run, tail, max(run.end - tail, 0) / kWordBytes));
    }
  }

  __device__ __forceinline__ void fill_rows() const {
    for (int row = thread(); row < rows_; row += kCopyThreads) {
      write_element(row_record(row), source_ + layout_.row_walk.at(first_row_ + row)[0]);
    }
  }

  // Rows are whole, aligned packets.
  __device__ __forceinline__ void load_aligned_rows() const {
#pragma unroll 1
    for (int first = thread(); first < loads(); first += kGatherLoads * kCopyThreads) {
      uint4 packets[kGatherLoads];
      int places[kGatherLoads];
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        const Load load = load_of(first + i * kCopyThreads);
        const int start = load.column * kPacketBytes;
        places[i] = load.exists && start < row_bytes_ ? load.place + start : -1;
        if (places[i] >= 0) packets[i] = read_element<uint4>(load.row + start);
      }
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        if (places[i] >= 0) put_packet(packets[i], places[i], [](int /*byte*/) { return true; });
      }
    }
  }

  // Returns whether it has loaded them all. Unless it is kCareful, it leaves out the two packets
  // that the tensor's ends may lie in.
  template <bool kCareful>
  [[nodiscard]] __device__ __forceinline__ bool load_rows() const {
    constexpr int kEach = kCareful ? 1 : kGatherLoads;
    bool complete = true;
#pragma unroll 1
    for (int first = thread(); first < loads(); first += kEach * kCopyThreads) {
      uint4 packets[kEach];
      // The place of each, under where in its row it starts. One register has room for both.
      int spots[kEach];
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        const Load load = load_of(first + i * kCopyThreads);
        const int start =
            load.exists
                ? min(load.column * kPacketBytes - misalignment(load.row, kPacketBytes), row_bytes_)
                : row_bytes_;
        const std::byte* address = load.row + start;
        const auto low = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(address));
        const bool wanted = start < row_bytes_;
        const bool at_end = low == launch_.end_packets[0] || low == launch_.end_packets[1];
        if (wanted && !at_end) packets[i] = read_element<uint4>(address);
        if (kCareful && wanted && at_end) packets[i] = load_part(address);
        complete &= !(wanted && at_end);
        spots[i] =
            __byte_perm(load.place + skew_of(load.row) + start, start + kPacketBytes, 0x5410);
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        // Whether a store has a byte of the row.
        const auto in_row = [&](int byte) {
          const unsigned last =
              (static_cast<unsigned>(spots[i]) >> 16) - kPacketBytes + byte + kStoreBytes - 1;
          return last < static_cast<unsigned>(row_bytes_ + kStoreBytes - 1);
        };
        put_packet(packets[i], spots[i], in_row);
      }
    }
    return complete;
  }

  // For a source with no contiguous axis.
  __device__ __forceinline__ void load_words() const {
#pragma unroll 1
    for (int first = thread(); first < loads(); first += kGatherLoads * kCopyThreads) {
      Word words[kGatherLoads];
      int places[kGatherLoads];
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        const Load load = load_of(first + i * kCopyThreads);
        const int start = load.column * kWordBytes;
        places[i] = load.exists && start < row_bytes_ ? load.place + skew_of(load.row) + start : -1;
        if (places[i] >= 0)
          words[i] = read_element<Word>(load.row + load.column * layout_.source_step);
      }
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        if (places[i] >= 0) write_element(at(swizzle(places[i])), words[i]);
      }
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
                           segment.image);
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
    constexpr unsigned kEach = kSectorBytes / kWordBytes;
    if (!has_edges_) return;
#pragma unroll 2
    for (unsigned item = threadIdx.x; item < 2 * runs_ * kEach; item += kCopyThreads) {
      const Segment edge = record(padded_segments() + item / kEach);
      const unsigned word = item % kEach;
      if (word >= edge.count) continue;
      const std::uint32_t offset = read_element<std::uint16_t>(at(entry_of(edge.table + word)));
      __builtin_assume(__isGlobal(edge.target));
      write_element(edge.target + word * kWordBytes,
                    read_element<Word>(at(swizzle(offset + edge.image))));
    }
  }

 private:
  static constexpr int kWordBytes = sizeof(Word);
  using Store = std::conditional_t<(kWordBytes < 4), std::uint32_t, Word>;
  static constexpr int kStoreBytes = sizeof(Store);
  static constexpr int kStoreWords = kStoreBytes / kWordBytes;
  static constexpr int kSegmentBytes = segment_bytes_of(kWordBytes);
  static constexpr int kEntryBytes = kStoreWords * sizeof(std::uint16_t);

  struct Load {
    const std::byte* row;
    // The row's in the image.
    int place;
    int column;
    bool exists;
  };

  struct Run {
    std::byte* target;
    int image;
    // Bytes from its start to its first whole sector, to the end of its last, and to its own end.
    int head;
    int tail;
    int end;
  };

  static __device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }

  static __device__ __forceinline__ int misalignment(const std::byte* address, int multiple) {
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(address)) & (multiple - 1);
  }

  static __device__ __forceinline__ int skew_of(const std::byte* row) {
    return kStoreWords > 1 ? misalignment(row, 4) : 0;
  }

  // Places in shared memory are the low 16 bits of addresses, which saves adding a base to each.
  [[nodiscard]] __device__ __forceinline__ std::byte* at(std::uint32_t places, int half = 0) const {
    return static_cast<std::byte*>(
        __cvta_shared_to_generic(__byte_perm(places, window_, half == 0 ? 0x7610 : 0x7632)));
  }

  // Of one place, or of two that share the word.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t swizzle(std::uint32_t places) const {
    return places ^ ((places >> layout_.swizzle_shift) & (layout_.swizzle_mask * kBothHalves));
  }

  [[nodiscard]] __device__ __forceinline__ int loads() const {
    return rows_ * static_cast<int>(layout_.row_loads.value());
  }

  [[nodiscard]] __device__ __forceinline__ Load load_of(int index) const {
    const int number = layout_.row_loads.small_quotient(index);
    const auto* row = read_element<const std::byte*>(row_record(min(number, rows_ - 1)));
    __builtin_assume(__isGlobal(row));
    return {.row = row,
            .place = static_cast<int>(window_ & 0xFFFF) + number * layout_.pitch,
            .column = index - number * static_cast<int>(layout_.row_loads.value()),
            .exists = number < rows_};
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* row_record(int row) const {
    return static_cast<std::byte*>(
        __cvta_shared_to_generic(window_ + layout_.rows_offset + row * kRowRecordBytes));
  }

  template <class Wanted>
  __device__ __forceinline__ void put_packet(uint4 packet, std::uint32_t place,
                                             const Wanted& wanted) const {
    const auto parts = std::bit_cast<std::array<Store, kPacketBytes / kStoreBytes>>(packet);
    const std::uint32_t address = __byte_perm(place, window_, 0x7610);
#pragma unroll
    for (int byte = 0; byte < kPacketBytes; byte += kStoreBytes) {
      const std::uint32_t swizzled =
          (address + byte) ^ (((address + byte) >> layout_.swizzle_shift) & layout_.swizzle_mask);
      if (wanted(byte))
        write_element(static_cast<std::byte*>(__cvta_shared_to_generic(swizzled)),
                      parts[byte / kStoreBytes]);
    }
  }

  // Entries whose stores follow one another are neighbours.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t entry_of(unsigned word) const {
    return window_ + layout_.table_offset +
           (word % kStoreWords * layout_.table_stores + word / kStoreWords) * kEntryBytes;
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
    const auto [image, offset] = layout_.run_walk.at(first_run_ + number);
    std::byte* target = target_ + offset;
    const int start = misalignment(target, kSectorBytes);
    const int end = min(
        ((start + layout_.run_bytes.step + kSectorBytes - 1) & -kSectorBytes) - start, run_bytes_);
    return {.target = target,
            .image = static_cast<int>(image_ + static_cast<std::uint32_t>(image)),
            .head = -start & (kSectorBytes - 1),
            .tail = ((start + end) & -kSectorBytes) - start,
            .end = end};
  }

  [[nodiscard]] __device__ __forceinline__ Segment segment_of(const Run& run, int first_byte,
                                                              int count) const {
    const auto word = static_cast<int>(static_cast<unsigned>(first_byte) / kWordBytes);
    const int periods = layout_.period.small_quotient(word);
    return {.target = run.target + first_byte,
            .image = static_cast<std::uint32_t>(run.image + periods * layout_.period_bytes) *
                     kBothHalves,
            .table = static_cast<std::uint16_t>(word -
                                                periods * static_cast<int>(layout_.period.value())),
            .count = static_cast<std::uint16_t>(count)};
  }

  [[nodiscard]] __device__ __forceinline__ Store gather(std::uint32_t entry,
                                                        std::uint32_t image) const {
    if constexpr (kStoreWords == 4) {
      const auto offsets = read_element<uint2>(at(entry));
      const auto pair = [&](std::uint32_t places) {
        return __byte_perm(read_element<Word>(at(places, 0)), read_element<Word>(at(places, 1)),
                           0x40);
      };
      return __byte_perm(pair(swizzle(offsets.x + image)), pair(swizzle(offsets.y + image)),
                         0x5410);
    } else if constexpr (kStoreWords == 2) {
      const std::uint32_t places = swizzle(read_element<std::uint32_t>(at(entry)) + image);
      return __byte_perm(read_element<Word>(at(places, 0)), read_element<Word>(at(places, 1)),
                         0x5410);
    } else {
      return read_element<Word>(at(swizzle(read_element<std::uint16_t>(at(entry)) + image)));
    }
  }

  // What lies outside the tensor isn't touched, and comes as zeros.
  [[nodiscard]] __device__ __forceinline__ uint4 load_part(const std::byte* address) const {
    uint4 packet{};
#pragma unroll 1
    for (const std::byte* byte = address; byte < address + kPacketBytes; ++byte) {
      const bool inside = byte >= launch_.first && byte < launch_.end;
      const std::uint32_t value = inside ? read_element<std::uint8_t>(byte) : 0;
      packet = {__funnelshift_r(packet.x, packet.y, 8), __funnelshift_r(packet.y, packet.z, 8),
                __funnelshift_r(packet.z, packet.w, 8), __funnelshift_r(packet.w, value, 8)};
    }
    return packet;
  }

  const GatherLaunch& launch_;
  const GatherLayout& layout_;
  std::uint32_t window_;
  const std::byte* source_;
  std::byte* target_;
  int row_bytes_;
  int rows_;
  int run_bytes_;
  int runs_;
  int first_row_;
  int first_run_;
  // What to add to the offsets of run_walk. Both may wrap.
  std::uint32_t image_;
  bool has_heads_;
  bool has_edges_;
};

template <class Word, bool kAligned>
__global__ __launch_bounds__(kCopyThreads,
                             4) void gather_tiles(const __grid_constant__ GatherLaunch launch) {
  alignas(128) extern __shared__ uint4 shared[];
  const Tile<Word> tile(launch, reinterpret_cast<std::byte*>(shared));
  tile.fill_rows();
  tile.fill_table();
  tile.fill_records();
  __syncthreads();
  await_stream();
  if constexpr (kAligned) {
    tile.load_aligned_rows();
  } else if (launch.layout.source_step != sizeof(Word)) {
    tile.load_words();
  } else if (!tile.template load_rows<false>()) {
    static_cast<void>(tile.template load_rows<true>());
  }
  __syncthreads();
  tile.store_segments();
  tile.store_edges();
}

}  // namespace

void launch_gather(const std::byte* source, std::byte* target, const CopyTiling& tiling,
                   const Queue& queue) {
  const LaunchShape shape{.grid = static_cast<unsigned>(tiling.tiles),
                          .block = kCopyThreads,
                          .shared_bytes = static_cast<int>(tiling.on_chip_bytes)};
  const auto split_packet = [](const std::byte* end) -> std::uint32_t {
    const auto address = reinterpret_cast<std::uintptr_t>(end);
    return address % kPacketBytes == 0 ? 1 : address / kPacketBytes * kPacketBytes;
  };
  const std::byte* first = source + tiling.extent.first;
  const std::byte* end = source + tiling.extent.end;
  const GatherLaunch arguments{.source = source,
                               .target = target,
                               .first = first,
                               .end = end,
                               .end_packets = {split_packet(first), split_packet(end)},
                               .layout = tiling.gather};
  with_word_type(tiling.word_bytes, [&]<class Word>(Word /*zero*/) {
    if (tiling.gather.has_aligned_rows) {
      launch<gather_tiles<Word, true>>(shape, queue, arguments);
    } else {
      launch<gather_tiles<Word, false>>(shape, queue, arguments);
    }
  });
}

}  // namespace tilewright::cuda
