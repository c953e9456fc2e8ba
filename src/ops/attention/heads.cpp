// RoPE, appending to a cache, and both at once: the operators that make one pass over heads.

#include <fmt/format.h>

#include <cmath>
#include <memory>

#include "core/axes.h"
#include "ops/attention/operands.h"
#include "ops/operator_call.h"
#include "plan/attention/tiling.h"
#include "tilewright/rope.h"

namespace tilewright {
namespace {

using enum HeadProblem::Role;

class HeadCall final : public OperatorCall {
 public:
  explicit HeadCall(std::string_view op) : OperatorCall(op) { problem_.op = op; }

  [[nodiscard]] std::span<const Spec> results() const override {
    return result_ ? std::span(&*result_, 1) : std::span<const Spec>();
  }

  [[nodiscard]] HeadProblem& problem() { return problem_; }

  /// `source` is [tokens..., heads, D]. Queries make the result.
  void set_part(HeadProblem::Role role, std::string_view name, const Tensor& source) {
    const int rank = source.rank() - 2;
    tokens_ = source.shape().slice(0, rank);
    problem_.items = checked_count(arguments(), name, tokens_.product(), "tokens");
    problem_.head_dim = checked_head_dim(arguments(), name, source);
    problem_.parts.at(role) = {
        .source = heads_of(source),
        .heads = checked_count(arguments(), name, source.shape()[rank], "heads"),
        .norm_weight = {}};
    strides_.at(role) = token_strides(source);
    if (role == kQueries) result_ = {.shape = source.shape(), .dtype = source.dtype()};
  }

  void add_rope(const Tensor& table, const Tensor& positions, bool interleaved) {
    arguments().add("table", table, std::array{DType::kFloat32});
    if (table.rank() != 2 || table.shape()[1] % 2 != 0 || table.shape()[1] < 2 ||
        table.shape()[1] > problem_.head_dim) {
      arguments().fail(
          "table",
          fmt::format(
              "have shape [length, rotary_dim], with an even rotary_dim from 2 to a head's {}",
              problem_.head_dim),
          to_string(table.shape()));
    }
    arguments().add("positions", positions, kIndexDTypes);
    const auto strides = broadcast_strides(positions.shape(), positions.strides(), tokens_);
    if (!strides) {
      arguments().fail("positions", "broadcast to the tokens' shape " + to_string(tokens_),
                       to_string(positions.shape()));
    }
    strides_[HeadProblem::kPositions] = in_bytes(*strides, positions.dtype());
    problem_.positions = indices_of(positions);
    problem_.table = heads_of(table);
    problem_.table_length = table.shape()[0];
    problem_.rotary_dim = static_cast<int>(table.shape()[1]);
    problem_.interleaved = interleaved;
  }

  void add_target(const KVCache& cache) {
    problem_.pages = add_cache(arguments(), cache);
    problem_.page_size = Divisor(problem_.pages.size);
    arguments().mark_written();
  }

  void add_slots(const Tensor& slots) {
    problem_.slots = add_indices(arguments(), "slots", slots, problem_.items, "token");
  }

 private:
  [[nodiscard]] Dims in_bytes(Dims strides, DType dtype) const {
    for (int axis = 0; axis < strides.rank(); ++axis)
      strides[axis] = tokens_[axis] > 1 ? strides[axis] * size_of(dtype) : 0;
    return strides;
  }

  [[nodiscard]] Dims token_strides(const Tensor& tensor) const {
    return in_bytes(tensor.strides().slice(0, tokens_.rank()), tensor.dtype());
  }

  [[nodiscard]] HeadProblem problem_for(Outputs outputs) const {
    HeadProblem whole = problem_;
    std::array strides = strides_;
    if (result_) {
      whole.y = heads_of(outputs[0]);
      strides[HeadProblem::kResult] = token_strides(outputs[0]);
    }
    if (whole.items > 0) whole.walk = walk_of(tokens_, strides);
    return whole;
  }

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override {
    refuse_ascend(arguments(), platform);
    const HeadProblem whole = problem_for(outputs);
    return describe(whole, plan_heads(whole, platform), platform);
  }

  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override {
    const HeadProblem whole = problem_for(outputs);
    dispatcher.run(whole, plan_heads(whole, dispatcher.platform()), nullptr);
  }

