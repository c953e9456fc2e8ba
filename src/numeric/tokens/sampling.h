// How a row's token is drawn. Probabilities become integers, so their sums have no order.
#pragma once

#include <cstdint>

#include "core/problems/tokens.h"
#include "numeric/elements.h"
#include "tilewright/tokens.h"

namespace tilewright::scalar {

#include "numeric/tokens/formulas-inl.h"

/// A token's *mass* is its probability over the first one's, times this. A row's total fits 63
/// bits.
inline constexpr float kFirstMass = 0x1p38F;

TW_LANES std::uint64_t mass_of(float ratio) {
  return static_cast<std::int64_t>(ratio * kFirstMass);
}

/// Tokens are ranked by their logits, and then by lower index. An earlier one has a greater key.
using RankKey = std::uint64_t;

TW_LANES RankKey rank_key(float logit, int token) {
  const std::uint32_t bits = bits_of(logit);
  return RankKey{logit < 0 ? ~bits : bits | 0x80000000} * kMaxVocabulary +
         (kMaxVocabulary - 1 - token);
}

TW_LANES int token_of(RankKey key) {
  return kMaxVocabulary - 1 - static_cast<int>(key % kMaxVocabulary);
}

TW_LANES float logit_of(RankKey key) {
  const auto bits = static_cast<std::uint32_t>(key / kMaxVocabulary);
  return from_bits(bits >> 31 != 0 ? bits & 0x7FFFFFFF : ~bits);
}

/// value * fraction / 2^64, rounded down.
TW_LANES std::uint64_t share_of(std::uint64_t value, std::uint64_t fraction) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(value) * fraction >> 64);
}

/// The first two words of Philox4x32-10 (Salmon et al., 2011), for a key and a counter.
TW_LANES std::uint64_t random_bits(std::uint64_t seed, std::uint64_t position) {
  std::uint32_t a = position;
  std::uint32_t b = position >> 32;
  std::uint32_t c = 0;
  std::uint32_t d = 0;
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * a;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * c;
    a = second >> 32 ^ b ^ (seed + std::uint64_t{round} * 0x9E3779B9);
    c = first >> 32 ^ d ^ ((seed >> 32) + std::uint64_t{round} * 0xBB67AE85);
    b = second;
    d = first;
  }
  return std::uint64_t{b} << 32 | a;
}

/// One row's options. Any value has a meaning, as a GPU can't refuse one.
class SampledRow {
 public:
  TW_LANES SampledRow(const SampleProblem& problem, std::int64_t row) {
    const auto offsets = problem.walk.at(row);
    const auto real = [&](SampleProblem::Option which) {
      const SampleProblem::Source& source = problem.options[which];
      return source.data == nullptr ? source.real
                                    : read_float(source.data + offsets[which], source.dtype);
    };
    const auto integer = [&](SampleProblem::Option which) {
      const SampleProblem::Source& source = problem.options[which];
      return source.data == nullptr ? source.integer
                                    : read_index(source.data + offsets[which], source.dtype);
    };
    logits = problem.logits + offsets[SampleProblem::kLogits];
    token = problem.tokens + offsets[SampleProblem::kTokens];
    const float temperature = real(SampleProblem::kTemperature);
    const std::int64_t count = integer(SampleProblem::kTopK);
    top_k = count > 0 && count < problem.vocabulary ? static_cast<int>(count) : 0;
    // nvcc turns a minimum and a maximum into one saturation, which would make a NaN 0.
    const float share = real(SampleProblem::kTopP);
    top_p = share < 1 ? at_least(share, 0) : 1;
    min_p = at_most(at_least(real(SampleProblem::kMinP), 0), 1);
    if (temperature > 0 && top_k != 1) inverse_temperature = 1 / at_most(temperature, 0x1p100F);
    bits_ = random_bits(integer(SampleProblem::kSeed), integer(SampleProblem::kPosition));
  }

  [[nodiscard]] TW_LANES bool is_greedy() const { return inverse_temperature == 0; }

  /// The mass that the tokens which top-p keeps must have.
  [[nodiscard]] TW_LANES std::uint64_t nucleus_of(std::uint64_t total) const {
    const std::uint64_t mass = share_of(total, static_cast<std::uint64_t>(top_p * 0x1p64F));
    return mass > 0 ? mass : 1;
  }

  /// The tokens whose `log_ratio` is lower can't all together be needed for the nucleus. It has a
  /// margin for rounding.
  [[nodiscard]] TW_LANES float nucleus_floor(int vocabulary) const {
    return logarithm((1 - top_p) / static_cast<float>(vocabulary)) - 0.25F;
  }

  /// The token drawn is the first, by index, whose mass brings the sum above this.
  [[nodiscard]] TW_LANES std::uint64_t drawn_mass(std::uint64_t total) const {
    return share_of(total, bits_);
  }

  const std::byte* logits;
  std::byte* token;
  float inverse_temperature = 0;
  /// 0 keeps all.
  int top_k;
  float top_p;
  float min_p;

 private:
  std::uint64_t bits_;
};

}  // namespace tilewright::scalar
