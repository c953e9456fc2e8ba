// A change of layout, as strided copies between parts of its input and its output.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/problems/layout.h"
#include "ops/operator_call.h"

namespace tilewright {

class LayoutCall final : public OperatorCall {
 public:
  /// Part of a tensor's memory. Strides and the offset are in bytes.
  struct View {
    Dims shape;
    Dims strides;
    std::int64_t offset = 0;

    static View of(const Tensor& tensor) {
      return {.shape = tensor.shape(), .strides = byte_strides(tensor)};
    }

    [[nodiscard]] View permuted(const Dims& perm) const {
      View view = *this;
      for (int axis = 0; axis < perm.rank(); ++axis) {
        view.shape[axis] = shape[static_cast<int>(perm[axis])];
        view.strides[axis] = strides[static_cast<int>(perm[axis])];
      }
      return view;
    }

    [[nodiscard]] View narrowed(int axis, std::int64_t first, std::int64_t count) const {
      View view = *this;
      view.offset += first * strides[axis];
      view.shape[axis] = count;
      return view;
    }

    /// The start of an axis, as two.
    [[nodiscard]] View split(int axis, std::int64_t outer, std::int64_t inner) const {
      View view{
          .shape = shape.slice(0, axis).append(outer).append(inner),
          .strides = strides.slice(0, axis).append(inner * strides[axis]).append(strides[axis]),
          .offset = offset};
      for (int later = axis + 1; later < shape.rank(); ++later) {
        view.shape = view.shape.append(shape[later]);
        view.strides = view.strides.append(strides[later]);
      }
      return view;
    }
  };

  /// Without a source, the target is cleared.
  struct Part {
    std::optional<View> source;
    View target;
  };

  using Parts = std::function<std::vector<Part>(const View& x, const View& y)>;

  LayoutCall(std::string_view op, const Tensor& x);

  void set_result(const Dims& shape, Parts parts);

  [[nodiscard]] std::span<const Spec> results() const override { return {&result_, 1}; }

 private:
  /// There is at least one.
  [[nodiscard]] std::vector<CopyProblem> copies_for(Outputs outputs) const;

  [[nodiscard]] Plan make_plan(Outputs outputs, const Platform& platform) const override;
  void dispatch(Outputs outputs, Dispatcher& dispatcher) const override;
  void replay(Outputs outputs, ascend::Machine& machine) const override;

  Tensor x_;
  Spec result_;
  Parts parts_;
};

}  // namespace tilewright
