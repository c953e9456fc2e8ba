// The documented limits of Ascend chips. None of them was checked on a device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "core/fractal.h"
#include "core/integer.h"
#include "tilewright/platform.h"

namespace tilewright::ascend {

/// The architecture with gathers, loop mode, compact copies and NDDMA. The other is 2201.
inline constexpr int kNewArchitecture = 3510;

inline constexpr std::int64_t kBlockBytes = 32;
inline constexpr std::int64_t kVectorBytes = 256;
inline constexpr std::int64_t kMaxRepeats = 255;
inline constexpr std::int64_t kSelectReserveBytes = 8 << 10;
/// Keeps cores' slots in the workspace off each other's banks.
inline constexpr std::int64_t kSlotBytes = 64;

// DataCopyPad, loop mode and NDDMA.
inline constexpr std::int64_t kMaxCopyRows = 4095;
inline constexpr std::int64_t kMaxCopyRowBytes = (1 << 21) - 1;
inline constexpr std::int64_t kMaxPaddingBytes = 32;
inline constexpr int kLoopLevels = 2;
inline constexpr std::int64_t kMaxLoops = (1 << 21) - 1;
inline constexpr int kMaxNddmaAxes = 5;
inline constexpr std::int64_t kMaxNddmaSize = (1 << 20) - 1;

inline constexpr std::int64_t kMaxMmadSize = 4095;
inline constexpr std::int64_t kAtomicAdd = 1;

/// The memories of a cube core and the vector cores beside it.
inline constexpr std::array<std::string_view, 6> kMemories = {"UB",  "L1",  "L0A",
                                                              "L0B", "L0C", "BT"};

/// 0 for a name that isn't in kMemories.
std::int64_t capacity_of(std::string_view memory, const Platform& platform);

std::optional<Platform> find_platform(std::string_view name);
/// What Huawei's tools call it, such as "Ascend910B2".
std::string soc_name(const Platform& platform);
/// For messages.
std::string platform_names();

inline bool is_new(const Platform& platform) {
  return platform.ascend.architecture == kNewArchitecture;
}

constexpr std::int64_t in_blocks(std::int64_t bytes) { return round_up(bytes, kBlockBytes); }

/// The scratch of a reduction over this many float32, by the vendor's formula.
constexpr std::int64_t reduce_scratch_bytes(std::int64_t length) {
  return std::max<std::int64_t>(in_blocks(4 * ceil_div(length, kVectorBytes / 4)), 4 << 10);
}

/// A product of numbers that aren't negative. It saturates, as a user's tiling may hold any.
constexpr std::int64_t times(std::initializer_list<std::int64_t> factors) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 56;
  std::int64_t product = 1;
  for (const std::int64_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) product = kHuge;
    product = std::min(product, kHuge);
  }
  return product;
}

/// The size of the last of the tiles that cut `size`.
constexpr std::int64_t tail_of(std::int64_t size, std::int64_t tile) {
  return size == 0 ? 0 : (size - 1) % tile + 1;
}

}  // namespace tilewright::ascend
