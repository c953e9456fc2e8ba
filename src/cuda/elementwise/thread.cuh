// A GPU thread's share of an elementwise call: a few packets of each operand, as they are in
// memory.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "core/bytes.h"
#include "cuda/elementwise/launch.h"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

/// Its elements lie at its start. It isn't full if they are narrower than the widest operand's.
using Packet = std::array<std::uint32_t, kPacketBytes / 4>;
using Packets = std::array<Packet, kThreadPackets>;

template <class Element>
__device__ __forceinline__ Element element_of(const Packet& packet, int index) {
  constexpr int kBytes = sizeof(Element);
  if constexpr (kBytes == 8) {
    return std::bit_cast<Element>((std::uint64_t{packet[2 * index + 1]} << 32) | packet[2 * index]);
  } else {
    return std::bit_cast<Element>(
        static_cast<UnsignedOf<kBytes>>(packet[index * kBytes / 4] >> (index * kBytes % 4 * 8)));
  }
}

/// Elements are set in order.
template <class Element>
__device__ __forceinline__ void set_element(Packet& packet, int index, Element element) {
  constexpr int kBytes = sizeof(Element);
  const auto bits = std::bit_cast<UnsignedOf<kBytes>>(element);
  const int byte = index * kBytes % 4;
  std::uint32_t& word = packet[index * kBytes / 4];
  if constexpr (kBytes == 8) {
    word = static_cast<std::uint32_t>(bits);
    packet[2 * index + 1] = static_cast<std::uint32_t>(bits >> 32);
  } else {
    word = byte == 0 ? bits : word | (std::uint32_t{bits} << (8 * byte));
  }
}

/// Calls `visit` with a zero of the unsigned type of `bytes`, which is at most kMaxBytes.
template <int kMaxBytes, class Visit>
__device__ __forceinline__ void with_size(int bytes, const Visit& visit) {
  if constexpr (kMaxBytes > 1) {
    if (bytes < kMaxBytes) {
      with_size<kMaxBytes / 2>(bytes, visit);
      return;
    }
  }
  visit(UnsignedOf<kMaxBytes>{});
}

/// kBytes is the size of the widest operand's elements. Unless it kScatters, which takes more
/// registers, no operand is scattered and every packet is whole.
template <int kBytes, bool kScatters>
class ElementThread {
 public:
  static constexpr int kWidest = kBytes;
  static constexpr bool kIsPlain = !kScatters;
  static constexpr int kPerPacket = kPacketBytes / kBytes;
  static constexpr int kValues = kThreadPackets * kPerPacket;

  __device__ __forceinline__ ElementThread(const ElementwiseLaunch& launch, std::int64_t tile)
      : launch_(launch),
        step_(kScatters && launch.interleaves ? kElementwiseThreads : 1),
        first_(tile * launch.tile - launch.lead + threadIdx.x * (step_ > 1 ? 1 : kPerPacket)),
        is_full_(tile >= launch.first_full_tile && tile < launch.end_of_full_tiles) {}

  /// The loads stay in flight, unless the operand is scattered. A number's packets are left unset.
  [[nodiscard]] __device__ __forceinline__ Packets load(int index) const {
    const ElementwiseLaunch::Operand& operand = launch_.operands[index];
    Packets packets{};
    if (operand.reach == Reach::kNumber) return packets;
    if (operand.is_dense && is_full_ && launch_.loads_first) {
#pragma unroll
      for (int i = 0; i < kThreadPackets; ++i)
        packets[i] = std::bit_cast<Packet>(read_element<uint4>(dense_address(operand, i)));
      return packets;
    }
#pragma unroll
    for (int i = 0; i < kThreadPackets; ++i) {
      Packet& packet = packets[i];
      if (!has_packet(i)) continue;
      if (!launch_.loads_first) __threadfence_block();  // Waits for the load before.
      if (scatters(operand, i)) {
        scatter(operand, i,
                [&]<class Element>(int at, std::byte* address, bool inside, Element zero) {
                  set_element(packet, at, inside ? read_element<Element>(address) : zero);
                });
        continue;
      }
      const std::byte* address = address_of(operand, i);
      const int bytes =
          operand.reach == Reach::kPacked ? kPerPacket * operand.bytes : operand.bytes;
      if (bytes == kPacketBytes) {
        packet = std::bit_cast<Packet>(read_element<uint4>(address));
      } else {
        with_size<8>(bytes, [&]<class Unsigned>(Unsigned /*zero*/) {
          set_element(packet, 0, read_element<Unsigned>(address));
        });
      }
    }
    return packets;
  }

  /// Fills in the packets of an operand that is a number of its dtype, or is repeated.
  __device__ __forceinline__ void spread(int index, Packets& packets) const {
    const ElementwiseLaunch::Operand& operand = launch_.operands[index];
    if (operand.reach > Reach::kRepeated) return;
#pragma unroll
    for (int i = 0; i < kThreadPackets; ++i) {
      if (operand.reach == Reach::kRepeated && scatters(operand, i)) continue;
      Packet& packet = packets[i];
      if (operand.reach == Reach::kNumber) set_element(packet, 0, operand.bits);
      const std::uint32_t low = operand.bytes >= 4
                                    ? packet[0]
                                    : __byte_perm(packet[0], 0, operand.bytes == 2 ? 0x1010 : 0);
      const std::uint32_t high = kBytes == 8 && operand.bytes == 8 ? packet[1] : low;
      packet = {low, high, low, high};
    }
  }

