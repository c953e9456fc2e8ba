// One call from Python: converts its arguments, then runs or plans it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensors.h"
#include "tilewright/ascend.h"
#include "tilewright/call.h"
#include "tilewright/elementwise.h"
#include "tilewright/layout.h"
#include "tilewright/quant.h"

namespace tilewright::python {

/// Passed as `out`, it makes an operator return its plan in place of running.
struct PlanRequest {
  /// By default, the device of the first argument.
  std::optional<std::string> target;
  nb::object out;
};

/// Passed as `out`, it makes an operator replay an Ascend plan, and takes the report.
struct ReplayRequest {
  std::string target;
  /// By default, the planner's.
  std::optional<Plan> plan;
  ReplayReport report{};
};

class Invocation {
 public:
  /// For the benchmark: calls run, and are planned, with this technique the other way round.
  static inline bool Techniques::* flipped = nullptr;

  explicit Invocation(std::string_view op) : op_(op) {}

  /// The first tensor decides the results' kind.
  Tensor tensor(std::string_view name, nb::handle object);
  std::optional<Tensor> optional_tensor(std::string_view name, nb::handle object);
  NumberOrTensor number_or_tensor(std::string_view name, nb::handle object);
  std::optional<NumberOrTensor> optional_number_or_tensor(std::string_view name, nb::handle object);
  Operand operand(std::string_view name, nb::handle object);

  /// An integer stays one.
  [[nodiscard]] Number exact_number(std::string_view name, nb::handle object) const;
  [[nodiscard]] double real(std::string_view name, nb::handle object) const;
  [[nodiscard]] float number(std::string_view name, nb::handle object) const;
  [[nodiscard]] std::optional<float> optional_number(std::string_view name,
                                                     nb::handle object) const;
  [[nodiscard]] std::int64_t integer(std::string_view name, nb::handle object) const;
  [[nodiscard]] std::optional<std::int64_t> optional_integer(std::string_view name,
                                                             nb::handle object) const;
  [[nodiscard]] bool flag(std::string_view name, nb::handle object) const;
  /// A sequence of `count` integers or, by default, of one for each axis of some tensor.
  [[nodiscard]] Dims integers(std::string_view name, nb::handle object,
                              std::optional<std::size_t> count = {}) const;
  [[nodiscard]] std::optional<Dims> optional_integers(std::string_view name,
                                                      nb::handle object) const;
  [[nodiscard]] BlockShape block_shape(std::string_view name, nb::handle object) const;
  /// None, an integer, or a tuple or list of them.
  [[nodiscard]] std::optional<Dims> axes(std::string_view name, nb::handle object) const;
  [[nodiscard]] DType dtype(std::string_view name, nb::handle object) const;
  [[nodiscard]] std::optional<DType> optional_dtype(std::string_view name, nb::handle object) const;

  /// `names` are in the enumeration's order.
  template <class Enum>
  [[nodiscard]] Enum choice(std::string_view name, nb::handle object,
                            std::span<const std::string_view> names) const {
    return static_cast<Enum>(index_among(name, object, names));
  }

  /// Refuses the tensors so far if one of them can only be planned for.
  void require_data() const;

  /// Returns the one result, a tuple of several, or the plan.
  nb::object finish(const Call& call, nb::handle out);

 private:
  [[noreturn]] void wrong_type(std::string_view name, std::string_view expected,
                               nb::handle object) const;
  [[noreturn]] void fail(std::string_view problem) const;
  [[nodiscard]] int index_among(std::string_view name, nb::handle object,
                                std::span<const std::string_view> names) const;
  std::optional<Borrowed> try_borrow(std::string_view name, nb::handle object);
  std::optional<Borrowed> borrow_named(std::string_view name, nb::handle object);
  MutableTensor output(nb::handle object);
  [[nodiscard]] std::vector<nb::object> given_outputs(nb::handle out, std::size_t count) const;
  void refuse_gradients(std::span<const Spec> results) const;
  static Platform with_flip(Platform platform);
  void run(const Call& call, std::span<const MutableTensor> outputs);
  void replay(const Call& call, std::span<const MutableTensor> outputs,
              ReplayRequest& request) const;
  nb::object plan(const Call& call, const PlanRequest& request);

  std::string_view op_;
  nb::handle first_;
  Device device_;
  /// An argument that has no data, if any, after its name.
  std::pair<std::string_view, nb::handle> without_data_;
  /// The name of an argument that requires a gradient, if any.
  std::string_view with_gradient_;
  std::vector<nb::object> owners_;
};

}  // namespace tilewright::python
