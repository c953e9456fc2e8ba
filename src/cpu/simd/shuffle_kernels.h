// The vector loops that transpose, for the best instruction set that this machine has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tilewright::cpu {

/// Part of a tile, as a matrix whose rows are contiguous in the input, and whose columns are in the
/// output.
struct Shuffle {
  /// Where each row begins in the input, and each column in the output.
  std::span<const std::int64_t> rows;
  std::span<const std::int64_t> columns;
  /// Of an element.
  std::int64_t bytes = 0;
};

using ShuffleLoop = void (*)(const Shuffle& shuffle, const std::byte* input, std::byte* output);

/// For one column, whose elements have any size.
ShuffleLoop piece_loop();

/// For elements of 1, 2, 4, 8 or 16 bytes. Null if the matrix is too small for vectors.
ShuffleLoop block_loop(const Shuffle& shuffle);

using CopyLoop = void (*)(std::byte* target, const std::byte* source, std::int64_t bytes);

/// Stores whole cache lines past the caches. hwy::FlushStream must follow.
CopyLoop streaming_loop();

}  // namespace tilewright::cpu
