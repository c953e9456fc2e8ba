// How a replayed core summarizes what is in its buffers, and merges along the canonical tree.
#pragma once

#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "ascend/replay/buffer.h"
#include "numeric/reduce/results.h"
#include "plan/ascend/fibers.h"

namespace tilewright::ascend {

/// An extreme, with the element's own bits, since the core can't go back for them.
struct Winner {
  scalar::Candidate candidate;
  std::uint64_t bits = 0;
};

inline Winner merge(const Winner& a, const Winner& b) {
  return scalar::merge(a.candidate, b.candidate).index == a.candidate.index ? a : b;
}

/// Sign-extends or zero-extends an integer or a boolean.
inline std::uint64_t widen_integer(const std::byte* element, DType dtype) {
  return with_unsigned_type(size_of(dtype), [&]<class Unsigned>(Unsigned) -> std::uint64_t {
    const auto bits = read_element<Unsigned>(element);
    if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
    if (!is_signed_integer(dtype)) return bits;
    return static_cast<std::uint64_t>(
        std::int64_t{std::bit_cast<std::make_signed_t<Unsigned>>(bits)});
  });
}

/// The key of a Candidate.
inline std::int64_t key_of(const std::byte* element, DType dtype, bool smallest) {
  std::int64_t key = 0;
  if (is_float(dtype)) {
    const float value = scalar::read_float(element, dtype);
    if (std::isnan(value)) return std::numeric_limits<std::int64_t>::max();
    key = scalar::bits_of(std::abs(value));
    if (value < 0) key = -key;
  } else {
    const std::uint64_t bias = dtype == DType::kUInt64 ? std::uint64_t{1} << 63 : 0;
    key = static_cast<std::int64_t>(widen_integer(element, dtype) ^ bias);
  }
  return smallest ? ~key : key;
}

/// Folds `term(0)` to `term(count - 1)` by halves in the scratch, padded to a chunk with zeros.
template <class Term>
float fold_chunk(Buffer& scratch, std::int64_t count, const Term& term) {
  std::byte* terms = scratch.next().write_vector(0, 4 * kChunkLength);
  for (std::int64_t i = 0; i < kChunkLength; ++i)
    write_element<float>(terms + 4 * i, i < count ? term(i) : 0.0F);
  return scalar::fold_halves<kChunkLength>(
      [&](int i) { return read_element<float>(terms + 4 * i); });
}

template <class Value>
float max_of(std::int64_t count, const Value& value) {
  float maximum = scalar::kLowestMax;
  for (std::int64_t i = 0; i < count; ++i) maximum = scalar::at_least(value(i), maximum);
  return maximum;
}

/// Of a chunk of `count` floats.
template <class Summary, class Value>
Summary summarize_chunk(Statistic statistic, Buffer& scratch, std::int64_t count,
                        const Value& value) {
  const auto fold = [&](const auto& term) {
    return fold_chunk(scratch, count, [&](std::int64_t i) { return term(value(i)); });
  };
  if constexpr (std::is_same_v<Summary, scalar::Exponentials>) {
    const float maximum = max_of(count, value);
    return {.maximum = maximum,
            .sum = fold([&](float x) { return scalar::exp_of_nonpositive(x - maximum); })};
  } else if constexpr (std::is_same_v<Summary, scalar::Moments>) {
    const float sum = fold(std::identity());
    const float mean = sum / static_cast<float>(count);
    float common = count > 0 ? value(0) : 0;
    for (std::int64_t i = 1; i < count; ++i) common = value(i) == common ? common : 0;
    return scalar::chunk_moments(static_cast<float>(count), sum,
                                 fold([&](float x) { return scalar::square(x - mean); }), common);
  } else {
    return {statistic == Statistic::kSquares ? fold(scalar::square) : fold(std::identity())};
  }
}

/// A level has a summary for each fiber of a tile. Two levels that stand for as many leaves merge.
template <class Summary>
class SummaryStack {
 public:
  SummaryStack(Buffer& buffer, const FiberTiles& tiles, std::int64_t fibers)
      : buffer_(buffer.next()), level_bytes_(tiles.slot_bytes()), fibers_(fibers) {}

  /// Where the next leaf goes, before `push`.
  [[nodiscard]] std::int64_t top() const { return depth_ * level_bytes_; }
  void put(std::int64_t fiber, const Summary& summary) { buffer_.put(fiber, summary, top()); }

  void push() {
    ++depth_;
    for (int merges = std::countr_one(leaves_++); merges > 0; --merges) merge_top();
  }

  /// Leaves the summaries of all leaves at the start of the buffer.
  void finish() {
    for (std::int64_t fiber = 0; leaves_ == 0 && fiber < fibers_; ++fiber) put(fiber, {});
    while (depth_ > 1) merge_top();
  }

 private:
  void merge_top() {
    --depth_;
    const std::int64_t below = top() - level_bytes_;
    for (std::int64_t fiber = 0; fiber < fibers_; ++fiber) {
      buffer_.put(fiber,
                  merge(buffer_.get<Summary>(fiber, below), buffer_.get<Summary>(fiber, top())),
                  below);
    }
  }

  Buffer& buffer_;
  std::int64_t level_bytes_;
  std::int64_t fibers_;
  std::int64_t depth_ = 0;
  std::uint64_t leaves_ = 0;
};

}  // namespace tilewright::ascend
