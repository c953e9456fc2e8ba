// Rotary position embeddings (RoPE). docs/attention.md gives each contract.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tilewright/call.h"
#include "tilewright/tensor.h"

namespace tilewright {

/// How a model stretches its context. The fields mean what those of a transformers config do.
struct RopeScaling {
  enum class Kind : std::uint8_t { kNone, kLinear, kLlama3, kYarn, kLongRope };

  Kind kind = Kind::kNone;
  /// Required by kLinear and kLlama3. Otherwise it is the table's length over the original one.
  std::optional<double> factor{};
  /// Required by kLlama3 and kLongRope. For kYarn it is the table's length by default.
  std::optional<double> original_max_position_embeddings{};

  // For kLlama3.
  double low_freq_factor = 1;
  double high_freq_factor = 4;

  /// For kYarn and kLongRope: multiplies the whole table. By default it follows from `factor`.
  std::optional<double> attention_factor{};

  // For kYarn.
  double beta_fast = 32;
  double beta_slow = 1;
  double mscale = 0;
  double mscale_all_dim = 0;
  bool truncate = true;

  // For kLongRope, one for each pair. A table longer than the original takes the long ones.
  std::vector<double> short_factor{};
  std::vector<double> long_factor{};
};

struct RopeTableOptions {
  double base = 10000;
  RopeScaling scaling{};
};

/// Returns [length, rotary_dim]: for each position, its pairs' cosines and then their sines. The
/// bits are the same on every machine.
std::vector<float> rope_table(std::int64_t length, std::int64_t rotary_dim,
                              const RopeTableOptions& options = {});

struct RopeOptions {
  /// Pairs are neighbours, and not one channel from each half.
  bool interleaved = false;
};

/// Turns each head of x [..., T, H, D] by its token's row of `table`. `y` may be the view that x
/// is.
void rope(const Tensor& x, const Tensor& table, const Tensor& positions, const MutableTensor& y,
          const RopeOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_rope(const Tensor& x, const Tensor& table, const Tensor& positions,
                                   const RopeOptions& options = {});

}  // namespace tilewright
