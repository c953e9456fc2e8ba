// What a block of each GPU matrix kernel is made of. The planner and the kernels both go by this.
#pragma once

#include <array>
#include <cstdint>

namespace tilewright {

/// Every kernel steps along K by one swizzled line of shared memory.
inline constexpr int kGpuStepBytes = 128;
/// What the TMA and cp.async need of addresses and strides.
inline constexpr int kCopyAlignment = 16;

namespace wgmma {

// The roles are swapped: wgmma's 64 fixed rows are columns of the result, and its free width is
// the tile's rows. So a tile costs only the rows that it has, to the next kRowGranule.
inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWarpgroupColumns = 64;
inline constexpr int kConsumers = 2;
inline constexpr int kMaxColumns = kConsumers * kWarpgroupColumns;
inline constexpr int kRowGranule = 32;
/// The same for the wide form without runs, where a few rows too many cost the most.
inline constexpr int kFineRowGranule = 16;
inline constexpr int kMinRows = 16;
inline constexpr int kMaxSmallRows = 64;
inline constexpr int kMaxRows = 256;
/// Runs need a second set of accumulators, and so have fewer rows. Only float8, whose codes stay
/// out of the registers, has room for two parts of this many.
inline constexpr int kMaxSmallRunRows = 32;
inline constexpr int kMaxRunRows = 128;
/// With scales for the blocks of A, two parts must leave registers for those.
inline constexpr int kMaxScaledRows = 192;
/// The lines of each column in a step of runs. A few rows by decoded codes wait mostly on
/// latencies, which two lines share.
constexpr int lines_in_step(bool decodes, bool is_small) { return decodes && is_small ? 2 : 1; }
/// Stages start on a multiple of this, where the swizzle's pattern does.
inline constexpr int kSwizzleBytes = 8 * kGpuStepBytes;

inline constexpr int kMaxStages = 24;
/// Each holds 64 rows of a warpgroup's 16-bit results, on their way out.
inline constexpr int kResultSlots = 2;
inline constexpr int kResultSlotBytes = 8 << 10;
/// Barriers, the queue of tiles, and the rows' scales.
inline constexpr int kControlBytes = 3 << 10;

}  // namespace wgmma

/// A form of the kernel that needs nothing of Hopper.
struct PortableShape {
  int rows;
  int columns;
  int stages;
  int registers;

  /// Lines are padded, so that eight neighbours start in different banks.
  static constexpr int kLineBytes = kGpuStepBytes + kCopyAlignment;
  static constexpr int kThreads = 256;

  [[nodiscard]] constexpr int stage_bytes() const { return (rows + columns) * kLineBytes; }
};

inline constexpr PortableShape kMmaShape{.rows = 64, .columns = 128, .stages = 3, .registers = 128};
inline constexpr std::array<PortableShape, 4> kFmaShapes = {
    {{.rows = 128, .columns = 128, .stages = 2, .registers = 255},
     {.rows = 64, .columns = 64, .stages = 3, .registers = 128},
     {.rows = 32, .columns = 32, .stages = 8, .registers = 128},
     {.rows = 16, .columns = 32, .stages = 8, .registers = 128}}};
/// Its stage has kShortRun terms as float32.
inline constexpr PortableShape kDecodingShape{
    .rows = 32, .columns = 32, .stages = 1, .registers = 128};

}  // namespace tilewright