  HeadProblem problem_;
  Dims tokens_;
  /// Along the tokens' axes, in bytes.
  std::array<Dims, HeadProblem::kWalked> strides_{};
  std::optional<Spec> result_;
};

}  // namespace

std::unique_ptr<Call> prepare_rope(const Tensor& x, const Tensor& table, const Tensor& positions,
                                   const RopeOptions& options) {
  auto call = std::make_unique<HeadCall>("rope");
  Arguments& arguments = call->arguments();
  arguments.add("x", x, kFloatDTypes);
  arguments.allow_in_place();
  if (x.rank() < 3) arguments.fail("x", "have shape [..., T, H, D]", to_string(x.shape()));
  call->set_part(kQueries, "x", x);
  call->add_rope(table, positions, options.interleaved);
  return call;
}

void rope(const Tensor& x, const Tensor& table, const Tensor& positions, const MutableTensor& y,
          const RopeOptions& options, const Context& context) {
  prepare_rope(x, table, positions, options)->run({&y, 1}, context);
}

std::unique_ptr<Call> prepare_append_kv(const KVCache& cache, const Tensor& k, const Tensor& v,
                                        const Tensor& slots) {
  auto call = std::make_unique<HeadCall>("append_kv");
  Arguments& arguments = call->arguments();
  const KVCacheSpec& spec = cache.spec();
  call->add_target(cache);
  arguments.add("k", k, kFloatDTypes);
  arguments.add("v", v, kFloatDTypes);
  if (k.rank() != 3 || k.shape()[1] != spec.kv_heads || k.shape()[2] != spec.head_dim) {
    arguments.fail(
        "k",
        fmt::format("have shape [tokens, {}, {}], as the cache has", spec.kv_heads, spec.head_dim),
        to_string(k.shape()));
  }
  if (v.shape() != k.shape())
    arguments.fail("v", "have the shape of k, " + to_string(k.shape()), to_string(v.shape()));
  call->set_part(kKeys, "k", k);
  call->set_part(kValues, "v", v);
  call->add_slots(slots);
  return call;
}

void append_kv(const KVCache& cache, const Tensor& k, const Tensor& v, const Tensor& slots,
               const Context& context) {
  prepare_append_kv(cache, k, v, slots)->run({}, context);
}

std::unique_ptr<Call> prepare_rope_append_kv(const Tensor& qkv, const KVCache& cache,
                                             const Tensor& slots, const Tensor& table,
                                             const Tensor& positions,
                                             const RopeAppendKvOptions& options) {
  auto call = std::make_unique<HeadCall>("rope_append_kv");
  Arguments& arguments = call->arguments();
  const std::int64_t channels = cache.spec().head_dim;
  const std::int64_t kv_heads = cache.spec().kv_heads;
  arguments.add("qkv", qkv, kFloatDTypes);
  call->add_target(cache);
  if (qkv.rank() != 2 || qkv.shape()[1] % (kv_heads * channels) != 0 ||
      qkv.shape()[1] <= 2 * kv_heads * channels) {
    arguments.fail("qkv",
                   fmt::format("have shape [tokens, (H + 2 * {0}) * {1}], where H is a multiple of "
                               "the cache's {0} heads",
                               kv_heads, channels),
                   to_string(qkv.shape()));
  }
  const std::int64_t step = qkv.strides()[1];
  std::int64_t first = 0;
  for (const HeadProblem::Role role : {kQueries, kKeys, kValues}) {
    const std::int64_t heads =
        role == kQueries ? qkv.shape()[1] / channels - 2 * kv_heads : kv_heads;
    const std::byte* data =
        qkv.data() == nullptr ? nullptr : qkv.data() + first * step * size_of(qkv.dtype());
    call->set_part(role, "qkv",
                   Tensor(data, qkv.dtype(), {qkv.shape()[0], heads, channels},
                          {qkv.strides()[0], channels * step, step}, qkv.device()));
    first += heads * channels;
  }
  call->add_slots(slots);
  call->add_rope(table, positions, options.interleaved);
  HeadProblem& problem = call->problem();
  problem.parts[kQueries].norm_weight =
      add_floats(arguments, "q_weight", options.q_weight, channels, "channel of a head");
  problem.parts[kKeys].norm_weight =
      add_floats(arguments, "k_weight", options.k_weight, channels, "channel of a head");
  if (!std::isfinite(options.eps) || options.eps < 0)
    arguments.fail("eps", "be finite and not negative", fmt::to_string(options.eps));
  problem.epsilon = options.eps;
  return call;
}

void rope_append_kv(const Tensor& qkv, const KVCache& cache, const Tensor& slots,
                    const Tensor& table, const Tensor& positions, const MutableTensor& q,
                    const RopeAppendKvOptions& options, const Context& context) {
  prepare_rope_append_kv(qkv, cache, slots, table, positions, options)->run({&q, 1}, context);
}

}  // namespace tilewright
