// Seeded attention and RoPE. Floats take Hopper's rounding, so all devices agree.
#pragma once

#include "random_call.h"

namespace tilewright {

class RandomAttention : public RandomCall {
 public:
  static constexpr unsigned kSeeds = 120;

  RandomAttention(unsigned seed, Size size)
      : RandomCall(seed, size),
        sequences_(up_to(2)),
        kv_heads_(1 + below(2)),
        heads_(kv_heads_ * pick({1, 2, 4, 7})),
        channels_(pick({5, 32, 64, 80, 128, 128, 200, 256})),
        keys_(chance(2) ? near_edge(up_to(9)) : 500 + below(is_large() ? 4000 : 1200)),
        queries_(ceil_div(up_to(is_large() ? 11 : 8) * 64, sequences_ * heads_ * channels_)),
        kv_dtype_(pick({DType::kInt8, DType::kInt8, DType::kFloat16, DType::kBFloat16})),
        scoring_{.causal = !chance(3),
                 .scale = pick({0.01F, 0.05F}),
                 .window = chance(3) ? std::optional(up_to(10)) : std::nullopt,
                 .softcap = chance(4) ? std::optional(6.0F) : std::nullopt,
                 .precision = Precision::kHopper},
        sinks_(chance(3) ? place({heads_}, any_float()) : Optional()) {
    if (chance(2)) {
      make_dense();
    } else {
      make_paged();
    }
  }

 private:
  void make_dense() {
    const DType dtype = kv_dtype_ == DType::kInt8 || chance(4) ? any_float() : kv_dtype_;
    const Dims shape{sequences_, keys_, kv_heads_, channels_};
    const auto maybe = [&](std::int64_t most) {
      return chance(2) ? place_indices({sequences_}, [&](std::int64_t) { return below(most + 1); })
                       : Optional();
    };
    finish([this, q = place({sequences_, queries_, heads_, channels_}, any_float(), chance(8)),
            k = place(shape, dtype, chance(8)), v = place(shape, dtype), starts = maybe(keys_ / 4),
            lengths = maybe(keys_ - keys_ / 4), queries = maybe(queries_)] {
      return prepare_attention(view(q), view(k), view(v),
                               {.causal = scoring_.causal,
                                .scale = scoring_.scale,
                                .window = scoring_.window,
                                .softcap = scoring_.softcap,
                                .sinks = view(sinks_),
                                .kv_starts = view(starts),
                                .kv_lengths = view(lengths),
                                .q_lengths = view(queries),
                                .kv_dtype = kv_dtype_,
                                .precision = scoring_.precision});
    });
  }

  // Sequences share the pages of one full cache. Its layout is its device's, so it lies apart.
  void make_paged() {
    const std::int64_t page_size = pick({16, 48, 64, 256});
    const KVCacheSpec spec{.pages = ceil_div(keys_, page_size),
                           .kv_heads = kv_heads_,
                           .head_dim = channels_,
                           .dtype = kv_dtype_,
                           .page_size = page_size};
    const Dims shape{spec.pages * page_size, kv_heads_, channels_};
    finish([this, spec, q = place({sequences_ * queries_, heads_, channels_}, any_float()),
            k = place(shape, any_float()), v = place(shape, any_float()),
            slots = place_indices({shape[0]}, [](std::int64_t token) { return token; }),
            table = place_indices({sequences_, spec.pages},
                                  [&](std::int64_t) { return below(spec.pages); }),
            queries = place_indices(
                {sequences_}, [&](std::int64_t) { return pick({below(2), queries_, queries_}); }),
            lengths = place_indices({sequences_},
                                    [&](std::int64_t) { return pick({keys_, below(keys_)}); })] {
      const KVCache& cache = cache_.emplace(spec, view(q).device());
      append_kv(cache, view(k), view(v), view(slots));
      PagedAttentionOptions options = scoring_;
      options.sinks = view(sinks_);
      return prepare_paged_attention(view(q), cache, view(table), view(queries), view(lengths),
                                     options);
    });
  }

  std::int64_t sequences_;
  std::int64_t kv_heads_;
  std::int64_t heads_;
  std::int64_t channels_;
  std::int64_t keys_;
  std::int64_t queries_;
  DType kv_dtype_;
  PagedAttentionOptions scoring_;
  Optional sinks_;
  std::optional<KVCache> cache_;
};

class RandomRope : public RandomCall {
 public:
  static constexpr unsigned kSeeds = 200;

  RandomRope(unsigned seed, Size size) : RandomCall(seed, size) {
    const auto channels = pick<std::int64_t>({64, 128, 2 + below(255)});
    const std::int64_t rotary_dim = chance(2) ? channels / 2 * 2 : 2 + 2 * below(channels / 2);
    const Dims tokens = chance(2) ? Dims{up_to(is_large() ? 11 : 6)} : Dims{up_to(2), up_to(5)};
    const Place x = place(tokens.append(up_to(4)).append(channels), any_float(), chance(4));
    finish(
        [this, x, table = place({50, rotary_dim}, DType::kFloat32), interleaved = chance(2),
         positions = place_indices(chance(2) ? tokens : Dims{tokens.back()},
                                   [&](std::int64_t) { return below(50); })] {
          return prepare_rope(view(x), view(table), view(positions), {.interleaved = interleaved});
        },
        chance(3) ? std::vector{x} : std::vector<Place>{});
  }
};

}  // namespace tilewright
