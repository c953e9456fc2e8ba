// RoPE's table of cosines and sines, with the scalings that stretch a model's context.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/float_mode.h"
#include "core/problems/attention.h"
#include "numeric/attention/doubles.h"
#include "ops/arguments.h"
#include "tilewright/rope.h"

namespace tilewright {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Each pair's angle from one position to the next, and what multiplies the whole table.
class Frequencies {
 public:
  Frequencies(const Arguments& arguments, std::int64_t length, std::int64_t pairs,
              const RopeTableOptions& options)
      : arguments_(arguments),
        scaling_(options.scaling),
        length_(static_cast<double>(std::max<std::int64_t>(length, 1))),
        log_base_(doubles::log(positive("base", options.base))),
        angles_(pairs) {
    for (std::int64_t pair = 0; pair < pairs; ++pair)
      angles_[pair] =
          doubles::exp(-log_base_ * static_cast<double>(pair) / static_cast<double>(pairs));
    switch (scaling_.kind) {
      case RopeScaling::Kind::kNone:
        break;
      case RopeScaling::Kind::kLinear:
        slow_down(positive("factor", scaling_.factor), [](std::size_t) { return 1.0; });
        break;
      case RopeScaling::Kind::kLlama3:
        scale_as_llama3();
        break;
      case RopeScaling::Kind::kYarn:
        scale_as_yarn();
        break;
      case RopeScaling::Kind::kLongRope:
        scale_as_longrope();
        break;
    }
  }

  [[nodiscard]] const std::vector<double>& angles() const { return angles_; }
  [[nodiscard]] double gain() const { return gain_; }

 private:
  [[nodiscard]] double positive(std::string_view name, std::optional<double> value) const {
    constexpr double kLargest = 1e30;
    if (!value) arguments_.fail(name, "be given for this scaling", "none");
    if (std::isnan(*value) || *value < 1 / kLargest || *value > kLargest)
      arguments_.fail(name, "be from 1e-30 to 1e30", fmt::to_string(*value));
    return *value;
  }

  [[nodiscard]] double original_length(std::optional<double> otherwise = {}) const {
    const auto& given = scaling_.original_max_position_embeddings;
    return positive("original_max_position_embeddings", given ? given : otherwise);
  }

  // Moves each pair its `share`, from 0 to 1, of the way to turning `factor` times as slowly.
  template <class Share>
  void slow_down(double factor, const Share& share) {
    for (std::size_t pair = 0; pair < angles_.size(); ++pair) {
      const double part = std::clamp(share(pair), 0.0, 1.0);
      angles_[pair] = angles_[pair] / factor * part + angles_[pair] * (1 - part);
    }
  }

  // By the turns that a pair makes in the original context.
  void scale_as_llama3() {
    const double original = original_length();
    const double few = positive("low_freq_factor", scaling_.low_freq_factor);
    const double many = positive("high_freq_factor", scaling_.high_freq_factor);
    if (many < few)
      arguments_.fail("high_freq_factor", "be at least low_freq_factor", fmt::to_string(many));
    slow_down(positive("factor", scaling_.factor), [&](std::size_t pair) {
      const double turns = original * angles_[pair] / kTurn;
      return turns >= many ? 0 : (many - turns) / (many - few);
    });
  }

  // Along a ramp between the pairs that make beta_fast and beta_slow turns.
  void scale_as_yarn() {
    const double original = original_length(length_);
    const double factor = positive("factor", scaling_.factor.value_or(length_ / original));
    if (log_base_ <= 0) arguments_.fail("base", "be over 1 for YaRN", "1 or less");
    const auto pairs = static_cast<double>(angles_.size());
    const auto pair_with = [&](double turns) {
      return pairs * doubles::log(original / (turns * kTurn)) / log_base_;
    };
    const double fast = pair_with(positive("beta_fast", scaling_.beta_fast));
    const double slow = pair_with(positive("beta_slow", scaling_.beta_slow));
    const double low = std::max(scaling_.truncate ? std::floor(fast) : fast, 0.0);
    const double high = std::min(scaling_.truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
    const double width = high == low ? 0.001 : high - low;
    slow_down(factor, [&](std::size_t pair) { return (static_cast<double>(pair) - low) / width; });

    const auto growth = [&](double rate) {
      return factor <= 1 ? 1 : 0.1 * rate * doubles::log(factor) + 1;
    };
    const bool has_rates = scaling_.mscale != 0 && scaling_.mscale_all_dim != 0;
    set_gain(has_rates ? growth(scaling_.mscale) / growth(scaling_.mscale_all_dim) : growth(1));
  }

  void scale_as_longrope() {
    const double original = original_length();
    const bool is_long = length_ > original;
    const std::string_view name = is_long ? "long_factor" : "short_factor";
    const std::vector<double>& factors = is_long ? scaling_.long_factor : scaling_.short_factor;
    if (factors.size() != angles_.size()) {
      arguments_.fail(name, fmt::format("have {} numbers, one for each pair", angles_.size()),
                      std::to_string(factors.size()));
    }
    for (std::size_t pair = 0; pair < angles_.size(); ++pair)
      angles_[pair] /= positive(name, factors[pair]);
    const double factor = positive("factor", scaling_.factor.value_or(length_ / original));
    set_gain(factor <= 1 ? 1 : std::sqrt(1 + doubles::log(factor) / doubles::log(original)));
  }

  void set_gain(double otherwise) {
    gain_ = positive("attention_factor", scaling_.attention_factor.value_or(otherwise));
  }

  const Arguments& arguments_;
  const RopeScaling& scaling_;
  double length_;
  double log_base_;
  std::vector<double> angles_;
  double gain_ = 1;
};

}  // namespace

std::vector<float> rope_table(std::int64_t length, std::int64_t rotary_dim,
                              const RopeTableOptions& options) {
  const DefaultFloatEnvironment environment;
  const Arguments arguments("rope_table");
  if (rotary_dim < 2 || rotary_dim > kMaxHeadDim || rotary_dim % 2 != 0)
    arguments.fail("rotary_dim", fmt::format("be even, and from 2 to {}", kMaxHeadDim),
                   std::to_string(rotary_dim));
  constexpr std::int64_t kMaxEntries = std::int64_t{1} << 31;
  if (length < 0 || length > kMaxEntries / rotary_dim)
    arguments.fail("length", fmt::format("be from 0 to {}", kMaxEntries / rotary_dim),
                   std::to_string(length));
  const std::int64_t pairs = rotary_dim / 2;
  const Frequencies frequencies(arguments, length, pairs, options);
  std::vector<float> table(length * rotary_dim);
  for (std::int64_t position = 0; position < length; ++position) {
    float* row = &table[position * rotary_dim];
    for (std::int64_t pair = 0; pair < pairs; ++pair) {
      const auto [cosine, sine] =
          doubles::cosine_and_sine(static_cast<double>(position) * frequencies.angles()[pair]);
      row[pair] = static_cast<float>(cosine * frequencies.gain());
      row[pairs + pair] = static_cast<float>(sine * frequencies.gain());
    }
  }
  return table;
}

}  // namespace tilewright
