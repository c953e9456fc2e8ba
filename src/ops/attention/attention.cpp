// Dense and paged attention, which are one problem.

#include <fmt/format.h>

#include <cmath>
#include <memory>
#include <numbers>

#include "core/float_mode.h"
#include "ops/attention/operands.h"
#include "ops/operator_call.h"
#include "plan/attention/tiling.h"

namespace tilewright {
namespace {

// What both forms have: q, the result, and how scores are made.
class AttentionCall : public OperatorCall {
 public:
  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 protected:
  AttentionCall(std::string_view op, const Tensor& q, int rank)
      : OperatorCall(op), result_{.shape = q.shape(), .dtype = q.dtype()} {
    arguments().add("q", q, kFloatDTypes);
    if (q.rank() != rank) {
      arguments().fail("q", rank == 4 ? "have shape [B, T, H, D]" : "have shape [tokens, H, D]",
                       to_string(q.shape()));
    }
    problem_.op = op;
    problem_.q = heads_of(q);
    problem_.head_dim = checked_head_dim(arguments(), "q", q);
    checked_count(arguments(), "q", q.size() / problem_.head_dim, "heads in all");
    problem_.tokens = checked_count(arguments(), "q", q.shape()[rank - 3], "tokens");
    heads_ = checked_count(arguments(), "q", q.shape()[rank - 2], "heads");
  }

  void set_kv_heads(std::string_view name, std::int64_t kv_heads) {
    if (heads_ != 0 && (kv_heads == 0 || heads_ % kv_heads != 0)) {
      arguments().fail(name, fmt::format("have a number of heads that divides q's {}", heads_),
                       std::to_string(kv_heads));
    }
    if (result_.shape.product() == 0) return;
    problem_.kv_heads = static_cast<int>(kv_heads);
    problem_.group = Divisor(heads_ / kv_heads);
  }

  template <class Options>
  void set_scoring(const Options& options) {
    const DefaultFloatEnvironment environment;
    constexpr int kEverything = 2 * kMaxPositions;
    if (options.window && *options.window < 1)
      arguments().fail("window", "be at least 1", std::to_string(*options.window));
    problem_.before = static_cast<int>(std::min<std::int64_t>(options.window.value_or(kEverything),
                                                              kEverything)) -
                      1;
    problem_.after = options.causal ? 0 : problem_.before;

    const float scale =
        options.scale.value_or(static_cast<float>(1 / std::sqrt(problem_.head_dim)));
    if (!(scale >= 0) || std::isinf(scale))
      arguments().fail("scale", "be finite and not negative", fmt::to_string(scale));
    problem_.scale = scale * std::numbers::log2e_v<float>;
    if (options.softcap) {
      constexpr float kLargest = 1e6F;
      if (!(*options.softcap >= 1 / kLargest && *options.softcap <= kLargest))
        arguments().fail("softcap", "be from 1e-6 to 1e6", fmt::to_string(*options.softcap));
      problem_.scale = scale / *options.softcap;
      problem_.cap = *options.softcap * std::numbers::log2e_v<float>;
    }
    problem_.sinks = add_floats(arguments(), "sinks", options.sinks, heads_, "head of q");
    problem_.hopper = options.precision == Precision::kHopper;
  }

  [[nodiscard]] AttentionProblem& problem() { return problem_; }
  [[nodiscard]] AttentionProblem problem_for(Outputs outputs) const {
    AttentionProblem whole = problem_;
    whole.y = heads_of(outputs[0]);
    return whole;
  }

