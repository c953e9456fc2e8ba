// The largest values along an axis.

#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "ops/tokens/call.h"
#include "tilewright/tokens.h"

namespace tilewright {
namespace {

class TopkCall final : public TokenCall<TopkProblem, 2> {
 public:
  TopkCall(const Tensor& x, std::int64_t k, std::int64_t axis) : TokenCall("topk"), x_(x) {
    arguments().add("x", x, kFloatDTypes);
    axis_ = checked_axis(x, axis);
    Dims shape = x.shape();
    if (shape[axis_] > kMaxVocabulary) {
      arguments().fail("x", fmt::format("have at most {} values along the axis", kMaxVocabulary),
                       "shape " + to_string(shape));
    }
    if (k < 0 || k > shape[axis_])
      arguments().fail("k", fmt::format("be from 0 to the axis's {} values", shape[axis_]),
                       std::to_string(k));
    shape[axis_] = k;
    set_result({.shape = shape, .dtype = x.dtype()});
    set_result({.shape = shape, .dtype = DType::kInt64}, 1);
  }

 private:
  [[nodiscard]] std::span<const std::string_view> output_names() const override {
    static constexpr std::array<std::string_view, 2> kNames = {"the values in out",
                                                               "the indices in out"};
    return kNames;
  }

  [[nodiscard]] Tensor with_axis_last(const Tensor& tensor) const {
    Dims shape = tensor.shape();
    Dims strides = tensor.strides();
    std::swap(shape[axis_], shape[shape.rank() - 1]);
    std::swap(strides[axis_], strides[shape.rank() - 1]);
    return {tensor.data(), tensor.dtype(), shape, strides, tensor.device()};
  }

  [[nodiscard]] TopkProblem problem_for(Outputs outputs) const override {
    TopkProblem problem;
    problem.length = static_cast<int>(x_.shape()[axis_]);
    problem.k = static_cast<int>(outputs[0].shape()[axis_]);
    const Tensor x = with_axis_last(x_);
    set_rows(problem, leading_axes(x), {x, with_axis_last(outputs[0]), with_axis_last(outputs[1])});
    return problem;
  }

  Tensor x_;
  int axis_ = 0;
};

}  // namespace

std::unique_ptr<Call> prepare_topk(const Tensor& x, std::int64_t k, const TopkOptions& options) {
  return std::make_unique<TopkCall>(x, k, options.axis);
}

void topk(const Tensor& x, std::int64_t k, const MutableTensor& values,
          const MutableTensor& indices, const TopkOptions& options, const Context& context) {
  prepare_topk(x, k, options)->run(std::array{values, indices}, context);
}

}  // namespace tilewright
