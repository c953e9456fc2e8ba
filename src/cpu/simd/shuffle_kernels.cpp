#include "cpu/simd/shuffle_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/bytes.h"
#include "plan/hardware.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/shuffle_kernels.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {
namespace {

constexpr int kVectorBytes = sizeof(Float);
// Shuffles are cheap within this many bytes of a vector.
constexpr int kBlockBytes = 16;

// Calls `step` with starts that are kWidth apart. The last one goes back to end at `count`.
template <std::int64_t kWidth, class Step>
HWY_INLINE void overlapping_steps(std::int64_t count, const Step& step) {
  for (std::int64_t first = 0; first < count; first += kWidth)
    step(std::min(first, count - kWidth));
}

template <int kWidth>
HWY_INLINE void copy_piece(std::byte* target, const std::byte* source, std::int64_t bytes) {
  overlapping_steps<kWidth>(bytes, [&](std::int64_t at) {
    if constexpr (kWidth < kBlockBytes) {
      std::memcpy(target + at, source + at, kWidth);
    } else {
      store_lanes(load_lanes(hn::FixedTag<std::uint8_t, kWidth>(), source + at, Whole{}),
                  target + at, Whole{});
    }
  });
}

template <int kWidth = kVectorBytes>
HWY_FLATTEN void copy_pieces(const Shuffle& shuffle, const std::byte* input, std::byte* output) {
  const std::int64_t bytes = shuffle.bytes;
  if constexpr (kWidth > 1) {
    if (bytes < kWidth) {
      copy_pieces<kWidth / 2>(shuffle, input, output);
      return;
    }
  }
  const auto copy_all = [&](std::int64_t size) {
    for (const std::int64_t row : shuffle.rows) {
      copy_piece<kWidth>(output, input + row, size);
      output += size;
    }
  };
  // A size that the compiler knows leaves one load and one store.
  if (bytes == kWidth) {
    copy_all(kWidth);
  } else {
    copy_all(bytes);
  }
}

template <class Vector, class Store>
HWY_INLINE void for_each_block(Vector vector, int first, const Store& store) {
  if constexpr (sizeof vector <= kBlockBytes) {
    store(vector, first);
  } else {
    const hn::Half<hn::DFromV<Vector>> half;
    for_each_block(hn::LowerHalf(half, vector), first, store);
    for_each_block(hn::UpperHalf(half, vector), first + hn::MaxLanes(half), store);
  }
}

// Each block of a vector is a row of a square. Interleaving the rows' first half with their second,
// once for each bit of an index, transposes it.
template <int kSide, class Tag>
HWY_INLINE auto load_squares(Tag tag, const std::byte* first, const std::int64_t* rows) {
  std::array<hn::Vec<Tag>, kSide> square{};
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) square[i] = load_lanes(tag, first + rows[i], Whole{});
  HWY_UNROLL(4)
  for (int bit = 1; bit < kSide; bit *= 2) {
    const auto before = square;
    HWY_UNROLL(8)
    for (int i = 0; i < kSide / 2; ++i) {
      square[2 * i] = hn::InterleaveLower(tag, before[i], before[i + kSide / 2]);
      square[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + kSide / 2]);
    }
  }
  return square;
}

// Transposes a square whose elements are blocks.
template <class Vector, std::size_t kBlocks>
HWY_INLINE std::array<Vector, kBlocks> transpose_blocks(const std::array<Vector, kBlocks>& rows) {
  const hn::DFromV<Vector> tag;
  const auto halves = [&](Vector upper, Vector lower) HWY_ATTR {
    return std::array{hn::ConcatLowerLower(tag, lower, upper),
                      hn::ConcatUpperUpper(tag, lower, upper)};
  };
  if constexpr (kBlocks == 2) {
    return halves(rows[0], rows[1]);
  } else {
    const auto even = halves(hn::InterleaveEvenBlocks(tag, rows[0], rows[1]),
                             hn::InterleaveEvenBlocks(tag, rows[2], rows[3]));
    const auto odd = halves(hn::InterleaveOddBlocks(tag, rows[0], rows[1]),
                            hn::InterleaveOddBlocks(tag, rows[2], rows[3]));
    return {even[0], odd[0], even[1], odd[1]};
  }
}