 private:
  Spec result_;
  AttentionProblem problem_;
  int heads_ = 0;
};

class PagedCall final : public AttentionCall {
 public:
  PagedCall(const Tensor& q, const KVCache& cache, const Tensor& page_table,
            const Tensor& q_lengths, const Tensor& kv_lengths, const PagedAttentionOptions& options)
      : AttentionCall("paged_attention", q, 3) {
    AttentionProblem& own = problem();
    own.pages = add_cache(arguments(), cache);
    own.page_size = Divisor(own.pages.size);
    if (own.head_dim != cache.spec().head_dim) {
      arguments().fail("q",
                       fmt::format("have heads of the cache's {} channels", cache.spec().head_dim),
                       "shape " + to_string(q.shape()));
    }
    set_kv_heads("cache", cache.spec().kv_heads);
    arguments().add("page_table", page_table, kIndexDTypes);
    if (page_table.rank() != 2)
      arguments().fail("page_table", "have shape [sequences, pages]",
                       to_string(page_table.shape()));
    own.page_table = indices_of(page_table);
    own.sequences = checked_count(arguments(), "page_table", page_table.shape()[0], "sequences");
    const std::int64_t pages =
        checked_count(arguments(), "page_table", page_table.shape()[1], "pages in a row");
    own.extents.capacity =
        checked_count(arguments(), "page_table", pages * own.pages.size, "keys in a row's pages");
    own.q_lengths =
        add_indices(arguments(), "q_lengths", q_lengths, own.sequences, "row of page_table");
    own.extents.lengths =
        add_indices(arguments(), "kv_lengths", kv_lengths, own.sequences, "row of page_table");
    set_scoring(options);
  }

 private:
  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    refuse_ascend(arguments(), platform);
    const AttentionProblem whole = problem_for(outputs);
    return describe(whole, plan_attention(whole, platform), platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const AttentionProblem whole = problem_for(outputs);
    const AttentionTiling tiling = plan_attention(whole, dispatcher.platform());
    dispatcher.run(whole, tiling, dispatcher.workspace(tiling.workspace));
  }
};

// Keys and values are read where they lie if they can be. Otherwise they first go to a cache in the
// workspace, which has a page for each sequence.
class DenseCall final : public AttentionCall {
 public:
  DenseCall(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options)
      : AttentionCall("attention", q, 4) {
    AttentionProblem& own = problem();
    arguments().add("k", k, kFloatDTypes);
    arguments().add("v", v, std::array{k.dtype()});
    if (k.rank() != 4 || k.shape()[0] != q.shape()[0] || k.shape()[3] != own.head_dim) {
      arguments().fail("k",
                       fmt::format("have shape [{}, S, Hkv, {}], for q of shape {}", q.shape()[0],
                                   own.head_dim, to_string(q.shape())),
                       to_string(k.shape()));
    }
    if (v.shape() != k.shape())
      arguments().fail("v", "have the shape of k, " + to_string(k.shape()), to_string(v.shape()));
    set_kv_heads("k", k.shape()[2]);
    own.sequences = checked_count(arguments(), "q", q.shape()[0], "sequences");
    const int keys = checked_count(arguments(), "k", k.shape()[1], "keys in a sequence");
    own.extents = {.starts = add_indices(arguments(), "kv_starts", options.kv_starts, own.sequences,
                                         "sequence"),
                   .lengths = add_indices(arguments(), "kv_lengths", options.kv_lengths,
                                          own.sequences, "sequence"),
                   .capacity = keys};
    own.q_lengths =
        add_indices(arguments(), "q_lengths", options.q_lengths, own.sequences, "sequence");
    own.pages = {.keys = heads_of(k),
                 .values = heads_of(v),
                 .scales = {},
                 .count = own.sequences,
                 .size = keys};
    set_scoring(options);

    const DType stored =
        options.kv_dtype.value_or(k.dtype() == DType::kFloat32 ? DType::kFloat16 : k.dtype());
    arguments().check_dtype("kv_dtype", stored, kCacheDTypes);
    // A page is a whole number of the longest copies that it has room for.
    const std::int64_t piece =
        std::clamp<std::int64_t>(power_of_two_from(keys), kStripKeys, kBlockKeys);
    cache_ = {.pages = own.sequences,
              .kv_heads = own.kv_heads,
              .head_dim = own.head_dim,
              .dtype = stored,
              .page_size = round_up(keys, piece)};
    checked_count(arguments(), "k", cache_.pages * cache_.page_size,
                  "tokens, with each sequence padded to whole blocks");
    arguments().check_size(
        "the copy of k and v",
        {.shape = {cache_.pages, cache_.kv_heads, page_bytes(cache_)}, .dtype = DType::kUInt8});
  }

 private:
  struct Steps {
    HeadProblem append;
    AttentionProblem attention;
    AttentionTiling tiling;
    std::int64_t workspace = 0;
  };

