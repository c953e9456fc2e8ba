// One call from Python: converts its arguments, and remembers where they came from.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensors.h"
#include "tilewright/attention.h"
#include "tilewright/call.h"
#include "tilewright/elementwise.h"
#include "tilewright/layout.h"
#include "tilewright/quant.h"
#include "tilewright/rope.h"
#include "tilewright/weight.h"

namespace tilewright::python {

class Invocation {
 public:
  explicit Invocation(std::string_view op) : op_(op) {}

  /// The first tensor decides the results' kind.
  Tensor tensor(std::string_view name, nb::handle object);
  std::optional<Tensor> optional_tensor(std::string_view name, nb::handle object);
  NumberOrTensor number_or_tensor(std::string_view name, nb::handle object);
  std::optional<NumberOrTensor> optional_number_or_tensor(std::string_view name, nb::handle object);
  Operand operand(std::string_view name, nb::handle object);
  std::optional<Operand> optional_operand(std::string_view name, nb::handle object) {
    return object.is_none() ? std::nullopt : std::optional(operand(name, object));
  }
  /// These two are in weights.cpp.
  WeightOrTensor weight(std::string_view name, nb::handle object);
  std::optional<WeightOrTensor> optional_weight(std::string_view name, nb::handle object);
  /// These two are in attention.cpp.
  KVCache cache(std::string_view name, nb::handle object);
  [[nodiscard]] RopeTableOptions rope(nb::handle base, nb::handle scaling) const;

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

  template <class Enum>
  [[nodiscard]] std::optional<Enum> optional_choice(std::string_view name, nb::handle object,
                                                    std::span<const std::string_view> names) const {
    return object.is_none() ? std::nullopt : std::optional(choice<Enum>(name, object, names));
  }

  /// Refuses the tensors so far if one of them can only be planned for.
  void require_data() const;

  /// Refuses an input that requires a gradient, unless autograd has none for such results.
  void refuse_gradients(std::span<const Spec> results) const;

  /// `is_fresh` means that we have just allocated it.
  MutableTensor output(nb::handle object, bool is_fresh = false);
  /// Lasts as long as the call.
  nb::handle keep(nb::object object) { return owners_.emplace_back(std::move(object)); }

  [[nodiscard]] std::string_view op() const { return op_; }
  /// For a call that has been prepared, and so has a tensor.
  // NOLINTNEXTLINE(*-optional-access)
  [[nodiscard]] const FirstTensor& first() const { return first_.value(); }
  [[nodiscard]] Device device() const { return first().tensor.device(); }

  [[noreturn]] void fail(std::string_view problem) const;

 private:
  [[noreturn]] void wrong_type(std::string_view name, std::string_view expected,
                               nb::handle object) const;
  [[nodiscard]] int index_among(std::string_view name, nb::handle object,
                                std::span<const std::string_view> names) const;
  /// Nothing if the object isn't a tensor.
  std::optional<Borrowed> try_borrow(std::string_view name, nb::handle object,
                                     bool is_fresh = false);
  std::optional<Borrowed> try_input(std::string_view name, nb::handle object);

  std::string_view op_;
  std::optional<FirstTensor> first_;
  /// An argument that has no data, if any, after its name.
  std::pair<std::string_view, nb::handle> without_data_;
  /// The name of an argument that requires a gradient, if any.
  std::string_view with_gradient_;
  std::vector<nb::object> owners_;
};

}  // namespace tilewright::python
