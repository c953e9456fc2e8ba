#include "ops/tokens/permute.h"

#include <fmt/format.h>

#include <memory>

#include "plan/hardware.h"
#include "tilewright/experts.h"

namespace tilewright {
namespace {

// Places are int32, and a GPU's loops step past the end.
constexpr std::int64_t kMaxPairs = std::int64_t{1} << 28;

void add_choices(Arguments& arguments, std::string_view name, const Tensor& choices) {
  arguments.add(name, choices, kIndexDTypes);
  const auto fail = [&](std::string_view expected) {
    arguments.fail(name, expected, "shape " + to_string(choices.shape()));
  };
  if (choices.rank() == 0 || choices.shape().back() > kMaxExperts)
    fail(fmt::format("have a last axis of up to {} choices", kMaxExperts));
  if (choices.size() > kMaxPairs) fail(fmt::format("have at most {} choices in all", kMaxPairs));
}

SortedRows sorted_rows(const Tensor& matrix) {
  const Dims strides = byte_strides(matrix);
  return {.first = {.data = writable_data(matrix), .stride = strides[1], .dtype = matrix.dtype()},
          .pitch = matrix.size() == 0 ? 0 : strides[0],
          .columns = matrix.shape()[1]};
}

// The largest unit, up to a packet, in which both tensors' rows can be moved.
int unit_of(const Tensor& one, const Tensor& other) {
  const int size = size_of(one.dtype());
  std::uintptr_t low_bits = kPacketBytes | static_cast<std::uintptr_t>(one.shape().back()) * size;
  for (const Tensor* tensor : {&one, &other}) {
    const Dims strides = byte_strides(*tensor);
    if (strides.back() != size) return size;
    low_bits |= reinterpret_cast<std::uintptr_t>(tensor->data());
    for (const std::int64_t stride : strides.slice(0, strides.rank() - 1)) low_bits |= stride;
  }
  return std::max(static_cast<int>(low_bits & -low_bits), size);
}

class PermuteCall final : public TokenCall<PermuteProblem, 3> {
 public:
  PermuteCall(const Tensor& x, const Tensor& experts, std::int64_t count)
      : TokenCall("moe_permute"), x_(x), experts_(experts) {
    arguments().add("x", x, std::array{x.dtype()});
    const std::int64_t pairs = add_experts(arguments(), x, experts);
    if (count < 1 || count > kMaxExperts)
      arguments().fail("num_experts", fmt::format("be from 1 to {}", kMaxExperts),
                       std::to_string(count));
    set_result({.shape = {pairs, x.shape().back()}, .dtype = x.dtype()});
    set_result({.shape = experts.shape(), .dtype = DType::kInt32}, 1);
    set_result({.shape = {count}, .dtype = DType::kInt32}, 2);
  }

 private:
  [[nodiscard]] std::span<const std::string_view> output_names() const override {
    static constexpr std::array<std::string_view, 3> kNames = {
        "the rows in out", "the places in out", "the counts in out"};
    return kNames;
  }

  [[nodiscard]] PermuteProblem problem_for(Outputs outputs) const override {
    return permute_problem(arguments().op(), {.x = x_,
                                              .experts = experts_,
                                              .sorted = outputs[0],
                                              .places = outputs[1],
                                              .counts = outputs[2]});
  }

  Tensor x_;
  Tensor experts_;
};

class CombineCall final : public TokenCall<CombineProblem> {
 public:
  CombineCall(const Tensor& rows, const Tensor& places, const Tensor& weights)
      : TokenCall("moe_combine"), rows_(rows), places_(places), weights_(weights) {
    arguments().add("rows", rows, kFloatDTypes);
    if (rows.rank() != 2)
      arguments().fail("rows", "have two axes", "shape " + to_string(rows.shape()));
    add_choices(arguments(), "places", places);
    add_weights(arguments(), weights, places);
    set_result({.shape = leading_axes(places).append(rows.shape()[1]), .dtype = rows.dtype()});
  }

 private:
  [[nodiscard]] CombineProblem problem_for(Outputs outputs) const override {
    return combine_problem(rows_, places_, weights_, outputs[0]);
  }

  Tensor rows_;
  Tensor places_;
  Tensor weights_;
};

}  // namespace

std::int64_t add_experts(Arguments& arguments, const Tensor& x, const Tensor& experts) {
  if (x.rank() == 0) arguments.fail("x", "have at least one axis", "shape []");
  add_choices(arguments, "experts", experts);
  if (leading_axes(experts) != leading_axes(x)) {
    arguments.fail("experts",
                   fmt::format("have the leading axes of x, {}, and then its choices",
                               to_string(leading_axes(x))),
                   "shape " + to_string(experts.shape()));
  }
  return experts.size();
}

void add_weights(Arguments& arguments, const Tensor& weights, const Tensor& choices) {
  arguments.add("weights", weights, kFloatDTypes);
  if (weights.shape() != choices.shape())
    arguments.fail("weights", "have one value for each choice, as " + to_string(choices.shape()),
                   "shape " + to_string(weights.shape()));
}

PermuteProblem permute_problem(std::string_view op, const PermuteTensors& tensors) {
  const auto& [x, experts, sorted, places, counts, scales] = tensors;
  PermuteProblem problem;
  if (experts.size() > 0)
    set_rows(problem, leading_axes(x), {x, scales ? scales->first : x, experts, places});
  problem.op = op;
  problem.choices = std::max(static_cast<int>(experts.shape().back()), 1);
  problem.experts = static_cast<int>(counts.size());
  problem.counts = {.data = writable_data(counts), .stride = byte_strides(counts)[0]};
  problem.sorted = sorted_rows(sorted);
  if (scales) problem.sorted_scales = sorted_rows(scales->second);
  problem.unit_bytes = unit_of(x, sorted);
  const int elements = problem.unit_bytes / size_of(x.dtype());
  problem.sorted.columns /= elements;
  problem.sorted.first.stride *= elements;
  problem.operands[PermuteProblem::kX].stride *= elements;
  return problem;
}

CombineProblem combine_problem(const Tensor& sorted, const Tensor& places, const Tensor& weights,
                               const Tensor& y) {
  CombineProblem problem;
  if (y.size() == 0) return problem;
  set_rows(problem, leading_axes(y), {places, weights, y});
  problem.choices = static_cast<int>(places.shape().back());
  problem.sorted = sorted_rows(sorted);
  problem.rows = sorted.shape()[0];
  problem.is_packed = size_of(y.dtype()) == 2 && unit_of(sorted, y) == kPacketBytes;
  return problem;
}

std::unique_ptr<Call> prepare_moe_permute(const Tensor& x, const Tensor& experts,
                                          std::int64_t num_experts) {
  return std::make_unique<PermuteCall>(x, experts, num_experts);
}

void moe_permute(const Tensor& x, const Tensor& experts, std::int64_t num_experts,
                 const MutableTensor& rows, const MutableTensor& places,
                 const MutableTensor& counts, const Context& context) {
  prepare_moe_permute(x, experts, num_experts)->run(std::array{rows, places, counts}, context);
}

std::unique_ptr<Call> prepare_moe_combine(const Tensor& rows, const Tensor& places,
                                          const Tensor& weights) {
  return std::make_unique<CombineCall>(rows, places, weights);
}

void moe_combine(const Tensor& rows, const Tensor& places, const Tensor& weights,
                 const MutableTensor& y, const Context& context) {
  prepare_moe_combine(rows, places, weights)->run({&y, 1}, context);
}

}  // namespace tilewright
