// The planner of elementwise functions. Elements are numbered in the order of the result's memory,
// and each operand has its own way from a number to an address.
#pragma once

#include <array>
#include <cstdint>

#include "core/bytes.h"
#include "core/problems/elementwise.h"
#include "core/walk.h"
#include "plan/hardware.h"
#include "tilewright/plan.h"
#include "tilewright/platform.h"

namespace tilewright {

/// How an operand gives a group of consecutive elements: a GPU's packet, or a CPU's strip.
enum class Reach : std::uint8_t {
  kNumber,
  kRepeated,   // One load serves them all.
  kPacked,     // They are contiguous and, on a GPU, aligned.
  kPeriodic,   // On a CPU, its few elements are laid out once, for all strips.
  kScattered,  // One by one.
};

inline constexpr int kElementwiseThreads = 256;
inline constexpr int kThreadPackets = 2;

struct ElementwiseTiling {
  struct Operand {
    Reach reach = Reach::kScattered;
    /// From the problem's pointer to the first element.
    std::int64_t origin = 0;
    /// Its own axes, which may merge further than all the operands' do.
    Dims shape;
    Dims strides;
    Walk<1> walk;
    /// Its offsets repeat after this many elements.
    std::int64_t period = 1;

    /// The size of its innermost axis, and the stride along it.
    [[nodiscard]] std::int64_t run() const { return shape.back(); }
    [[nodiscard]] std::int64_t stride() const { return strides.back(); }
  };

  /// What is left after merging axes across all operands.
  Dims shape;
  std::int64_t count = 0;
  std::array<Operand, kMaxOperands> operands{};
  /// Elements.
  std::int64_t tile = 1;
  std::int64_t tiles = 0;
  /// Whether the table is copied on chip, with the fill after it.
  bool stages_table = false;
  /// A GPU thread issues all its loads before it waits for any, and a CPU prefetches.
  bool loads_first = false;

  // On a GPU, a packet has 16 bytes of the widest operand.
  int widest_bytes = 4;
  /// The first tile starts this many elements early, so that the result's stores are aligned.
  std::int64_t lead = 0;
  /// Whether neighbouring elements go to neighbouring threads, as the result can't take packets.
  bool interleaves = false;
  /// Whether any packet goes element by element.
  bool scatters = false;

  // On a CPU.
  std::int64_t strip = 1;
  /// Strips end with the rows of `shape`.
  bool follows_rows = false;
  bool streams = false;

  int cores = 0;
  std::int64_t on_chip_bytes = 0;
  std::int64_t workspace = 0;
};

/// Whether one CPU loop converts between the two in float32 lanes: from a float of up to 32 bits to
/// another, or to an integer whose values fit int32.
constexpr bool is_float_cast(DType source, DType target) {
  return is_float(source) && size_of(source) <= 4 && size_of(target) <= 4 &&
         (is_float(target) || (is_integer(target) && target != DType::kUInt32));
}

/// The dtype in which a CPU's loop takes or gives an operand. Any other passes through a buffer.
DType cpu_loop_dtype(const ElementwiseProblem& problem, int index);

ElementwiseTiling plan_elementwise(const ElementwiseProblem& problem, const Platform& platform);

/// Everything of a Plan but the operator's name.
Plan describe(const ElementwiseProblem& problem, const ElementwiseTiling& tiling,
              const Platform& platform);

}  // namespace tilewright
