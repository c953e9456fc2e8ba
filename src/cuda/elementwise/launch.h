// What the elementwise kernels take, and their families.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cuda/backend.h"
#include "plan/elementwise/tiling.h"

namespace tilewright::cuda {

struct ElementwiseLaunch {
  struct Operand {
    /// Its first element.
    std::byte* data = nullptr;
    std::uint64_t bits = 0;
    int bytes = 0;
    DType dtype = DType::kFloat32;
    Reach reach = Reach::kNumber;
    /// It is one run of full packets, which in a full tile need no checks.
    bool is_dense = false;
    Walk<1> walk;
  };

  Lanes lanes = Lanes::kFloats;
  Function function = Function::kAdd;
  bool fast = false;
  bool interleaves = false;
  bool stages_table = false;
  int inputs = 1;
  bool loads_first = true;
  std::int64_t count = 0;
  std::int64_t lead = 0;
  std::int64_t tile = 0;
  /// The tiles in which every thread has kThreadPackets whole packets.
  std::int64_t first_full_tile = 0;
  std::int64_t end_of_full_tiles = 0;
  LookupTable table;
  std::array<Operand, kMaxOperands> operands{};
};

/// For Lanes::kFloats and Lanes::kLibrary.
void launch_floats(const ElementwiseLaunch& arguments, const ElementwiseTiling& tiling,
                   const Queue& queue);
/// For the others.
void launch_integers(const ElementwiseLaunch& arguments, const ElementwiseTiling& tiling,
                     const Queue& queue);

}  // namespace tilewright::cuda
