// The vector loops of reductions, softmax and norms, each on the best instruction set.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numeric>

#include "cpu/reduce/tile_view.h"
#include "numeric/reduce/statistics.h"

namespace tilewright::cpu {

/// A chunk of fewer contiguous columns than kThinColumns is worked on as up to kThinRepeat times as
/// many, in as many times fewer lines, which fills the vectors. A power of two keeps the tree.
inline constexpr std::int64_t kThinColumns = 64;
inline constexpr std::int64_t kThinRepeat = 16;

constexpr std::int64_t repeats_of(const TileView& chunk, int element_bytes) {
  const bool dense = chunk.pitch == chunk.width * element_bytes;
  return dense && chunk.width < kThinColumns && chunk.lines > 0 ? std::gcd(chunk.lines, kThinRepeat)
                                                                : 1;
}

constexpr TileView repeated(const TileView& chunk, std::int64_t repeats) {
  return {.first = chunk.first,
          .pitch = chunk.pitch * repeats,
          .lines = chunk.lines / repeats,
          .width = chunk.width * repeats};
}

/// Follows the first `count` values with copies of them, up to `repeats` times as many, a power of
/// two.
inline void repeat(float* values, std::int64_t count, std::int64_t repeats) {
  for (std::int64_t done = count; done < count * repeats; done *= 2)
    std::copy_n(values, done, values + done);
}

/// A fiber of no elements has one chunk.
constexpr std::int64_t chunks_in(std::int64_t length) {
  return std::max<std::int64_t>(ceil_div(length, kChunkLength), 1);
}

/// Whole chunks of some fibers, of which only the last may be short.
struct Piece {
  const ReduceProblem& problem;
  TileView x;
  /// The position of its first elements in their fibers.
  std::int64_t first;
  /// For kExponentials: room for them as float32, in x's shape.
  TileView exponentials;
  Buffer& scratch;
};

/// Summaries lie as [chunk][fiber].
template <class Summary>
struct SummaryKernels {
  void (*summarize)(const Piece& piece, Summary* summaries);
  /// Merges `count` lines of `fibers` summaries, `pitch` apart, along the tree into the first.
  void (*join)(Summary* summaries, std::int64_t count, std::int64_t fibers, std::int64_t pitch);
};

template <class Summary>
SummaryKernels<Summary> summary_kernels(const ReduceProblem& problem, FiberLayout layout);

/// As `scalar::write_result`, for contiguous results.
void write_sums(const ReduceProblem& problem, const scalar::Sum* wholes, std::int64_t count,
                std::byte* y);

/// A rank is an integer of an element's own size, which is largest for the extreme one.
struct ExtremeKernels {
  void (*clear)(std::int64_t count, std::byte* ranks);
  /// Raises each fiber's rank to those of its elements in `x`.
  void (*raise)(const ReduceProblem& problem, const TileView& x, std::byte* ranks);
  void (*merge)(const std::byte* others, std::int64_t count, std::byte* ranks);
  /// In place. Returns whether any is a float's zero or NaN.
  bool (*to_elements)(const ReduceProblem& problem, std::int64_t count, std::byte* ranks);
};

ExtremeKernels extreme_kernels(DType dtype, FiberLayout layout);

/// y = standardize(x, centre, scale) * weight + bias, with one of each for each fiber.
struct Coefficients {
  const float* centres;
  const float* weights;
  const float* biases;
  /// Softmax has a line of scales for each chunk. For the others the pitch is 0.
  const float* scales;
  std::int64_t scale_pitch;
  /// ReduceTiling::streams.
  bool streams;
  /// If not null, these have one for each position of a row, and replace `weights` or `biases`.
  const float* row_weights = nullptr;
  const float* row_biases = nullptr;
};

struct AffineKernels {
  void (*apply)(const TileView& x, const Coefficients& coefficients, const TileView& y);
  /// Adds rows of the problem's own dtype.
  void (*add)(const TileView& x, const TileView& residual, const TileView& total);
  /// Gives each of `count` lines of chunks its `softmax_scale`.
  void (*find_softmax_scales)(const scalar::Exponentials* chunks, std::int64_t count,
                              const scalar::Exponentials* wholes, std::int64_t fibers,
                              float* scales);
  void (*find_log_softmax_biases)(const scalar::Exponentials* wholes, std::int64_t fibers,
                                  float* biases);
};

/// `apply` reads `source` and writes `target`. Each is the problem's own dtype or float32.
AffineKernels affine_kernels(DType own, DType source, DType target, FiberLayout layout);

}  // namespace tilewright::cpu
