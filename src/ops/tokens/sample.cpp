// A token from each row of logits.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <memory>

#include "core/axes.h"
#include "ops/tokens/call.h"
#include "tilewright/tokens.h"

namespace tilewright {
namespace {

class SampleCall final : public TokenCall<SampleProblem> {
 public:
  SampleCall(const Tensor& logits, const SampleOptions& options) : TokenCall("sample") {
    arguments().add("logits", logits, kFloatDTypes);
    const int last = logits.rank() - 1;
    if (last < 0 || logits.shape()[last] < 1 || logits.shape()[last] > kMaxVocabulary) {
      arguments().fail("logits", fmt::format("have a last axis of 1 to {} tokens", kMaxVocabulary),
                       "shape " + to_string(logits.shape()));
    }
    rows_ = logits.shape().slice(0, last);
    set_result({.shape = rows_, .dtype = DType::kInt64});
    problem_.logits = logits.data();
    problem_.dtype = logits.dtype();
    problem_.vocabulary = static_cast<int>(logits.shape()[last]);
    problem_.rows = rows_.product();
    strides_[SampleProblem::kLogits] = byte_strides(logits);
    problem_.stride = strides_[SampleProblem::kLogits][last];

    add_real(SampleProblem::kTemperature, "temperature", options.temperature,
             std::numeric_limits<float>::max(), "be finite and not negative");
    add_integer(SampleProblem::kTopK, "top_k", options.top_k.value_or(std::int64_t{0}));
    add_real(SampleProblem::kTopP, "top_p", options.top_p.value_or(1.0F), 1, "be from 0 to 1");
    add_real(SampleProblem::kMinP, "min_p", options.min_p.value_or(0.0F), 1, "be from 0 to 1");
    add_integer(SampleProblem::kSeed, "seeds", options.seeds);
    add_integer(SampleProblem::kPosition, "positions", options.positions);
  }

 private:
  void add_tensor(SampleProblem::Option which, std::string_view name, const Tensor& tensor,
                  std::span<const DType> dtypes) {
    arguments().add(name, tensor, dtypes);
    const auto strides = broadcast_strides(tensor.shape(), byte_strides(tensor), rows_);
    if (!strides) {
      arguments().fail(name, "broadcast to the rows of logits, " + to_string(rows_),
                       "shape " + to_string(tensor.shape()));
    }
    problem_.options.at(which) = {.data = tensor.data(), .dtype = tensor.dtype()};
    strides_.at(which) = *strides;
  }

  void add_real(SampleProblem::Option which, std::string_view name, const NumberOrTensor& given,
                float most, std::string_view range) {
    if (const auto* tensor = std::get_if<Tensor>(&given)) {
      add_tensor(which, name, *tensor, kFloatDTypes);
      return;
    }
    const float value = problem_.options.at(which).real = std::get<float>(given);
    if (!(value >= 0) || value > most) arguments().fail(name, range, fmt::to_string(value));
  }

  void add_integer(SampleProblem::Option which, std::string_view name, const Operand& given) {
    std::int64_t& value = problem_.options.at(which).integer;
    if (const auto* tensor = std::get_if<Tensor>(&given)) {
      add_tensor(which, name, *tensor, kIndexDTypes);
    } else if (const auto* real = std::get_if<double>(&given)) {
      arguments().fail(name, "be an integer of up to 64 bits, or a tensor of them",
                       fmt::to_string(*real));
    } else if (const auto* large = std::get_if<std::uint64_t>(&given)) {
      value = static_cast<std::int64_t>(*large);
    } else {
      value = std::get<std::int64_t>(given);
      if (which == SampleProblem::kTopK && value < 0)
        arguments().fail(name, "not be negative", std::to_string(value));
    }
  }

  [[nodiscard]] SampleProblem problem_for(Outputs outputs) const override {
    const Tensor& tokens = outputs[0];
    SampleProblem problem = problem_;
    problem.tokens = writable_data(tokens);
    std::array<Dims, SampleProblem::kWalked> strides;
    std::ranges::copy(strides_, strides.begin());
    strides[SampleProblem::kTokens] = byte_strides(tokens);
    if (problem.rows > 0) problem.walk = walk_of(rows_, strides);
    return problem;
  }

  SampleProblem problem_;
  Dims rows_;
  // A number's are 0.
  std::array<Dims, SampleProblem::kTokens> strides_{};
};

}  // namespace

std::unique_ptr<Call> prepare_sample(const Tensor& logits, const SampleOptions& options) {
  return std::make_unique<SampleCall>(logits, options);
}

void sample(const Tensor& logits, const MutableTensor& tokens, const SampleOptions& options,
            const Context& context) {
  prepare_sample(logits, options)->run({&tokens, 1}, context);
}

}  // namespace tilewright