// Loads and stores whole vectors, so a line need not stay in the cache until it is used up.
template <class Unit>
HWY_FLATTEN void transpose_vectors(const Shuffle& shuffle, const std::byte* input,
                                   std::byte* output) {
  constexpr int kSide = kBlockBytes / sizeof(Unit);
  constexpr int kBlocks = kVectorBytes / kBlockBytes;
  const hn::ScalableTag<Unit> tag;
  using Vector = hn::Vec<decltype(tag)>;
  const auto [rows, columns, bytes] = shuffle;
  overlapping_steps<kSide * kBlocks>(std::ssize(columns), [&](std::int64_t column) {
    overlapping_steps<kSide * kBlocks>(std::ssize(rows), [&](std::int64_t row) {
      std::array<std::array<Vector, kSide>, kBlocks> squares;
      HWY_UNROLL(4)
      for (int block = 0; block < kBlocks; ++block) {
        squares[block] =
            load_squares<kSide>(tag, input + column * sizeof(Unit), &rows[row + block * kSide]);
      }
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i) {
        std::array<Vector, kBlocks> blocks;
        HWY_UNROLL(4)
        for (int block = 0; block < kBlocks; ++block) blocks[block] = squares[block][i];
        blocks = transpose_blocks(blocks);
        HWY_UNROLL(4)
        for (int block = 0; block < kBlocks; ++block) {
          store_lanes(blocks[block],
                      output + row * sizeof(Unit) + columns[column + block * kSide + i], Whole{});
        }
      }
    });
  });
}

// For fewer rows or columns, it stores a block at a time.
template <class Unit, int kColumns>
HWY_FLATTEN void transpose_squares(const Shuffle& shuffle, const std::byte* input,
                                   std::byte* output) {
  constexpr int kSide = std::min<int>(kColumns, kBlockBytes / sizeof(Unit));
  const hn::FixedTag<Unit, kColumns> tag;
  const auto [rows, columns, bytes] = shuffle;
  overlapping_steps<kColumns>(std::ssize(columns), [&](std::int64_t column) {
    const std::int64_t* starts = &columns[column];
    const std::byte* from = input + column * sizeof(Unit);
    overlapping_steps<kSide>(std::ssize(rows), [&](std::int64_t row) {
      const auto square = load_squares<kSide>(tag, from, &rows[row]);
      std::byte* to = output + row * sizeof(Unit);
      HWY_UNROLL(16)
      for (int i = 0; i < kSide; ++i) {
        for_each_block(square[i], i, [&](auto block, int index) {
          store_lanes(block, to + starts[index], Whole{});
        });
      }
    });
  });
}

// Rows of a few units that follow one another, such as pixels.
template <class Unit, int kCount>
void deinterleave(const Shuffle& shuffle, const std::byte* input, std::byte* output) {
  const hn::ScalableTag<Unit> tag;
  const auto [rows, columns, bytes] = shuffle;
  overlapping_steps<hn::MaxLanes(tag)>(std::ssize(rows), [&](std::int64_t row) {
    const auto* from = reinterpret_cast<const Unit*>(input) + row * kCount;
    std::array<hn::Vec<decltype(tag)>, kCount> parts{};
    if constexpr (kCount == 2) {
      hn::LoadInterleaved2(tag, from, parts[0], parts[1]);
    } else if constexpr (kCount == 3) {
      hn::LoadInterleaved3(tag, from, parts[0], parts[1], parts[2]);
    } else {
      hn::LoadInterleaved4(tag, from, parts[0], parts[1], parts[2], parts[3]);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i)
      store_lanes(parts[i], output + columns[i] + row * sizeof(Unit), Whole{});
  });
}

template <class Unit, int kCount>
void interleave(const Shuffle& shuffle, const std::byte* input, std::byte* output) {
  const hn::ScalableTag<Unit> tag;
  const auto [rows, columns, bytes] = shuffle;
  overlapping_steps<hn::MaxLanes(tag)>(std::ssize(columns), [&](std::int64_t column) {
    const auto part = [&](int row) {
      return load_lanes(tag, input + rows[row] + column * sizeof(Unit), Whole{});
    };
    auto* to = reinterpret_cast<Unit*>(output) + column * kCount;
    if constexpr (kCount == 2) {
      hn::StoreInterleaved2(part(0), part(1), tag, to);
    } else if constexpr (kCount == 3) {
      hn::StoreInterleaved3(part(0), part(1), part(2), tag, to);
    } else {
      hn::StoreInterleaved4(part(0), part(1), part(2), part(3), tag, to);
    }
  });
}

