// Slices of a tensor, chosen by their indices.

#include <fmt/format.h>

#include <memory>

#include "ops/tokens/call.h"
#include "plan/hardware.h"
#include "tilewright/tokens.h"

namespace tilewright {
namespace {

class SelectCall final : public TokenCall<SelectProblem> {
 public:
  SelectCall(const Tensor& x, const Tensor& index, std::int64_t axis)
      : TokenCall("index_select"), x_(x), index_(index) {
    arguments().add("x", x, std::array{x.dtype()});
    arguments().add("index", index, kIndexDTypes);
    axis_ = checked_axis(x, axis);
    if (index.rank() != 1)
      arguments().fail("index", "have one axis", "shape " + to_string(index.shape()));
    Dims shape = x.shape();
    shape[axis_] = index.size();
    set_result({.shape = shape, .dtype = x.dtype()});
  }

 private:
  [[nodiscard]] SelectProblem problem_for(Outputs outputs) const override {
    const Tensor& y = outputs[0];
    if (y.size() == 0) return {};
    const std::int64_t size = size_of(x_.dtype());
    // A stride that is never taken may be anything.
    const auto stride = [](const Tensor& tensor, int axis) {
      return tensor.shape()[axis] > 1 ? tensor.strides()[axis] * size_of(tensor.dtype()) : 0;
    };
    SelectProblem problem{.source = x_.data(),
                          .target = writable_data(y),
                          .index = index_.data(),
                          .index_dtype = index_.dtype(),
                          .axis_size = x_.shape()[axis_],
                          .axis_stride = stride(x_, axis_),
                          .walk = {},
                          .runs = 1,
                          .run_bytes = size};
    auto low_bits = reinterpret_cast<std::uintptr_t>(x_.data()) |
                    reinterpret_cast<std::uintptr_t>(y.data()) | problem.axis_stride;
    for (int axis = y.rank(); axis-- > 0;) {
      const std::int64_t count = y.shape()[axis];
      const std::int64_t source = axis == axis_ ? 0 : stride(x_, axis);
      const std::int64_t target = stride(y, axis);
      if (count == 1) continue;
      if (problem.runs == 1 && source == problem.run_bytes && target == source) {
        problem.run_bytes *= count;
        continue;
      }
      problem.walk.append(count, {source, target, axis == axis_ ? stride(index_, 0) : 0});
      problem.runs *= count;
      low_bits |= source | target;
    }
    low_bits |= problem.run_bytes | kPacketBytes;
    problem.unit_bytes = static_cast<int>(low_bits & -low_bits);
    return problem;
  }

  Tensor x_;
  Tensor index_;
  int axis_ = 0;
};

}  // namespace

std::unique_ptr<Call> prepare_index_select(const Tensor& x, const Tensor& index,
                                           const IndexSelectOptions& options) {
  return std::make_unique<SelectCall>(x, index, options.axis);
}

void index_select(const Tensor& x, const Tensor& index, const MutableTensor& y,
                  const IndexSelectOptions& options, const Context& context) {
  prepare_index_select(x, index, options)->run({&y, 1}, context);
}

}  // namespace tilewright
