// Loads a tile's rows into the staging tile, in aligned packets where they are contiguous.
#pragma once

#include <bit>

#include "cuda/layout/gather_tile.cuh"

namespace tilewright::cuda {

template <class Unit>
class RowLoader : GatherTile {
 public:
  __device__ __forceinline__ explicit RowLoader(const GatherTile& tile) : GatherTile(tile) {}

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
            __byte_perm(load.place + skew_of<Unit>(load.row) + start, start + kPacketBytes, 0x5410);
      }
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        // Whether a store has a byte of the row.
        const auto in_row = [&](int byte) {
          const unsigned last =
              (static_cast<unsigned>(spots[i]) >> 16) - kPacketBytes + byte + kStoreBytes - 1;
          const unsigned end = row_bytes_ + kStoreBytes - 1;
          return last < end;
        };
        put_packet(packets[i], spots[i], in_row);
      }
    }
    return complete;
  }

  // For a source with no contiguous axis.
  __device__ __forceinline__ void load_units() const {
#pragma unroll 1
    for (int first = thread(); first < loads(); first += kGatherLoads * kCopyThreads) {
      Unit units[kGatherLoads];
      int places[kGatherLoads];
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        const Load load = load_of(first + i * kCopyThreads);
        const int start = load.column * kUnitBytes;
        places[i] =
            load.exists && start < row_bytes_ ? load.place + skew_of<Unit>(load.row) + start : -1;
        if (places[i] >= 0)
          units[i] = read_element<Unit>(load.row + load.column * layout_.source_step);
      }
#pragma unroll
      for (int i = 0; i < kGatherLoads; ++i) {
        if (places[i] >= 0) write_element(at(swizzle(places[i])), units[i]);
      }
    }
  }

 private:
  static constexpr int kUnitBytes = sizeof(Unit);
  using Store = StoreOf<Unit>;
  static constexpr int kStoreBytes = sizeof(Store);

  struct Load {
    const std::byte* row;
    // The row's in the staging tile.
    int place;
    int column;
    bool exists;
  };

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
};

}  // namespace tilewright::cuda
