// Packs a block of keys and of values as the micro-kernel's panels.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_ATTENTION_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_ATTENTION_BLOCKS_INL_H
#undef TILEWRIGHT_CPU_ATTENTION_BLOCKS_INL_H
#else
#define TILEWRIGHT_CPU_ATTENTION_BLOCKS_INL_H
#endif

#include <cmath>
#include <cstring>

#include "core/problems/attention.h"
#include "cpu/runtime/scratch.h"
#include "cpu/simd/micro_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// The keys' panels have a column for each key, and the values' a column for each channel.
template <class Format>
class PackedBlock {
 public:
  static constexpr std::int64_t kValueWords = Format::words_in(kBlockKeys);

  PackedBlock(const AttentionProblem& problem, const QueryTile& tile)
      : problem_(problem),
        tile_(tile),
        width_(Format::kIsInteger ? stored_bytes(problem.head_dim, Format::kElement)
                                  : problem.head_dim),
        key_words_(Format::words_in(width_)),
        keys_(words_of(key_room_, kBlockKeys * key_words_)),
        values_(words_of(value_room_, round_up(width_, kCpuStep) * kValueWords)) {
    clear_around(0, width_, kValueWords, values_);
  }

  /// Packs the strips of a block that the tile sees any of.
  void pack(int block) {
    const KeyRange seen = tile_.any.in_block(block);
    packed_ = {.first = seen.first / kStripKeys * kStripKeys,
               .end = static_cast<int>(round_up(seen.end, Format::kPieceDepth))};
    for (int key = packed_.first; key < seen.end; key += kStripKeys) {
      const auto [page, token] = problem_.slot_of(tile_.sequence, block * kBlockKeys + key);
      const auto strip = [&](const Heads& heads) { return heads.at(page, token, tile_.kv_head); };
      const Pages& pages = problem_.pages;
      if constexpr (Format::kIsInteger) {
        pack_codes(key, strip(pages.keys), strip(pages.values), strip(pages.scales));
      } else {
        pack_floats(key, std::min(seen.end - key, int{kStripKeys}), strip(pages.keys),
                    strip(pages.values));
      }
    }
    clear_around(packed_.first, seen.end, key_words_, keys_);
  }

  /// The keys, counted from the block's first, whose values have been packed.
  [[nodiscard]] KeyRange packed() const { return packed_; }
  /// The channels that a key is multiplied over.
  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] std::int64_t key_words() const { return key_words_; }
  [[nodiscard]] const std::uint32_t* keys(std::int64_t first) const {
    return keys_ + first * key_words_;
  }
  [[nodiscard]] std::uint32_t* values(std::int64_t channel, int first_key) const {
    return values_ + place_in_panels(channel, kValueWords) +
           first_key * Format::kPieceWords / Format::kPieceDepth * kPanelColumns;
  }
  [[nodiscard]] const float* key_scales() const { return scales_[0].data(); }
  [[nodiscard]] const float* value_scales() const { return scales_[1].data(); }

  /// A weight of 0 wouldn't hide a value that isn't finite. This sets each of a key's to 0, and
  /// calls `found(channel)`.
  template <class Found>
  void scrub(int key, const Found& found) {
    for (int channel = 0; channel < width_; channel += kLanes) {
      std::uint32_t* words = values(channel, key);
      if (hn::AllTrue(kFloats, hn::IsFinite(from_bits(hn::Load(kWords, words))))) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        if (std::isfinite(std::bit_cast<float>(words[lane]))) continue;
        words[lane] = 0;
        found(channel + lane);
      }
    }
  }

 private:
  static std::uint32_t* words_of(Buffer& room, std::int64_t count) {
    return reinterpret_cast<std::uint32_t*>(room.reserve(count));
  }

  static HWY_INLINE void copy_codes(const std::byte* source, std::uint32_t* target) {
    prefetch_ahead(source, 1);
    const auto expanded = Format::expand_b(load_lanes(kWords, source, Whole{}));
    for (int i = 0; i < Format::kExpansion; ++i)
      hn::Store(expanded[i], kWords, target + i * kPanelColumns);
  }

  HWY_INLINE void pack_codes(int first, const std::byte* keys, const std::byte* values,
                             const std::byte* scales) {
    const int width = width_;
    for (int key = 0; key < kStripKeys; key += kLanes) {
      std::uint32_t* target = keys_ + place_in_panels(first + key, key_words_);
      for (int channel = 0; channel < width;
           channel += 4, target += Format::kExpansion * kPanelColumns)
        copy_codes(keys + CpuStrip::key_code(key, channel), target);
    }
    std::uint32_t* strip = this->values(0, first);
    for (int key = 0; key < kStripKeys; key += 4, strip += Format::kExpansion * kPanelColumns) {
      for (int channel = 0; channel < width; channel += kLanes)
        copy_codes(values + CpuStrip::value_code(key, channel, width),
                   strip + place_in_panels(channel, kValueWords));
    }
    constexpr int kBytes = kStripKeys * sizeof(float);
    for (int i = 0; i < 2; ++i) std::memcpy(&scales_[i][first], scales + i * kBytes, kBytes);
  }

  HWY_INLINE void pack_floats(int first, int count, const std::byte* keys,
                              const std::byte* values) {
    const Pages& pages = problem_.pages;
    pack_into<Format>({.data = keys,
                       .line_stride = pages.keys.token_stride,
                       .depth_stride = pages.keys.channel_stride,
                       .count = count,
                       .depth = width_},
                      key_words_, first, keys_);
    pack_into<Format>({.data = values,
                       .line_stride = pages.values.channel_stride,
                       .depth_stride = pages.values.token_stride,
                       .count = width_,
                       .depth = count},
                      kValueWords, 0, this->values(0, first));
  }

  HWY_ALIGN std::array<std::array<float, kBlockKeys>, 2> scales_{};
  const AttentionProblem& problem_;
  const QueryTile& tile_;
  int width_;
  std::int64_t key_words_;
  Buffer key_room_;
  Buffer value_room_;
  std::uint32_t* keys_;
  std::uint32_t* values_;
  KeyRange packed_;
};

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