  __device__ __forceinline__ void store(const Packets& packets) const {
    const ElementwiseLaunch::Operand& result = launch_.operands[0];
    if (result.is_dense && is_full_) {
#pragma unroll
      for (int i = 0; i < kThreadPackets; ++i)
        write_element(dense_address(result, i), std::bit_cast<uint4>(packets[i]));
      return;
    }
#pragma unroll
    for (int i = 0; i < kThreadPackets; ++i) {
      const Packet& packet = packets[i];
      if (!has_packet(i)) continue;
      if (scatters(result, i)) {
        scatter(result, i,
                [&]<class Element>(int at, std::byte* address, bool inside, Element /*zero*/) {
                  if (inside) write_element(address, element_of<Element>(packet, at));
                });
      } else if (std::byte* address = address_of(result, i); result.bytes == kBytes) {
        write_element(address, std::bit_cast<uint4>(packet));
      } else {
        with_size<8>(kPerPacket * result.bytes, [&]<class Unsigned>(Unsigned /*zero*/) {
          write_element(address, element_of<Unsigned>(packet, 0));
        });
      }
    }
  }

 private:
  // Scattered elements that find their addresses together.
  static constexpr int kGroup = kPerPacket < 4 ? kPerPacket : 4;

  [[nodiscard]] __device__ __forceinline__ std::int64_t first_of(int packet) const {
    return first_ + packet * kElementwiseThreads * kPerPacket;
  }

  [[nodiscard]] __device__ __forceinline__ bool has_packet(int packet) const {
    return first_of(packet) > -kPerPacket && first_of(packet) < launch_.count;
  }

  [[nodiscard]] __device__ __forceinline__ bool scatters(const ElementwiseLaunch::Operand& operand,
                                                         int packet) const {
    return kScatters && (operand.reach == Reach::kScattered || first_of(packet) < 0 ||
                         first_of(packet) + (kPerPacket - 1) * step_ >= launch_.count);
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* address_of(
      const ElementwiseLaunch::Operand& operand, int packet) const {
    return operand.data + operand.walk.at(first_of(packet))[0];
  }

  [[nodiscard]] __device__ __forceinline__ std::byte* dense_address(
      const ElementwiseLaunch::Operand& operand, int packet) const {
    return operand.data + first_ * kBytes + packet * kElementwiseThreads * kPacketBytes;
  }

  template <class Index>
  [[nodiscard]] __device__ __forceinline__ auto offsets_from(const Walk<1>& walk,
                                                             Index first) const {
    std::array<Index, kGroup> indices{};
#pragma unroll
    for (int i = 0; i < kGroup; ++i) indices[i] = first + i * step_;
    return walk.at(indices);
  }

  template <class Visit>
  __device__ __forceinline__ void scatter(const ElementwiseLaunch::Operand& operand, int packet,
                                          const Visit& visit) const {
#pragma unroll
    for (int at = 0; at < kPerPacket; at += kGroup) {
      const std::int64_t first = first_of(packet) + at * step_;
      const auto offsets = launch_.count < kSmallCount
                               ? offsets_from(operand.walk, static_cast<int>(first))
                               : offsets_from(operand.walk, first);
      with_size<kBytes>(operand.bytes, [&](auto zero) {
#pragma unroll
        for (int i = 0; i < kGroup; ++i) {
          const bool inside = static_cast<std::uint64_t>(first + i * step_) <
                              static_cast<std::uint64_t>(launch_.count);
          visit(at + i, operand.data + offsets[i][0], inside, zero);
        }
      });
    }
  }

  // Under this, every index that a thread forms fits an int.
  static constexpr std::int64_t kSmallCount = (1LL << 31) - kElementwiseThreads * kPacketBytes;

  const ElementwiseLaunch& launch_;
  int step_;
  std::int64_t first_;
  bool is_full_;
};

/// Calls `launch` with the plan's type of thread, whose size is among kSizes.
template <int... kSizes, class Launch>
void with_thread_type(const ElementwiseTiling& tiling, const Launch& launch) {
  const auto sized = [&]<int kBytes>(std::integral_constant<int, kBytes> /*bytes*/) {
    if (tiling.widest_bytes != kBytes) return;
    if (tiling.scatters) {
      launch(std::type_identity<ElementThread<kBytes, true>>{});
    } else {
      launch(std::type_identity<ElementThread<kBytes, false>>{});
    }
  };
  (sized(std::integral_constant<int, kSizes>{}), ...);
}

inline LaunchShape shape_of(const ElementwiseTiling& tiling) {
  return {.grid = static_cast<unsigned>(tiling.tiles),
          .block = kElementwiseThreads,
          .shared_bytes = static_cast<int>(tiling.on_chip_bytes)};
}

}  // namespace tilewright::cuda