  [[nodiscard]] bool can_read(const Heads& heads, const Platform& platform) const {
    if (heads.dtype != cache_.dtype) return false;
    if (platform.kind == Device::Kind::kCpu) return true;
    // As the TMA wants them.
    constexpr std::int64_t kMaxStride = std::int64_t{1} << 40;
    const auto suits = [](std::int64_t stride, std::int64_t size) {
      return size <= 1 || (stride > 0 && stride < kMaxStride && stride % kPacketBytes == 0);
    };
    return reinterpret_cast<std::uintptr_t>(heads.data) % kPacketBytes == 0 &&
           heads.channel_stride == 2 && 2 * cache_.head_dim % kPacketBytes == 0 &&
           suits(heads.batch_stride, cache_.pages) && suits(heads.head_stride, cache_.kv_heads) &&
           suits(heads.token_stride, cache_.page_size);
  }

  [[nodiscard]] Steps lay_out(Outputs outputs, const Platform& platform,
                              std::byte* workspace) const {
    Steps steps{.append = {}, .attention = problem_for(outputs), .tiling = {}};
    AttentionProblem& own = steps.attention;
    const Pages dense = own.pages;
    own.reads_in_place = can_read(dense.keys, platform) && can_read(dense.values, platform);
    if (!own.reads_in_place) own.pages = pages_in(nullptr, cache_);
    steps.tiling = plan_attention(own, platform);
    steps.workspace = steps.tiling.workspace;
    if (own.reads_in_place || dense.size == 0 || steps.tiling.cores == 0) return steps;

    if (workspace != nullptr) own.pages = pages_in(workspace + steps.workspace, cache_);
    steps.workspace += cache_.pages * cache_.kv_heads * page_bytes(cache_);
    HeadProblem& append = steps.append;
    append.op = own.op;
    append.parts[HeadProblem::kKeys] = {
        .source = dense.keys, .heads = own.kv_heads, .norm_weight = {}};
    append.parts[HeadProblem::kValues] = {
        .source = dense.values, .heads = own.kv_heads, .norm_weight = {}};
    append.walk.append(dense.size, {0, dense.keys.token_stride, dense.values.token_stride});
    append.walk.append(dense.count, {0, dense.keys.batch_stride, dense.values.batch_stride});
    append.head_dim = own.head_dim;
    append.pages = own.pages;
    append.page_size = Divisor(own.pages.size);
    append.fills_pages = true;
    append.extents = own.extents;
    append.items = static_cast<int>(cache_.pages * cache_.page_size);
    return steps;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    refuse_ascend(arguments(), platform);
    const Steps steps = lay_out(outputs, platform, nullptr);
    Plan plan = describe(steps.attention, steps.tiling, platform);
    if (steps.append.items > 0)
      plan.reason += fmt::format("; k and v first go to a cache of {}", name_of(cache_.dtype));
    plan.workspace = steps.workspace;
    return plan;
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const Platform& platform = dispatcher.platform();
    Steps steps = lay_out(outputs, platform, nullptr);
    std::byte* workspace = dispatcher.workspace(steps.workspace);
    if (steps.append.items > 0) {
      steps = lay_out(outputs, platform, workspace);
      dispatcher.run(steps.append, plan_heads(steps.append, platform), nullptr);
    }
    dispatcher.run(steps.attention, steps.tiling, workspace);
  }

  KVCacheSpec cache_;
};

}  // namespace

std::unique_ptr<Call> prepare_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const AttentionOptions& options) {
  return std::make_unique<DenseCall>(q, k, v, options);
}

void attention(const Tensor& q, const Tensor& k, const Tensor& v, const MutableTensor& y,
               const AttentionOptions& options, const Context& context) {
  prepare_attention(q, k, v, options)->run({&y, 1}, context);
}

std::unique_ptr<Call> prepare_paged_attention(const Tensor& q, const KVCache& cache,
                                              const Tensor& page_table, const Tensor& q_lengths,
                                              const Tensor& kv_lengths,
                                              const PagedAttentionOptions& options) {
  return std::make_unique<PagedCall>(q, cache, page_table, q_lengths, kv_lengths, options);
}

void paged_attention(const Tensor& q, const KVCache& cache, const Tensor& page_table,
                     const Tensor& q_lengths, const Tensor& kv_lengths, const MutableTensor& y,
                     const PagedAttentionOptions& options, const Context& context) {
  prepare_paged_attention(q, cache, page_table, q_lengths, kv_lengths, options)
      ->run({&y, 1}, context);
}

}  // namespace tilewright
