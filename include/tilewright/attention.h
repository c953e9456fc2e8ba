// Attention, and the paged cache of keys and values. docs/attention.md gives each contract.
//
// Lengths, page numbers, slots and positions are int32 or int64 tensors on the call's device. A bad
// one throws ArgumentError on the CPU, before anything is written. A GPU can't report it, and stays
// within the call's own tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/call.h"
#include "tilewright/device.h"
#include "tilewright/dtype.h"
#include "tilewright/tensor.h"

namespace tilewright {

inline constexpr int kMaxHeadDim = 256;

struct KVCacheSpec {
  std::int64_t pages = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// int8, float16 or bfloat16.
  DType dtype = DType::kInt8;
  /// The tokens in a page: a multiple of 16.
  std::int64_t page_size = 64;
};

/// One layer's keys and values. It is a handle: copies share the memory.
class KVCache {
 public:
  /// Owns its memory, which needs no clearing.
  explicit KVCache(const KVCacheSpec& spec, Device device = {});
  /// In the caller's memory, which is contiguous, aligned to 16 bytes, and as `storage_for` says.
  KVCache(const KVCacheSpec& spec, const MutableTensor& storage);

  /// uint8 [pages, kv_heads, bytes]. Throws ArgumentError if there can be no such cache.
  static Spec storage_for(const KVCacheSpec& spec);

  [[nodiscard]] const KVCacheSpec& spec() const { return spec_; }
  /// Whole pages may be copied, on one kind of device. What is inside them is private.
  [[nodiscard]] const MutableTensor& storage() const { return storage_; }

 private:
  KVCacheSpec spec_;
  std::optional<DeviceBuffer> memory_;
  MutableTensor storage_;
};

struct PagedAttentionOptions {
  /// A query sees no key after its own. The last query's own key is the last.
  bool causal = false;
  /// By default, 1 / sqrt(D).
  std::optional<float> scale{};
  /// A query sees only keys that are fewer than this many places from its own.
  std::optional<std::int64_t> window{};
  /// Scores become softcap * tanh(score / softcap).
  std::optional<float> softcap{};
  /// [H]: the score of one more key for each head, whose value is zero.
  std::optional<Tensor> sinks{};
  Precision precision = Precision::kStrict;
};

struct AttentionOptions {
  // These five and `precision` are as above.
  bool causal = false;
  std::optional<float> scale{};
  std::optional<std::int64_t> window{};
  std::optional<float> softcap{};
  std::optional<Tensor> sinks{};
  /// [B]: the keys to skip. By default none.
  std::optional<Tensor> kv_starts{};
  /// [B]: the keys that follow those. By default all.
  std::optional<Tensor> kv_lengths{};
  /// [B]: the queries before the right padding, which gives zeros. By default all.
  std::optional<Tensor> q_lengths{};
  /// What keys and values are rounded to, as a cache would. By default their own dtype, or float16
  /// for float32.
  std::optional<DType> kv_dtype{};
  Precision precision = Precision::kStrict;
};

struct RopeAppendKvOptions {
  /// [D]: each head of q, or of k, first goes through `rms_norm` with this weight.
  std::optional<Tensor> q_weight{};
  std::optional<Tensor> k_weight{};
  float eps = 1e-6F;
  bool interleaved = false;
};

/// q [B, T, H, D] over k and v [B, S, Hkv, D]. `y` has the shape and dtype of q.
void attention(const Tensor& q, const Tensor& k, const Tensor& v, const MutableTensor& y,
               const AttentionOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const AttentionOptions& options = {});

/// q [tokens, H, D] holds each sequence's `q_lengths` queries in turn. Row b of `page_table` lists
/// the pages of sequence b, which has `kv_lengths[b]` keys.
void paged_attention(const Tensor& q, const KVCache& cache, const Tensor& page_table,
                     const Tensor& q_lengths, const Tensor& kv_lengths, const MutableTensor& y,
                     const PagedAttentionOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_paged_attention(const Tensor& q, const KVCache& cache,
                                              const Tensor& page_table, const Tensor& q_lengths,
                                              const Tensor& kv_lengths,
                                              const PagedAttentionOptions& options = {});

/// Stores k and v [tokens, Hkv, D]. A token's slot is page * page_size + its place in that page, or
/// -1 to leave it out. The Call has no outputs.
void append_kv(const KVCache& cache, const Tensor& k, const Tensor& v, const Tensor& slots,
               const Context& context = {});
std::unique_ptr<Call> prepare_append_kv(const KVCache& cache, const Tensor& k, const Tensor& v,
                                        const Tensor& slots);

/// From a QKV product's result [tokens, (H + 2 Hkv) D] to the cache and to `q` [tokens, H, D], in
/// one pass. It gives the bits of `rms_norm`, `rope` and `append_kv`.
void rope_append_kv(const Tensor& qkv, const KVCache& cache, const Tensor& slots,
                    const Tensor& table, const Tensor& positions, const MutableTensor& q,
                    const RopeAppendKvOptions& options = {}, const Context& context = {});
std::unique_ptr<Call> prepare_rope_append_kv(const Tensor& qkv, const KVCache& cache,
                                             const Tensor& slots, const Tensor& table,
                                             const Tensor& positions,
                                             const RopeAppendKvOptions& options = {});

}  // namespace tilewright