// Whether `lines`, of as many units as there are `others`, leave no gaps, and fill a vector.
bool interleaves(std::span<const std::int64_t> lines, std::span<const std::int64_t> others,
                 std::int64_t bytes) {
  const std::int64_t step = std::ssize(others) * bytes;
  return others.size() >= 2 && others.size() <= 4 && std::ssize(lines) * bytes >= kVectorBytes &&
         std::ranges::adjacent_find(
             lines, [&](std::int64_t a, std::int64_t b) { return b - a != step; }) == lines.end();
}

// The widest vectors that the matrix fills.
template <class Unit, int kColumns = kVectorBytes / sizeof(Unit)>
ShuffleLoop pick_squares(const Shuffle& shuffle) {
  if constexpr (kColumns * sizeof(Unit) < 4 || kColumns < 2) {
    return nullptr;
  } else {
    const bool fits =
        shuffle.columns.size() >= kColumns &&
        shuffle.rows.size() >= std::min<std::size_t>(kColumns, kBlockBytes / sizeof(Unit));
    return fits ? transpose_squares<Unit, kColumns> : pick_squares<Unit, kColumns / 2>(shuffle);
  }
}

ShuffleLoop pick_block_loop(const Shuffle& shuffle) {
  if (shuffle.bytes == sizeof(SixteenBytes)) return nullptr;
  return with_unsigned_type(
      static_cast<int>(shuffle.bytes), [&]<class Unit>(Unit /*zero*/) -> ShuffleLoop {
        if constexpr (sizeof(Unit) < 8) {
          if (interleaves(shuffle.rows, shuffle.columns, shuffle.bytes)) {
            return std::array{deinterleave<Unit, 2>, deinterleave<Unit, 3>, deinterleave<Unit, 4>}
                .at(shuffle.columns.size() - 2);
          }
          if (interleaves(shuffle.columns, shuffle.rows, shuffle.bytes)) {
            return std::array{interleave<Unit, 2>, interleave<Unit, 3>, interleave<Unit, 4>}.at(
                shuffle.rows.size() - 2);
          }
        }
        if constexpr (kVectorBytes > kBlockBytes) {
          if (std::min(shuffle.rows.size(), shuffle.columns.size()) * sizeof(Unit) >= kVectorBytes)
            return transpose_vectors<Unit>;
        }
        return pick_squares<Unit>(shuffle);
      });
}

void stream_bytes(std::byte* target, const std::byte* source, std::int64_t bytes) {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(target));
  const std::int64_t head = std::min(-address & (kCacheLineBytes - 1), bytes);
  const std::int64_t end = bytes - (bytes - head) % kCacheLineBytes;
  if (head > 0) std::memcpy(target, source, head);
  for (std::int64_t at = head; at < end; at += sizeof(Float)) {
    hn::Stream(load_lanes(kFloats, source + at, Whole{}), kFloats,
               reinterpret_cast<float*>(target + at));
  }
  if (end < bytes) std::memcpy(target + end, source + end, bytes - end);
}

ShuffleLoop pick_piece_loop() { return copy_pieces<>; }
CopyLoop pick_streaming_loop() { return stream_bytes; }

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(pick_piece_loop);
HWY_EXPORT(pick_block_loop);
HWY_EXPORT(pick_streaming_loop);

ShuffleLoop piece_loop() { return HWY_DYNAMIC_DISPATCH(pick_piece_loop)(); }
ShuffleLoop block_loop(const Shuffle& shuffle) {
  return HWY_DYNAMIC_DISPATCH(pick_block_loop)(shuffle);
}
CopyLoop streaming_loop() { return HWY_DYNAMIC_DISPATCH(pick_streaming_loop)(); }

}  // namespace tilewright::cpu
#endif
