// The vector loops of the elementwise engine, for the best instruction set that this machine has.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/problems/elementwise.h"

namespace tilewright::cpu {

/// Rows of contiguous elements of each operand, at any alignment. The result may be one of the
/// inputs. Strides are in bytes.
struct ElementStrip {
  struct Input {
    const std::byte* data = nullptr;
    std::int64_t row_stride = 0;
    DType dtype = DType::kFloat32;
    /// A row has one element, which stands for all.
    bool repeats = false;
  };

  std::array<Input, kMaxInputs> inputs{};
  std::byte* result = nullptr;
  std::int64_t row_stride = 0;
  DType dtype = DType::kFloat32;
  std::int64_t rows = 1;
  /// In a row. At least kCpuStep.
  std::int64_t count = 0;
  bool prefetches = false;
  /// The result's rows are aligned to 16 bytes, and go past the caches.
  bool streams = false;
  LookupTable table{};
};

using StripLoop = void (*)(const ElementStrip& strip);

/// Each operand is float32, float16 or bfloat16.
StripLoop float_loop(Function function);

/// From those and float8, to a target that is_float_cast allows.
StripLoop float_cast_loop(DType target);

/// Every operand is float32.
StripLoop library_loop(Function function);

/// The same for `pow`, if this exponent needs no library. Otherwise null.
StripLoop power_loop(float exponent);

/// For Lanes::kIntegers and Lanes::kFloatBits.
StripLoop integer_loop(Lanes lanes, Function function, DType dtype);

/// The source is no narrow float. For a target that is one, it gives a scalar::OddFloat.
StripLoop cast_loop(DType source, DType target);

/// Indices are int32, or have 64 bits. A table that is `staged` is contiguous, and has its fill at
/// its end.
StripLoop lookup_loop(DType index, DType result, bool staged);

}  // namespace tilewright::cpu
